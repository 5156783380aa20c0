"""A store's events and items, handed to ``update`` beside an export that may have them too."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.identity import (
    NO_BASKET,
    event_keys,
    receipts_of,
    row_hashes,
    text_hashes,
)
from kgrec_dpao.data.events.roles import as_times, has_role, typed
from kgrec_dpao.data.events.types import IGNORED, VOID
from kgrec_dpao.data.later import LaterLog
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.later_events import held_rows, is_known
from kgrec_dpao.inference.ids import positions_of
from kgrec_dpao.live.events import TAKEN, Roles, as_dates, as_seconds, last_taken, same_kind, twins
from kgrec_dpao.live.items import catalogue_values
from kgrec_dpao.live.store import DAY, EVENTS, Event, Store

_LONGEST_LAG = 30 * DAY  # of an export behind the live events that it repeats


class Handover:
    """What a graph has not read of a store, as of one moment. Its run dates from ``saved_at``."""

    def __init__(self, ckg: CKG, store: Store, saved_at: float) -> None:
        notes.chose(f"Reading the live events and items in {store.address}.")
        now, self._saved_at = time.time(), saved_at
        last = {kind: store.last(kind) for kind in ("events", "items")}
        self._taken = last_taken(ckg, store.name, "events")
        self._read = {TAKEN: {**ckg.provenance.get(TAKEN, {}), store.name: last}}
        is_wanted = (EVENTS.c.number > self._taken) | (EVENTS.c.arrived > now - _LONGEST_LAG)
        self._events = store.events(is_wanted, EVENTS.c.number <= last["events"])
        after = last_taken(ckg, store.name, "items")
        self._items = [x for x in store.items() if x.number > after or x.item not in ckg.items]
        # A change of the last day may be later than tonight's table of items; an older one is not.
        self._latest = [x for x in self._items if x.arrived > now - DAY or x.item not in ckg.items]

    def begun(self, ckg: CKG, export: LaterLog) -> tuple[CKG, LaterLog, LaterLog]:
        """The graph that is to take them, the export, and the events that only the store has.

        An exported row whose event came from the store before is restated as the graph has it. So
        it is known again, and its status counts.
        """
        ckg, live, rows = _with_changes(ckg, self._items), self._rows(ckg), export.rows
        if live.empty:
            return ckg, export, LaterLog.empty()
        held, is_new = held_rows(ckg, ckg.known_events(), live), live.index > self._taken
        is_added = np.zeros(len(live), dtype=bool)  # to the graph, from the store
        if "time" in live:
            is_added = ~is_new & is_known(ckg, live)
            held = held[~np.isin(event_keys(held), event_keys(live[is_added]))]
        is_early = ~is_added & (live["arrived"] < self._saved_at).to_numpy()
        is_new[is_early] &= _twins(live[is_early], held) < 0
        if len(rows):
            is_old = is_known(ckg, rows)
            if is_dated := "time" in live and "time" in rows:
                is_added &= ~np.isin(event_keys(live), event_keys(rows))
            # A row that is known only by its receipt, such as a return, has found no twin yet.
            is_settled = np.isin(event_keys(rows), ckg.receipts[:, 1])
            free = np.flatnonzero(~is_old | is_settled | has_role(rows, VOID))
            asking = np.flatnonzero(is_new | (is_added & is_dated))
            found = _twins(live.iloc[asking], rows.iloc[free])
            asking, places = asking[found >= 0], free[found[found >= 0]]
            is_new[asking] = False
            asking, places = asking[is_added[asking]], places[is_added[asking]]
            if len(places):
                receipts = receipts_of(rows, rows, places[~is_old[places]])
                ckg, rows = replace(ckg, receipts=np.vstack([ckg.receipts, receipts])), rows.copy()
                for name in rows.columns.intersection(["time", "basket"]):
                    column = rows[name].to_numpy(live[name].dtype, copy=True)
                    column[places] = live[name].to_numpy()[asking]
                    rows[name] = column
        notes.dropped(((live.index > self._taken) & ~is_new).sum(), "live events that a table has")
        return ckg, export._replace(rows=rows), LaterLog(live[is_new].drop(columns="arrived"))

    def finished(self, ckg: CKG) -> CKG:
        """The graph with the latest changes to items, and a note of how far it has read."""
        return replace(_with_changes(ckg, self._latest), provenance=ckg.provenance | self._read)

    def _rows(self, ckg: CKG) -> pd.DataFrame:
        """The events by their numbers, with roles and the columns that the graph's log has."""
        if not self._events:
            return pd.DataFrame()
        roles, log = Roles(ckg), ckg.known_events()
        kinds = [roles.of(Event(*row[1:])) for row in self._events]
        given = pd.DataFrame(self._events, columns=["number", *Event._fields]).set_index("number")
        rows = given[["arrived"]].assign(
            user=_spelled(ckg.users, given["user_id"]),
            item=_spelled(ckg.items, given["item"]),
            event=[kind.name for kind in kinds],
            role=[kind.role for kind in kinds],
        )
        if log.is_dated:
            rows["time"] = as_dates(given["time"].to_numpy())
        if log.baskets is not None:  # without dates, only an order tells an event from the last
            rows["basket"] = NO_BASKET if log.is_dated else text_hashes(given["arrived"])
        if log.weights is not None:
            rows["weight"] = given["quantity"].astype(np.float32).abs().fillna(1)
        if log.values is not None:
            rows["value"] = given["value"].astype(np.float32).abs()
        return rows[(rows["role"] != IGNORED) & ~ckg.forgotten.covers(rows["user"])]


def _twins(live: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    both = live, typed(others)
    keys = [
        row_hashes(rows, ("user", "item"))
        + text_hashes(pd.Index(map(same_kind, rows["event"], rows["role"]), dtype="str"))
        for rows in both
    ]
    is_dated = "time" in live and "time" in others
    times = [as_seconds(as_times(x["time"])) if is_dated else np.zeros(len(x)) for x in both]
    return twins(np.concatenate(keys), np.concatenate(times), len(live))


def _spelled(known: Vocabulary, ids: pd.Series) -> pd.Series:
    distinct = ids.unique().tolist()
    places = zip(distinct, positions_of(known, distinct).tolist(), strict=True)
    return ids.map({id_: id_ if place < 0 else known[place] for id_, place in places}).astype("str")


def _with_changes(ckg: CKG, changes: list[object]) -> CKG:
    return replace(ckg, catalogue=ckg.catalogue.refreshed(catalogue_values(ckg, changes)))
