"""Reading histories from a list, a mapping, a table or a file."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.event_types import TARGET
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.readers import read_interactions
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.ids import Ids, as_id, as_id_list, positions_of

HistorySource: TypeAlias = Ids | Mapping[str, Ids] | pd.DataFrame | os.PathLike[str]
NEW_USER = "new"


def read_histories(ckg: CKG, history: HistorySource) -> tuple[pd.Index, Events]:
    """The users in the order given, and their histories. Unknown items cause a warning.

    A user whom the graph knows keeps their training and validation events, before the given ones.
    """
    has_names = isinstance(history, Mapping | pd.DataFrame | os.PathLike)
    by_user: Any = history if has_names else {NEW_USER: history}
    lists = by_user.values() if isinstance(by_user, Mapping) else ()
    if any(isinstance(items, Mapping) for items in lists):
        raise UsageError("A history takes no weights; give each user's items as a list.")
    users, rows, items = items_by_user(by_user)
    columns = positions_of(ckg.items, items)
    if unknown := list(dict.fromkeys(items[row] for row in np.flatnonzero(columns < 0))):
        shown = ", ".join(map(repr, unknown[:5])) + (", …" if len(unknown) > 5 else "")
        notes.warn(f"Left out {len(unknown):,} unknown items of the history: {shown}.")
    pairs = np.column_stack([rows, columns])[columns >= 0]
    given = Events.from_matrix(pair_matrix(pairs, len(users), len(ckg.items)))
    return users, _after_known_events(ckg, users, given) if has_names else given


def items_by_user(
    source: Mapping[str, Ids] | pd.DataFrame | os.PathLike[str],
) -> tuple[pd.Index, np.ndarray, list[str]]:
    """The distinct users in the order given; and for each pair, its user's place and its item."""
    if isinstance(source, Mapping):
        lists = [as_id_list(items) for items in source.values()]
        places, users = pd.factorize(pd.Index([*map(as_id, source)], dtype="str"))
        return users, places.repeat([*map(len, lists)]), [*chain.from_iterable(lists)]
    table = read_interactions(source)
    rows, users = pd.factorize(as_text(table["user"]))
    return users, rows, as_text(table["item"]).tolist()


def _after_known_events(ckg: CKG, users: pd.Index, given: Events) -> Events:
    """Put the graph's events of these users first. An item that they had is not added again."""
    positions = positions_of(ckg.users, list(users))
    if not len(rows := np.flatnonzero(positions >= 0)):
        return given
    log = ckg.known_events(with_validation=True)
    past = log.of_users(positions[rows])
    past = past.renumbered(rows, np.arange(given.n_items), given.n_users, given.n_items)
    new = given.where(~given.is_among(past.with_role(TARGET).matrix()))
    first_target = [kind.role for kind in log.event_types].index(TARGET)
    new = replace(new, types=new.types + first_target, event_types=log.event_types)
    if log.times is not None:
        new = replace(new, times=np.full(len(new), log.times.max() + 1))
    if log.weights is not None:
        new = replace(new, weights=np.ones(len(new), dtype=np.float32))
    return past.followed_by(new)
