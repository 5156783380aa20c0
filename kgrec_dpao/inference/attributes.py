"""The items' attributes as they are today, for filters, caps and forms."""

import operator
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import NEARLY_ALL, NO_VALUE, SOLD_OUT, Catalogue, readable
from kgrec_dpao.errors import DataError, UnknownId, UsageError, unknown_name
from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.inference.ids import IdResolver

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = r"\d{4}-\d\d-\d\d"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
BIN = f"({_DATE}|{_NUMBER}) to ({_DATE}|{_NUMBER})"
_TRUTHS = dict.fromkeys(("1", "true", "yes", "y", "t"), "1")
_TRUTHS |= dict.fromkeys(("0", "false", "no", "n", "f"), "0")
_KINDS = r"categor|(\b|_|product|sub)(type|class|kind|genre)s?\b|aisle|department|commodity"
_VALUES_DESCRIBED, _BANDS = 50, 10


class Condition(NamedTuple):
    """A test of one attribute, such as ``price < 20``."""

    relation: str
    operator: str  # =, !=, <, <=, > or >=
    values: tuple[str, ...]  # only "=" has several, of which an item needs one


class Attribute:
    """One relation's values. ``rows`` has an item's position, a value, and any id of its node."""

    def __init__(self, relation: str, rows: pd.DataFrame, is_stated: np.ndarray) -> None:
        self.relation = relation
        self.is_stated = is_stated  # marks the items of which it is known, if only to be absent
        self._items = rows["item"].to_numpy()
        self._codes, values = pd.factorize(rows["value"])
        self._values, self._nodes = pd.Series(values, dtype="str"), rows["node"]

    def having(self, value: str) -> np.ndarray | None:
        """Mark the items with that value, number or range. None if it is no value of any."""
        codes = self._codes_by_key.get(self._key(value))
        codes = codes or self._codes_by_key.get(self._key(readable(value)))
        if codes or (self._is_flag and self._key(value) in _TRUTHS):
            return self._marked(np.isin(self._codes, codes or []))
        if self._quantities is not None and (ends := re.fullmatch(BIN, value)):
            return self.compared(">=", ends[1]) & self.compared("<=", ends[2])
        if self._quantities is not None:
            return self._marked((self._quantities == self._quantity(value))[self._codes])
        is_node = (self._nodes == value).to_numpy()
        return self._marked(is_node) if is_node.any() else None

    def compared(self, sign: str, value: str) -> np.ndarray:
        """An item without a number fails every comparison."""
        if self._quantities is not None:
            passes = _COMPARISONS[sign](self._quantities, self._quantity(value))
            return self._marked(passes[self._codes])
        if len(bins := self._values[self._values.str.fullmatch(BIN)]):
            raise DataError(
                f"This run keeps {self.relation} only in bins, such as {bins.iloc[0]!r}, so it "
                f"cannot compare it with {value}. Update it with {option('items')}, which gives it "
                f"the true values, or name bins, as in '{self.relation}={bins.iloc[0]}'."
            )
        raise UsageError(
            f"{sign} compares numbers or dates, and the values of {self.relation} are not such; "
            "use = or !=, or build the graph with that column as bins."
        )

    def nearest(self, value: str) -> list[str]:
        """The values that are spelled most like this one."""
        found = process.extract(self._key(value)[:100], [*self._codes_by_key], limit=3)
        return [match[0] for match in found]

    @cached_property
    def groups(self) -> sparse.csr_array:
        """Item × value, for caps. Many numbers fall into ten bands of equally many items."""
        groups = np.zeros(len(self._values), dtype=np.int64)
        for codes in self._codes_by_key.values():
            groups[codes] = codes[0]
        groups = groups[self._codes]
        if self._quantities is not None and len(self._values) > _BANDS:
            shares = pd.Series(self._quantities[self._codes]).rank(method="min", pct=True)
            groups = (np.ceil(shares * _BANDS) + len(self._values)).fillna(pd.Series(groups))
        entries = np.ones(len(groups), dtype=bool), (self._items, np.asarray(groups, np.int64))
        return sparse.csr_array(entries, (len(self.is_stated), len(self._values) + _BANDS + 1))

    def of_item(self, item: int) -> list[str]:
        return self._values[self._codes[self._items == item]].unique().tolist()

    def shared(self, one: int, other: int) -> dict[str, int]:
        """The values that both items have, with their numbers of items. A no is none."""
        codes = np.intersect1d(*(self._codes[self._items == item] for item in (one, other)))
        counts = {self._values[code]: int((self._codes == code).sum()) for code in codes}
        return {value: count for value, count in counts.items() if self._key(value) != "0"}

    def described(self) -> dict[str, Any]:
        """For a form: the commonest values, and any range."""
        commonest = np.argsort(-np.bincount(self._codes), kind="stable")[:_VALUES_DESCRIBED]
        row = {"relation": self.relation, "numeric": False, "values": [*self._values[commonest]]}
        if self._quantities is None:
            return row
        ends = np.nanmin(self._quantities), np.nanmax(self._quantities)
        low, high = (x.item() if x.dtype.kind == "f" else str(x.astype("M8[D]")) for x in ends)
        return row | {"numeric": True, "min": low, "max": high}

    def _marked(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._items[rows], minlength=len(self.is_stated)) > 0

    def _key(self, value: str) -> str:
        """As ``data.io.cells.folded``, which needs Arrow. Every way to say yes is one value."""
        key = re.sub("[ _]+", " ", unicodedata.normalize("NFKC", value).casefold().rstrip("."))
        return _TRUTHS.get(key, key) if self._is_flag else key

    @cached_property
    def _is_flag(self) -> bool:
        return bool(self._values.str.lower().isin(_TRUTHS).all())

    @cached_property
    def _codes_by_key(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, value in enumerate(self._values.tolist()):
            codes.setdefault(self._key(value), []).append(code)
        return codes

    @cached_property
    def _quantities(self) -> np.ndarray | None:
        """Each value as a number or a date, with gaps, where most of the items' values are such."""
        values, counts = self._values, np.bincount(self._codes)
        dates = pd.to_datetime(
            values.where(values.str.fullmatch(_DATE)), "coerce", format="ISO8601"
        )
        for found in (dates, values.where(values.str.fullmatch(_NUMBER)).astype(float)):
            if 2 * counts[found.notna()].sum() > counts.sum() and not self._has_only_bins:
                return found.to_numpy()
        return None

    @property
    def _has_only_bins(self) -> bool:
        """As in a graph of format 1, to which no table has given the true numbers since."""
        return bool(self._nodes.notna().all() and self._values.str.fullmatch(BIN).any())

    def _quantity(self, text: str) -> np.datetime64 | float:
        assert self._quantities is not None
        is_date = self._quantities.dtype.kind == "M"
        with suppress(ValueError):  # there is no 30 February
            if re.fullmatch(_DATE if is_date else _NUMBER, text):
                return np.datetime64(text) if is_date else float(text)
        expected = "a date such as 2024-01-31" if is_date else "a plain number such as 19.99"
        raise UsageError(f"Compare {self.relation} with {expected}, not with {text!r}.")


class ItemAttributes:
    """Reads the catalogue, and the triples where that is silent.

    Relations are named in any letter case, and an IRI also by its last part.
    """

    def __init__(self, ids: IdResolver, catalogue: Catalogue) -> None:
        self._ids, self._ckg, self._catalogue = ids, ids.ckg, catalogue
        self._read: dict[str, Attribute] = {}

    def named(self, relation: str) -> Attribute:
        """``relation`` is in lower case."""
        if relation not in self._read:
            self._read[relation] = self._find(relation)
        return self._read[relation]

    def refreshed(self, values: Mapping[str, pd.Series]) -> "ItemAttributes":
        """A copy with further values, as ``Catalogue.refreshed`` takes them."""
        later = ItemAttributes(self._ids, self._catalogue.refreshed(values))
        for name, attribute in self._read.copy().items():
            if values.keys().isdisjoint(later._relations[name]):
                later._read[name] = attribute
        return later

    @cached_property
    def available(self) -> np.ndarray | None:
        """Marks the items that are not sold out, unless all are such."""
        marks = self._catalogue.values.get(SOLD_OUT, pd.Series([], dtype="str"))
        gone = self._ckg.items.positions(marks.index[marks != NO_VALUE])
        return ~np.isin(np.arange(len(self._ckg.items)), gone) if len(gone) else None

    @cached_property
    def kinds(self) -> sparse.csr_array | None:
        """Item × value, in unit rows, for the relations that say what sort of thing an item is."""
        names = {readable(name).casefold() for name in self._names}
        groups = [self.named(name).groups for name in sorted(names) if re.search(_KINDS, name)]
        if not groups:
            return None
        marks = sparse.hstack(groups, format="csr", dtype=np.float32)
        return (marks / np.sqrt(marks.sum(axis=1)).clip(min=1)[:, None]).tocsr()

    def matching(self, condition: Condition) -> np.ndarray:
        """Mark the items that meet it. One whose value is unknown meets none."""
        relation, sign, values = condition
        if len(sign) == 2 and relation + sign[0] in self._relations:  # its name ends in < or >
            relation, sign = relation + sign[0], "="
        attribute = self.named(relation)
        if sign in _COMPARISONS:
            return attribute.compared(sign, values[0])
        marked = np.zeros(len(self._ckg.items), dtype=bool)
        for value in values:
            having = attribute.having(value)
            if having is None:
                self._check_absent(attribute, value, is_excluded=sign == "!=")
            else:
                marked |= having
        return marked if sign == "=" else attribute.is_stated & ~marked

    def caps(self, counts: Mapping[str, int]) -> tuple[sparse.csr_array, np.ndarray]:
        """Item × value for these relations, and each value's cap."""
        groups = [self.named(relation).groups for relation in counts]
        for relation, marks in zip(counts, groups, strict=True):
            if not marks.nnz:
                raise UsageError(f"No item has a value of {relation}, so it cannot be capped.")
        caps = np.repeat([*counts.values()], [marks.shape[1] for marks in groups])
        return sparse.hstack(groups, format="csr"), caps

    def of_item(self, item: int) -> dict[str, list[str]]:
        """The item's values by relation."""
        found = {attribute.relation: attribute.of_item(item) for attribute in self._shown()}
        return {relation: values for relation, values in found.items() if values}

    def shared(self, one: int, other: int) -> tuple[str, str] | None:
        """The rarest relation and value that two items have in common, if they tell anything."""
        found = [
            (count, attribute.relation, value)
            for attribute in self._shown()
            for value, count in attribute.shared(one, other).items()
            if count <= max(len(self._ckg.items) / 2, 2)
        ]

        def order(row: tuple[int, str, str]) -> tuple[object, ...]:
            """Words say more to a customer than a code or a size does, and a category most."""
            return not re.search(_KINDS, row[1].casefold()), bool(re.search(r"\d", row[2])), row

        best = min(found, key=order, default=None)
        return best and best[1:]

    def still_has(self, item: int, relation: str, value: str) -> bool:
        """Whether a value from the item's triples is today's too."""
        if relation not in self._catalogue.values:
            return True
        having = self.named(relation.casefold()).having(value)
        return having is not None and bool(having[item])

    def describe(self) -> list[dict[str, Any]]:
        """For a form of filters: each relation with its commonest values, and any range."""
        first_item, triples = len(self._ckg.users), self._ckg.triples
        are_items = (triples[:, ::2] >= first_item) & (triples[:, ::2] < self._first_entity)
        is_link = pd.Series(are_items.all(axis=1)).groupby(triples[:, 1]).all()
        links = {readable(self._ckg.relations[number]) for number in is_link.index[is_link]}
        rows = (each.described() for each in self._shown() if each.relation not in links)
        return [row for row in rows if row["values"]]

    def _shown(self) -> list[Attribute]:
        hidden = SIMILAR_TEXT, SIMILAR_VECTOR
        names = (readable(name).casefold() for name in self._names if name not in hidden)
        return [*map(self.named, dict.fromkeys(names))]

    def _check_absent(self, attribute: Attribute, value: str, is_excluded: bool) -> None:
        """A standing rule outlives the last item with its value, but a misspelt one must stop."""
        if f"{attribute.relation}={value}" in self._ckg.entities:
            return
        nearest = attribute.nearest(value)
        text = f"No item has the {attribute.relation} {value!r}"
        text += f"; the nearest values are {', '.join(map(repr, nearest))}." if nearest else "."
        if not is_excluded or any(_is_misspelling(value, other) for other in nearest):
            raise UnknownId(text)
        notes.warn(text)

    @cached_property
    def _names(self) -> list[str]:
        names = dict.fromkeys([*self._ckg.relations, *self._catalogue.values])
        return [name for name in names if name != SOLD_OUT]

    @cached_property
    def _relations(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._names:
            for spelling in {name.casefold(), readable(name).casefold()}:
                names.setdefault(spelling, []).append(name)
        singulars = {spelling.removesuffix("s"): own for spelling, own in names.items()}
        return singulars | names  # "genre" also names MovieLens's "genres"

    def _find(self, relation: str) -> Attribute:
        if not self._names:
            raise UsageError("This graph has no triples to filter by.")
        if relation not in self._relations:
            raise UsageError(unknown_name("relation", relation, {*map(readable, self._names)}))
        names = self._relations[relation]
        rows = pd.concat(map(self._rows, names), ignore_index=True)
        is_stated = np.bincount(rows["item"], minlength=len(self._ckg.items)) > 0
        rows = rows[rows["value"] != NO_VALUE]
        if any(name in self._ckg.relations for name in names):
            is_stated |= self._described_at_build
        has_value = np.bincount(rows["item"], minlength=len(is_stated)) > 0
        is_expected = has_value.sum() >= NEARLY_ALL * is_stated.sum()
        return Attribute(readable(names[0]), rows, has_value if is_expected else is_stated)

    def _rows(self, relation: str) -> pd.DataFrame:
        rows, today = self._in_triples(relation), self._catalogue.values.get(relation)
        if today is None:
            return rows
        stated = pd.DataFrame(
            {"item": self._ckg.items.positions(today.index), "value": today.array}
        )
        return pd.concat([rows[~rows["item"].isin(stated["item"])], stated[stated["item"] >= 0]])

    def _in_triples(self, relation: str) -> pd.DataFrame:
        """The other end of each of the items' triples, unless that is a user."""
        ckg, first_item = self._ckg, len(self._ckg.users)
        ends = ckg.triples[ckg.triples[:, 1] == ckg.relations.positions([relation])[0], ::2]
        ends = np.vstack([ends, ends[:, ::-1]])
        ends = ends[(ends >= first_item).all(axis=1) & (ends[:, 0] < self._first_entity)]
        nodes, codes = np.unique(ends[:, 1], return_inverse=True)
        named = [self._ids.node(node)[1:] for node in nodes.tolist()]
        rows = pd.DataFrame(named, columns=["node", "value"], dtype="str").take(codes)
        rows["item"] = ends[:, 0].astype(np.int64) - first_item
        if [id_ for id_, _ in named] != [f"{relation}=1"]:
            return rows
        # A column of yes and no gave triples only for the yes.
        others = np.setdiff1d(np.flatnonzero(self._described_at_build), rows["item"])
        return pd.concat([rows, pd.DataFrame({"item": others, "value": "0"})])

    @property
    def _first_entity(self) -> int:
        return len(self._ckg.users) + len(self._ckg.items)

    @cached_property
    def _is_arrival(self) -> np.ndarray:
        positions = self._ckg.items.positions(self._catalogue.arrivals)
        return np.bincount(positions[positions >= 0], minlength=len(self._ckg.items)) > 0

    @cached_property
    def _described_at_build(self) -> np.ndarray:
        """Where such an item has no triple, it has no value. Of any other, nothing is known."""
        ckg = self._ckg
        counts = np.bincount(ckg.triples[:, ::2].ravel(), minlength=self._first_entity)
        is_described = counts[len(ckg.users) : self._first_entity] > 0
        if ckg.item_labels:
            is_described |= np.array([*map(bool, ckg.item_labels)])
        return is_described & ~self._is_arrival


def _is_misspelling(typed: str, value: str) -> bool:
    """One slip in a word of five letters or more, or other marks between the same words.

    >>> _is_misspelling("Alchohol", "alcohol"), _is_misspelling("Grade A", "grade b")
    (True, False)
    """
    words, known = (re.findall(r"[^\W_]+", text.casefold()) for text in (typed, value))
    slips = [(a, b) for a, b in zip(words, known, strict=False) if a != b]
    is_slip = len(words) == len(known) and all(
        a.isalpha() and len(b) >= 5 and OSA.distance(a, b) == 1 for a, b in slips
    )
    return is_slip or "".join(words) == "".join(known)
