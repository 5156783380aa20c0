"""A graph that takes in later events. Its users and items keep their positions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.events.identity import are_among, event_keys, receipts_of, row_hashes
from kgrec_dpao.data.events.ordering import packed
from kgrec_dpao.data.events.roles import has_role, is_guest, typed, types_of_rows
from kgrec_dpao.data.events.times import has_dates, with_sound_dates
from kgrec_dpao.data.events.types import GUEST, MAX_EVENT_TYPES, RETURN, TARGET, VOID, EventType
from kgrec_dpao.data.events.undoing import after_returns, with_last_opinions
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.later import EarlierLog, LaterLog, read_later
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.data.preparation import TABLES_READ
from kgrec_dpao.data.splits.hashing import PairHasher
from kgrec_dpao.data.tables import TableSources
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.assembly import guest_events
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import DETAILS, EventParts, Events

_PAIR = ("user", "item")


class Change(NamedTuple):
    """What a later log does to a graph's own."""

    later: LaterLog  # with only the rows that are new and that stand
    users: Events  # the graph's events, less those that are undone
    guests: Events | None
    receipts: np.ndarray


def read_events(ckg: CKG, sources: TableSources | None, options: TableOptions) -> LaterLog:
    """The rows of later tables, read by the graph's own rules and spelled as its ids are."""
    if sources is None:
        return LaterLog.empty()
    log = ckg.events and ckg.events.train
    details = [name for name, column in DETAILS.items() if getattr(log, column, None) is not None]
    earlier = EarlierLog(ckg.provenance, details, ckg.users.index, ckg.items.index)
    later = read_later(sources, earlier, options)
    if log is not None and "time" in later.rows and has_dates(later.rows["time"]) != log.is_dated:
        own, other = ("dates", "numbers") if log.is_dated else ("numbers", "dates")
        raise DataError(
            f"The graph's times are {own}, but those of the new events are {other}; export them "
            f"alike, or choose another column with {option('time_col')}."
        )
    is_forgotten = ckg.forgotten.covers(later.rows["user"])
    notes.dropped(is_forgotten.sum(), "events of forgotten users")
    return later._replace(rows=later.rows[~is_forgotten])


