"""Today's catalogue: the items' values as filters read them, apart from what a model learned."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd

from kgrec_dpao.data.vocabulary import Vocabulary

NO_VALUE = ""
NEARLY_ALL = 0.8  # if this share of the items has a value, an empty cell is a gap and not a "none"
SOLD_OUT = "(sold out)"  # the relation under which an item that no list may hold has the value 1
_SAYS_NO = (
    r"[+-]?0+([.,]0+)?|-\d.*|f|false|no?|off|(temporarily.?)?(out.?of.?stock|unavailable)"
    r"|sold.?out|not.?(in.?stock|available)|discontinued"
)
_TICKS = "(is)?(soldout|outofstock)"
# The columns that say whether an item can be ordered, and their words for no. The first that a
# table has decides. A count such as ``stock`` is none of them: at 0 a shop may take back orders.
_STOCK_COLUMNS = {
    "(is)?available(forsale)?": _SAYS_NO,
    _TICKS: r"1(\.0)?|t|true|y|yes|x",
    "availability(status)?|(stock|inventory)status|(is)?instock": _SAYS_NO,
}


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Values that stand in place of an item's triples. No model reads them.

    ``values`` has a Series of text by item id for each relation. An item has a row for each of its
    values, or one with ``NO_VALUE``; for an item without a row, the graph's triples hold. Numbers
    are plain and exact, and dates are in ISO 8601.

    >>> prices = pd.Series({"hat": "13.5", "cap": "9"})
    >>> catalogue = Catalogue({"price": prices}).refreshed({"price": pd.Series({"hat": "499"})})
    >>> catalogue.values["price"].to_dict()
    {'cap': '9', 'hat': '499'}
    """

    values: Mapping[str, pd.Series] = field(default_factory=dict)
    # By name, how each column was read, so that the next table is read alike: the fields of its
    # ColumnSpec, and any currency.
    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Items that were described after the build. Their triples omit what the graph did not know.
    arrivals: frozenset[str] = frozenset()

    def refreshed(self, values: Mapping[str, pd.Series]) -> Self:
        """A copy in which each item that a Series names has just those values of its relation."""
        merged = dict(self.values)
        for relation, today in values.items():
            earlier = merged.get(relation, today)
            merged[relation] = _in_order(
                pd.concat([earlier[~earlier.index.isin(today.index)], today])
            )
        return replace(self, values=dict(sorted(merged.items())))

    def stored(self, items: Vocabulary) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON values and arrays, for the ``items`` of its graph."""
        texts, arrays = {}, {}
        for place, (relation, values) in enumerate(self.values.items()):
            positions = items.positions(values.index)
            codes, distinct = pd.factorize(values[positions >= 0])
            texts[relation] = distinct.tolist()
            rows = np.stack([positions[positions >= 0], codes], dtype=np.int32)
            arrays[f"catalogue_{place}"] = rows
        content = {"values": texts, "columns": self.columns, "arrivals": sorted(self.arrivals)}
        return content, arrays

    @classmethod
    def from_stored(
        cls, items: Vocabulary, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        values = {}
        for place, (relation, texts) in enumerate(content["values"].items()):
            positions, codes = arrays[f"catalogue_{place}"]
            values[relation] = pd.Series(pd.array(texts, "str").take(codes), items.ids(positions))
        return cls(values, content["columns"], frozenset(content["arrivals"]))

    @classmethod
    def from_format_2(
        cls, items: Vocabulary, manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        """Such a graph kept the numbers behind its bins, and only in its notes what it ignored."""
        notes = " ".join(manifest["provenance"].get("choices", ()))
        ignored = re.findall(r"'([^']+)' is ignored(?! \(empty)", notes)
        values, columns = {}, {name: {"role": "ignore"} for name in ignored}
        for place, relation in enumerate(manifest.get("item_numbers", ())):
            numbers = arrays[f"numbers_{place}_values"]
            owners = items.ids(arrays[f"numbers_{place}_items"])
            values[relation] = quantity_texts(pd.Series(numbers, owners))
            kind = "date" if numbers.dtype.kind == "M" else "number"
            columns[relation] = {"role": "bins", "type": kind}
        return cls(values, columns)


def readable(name: str) -> str:
    """The last part of an IRI, a literal, or the value of ``column=value``; else the name."""
    if re.match(r"https?://", name):
        return unquote(re.split("[/#]", name.rstrip("/"))[-1]).replace("_", " ")
    if literal := re.fullmatch('"([^"]+)"', name):  # of RDF
        return literal[1]
    return name.partition("=")[2] or name


def sold_out_by(columns: Mapping[str, pd.Series]) -> pd.Series | None:
    """The values of ``SOLD_OUT``, if one of a table's ``columns`` of text says what can be ordered.

    >>> sold_out_by({"In stock?": pd.Series(["1", "No", "backorder"])}).tolist()
    ['', '1', '']
    """
    for names, words in _STOCK_COLUMNS.items():
        for name, cells in columns.items():
            if len(cells) and re.fullmatch(names, _letters(name)):
                is_out = cells.str.strip().str.lower().str.fullmatch(f"(.*schema.org/)?(?:{words})")
                return is_out.map({True: "1", False: NO_VALUE}).astype("str")
    return None


def ticks_sold_out(column: str) -> bool:
    """Whether an empty cell of it means that the item is back. In others it says nothing."""
    return bool(re.fullmatch(_TICKS, _letters(column)))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def quantity_text(quantity: float | pd.Timestamp) -> str:
    """A number or a day as a catalogue spells it."""
    return str(quantity.date()) if isinstance(quantity, pd.Timestamp) else f"{quantity:.15g}"


def quantity_texts(quantities: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(quantities)
    texts = pd.array([*map(quantity_text, distinct.tolist())], "str")
    return pd.Series(texts.take(codes), quantities.index)


def _in_order(values: pd.Series) -> pd.Series:
    """The distinct rows, in an order that that of a table's rows does not affect."""
    rows = pd.DataFrame({"id": values.index, "value": values.array}, dtype="str")
    rows = rows.drop_duplicates().sort_values(["id", "value"])
    rows = rows[(rows["value"] != NO_VALUE) | ~rows["id"].duplicated(keep=False)]
    return pd.Series(rows["value"].array, pd.Index(rows["id"].array))
