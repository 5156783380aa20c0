"""The default text encoder: TF-IDF, reduced to a dense vector by a truncated SVD."""

import html
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.features.dense import leading_basis, unit_rows
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.storage import json_array

TFIDF = "tfidf"
_DIMENSIONS = 128
_MOST_TERMS = 50_000
_MOST_FITTED = 100_000  # texts; of more, a sample is taken
_KEYWORDS = 24
_TEXTS_PER_STEP = 10_000
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,500}>")
# Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han; and Hangul,
# whose words carry their particles.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff]+)"
)


class _SpacesForPunctuation(dict[int, int]):
    r"""For ``str.translate``. A pattern such as ``\w+`` would cut Hindi words at their vowels."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else ord(" ")
        return self[code]


_SPACES = _SpacesForPunctuation()


def terms_of(text: str) -> list[str]:
    """The words of a text or, in scripts without spaces, its characters and their pairs.

    >>> terms_of("<b>Green</b> tea, 緑茶")
    ['green', 'tea', '緑', '茶', '緑茶']
    """
    plain = unicodedata.normalize("NFKC", html.unescape(_TAG.sub(" ", text))).casefold()
    pieces = _UNSPACED.split(plain.translate(_SPACES))
    terms = " ".join(pieces[::2]).split()
    for run in pieces[1::2]:
        terms += [*run, *map(str.__add__, run, run[1:])]
    return terms


@dataclass(frozen=True, eq=False)
class TfidfEncoder:
    """Latent semantic analysis, with logarithmic term frequencies. It needs no download."""

    name = TFIDF
    terms: list[str]
    idf: np.ndarray
    basis: np.ndarray  # (terms, dimensions)

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self | None:
        """None if no text has a term."""
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        if len(texts) > _MOST_FITTED:
            chosen = np.random.default_rng(0).choice(len(texts), _MOST_FITTED, replace=False)
            texts = [texts[row] for row in chosen]
        if not any(map(terms_of, texts)):
            return None
        vectorizer = TfidfVectorizer(
            analyzer=terms_of, max_features=_MOST_TERMS, sublinear_tf=True, dtype=np.float32
        )
        basis = leading_basis(sparse.csr_array(vectorizer.fit_transform(texts)), _DIMENSIONS)
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_, basis)

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, sparse.csr_array]:
        """For each text, a dense unit vector and its keywords; both are zero without a known term.

        The keywords are the text's heaviest TF-IDF weights. They keep the rare words, such as a
        product line's name, that the SVD loses and that tell best which texts are alike.
        """
        vectors, keywords = np.empty((len(texts), self.basis.shape[1]), np.float32), []
        with progress_bar("Encoding text", len(texts), unit="text") as bar:
            for start in range(0, len(texts), _TEXTS_PER_STEP):
                weights, n_unknown = self._weights(texts[start : start + _TEXTS_PER_STEP])
                vectors[start : start + _TEXTS_PER_STEP] = unit_rows(weights @ self.basis)
                keywords.append(self._keywords(weights, n_unknown))
                bar.update(len(n_unknown))
        return vectors, sparse.vstack(keywords, format="csr")

    def _weights(self, texts: Sequence[str]) -> tuple[sparse.csr_array, np.ndarray]:
        """TF-IDF, and how many of each text's distinct terms are not in the vocabulary."""
        terms = [terms_of(text) for text in texts]
        weights = sparse.csr_array(self._counter.transform(terms))
        weights.data = (1 + np.log(weights.data)) * self.idf[weights.indices].astype(np.float32)
        return weights, np.array([len(set(own)) for own in terms]) - np.diff(weights.indptr)

    def _keywords(self, weights: sparse.csr_array, n_unknown: np.ndarray) -> sparse.csr_array:
        rows = np.repeat(np.arange(len(n_unknown)), np.diff(weights.indptr))
        order = np.lexsort((-weights.data, rows))
        weights.data[order[np.arange(len(rows)) - weights.indptr[rows] >= _KEYWORDS]] = 0
        # Unknown terms count as rare ones that match nothing, or one shared word would seem a copy.
        unknown = n_unknown.clip(max=_KEYWORDS) * self.idf.max() ** 2
        weights.data /= np.sqrt(weights.power(2).sum(axis=1) + unknown)[rows]
        weights.eliminate_zeros()
        return weights

    @cached_property
    def _counter(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(analyzer=list, vocabulary=self.terms, dtype=np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"terms": json_array(self.terms), "idf": self.idf, "basis": self.basis}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(json.loads(arrays["terms"].tobytes()), arrays["idf"], arrays["basis"])
