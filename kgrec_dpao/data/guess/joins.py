"""By which key two tables join, and what the joined columns are called."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data.guess.layout import Layout
from kgrec_dpao.data.guess.roles import (
    BASKET,
    DESCRIPTION,
    ITEM,
    MONEY,
    ROW_ID,
    TITLE,
    USER,
    WEIGHT,
)
from kgrec_dpao.data.io.cells import key_text
from kgrec_dpao.data.io.columns import distinct_names, name_key
from kgrec_dpao.data.io.dates import is_date
from kgrec_dpao.data.io.joins import FEW, whole
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import JoinSpec, TableSpec
from kgrec_dpao.errors import DataError

_KEY_ENDING = r"(?i)[ _.-]*(id|key|code|no|nr|num|number|ref|uuid|sku)$"
_PARENT = r"parent.*|(item)?group|handle|master.*|style"
# Added to the share of rows that a key matches. Small numbers match by chance, so names count too.
_CHOSEN, _SAME_NAME, _KINDRED_NAME = 10.0, 0.4, 0.2


class Key(NamedTuple):
    merit: float
    column: str  # of the table that takes the other's columns
    key: str


class Related:
    """A flat table that is yet to be joined."""

    def __init__(self, source: Source) -> None:
        assert source.flat is not None
        self.source, self.spec, self.table = source, source.flat, whole(source)
        self._distinct: dict[str, pd.Index] = {}

    def distinct(self, column: str) -> pd.Index:
        if column not in self._distinct:
            cells = key_text(self.table.distinct(column)).drop_duplicates()
            self._distinct[column] = pd.Index(cells[cells != ""])
        return self._distinct[column]

    def best_key(self, host: Source, chosen: Mapping[str, str]) -> Key | None:
        """The pair of columns by which this table joins ``host`` best."""
        table = whole(host)
        samples = {name: key_text(table.sample(name)) for name in table.names}
        samples = {name: cells[cells != ""] for name, cells in samples.items()}
        keys = sorted(self._keys(samples, chosen), key=lambda key: -key.merit)
        if not keys:
            return None
        best = keys[0]
        for other in (key for key in keys[1:] if key.merit == best.merit >= 1):
            one, two = (self._rows(table.sample(key.column), key.key) for key in (best, other))
            if not one.equals(two):
                raise DataError(
                    f"{self.source.name} joins {host.name} as well by {best.column!r} = "
                    f"{best.key!r} as by {other.column!r} = {other.key!r}; choose with "
                    f"{option('join_on')}."
                )
        return best

    def order_join(self, key: Key, host: list[str]) -> JoinSpec:
        """All of an order's cells hold for its lines, except that its amounts are not theirs."""
        adds, stem = {}, _stem(key.column)
        for name in self._others(key):
            is_amount = MONEY.recognises(name) or WEIGHT.recognises(name)
            is_taken = _is_in(name, host) or (ITEM.recognises(name) and ITEM.candidates(host))
            if is_amount:
                adds[name] = f"{name} per {stem}"
            else:
                adds[name] = f"{stem} {name}" if is_taken else name
        return self.join(key, adds, host, required=True)

    def lookup_join(self, key: Key, host: Source, is_log: bool) -> JoinSpec:
        """A look-up table's rows are entities, which go by their names where those are distinct."""
        table, stem, others = whole(host), _stem(key.column), self._others(key)
        names = list(table.names)
        is_shared = len(table.distinct(key.column)) < len(table.cells)
        is_id = ITEM.recognises(key.column) or USER.recognises(key.column)
        is_parent = is_id or re.fullmatch(_PARENT, name_key(stem))
        if not is_log and (is_parent or not (is_shared or re.search(_KEY_ENDING, key.column))):
            return self._parent_join(key, names, is_shared)
        own = f"{re.escape(name_key(stem))}(name|title|label)?"
        titles = [n for n in others if re.fullmatch(own, name_key(n))] or TITLE.candidates(others)
        adds = {}
        for name in others:
            # A store's rating is not the event's, nor a brand's description the item's.
            is_vague = is_log or DESCRIPTION.recognises(name) or TITLE.recognises(name)
            is_vague = is_vague and not name_key(name).startswith(name_key(stem))
            adds[name] = f"{stem} {name}" if is_vague or _is_in(name, names) else name
        entity = key.column
        if titles and not _is_in(stem, [*names, *(adds[n] for n in others if n != titles[0])]):
            adds[titles[0]] = stem
            if len(self.distinct(titles[0])) == len(self.distinct(key.key)):
                entity = stem
        return self.join(key, adds, names, entity=entity)

    def join(self, key: Key, adds: dict[str, str], host: list[str], **settings: object) -> JoinSpec:
        names = distinct_names([*host, *adds.values()])[len(host) :]
        adds = dict(zip(adds, names, strict=True))
        join = JoinSpec(column=key.column, key=key.key, adds=adds, table=self.spec)
        return join.but(**settings)

    def _parent_join(self, key: Key, host: list[str], is_shared: bool) -> JoinSpec:
        """A variant has what its product has, unless it says otherwise."""
        others, stem = self._others(key), _stem(key.column)
        fills = tuple(name for name in others if name in host and not TITLE.recognises(name))
        adds = {n: f"{stem} {n}" if _is_in(n, host) else n for n in others if n not in fills}
        return self.join(key, adds, host, fills=fills, entity=key.column if is_shared else None)

    def _keys(self, samples: Mapping[str, pd.Series], chosen: Mapping[str, str]) -> Iterator[Key]:
        telling = {name for name, cells in samples.items() if _are_telling(cells)}
        for key in self.spec.names:
            own = key_text(self.table.sample(key))
            is_key = not is_date(own).any() and not own.str.fullmatch(r"-?\d+[.,]\d+").any()
            may_match = _are_telling(own[own != ""]) and own.nunique() > FEW * len(own)
            for column, cells in samples.items():
                if any(_is_in(a, [column]) and _is_in(b, [key]) for a, b in chosen.items()):
                    bonus = _CHOSEN
                else:
                    bonus = _kinship(column, key, self.spec) * is_key
                if cells.empty or not (bonus or (is_key and may_match and column in telling)):
                    continue
                keys = self.distinct(key)
                share = (keys.get_indexer(cells) >= 0).mean()
                if share >= FEW or bonus == _CHOSEN or (bonus and (share or _is_key_name(key))):
                    uniqueness = len(keys) / len(self.table.cells)
                    merit = bonus + share if bonus == _CHOSEN else (bonus + share) * uniqueness
                    yield Key(merit, column, key)

    def _rows(self, cells: pd.Series, key: str) -> pd.Series:
        keys = self.table.distinct(key)
        return cells.map(pd.Series(keys.index, keys.array)).astype(float)

    def _others(self, key: Key) -> list[str]:
        return [name for name in self.spec.names if name != key.key]


