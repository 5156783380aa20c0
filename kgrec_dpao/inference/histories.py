"""Reading new users' histories from a list, a mapping, a table or a file."""

import os
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.readers import read_interactions
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.ids import Ids, as_id_list

HistorySource: TypeAlias = Ids | Mapping[str, Ids] | pd.DataFrame | os.PathLike[str]
NEW_USER = "new"


def read_histories(ckg: CKG, history: HistorySource) -> tuple[pd.Index, Events]:
    """The users in the order given, and their histories. Unknown items cause a warning."""
    if isinstance(history, pd.DataFrame | os.PathLike):
        table = read_interactions(history)
        rows, users = pd.factorize(as_text(table["user"]))
        items = pd.Index(as_text(table["item"]))
    else:
        by_user = history if isinstance(history, Mapping) else {NEW_USER: history}
        lists = [as_id_list(items) for items in by_user.values()]
        users = pd.Index([*map(str, by_user)], dtype="str")
        rows = np.arange(len(lists)).repeat([*map(len, lists)])
        items = pd.Index([item for items in lists for item in items], dtype="str")
    columns = ckg.items.positions(items)
    if len(unknown := items[columns < 0].unique()):
        shown = ", ".join(map(repr, unknown[:5])) + (", …" if len(unknown) > 5 else "")
        notes.warn(f"Left out {len(unknown):,} unknown items of the history: {shown}.")
    pairs = np.column_stack([rows, columns])[columns >= 0]
    return users, Events.from_matrix(pair_matrix(pairs, len(users), len(ckg.items)))
