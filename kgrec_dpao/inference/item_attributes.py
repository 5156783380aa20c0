"""The items' attributes as filters, caps and explanations look them up."""

import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError, UnknownId, UsageError, unknown_name
from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.inference.controls import Condition
from kgrec_dpao.inference.ids import IdResolver, readable

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = r"\d{4}-\d\d-\d\d"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_BIN = f"(?:{_DATE}|{_NUMBER}) to (?:{_DATE}|{_NUMBER})"
_VALUES_DESCRIBED = 50


class Values(NamedTuple):
    """Every value that some item has: a node at the other end of a triple, under one relation."""

    of_items: sparse.csr_array  # item × value
    holders: sparse.csr_array  # value × item
    relations: np.ndarray
    nodes: np.ndarray
    is_tail: np.ndarray  # false where the triple runs from the node to the item


class Quantities(NamedTuple):
    """The numbers or dates under one relation. An item may have none, or several."""

    items: np.ndarray
    values: np.ndarray  # float64 or datetime64


class ItemAttributes:
    """Relations are named in any letter case, and an IRI also by its last part."""

    def __init__(self, ids: IdResolver) -> None:
        self._ids, self._ckg = ids, ids.ckg
        self._columns_by_name = cache(self._find_columns_by_name)
        self.columns = cache(self._find_columns)
        self.quantities = cache(self._find_quantities)
        self._stored_quantities = cache(self._find_stored_quantities)

    def matching(self, condition: Condition) -> np.ndarray:
        """Mark the items that meet the condition. One without a number fails every comparison."""
        relation, sign, values = condition
        if len(sign) == 2 and relation + sign[0] in self._relations:  # its name ends in < or >
            relation, sign = relation + sign[0], "="
        if sign in _COMPARISONS:
            return self._marked(self._compared(relation, sign, values[0]))
        self.columns(relation)  # which checks the name, even if there is no value
        if sign == "=":
            return self._marked(*(self._with_value(relation, value) for value in values))
        try:
            return ~self._marked(self._with_value(relation, values[0]))
        except UnknownId as error:  # a standing rule must outlive the last item that it excludes
            notes.warn(str(error))
            return ~self._marked()

    def caps(self, counts: Mapping[str, int]) -> np.ndarray:
        """For each value, the cap on its relation, or 0."""
        caps = np.zeros(len(self.values.nodes), dtype=np.int64)
        for relation, count in sorted(counts.items(), key=lambda cap: -cap[1]):
            if len(columns := self.columns(relation)) == 0:
                raise UsageError(f"No item has a value of {relation}, so it cannot be capped.")
            caps[columns] = count
        return caps

    def of_item(self, item: int) -> dict[str, list[str]]:
        """The item's values by relation, with true numbers in place of bins, and without users."""
        found: dict[str, list[str]] = {}
        for column in row_of(self.values.of_items, item).tolist():
            kind, _, label = self._ids.node(int(self.values.nodes[column]))
            if kind != "user" and self.relation_of(column) not in (SIMILAR_TEXT, SIMILAR_VECTOR):
                found.setdefault(self.relation_of(column), []).append(label)
        for relation in found.keys() & self._ckg.item_numbers.keys():
            items, values = self._stored_quantities(relation)
            found[relation] = [*map(_as_text, values[items == item])] or found[relation]
        return {readable(relation): values for relation, values in found.items()}

    def describe(self) -> list[dict[str, Any]]:
        """For a form of filters: each relation with its commonest entities, and any range."""
        described, first_entity = [], len(self._ckg.users) + len(self._ckg.items)
        for relation in dict.fromkeys(self._ckg.relations.ids(np.unique(self.values.relations))):
            columns = self.columns(relation.casefold())
            columns = columns[self.values.nodes[columns] >= first_entity]
            if len(columns) == 0:
                continue
            commonest = columns[np.argsort(-self.counts[columns], kind="stable")]
            names = dict.fromkeys(map(self.label_of, commonest[:_VALUES_DESCRIBED]))
            row = {"relation": readable(relation), "numeric": False, "values": [*names]}
            if quantities := self.quantities(relation.casefold()):
                ends = quantities.values.min(), quantities.values.max()
                low, high = (x.item() if x.dtype.kind == "f" else _as_text(x) for x in ends)
                row |= {"numeric": True, "min": low, "max": high}
            described.append(row)
        return described

    def relation_of(self, column: int) -> str:
        return self._ckg.relations[self.values.relations[column]]

    def label_of(self, column: int) -> str:
        return self._ids.node(int(self.values.nodes[column]))[2]

    def is_range(self, column: int) -> bool:
        """Whether the value is a bin of numbers or dates."""
        return bool(re.fullmatch(_BIN, self.label_of(column)))

    @cached_property
    def values(self) -> Values:
        ckg, triples = self._ckg, self._ckg.triples.astype(np.int64)
        items = np.concatenate([triples[:, 2], triples[:, 0]]) - len(ckg.users)
        sides = np.concatenate([2 * triples[:, 1], 2 * triples[:, 1] + 1])
        keys = sides << 32 | np.concatenate([triples[:, 0], triples[:, 2]])
        is_item = (items >= 0) & (items < len(ckg.items))
        keys, columns = np.unique(keys[is_item], return_inverse=True)
        entries = np.ones(len(columns), dtype=bool), (items[is_item], columns)
        of_items = sparse.csr_array(entries, shape=(len(ckg.items), len(keys)))
        is_tail = keys >> 32 & 1 > 0
        return Values(of_items, of_items.T.tocsr(), keys >> 33, keys & 0xFFFFFFFF, is_tail)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many items have each value."""
        return np.diff(self.values.holders.indptr)

    def _marked(self, *groups: np.ndarray) -> np.ndarray:
        marked = np.zeros(len(self._ckg.items), dtype=bool)
        for items in groups:
            marked[items] = True
        return marked

    def _with_value(self, relation: str, value: str) -> np.ndarray:
        columns = self._columns_by_name(relation)
        if value.casefold() in columns:
            holders = self.values.holders
            return np.concatenate([row_of(holders, column) for column in columns[value.casefold()]])
        if quantities := self.quantities(relation):
            return quantities.items[quantities.values == _like(quantities, relation, value)]
        names = list(islice(columns, 2000))
        like = ", ".join(map(repr, get_close_matches(value[:100].casefold(), names, cutoff=0)))
        raise UnknownId(f"No item has the {relation} {value!r}; the nearest values are {like}.")

    def _compared(self, relation: str, sign: str, value: str) -> np.ndarray:
        if quantities := self.quantities(relation):
            bound = _like(quantities, relation, value)
            return quantities.items[_COMPARISONS[sign](quantities.values, bound)]
        labels = self._labels(relation)
        if len(bins := labels[labels.str.fullmatch(_BIN)]):
            raise DataError(
                f"This run keeps {relation} only in bins, such as {bins.iloc[0]!r}, so it cannot "
                f"compare it with {value}. Build the graph and train again, which keeps the true "
                f"values, or name bins, as in '{relation}={bins.iloc[0]}'."
            )
        raise UsageError(
            f"{sign} compares numbers or dates, and the values of {relation} are not such; use = "
            f"or !=, or build the graph with --item-attr {relation}=bins."
        )

    @cached_property
    def _relations(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, name in enumerate(self._ckg.relations):
            for spelling in {name.casefold(), readable(name).casefold()}:
                numbers.setdefault(spelling, []).append(number)
        singulars = {name.removesuffix("s"): own for name, own in numbers.items()}
        return singulars | numbers  # "genre" also names MovieLens's "genres"

    def _find_columns(self, relation: str) -> np.ndarray:
        """The values of a relation, whose name is given in lower case."""
        if not self._relations:
            raise UsageError("This graph has no triples to filter by.")
        if relation not in self._relations:
            known = {*map(readable, self._ckg.relations)}
            raise UsageError(unknown_name("relation", relation, known))
        return np.flatnonzero(np.isin(self.values.relations, self._relations[relation]))

    def _find_columns_by_name(self, relation: str) -> dict[str, list[int]]:
        by_name: dict[str, list[int]] = {}
        for column in self.columns(relation).tolist():
            for name in self._ids.node(int(self.values.nodes[column]))[1:]:
                by_name.setdefault(name.casefold(), []).append(column)
        return by_name

    def _find_quantities(self, relation: str) -> Quantities | None:
        """The true values behind bins; or the entities' names, where most are numbers or dates."""
        columns = self.columns(relation)
        for name in self._ckg.relations.ids(np.array(self._relations[relation])):
            if name in self._ckg.item_numbers:
                return self._stored_quantities(name)
        labels = self._labels(relation)
        if labels.str.fullmatch(_BIN).any():
            return None
        for values in (_dates(labels), _numbers(labels)):
            if 2 * values.count() > len(values):
                held = self.values.holders[columns[values.notna()]].tocoo()
                return Quantities(held.col, values.dropna().to_numpy()[held.row])
        return None

    def _find_stored_quantities(self, relation: str) -> Quantities:
        numbers = self._ckg.item_numbers[relation]
        items = self._ckg.items.positions(numbers.index)
        return Quantities(items[items >= 0], numbers.to_numpy()[items >= 0])

    def _labels(self, relation: str) -> pd.Series:
        return pd.Series([*map(self.label_of, self.columns(relation))], dtype="str")


def row_of(matrix: sparse.csr_array, row: int) -> np.ndarray:
    """The columns of a row's entries, without the cost of SciPy's indexing."""
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _dates(texts: pd.Series) -> pd.Series:
    days = texts.where(texts.str.fullmatch(_DATE))
    return pd.to_datetime(days, format="%Y-%m-%d", errors="coerce")


def _numbers(texts: pd.Series) -> pd.Series:
    return texts.where(texts.str.fullmatch(_NUMBER)).astype(float)


def _like(quantities: Quantities, relation: str, text: str) -> np.datetime64 | float:
    """``text`` as a value of the same kind as ``quantities``."""
    is_date = quantities.values.dtype.kind == "M"
    with suppress(ValueError):  # there is no 30 February
        if re.fullmatch(_DATE if is_date else _NUMBER, text):
            return np.datetime64(text) if is_date else float(text)
    expected = "a date such as 2024-01-31" if is_date else "a plain number such as 19.99"
    raise UsageError(f"Compare {relation} with {expected}, not with {text!r}.")


def _as_text(value: np.generic) -> str:
    return str(value.astype("M8[D]")) if value.dtype.kind == "M" else f"{value:.15g}"
