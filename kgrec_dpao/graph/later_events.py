"""A graph that takes in later events. Its users and items keep their positions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.events.roles import as_times, types_of_rows
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.events.types import MAX_EVENT_TYPES, TARGET, EventType
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.splits.hashing import PairHasher
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts, Events


def has_times(ckg: CKG) -> bool:
    return ckg.events is not None and ckg.events.train.times is not None


def is_known(ckg: CKG, rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that are among the graph's training and validation events.

    An event is known by its user, item, type and time. Equal rows are known only as often as the
    graph has them. Without times, every repeat is known, unless the graph was built to count them.
    """
    log = ckg.known_events(with_validation=True)
    keys = {"users": ckg.users.positions(rows["user"]), "items": ckg.items.positions(rows["item"])}
    keys["types"] = _types(ckg, log, rows)[1]
    if log.times is not None and "time" in rows:
        keys["times"] = _times(log, rows)
    elif ckg.repeats:
        return np.zeros(len(rows), dtype=bool)
    log = log.where(np.isin(log.users, keys["users"]))
    held = pd.DataFrame({name: getattr(log, name) for name in keys})
    both = pd.concat([held, pd.DataFrame(keys)], ignore_index=True)
    events = both.groupby(list(keys)).ngroup().to_numpy()
    given = pd.Series(events[len(held) :])
    counts = np.bincount(events[: len(held)], minlength=len(both))[given]
    return counts > (given.groupby(given).cumcount().to_numpy() if "times" in keys else 0)


def with_events(ckg: CKG, rows: pd.DataFrame) -> CKG:
    """A graph that holds nothing out, with ``rows`` added. It must have their items already."""
    if rows.empty:
        return ckg
    old_users = ckg.users.ids(np.arange(len(ckg.users)))
    users = old_users.append(distinct_ids([rows["user"]]).difference(old_users))
    items, log = ckg.items.ids(np.arange(len(ckg.items))), ckg.known_events()
    kinds, types = _types(ckg, log, rows)
    weights = rows["weight"] if "weight" in rows else np.ones(len(rows))
    added = Events.of(
        users.get_indexer(rows["user"]),
        items.get_indexer(rows["item"]),
        len(users),
        len(items),
        types=types,
        times=None if log.times is None else _times(log, rows),
        weights=None if log.weights is None else weights,
        event_types=kinds,
        pair_hash=PairHasher(users, items, "ties"),
    )
    log = replace(log, n_users=len(users), event_types=kinds).followed_by(added)
    triples, nothing = ckg.triples.copy(), log.where(np.arange(0))
    nodes = triples[:, ::2]
    nodes[nodes >= len(old_users)] += len(users) - len(old_users)
    is_plain = ckg.events is None and len(kinds) == 1 and not ckg.repeats
    return replace(
        ckg,
        users=Vocabulary(users),
        train=log.with_role(TARGET).pairs(),
        triples=triples,
        events=None if is_plain else EventParts(log, nothing, nothing),
    )


def _types(ckg: CKG, log: Events, rows: pd.DataFrame) -> tuple[tuple[EventType, ...], np.ndarray]:
    """The graph's event types followed by any new ones, and each row's position among them."""
    kinds = list(log.event_types if ckg.events is None else ckg.events.train.event_types)
    found, codes = types_of_rows(rows)
    targets = [kind for kind in kinds if kind.role == TARGET]
    places = []
    for kind in found:
        alike = [
            k for k in kinds if (k.name.casefold(), k.role) == (kind.name.casefold(), kind.role)
        ]
        if kind.role == TARGET and len(targets) == 1:  # a graph of plain pairs keeps no name for it
            alike = targets
        if kind not in kinds and not alike:
            kinds.append(kind)
        places.append(kinds.index(kind if kind in kinds else alike[0]))
    limits.check_limit("The column of event types", len(kinds), MAX_EVENT_TYPES, "event types")
    return tuple(kinds), np.array(places, dtype=np.uint8)[codes]


def _times(log: Events, rows: pd.DataFrame) -> np.ndarray:
    assert log.times is not None
    if "time" not in rows:
        notes.warn("The new events have no times, so they count as following the graph's last.")
        return np.full(len(rows), log.times.max() + 1)
    if has_dates(rows["time"]) != log.is_dated:
        own, other = ("dates", "numbers") if log.is_dated else ("numbers", "dates")
        raise DataError(
            f"The graph's times are {own}, but those of the new events are {other}; export them "
            "alike, or choose another column with --time-col."
        )
    return as_times(rows["time"])
