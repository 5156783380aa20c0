"""From items' text and vectors to their features, in the same way at build time and afterwards."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.errors import DataError
from kgrec_dpao.features.dense import unit_rows
from kgrec_dpao.features.neighbours import Neighbours, nearest_neighbours, search
from kgrec_dpao.features.sentences import SentenceEncoder
from kgrec_dpao.features.tfidf import TFIDF, TfidfEncoder
from kgrec_dpao.storage import json_array

SIMILAR_TEXT, SIMILAR_VECTOR = "similar_text", "similar_vector"
_NEIGHBOURS = 5
_LEAST_KEYWORD_COSINE, _LEAST_DENSE_COSINE = 0.4, 0.5
_MOST_CHARACTERS = 5000  # of each cell
_CSR_PARTS = ("data", "indices", "indptr")


class ItemVectors(NamedTuple):
    ids: pd.Index  # distinct
    values: np.ndarray  # float32, with a row for each id

    def of(self, ids: pd.Index) -> np.ndarray:
        """A row for each of ``ids``: zeros for one that has no vector."""
        rows = self.ids.get_indexer(ids)
        return np.where((rows >= 0)[:, None], self.values[rows], np.float32(0))


class Content(NamedTuple):
    """What describes some items."""

    texts: Mapping[str, pd.Series]  # by column, the text of each item id
    titles: Mapping[str, str]
    vectors: ItemVectors | None = None


class Encoded(NamedTuple):
    ids: pd.Index
    features: np.ndarray  # float32, with a row for each id
    keywords: sparse.csr_array | None  # likewise, from the TF-IDF encoder


class _Scaling(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray  # one number

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        present = vectors[vectors.any(axis=1)] if vectors.any() else vectors
        spread = np.sqrt(present.var(axis=0, dtype=np.float64).sum())
        mean = present.mean(axis=0, dtype=np.float64)
        return cls(mean.astype(np.float32), np.array(spread or 1, dtype=np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        scaled = vectors - self.mean
        scaled /= self.scale
        scaled[~vectors.any(axis=1)] = 0
        return scaled


@dataclass(frozen=True, eq=False)
class ItemEncoder:
    """All that was fitted to give a graph's items their features, kept for items that come later.

    The features are the text's vector, followed by the user's own. Each of the two parts is named
    by the relation that it gives.
    """

    text_columns: tuple[str, ...] = ()
    uses_titles: bool = False
    text_encoder: TfidfEncoder | SentenceEncoder | None = None
    scalings: dict[str, _Scaling] = field(default_factory=dict)
    keyword_ids: Sequence[str] = ()  # of the rows of ``keywords``
    keywords: sparse.csr_array | None = None

    @classmethod
    def fit(
        cls, content: Content, ids: pd.Index, n_known: int, uses_titles: bool, model: str = TFIDF
    ) -> tuple[Self, Encoded]:
        """Fit on the first ``n_known`` of ``ids``, and encode all of them."""
        encoder = cls(tuple(sorted(content.texts)), uses_titles)
        if texts := [text for text in encoder.documents(content, ids[:n_known]) if text]:
            fitted = TfidfEncoder.fit(texts) if model == TFIDF else SentenceEncoder.named(model)
            encoder = replace(encoder, text_encoder=fitted)
        parts, keywords = encoder._unscaled(content, ids)
        scalings = {name: _Scaling.fit(part[:n_known]) for name, part in parts.items()}
        encoder = replace(encoder, scalings=scalings)
        if keywords is not None:
            encoder = replace(encoder, keyword_ids=list(ids[:n_known]), keywords=keywords[:n_known])
        return encoder, Encoded(ids, encoder._joined(parts, len(ids)), keywords)

    def encode(self, content: Content, ids: pd.Index) -> Encoded:
        """A part that an item has no content for is zero."""
        if content.vectors is not None:
            if SIMILAR_VECTOR not in self.scalings:
                raise DataError("The graph was built without item vectors; leave them out.")
            given, wanted = content.vectors.values.shape[1], len(self.scalings[SIMILAR_VECTOR].mean)
            if given != wanted:
                raise DataError(f"The new vectors have {given} numbers, and the graph's {wanted}.")
        parts, keywords = self._unscaled(content, ids)
        return Encoded(ids, self._joined(parts, len(ids)), keywords)

    def documents(self, content: Content, ids: pd.Index) -> list[str]:
        """Each item's title and text columns as one text, which is empty if it has none."""
        columns = [pd.Series(content.titles, dtype="str")] if self.uses_titles else []
        columns += [content.texts[name] for name in self.text_columns if name in content.texts]
        cells = [
            column.reindex(ids).fillna("").str[:_MOST_CHARACTERS].tolist() for column in columns
        ]
        rows = zip([""] * len(ids), *cells, strict=True)
        return ["\n".join(filter(None, dict.fromkeys(row))) for row in rows]

    def neighbours(self, items: Encoded, among: Encoded | None = None) -> dict[str, np.ndarray]:
        """For each relation, rows of an item and a neighbour: one of ``among``, or of ``items``."""
        pairs, start = {}, 0
        for relation, scaling in self.scalings.items():
            columns = slice(start, start := start + len(scaling.mean))
            rows = np.flatnonzero(items.features[:, columns].any(axis=1))
            dense = unit_rows(items.features[rows, columns])
            keywords = items.keywords if relation == SIMILAR_TEXT else None
            queries = dense if keywords is None else keywords[rows]
            if among is None:
                others, found = rows, nearest_neighbours(queries, _NEIGHBOURS, dense)
            elif keywords is None:
                others = np.arange(len(among.ids))
                found = search(queries, unit_rows(among.features[:, columns]), _NEIGHBOURS)
            else:
                others = among.ids.get_indexer(pd.Index(self.keyword_ids, dtype="str"))
                found = search(queries, self.keywords, _NEIGHBOURS)
            least = _LEAST_DENSE_COSINE if keywords is None else _LEAST_KEYWORD_COSINE
            pairs[relation] = _close_pairs(found, least, rows, others)
        return pairs

    def to_arrays(self) -> dict[str, np.ndarray]:
        about = {
            "text_columns": self.text_columns,
            "uses_titles": self.uses_titles,
            "parts": list(self.scalings),
            "keyword_ids": self.keyword_ids,
        }
        arrays = {"about": json_array(about)}
        for name, scaling in self.scalings.items():
            arrays |= {f"{name}.mean": scaling.mean, f"{name}.scale": scaling.scale}
        if self.keywords is not None:
            arrays |= {f"keywords.{part}": getattr(self.keywords, part) for part in _CSR_PARTS}
        return arrays | (self.text_encoder.to_arrays() if self.text_encoder else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        about = json.loads(arrays["about"].tobytes())
        scalings = {
            name: _Scaling(arrays[f"{name}.mean"], arrays[f"{name}.scale"])
            for name in about["parts"]
        }
        encoder = cls(tuple(about["text_columns"]), about["uses_titles"], scalings=scalings)
        if "model" in arrays:
            return replace(encoder, text_encoder=SentenceEncoder.from_arrays(arrays))
        if "terms" not in arrays:
            return encoder
        tfidf, ids = TfidfEncoder.from_arrays(arrays), about["keyword_ids"]
        parts = tuple(arrays[f"keywords.{part}"] for part in _CSR_PARTS)
        keywords = sparse.csr_array(parts, shape=(len(ids), len(tfidf.terms)))
        keywords.check_format()  # SciPy's products trust the indices
        return replace(encoder, text_encoder=tfidf, keyword_ids=ids, keywords=keywords)

    def _unscaled(
        self, content: Content, ids: pd.Index
    ) -> tuple[dict[str, np.ndarray], sparse.csr_array | None]:
        parts, keywords = {}, None
        if isinstance(self.text_encoder, TfidfEncoder):
            parts[SIMILAR_TEXT], keywords = self.text_encoder.encode(self.documents(content, ids))
        elif self.text_encoder:
            parts[SIMILAR_TEXT] = self.text_encoder.encode(self.documents(content, ids))
        if content.vectors is not None:
            parts[SIMILAR_VECTOR] = content.vectors.of(ids)
        return parts, keywords

    def _joined(self, parts: Mapping[str, np.ndarray], n_items: int) -> np.ndarray:
        scaled = [
            scaling.apply(parts.get(name, np.zeros((n_items, len(scaling.mean)), np.float32)))
            for name, scaling in self.scalings.items()
        ]
        return np.hstack([np.empty((n_items, 0), np.float32), *scaled])


def _close_pairs(
    found: Neighbours, least: float, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    queries, places = np.nonzero(found.cosines >= least)
    pairs = np.column_stack([rows[queries], others[found.rows[queries, places]]])
    return pairs[pairs[:, 1] >= 0]
