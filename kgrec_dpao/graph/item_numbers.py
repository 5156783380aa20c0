"""The true numbers and dates behind the items' bins, so that ``price<20`` is exact."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from kgrec_dpao.data.vocabulary import Vocabulary

Numbers = dict[str, pd.Series]  # by relation, and then by item id; an item may have several


def numbers_of(items: Vocabulary, *tables: Mapping[str, pd.Series]) -> Numbers:
    """The tables' distinct values for ``items``, in an order that the rows' does not affect."""
    numbers = {}
    for relation in sorted({relation for table in tables for relation in table}):
        values = pd.concat([table[relation] for table in tables if relation in table])
        plain = values.to_numpy("M8[s]" if values.dtype.kind == "M" else float)
        rows = pd.DataFrame({"id": values.index.astype("str"), "value": plain})
        rows = rows[items.positions(rows["id"]) >= 0].drop_duplicates().sort_values(["id", "value"])
        if len(rows):
            numbers[relation] = rows.set_index("id")["value"].rename_axis(None).rename(relation)
    return numbers


def numbers_to_arrays(items: Vocabulary, numbers: Numbers) -> dict[str, np.ndarray]:
    arrays = {}
    for place, values in enumerate(numbers.values()):
        positions = items.positions(values.index).astype(np.int32)
        arrays[f"numbers_{place}_items"] = positions[positions >= 0]
        arrays[f"numbers_{place}_values"] = values.to_numpy()[positions >= 0]
    return arrays


def numbers_from_arrays(
    items: Vocabulary, relations: Sequence[str], arrays: Mapping[str, np.ndarray]
) -> Numbers:
    return {
        relation: pd.Series(
            arrays[f"numbers_{place}_values"],
            items.ids(arrays[f"numbers_{place}_items"]),
            name=relation,
        )
        for place, relation in enumerate(relations)
    }