def is_lookup_of(table: Layout, other: Layout) -> bool:
    """Whether ``table`` lists what a column of ``other`` refers to, and so describes no item."""
    if table is other or any(r.candidates(table.spec.names) for r in (ITEM, USER)):
        return False
    return any(
        _kinship(column, key, table.spec) == _SAME_NAME
        and _is_key_name(column)
        and not (ITEM.recognises(column) or USER.recognises(column))
        and table.values(key).is_unique
        and (not other.values(column).is_unique or bool(ITEM.candidates(other.spec.names)))
        for column in other.spec.names
        for key in table.spec.names
    )


def _kinship(column: str, key: str, table: TableSpec) -> float:
    stem, is_plain_id = name_key(_bare(column)), ROW_ID.recognises(key)
    if is_plain_id and len(stem) > 2 and stem.removesuffix("y") in table.title:
        return _SAME_NAME  # category_id, and the id in categories.csv
    if name_key(column) == name_key(key):
        return _SAME_NAME * (not is_plain_id)
    is_kindred = any(r.recognises(column) and r.recognises(key) for r in (USER, ITEM, BASKET))
    is_parent = re.fullmatch(_PARENT, stem) is not None and (is_plain_id or ITEM.recognises(key))
    return _KINDRED_NAME * (is_kindred or is_parent or stem == name_key(_bare(key)) != "")


def _bare(name: str) -> str:
    return re.sub(_KEY_ENDING, "", name)


def _stem(column: str) -> str:
    return _bare(column) or column


def _is_key_name(name: str) -> bool:
    return _bare(name) != name or USER.recognises(name)


def _is_in(name: str, names: list[str]) -> bool:
    return name_key(name) in map(name_key, names)


def _are_telling(cells: pd.Series) -> bool:
    """Whether a match with these cells can hardly be chance."""
    return cells.nunique() > 1 and not cells.str.fullmatch(r"-?\d{1,6}").mean() > FEW
