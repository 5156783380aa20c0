"""Changes to items, as values of today's catalogue."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from kgrec_dpao.data.attributes.catalogue import NO_VALUE
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.ids import positions_of


def catalogue_values(ckg: CKG, changes: Iterable[Any]) -> dict[str, pd.Series]:
    """The store's rows of items, as ``Catalogue.refreshed`` takes them. Unknown items wait."""
    rows, found = [*changes], defaultdict[str, dict[str, list[str]]](dict)
    for row, place in zip(rows, positions_of(ckg.items, [row.item for row in rows]), strict=True):
        if place >= 0:
            found[row.relation][ckg.items[place]] = row.value or [NO_VALUE]
    return {relation: pd.Series(own).explode().astype("str") for relation, own in found.items()}