def is_known(ckg: CKG, rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that are among the graph's training and validation events, or its receipts.

    An event is known by its user, item and type, and by its time and basket. Equal rows are known
    only as often as the graph has them. With neither, every repeat is known, unless the graph was
    built to count them.
    """
    return _is_known(ckg, rows, held_rows(ckg, ckg.known_events(with_validation=True), rows))


def change_of(ckg: CKG, later: LaterLog) -> Change:
    """Settle later rows against the events of a graph that holds nothing out."""
    log, guests, rows = ckg.known_events(), ckg.guests and ckg.guests.train, later.rows
    if rows.empty:
        return Change(later, log, guests, ckg.receipts)
    rows, held = typed(rows), held_rows(ckg, log, rows)
    known = _is_known(ckg, rows, held)
    if "time" in rows or "basket" in rows:  # the status of an order that the graph has is new
        voided = event_keys(rows[known & has_role(rows, VOID)])
        is_undone = are_among(_keys_like(held, rows), voided)
    else:
        known, is_undone = _restated(rows, known, held, ckg.repeats)
    notes.dropped((known & ~has_role(rows, VOID)).sum(), "events that the run has already")
    rows = rows[~known]
    dated = with_sound_dates(rows, log.times)
    if log.times is not None and "time" not in rows:
        dated = rows.assign(time=log.times.max() + 1)

    # The graph's own rows get negative labels, to be told from the new ones afterwards.
    both = pd.concat([held[~is_undone].rename(index=lambda row: -1 - row), dated])
    both = with_last_opinions(both.fillna({"weight": 1}) if "weight" in both else both)
    standing, spent = after_returns(both)
    receipts = [receipts_of(rows, dated, np.arange(0))]
    if log.times is None or "time" in rows:
        receipts.append(receipts_of(both, both, spent))
    kept = standing[standing.index < 0].rename(index=lambda label: -1 - label)
    if n_undone := len(held) - len(kept):
        notes.chose(f"Earlier events that a return, a status or a rating undoes: {n_undone:,}.")
    return Change(
        later._replace(rows=standing[standing.index >= 0]),
        _amended(log, 0, held, kept),
        None if guests is None else _amended(guests, len(log), held, kept),
        np.concatenate([ckg.receipts, *receipts]),
    )


def with_events(ckg: CKG, change: Change) -> CKG:
    """The graph after ``change``. It must have the new events' items already."""
    rows, old_users, items = change.later.rows, ckg.users.index, ckg.items.index
    if change.later.digests:
        digests = [*ckg.provenance.get(TABLES_READ, ()), *change.later.digests]
        ckg = replace(ckg, provenance=ckg.provenance | {TABLES_READ: digests})
    guests = None if change.guests is None else change.guests.resized(1, len(items))
    if len(added := guest_events(rows[is_guest(rows) & has_role(rows, TARGET)], items)):
        guests = added if guests is None else guests.followed_by(added)

    rows, log = rows[~is_guest(rows)], change.users
    users = old_users.append(distinct_ids([rows["user"]]).difference(old_users))
    kinds, types = _types(ckg, log, rows)
    is_weighted = log.weights is not None or ("weight" in rows and (rows["weight"] != 1).any())
    added = Events.of(
        users.get_indexer(rows["user"]),
        items.get_indexer(rows["item"]),
        len(users),
        len(items),
        types=types,
        event_types=kinds,
        pair_hash=PairHasher(users, items, "ties"),
        **{DETAILS[n]: rows[n] for n in DETAILS if n in rows and (n != "weight" or is_weighted)},
    )
    log = replace(log, n_users=len(users), n_items=len(items), event_types=kinds).followed_by(added)
    if not log.has_role(TARGET).any():
        raise DataError("These rows undo every event of the run; build a new graph instead.")
    triples = ckg.triples.copy()
    nodes = triples[:, ::2]
    nodes[nodes >= len(old_users)] += len(users) - len(old_users)
    is_plain = ckg.events is None and len(kinds) == 1 and not is_weighted
    is_plain = is_plain and not (ckg.repeats and len(added))
    return replace(
        ckg,
        users=Vocabulary(users),
        train=log.with_role(TARGET).pairs(),
        triples=triples,
        events=None if is_plain else EventParts.unsplit(log),
        guests=None if guests is None else EventParts.unsplit(guests),
        receipts=change.receipts,
    )


def held_rows(ckg: CKG, log: Events, rows: pd.DataFrame) -> pd.DataFrame:
    """The graph's events on the pairs that ``rows`` name, by position; the guests' follow."""
    users, items = ckg.users.positions(rows["user"]), ckg.items.positions(rows["item"])
    places = np.flatnonzero(pd.Index(packed(log.users, log.items)).isin(packed(users, items)))
    held = _as_rows(log.where(places), ckg.users.ids(log.users[places]), ckg).set_axis(places)
    if ckg.guests is None or "basket" not in rows:
        return held
    guests = ckg.guests.train
    places = np.flatnonzero(pd.Index(guests.baskets).isin(rows["basket"]))
    return pd.concat([held, _as_rows(guests.where(places), GUEST, ckg).set_axis(places + len(log))])


def _as_rows(events: Events, users: pd.Index | str, ckg: CKG) -> pd.DataFrame:
    names, roles = (
        np.array(column)[events.types] for column in zip(*events.event_types, strict=True)
    )
    columns = events.columns()
    details = {name: columns[column] for name, column in DETAILS.items() if column in columns}
    ids = {"user": users, "item": ckg.items.ids(events.items)}
    return pd.DataFrame(ids | {"event": names, "role": roles} | details)


def _keys_like(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """The ``event_keys`` of ``rows``, by no time or basket that ``others`` lack."""
    unshared = [name for name in ("time", "basket") if name in rows and name not in others]
    return event_keys(rows.drop(columns=unshared))


def _is_known(ckg: CKG, rows: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    keys, known = _keys_like(rows, held), _keys_like(held, rows)
    if not any(name in rows and name in held for name in ("time", "basket")):
        return np.isin(keys, known) & (not ckg.repeats)
    # A void row is only the event that no standing row accounts for.
    order, marks = np.argsort(has_role(rows, VOID), kind="stable"), np.empty(len(rows), dtype=bool)
    marks[order] = are_among(keys[order], np.concatenate([known, ckg.receipts[:, 1]]))
    return marks


def _restated(
    rows: pd.DataFrame, known: np.ndarray, held: pd.DataFrame, repeats: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Without times, a table that mostly repeats the graph is an export of the whole log.

    What it says of a pair with a return or a failure replaces what the graph has. Gives the rows
    that are still known, and the held events that are replaced.
    """
    is_target = has_role(rows, TARGET)
    if repeats or 2 * known[is_target].sum() <= is_target.sum():
        return known, np.zeros(len(held), dtype=bool)
    pairs = row_hashes(rows, _PAIR)
    returned = np.intersect1d(pairs[has_role(rows, RETURN)], pairs[is_target])
    restated = np.union1d(returned, pairs[has_role(rows, VOID)])
    is_replaced = np.isin(row_hashes(held, _PAIR), restated) & has_role(held, TARGET)
    return known & ~(np.isin(pairs, restated) & is_target), is_replaced


def _amended(log: Events, first: int, held: pd.DataFrame, kept: pd.DataFrame) -> Events:
    """``log``, whose events are labelled from ``first``, with ``kept`` in place of ``held``."""
    labels = pd.RangeIndex(first, first + len(log))
    kept = kept[kept.index.isin(labels)]
    for name in ("weight", "value"):
        if (column := getattr(log, DETAILS[name])) is not None:
            column = column.copy()
            column[kept.index - first] = kept[name]
            log = replace(log, **{DETAILS[name]: column})
    return log.where(~labels.isin(held.index.difference(kept.index)))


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
