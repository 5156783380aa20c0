"""Finding items by title or id, and users by id, from what a person types."""

import re
import unicodedata
from functools import cached_property
from itertools import filterfalse

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA

from kgrec_dpao.graph.ckg import CKG

_LONGEST_QUERY, _MOST_WORDS, _SPELLINGS_PER_WORD = 200, 12, 20
_ARTICLES = "the|an?|l[aeo]s?|l|el|il|i|gli|un[ae]?|der|die|das|ein|eine|de|het|den|det|os?|as"
_MOVED_ARTICLE = re.compile(rf"(.*),\s*({_ARTICLES})'?\s*")
_LEADING_ARTICLE = re.compile(r"^(the|an?) ")
_NUMERALS = {  # of sequels
    str(number): f"(?:{number}|{roman})"
    for number, roman in enumerate(["ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"], 2)
}
# Letters that Unicode does not decompose, and marks that people leave out or spell.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "&": " and ", "'": "", "’": ""}
)


class Search:
    """Ignores letter case, accents, punctuation and the place of an article."""

    def __init__(self, ckg: CKG) -> None:
        self._ckg = ckg

    def items(self, text: str, limit: int) -> list[int]:
        """The best matches: an id, a whole title, whole words, their beginnings, and any part.

        Equal matches come in order of popularity, as do all items for an empty text. Only where
        no title has the words are typing errors allowed for.
        """
        typed = _typed(text)
        words = _folded(typed).split()[:_MOST_WORDS]
        has_id = self._item_ids.str.contains(typed, regex=False).to_numpy()
        by_title = self._by_title(words) if words else []
        is_id = (self._item_ids == typed).to_numpy()
        # The keys of a sort, from the most important down. Any one of them makes a match.
        keys = np.array([is_id, *by_title, has_id])
        found = np.flatnonzero(keys.any(axis=0))
        order = np.lexsort([-self._popularity[found], *~keys[::-1, found]])
        return found[order[:limit]].tolist()

    def names(self, text: str, item: int) -> bool:
        """Whether the text is the item's id or its whole title."""
        typed = _typed(text)
        letters = _folded(typed).replace(" ", "")
        return typed == self._item_ids[item] or letters in filter(None, _names(self._labels[item]))

    def users(self, text: str, limit: int) -> list[int]:
        """The users whose id holds the text: those that begin with it first, and then the short."""
        typed = _typed(text)
        found = self._user_ids[self._user_ids.str.contains(typed, regex=False)]
        order = np.lexsort([found.str.len(), ~found.str.startswith(typed)])
        return found.index[order[:limit]].tolist()

    def _by_title(self, words: list[str]) -> list[np.ndarray]:
        keys = self._matches([_NUMERALS.get(word) or re.escape(word) for word in words])
        if not any(key.any() for key in keys):
            keys = self._matches([*map(self._spellings, words)])
        return [*keys, self._titles.str.contains(" ".join(words), regex=False).to_numpy()]

    def _matches(self, words: list[str]) -> list[np.ndarray]:
        """``words`` are patterns. Marks whole names, then titles with all of the words."""
        whole, begun = (
            np.all([self._titles.str.contains(f" {word}{end}") for word in words], axis=0)
            for end in (" ", "")
        )
        is_name, is_start = (
            self._names.str.contains(f";{''.join(words)}{end}").to_numpy() for end in (";", "")
        )
        return [is_name, whole & is_start, whole, begun & is_start, begun]

    def _spellings(self, word: str) -> str:
        """A pattern for the titles' words within one edit of ``word``, or two if it is long."""
        edits = 0 if word.isdigit() else (len(word) >= 3) + (len(word) >= 7)
        near = process.extract(
            word, self._words, scorer=OSA.distance, score_cutoff=edits, limit=_SPELLINGS_PER_WORD
        )
        return f"(?:{'|'.join(map(re.escape, [word, *(match[0] for match in near)]))})"

    @cached_property
    def _labels(self) -> list[str]:
        labels = self._ckg.item_labels or [""] * len(self._ckg.items)
        return [label or id_ for label, id_ in zip(labels, self._ckg.items, strict=True)]

    @cached_property
    def _titles(self) -> pd.Series:
        return pd.Series([f" {_folded(label)} " for label in self._labels], dtype="str")

    @cached_property
    def _names(self) -> pd.Series:
        return pd.Series([f";{';'.join(_names(label))};" for label in self._labels], dtype="str")

    @cached_property
    def _words(self) -> list[str]:
        return sorted({word for title in self._titles.tolist() for word in title.split()})

    @cached_property
    def _item_ids(self) -> pd.Series:
        return pd.Series([id_.casefold() for id_ in self._ckg.items], dtype="str")

    @cached_property
    def _user_ids(self) -> pd.Series:
        return pd.Series([id_.casefold() for id_ in self._ckg.users], dtype="str")

    @cached_property
    def _popularity(self) -> np.ndarray:
        return np.bincount(self._ckg.train[:, 1], minlength=len(self._ckg.items))


def _typed(text: str) -> str:
    return unicodedata.normalize("NFC", text[:_LONGEST_QUERY].strip().casefold())


def _folded(text: str) -> str:
    """Words in lower case and without accents, with one space between them."""
    text = text.casefold()
    if not text.isascii():
        text = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", text)))
    return " ".join(re.findall(r"[^\W_]+", text.translate(_PLAIN)))


def _names(title: str) -> list[str]:
    """What a person would type for the whole title or an alternative in brackets, without spaces.

    >>> _names("Matrix, The (1999)")
    ['matrixthe1999', 'thematrix', 'matrixthe', 'matrix']
    """
    names = [_folded(title)]
    for part in re.split(r"[()]", title.casefold().replace("a.k.a.", "")):
        if moved := _MOVED_ARTICLE.fullmatch(part):
            names += map(_folded, (f"{moved[2]} {moved[1]}", part, moved[1]))
        elif not re.fullmatch(r"\s*(\d{4})?", part):  # a year is no name
            names += [_folded(part), _LEADING_ARTICLE.sub("", _folded(part))]
    return [*dict.fromkeys(name.replace(" ", "") for name in names)]
