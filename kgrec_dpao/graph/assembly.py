"""From tables of ids to the arrays of a CKG."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.attributes.triples import ENDS, NODE_TYPES, ids_of_type, join_triples
from kgrec_dpao.data.events.identity import as_baskets
from kgrec_dpao.data.events.ordering import distinct_rows
from kgrec_dpao.data.events.roles import as_times, has_role, types_of_rows
from kgrec_dpao.data.events.types import MAX_EVENT_TYPES, NEGATIVE, ROLES, TARGET, EventType
from kgrec_dpao.data.ids import as_text, distinct_ids, positions_in
from kgrec_dpao.data.splits.hashing import PairHasher
from kgrec_dpao.data.splits.parts import Split
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import DETAILS, GAPS, EventParts, Events


def assemble(
    split: Split,
    *facts: pd.DataFrame,
    items: Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    name: str | None = None,
    repeats: bool = False,
    guests: Split | None = None,
) -> CKG:
    """The CKG of a split and any number of tables of triples.

    The parts' rows may repeat a pair, and have the columns ``time``, ``weight``, ``basket``,
    ``value``, ``event`` and ``role``. A held-out pair that an earlier part has is scored only with
    ``repeats``. ``guests`` has the purchases in baskets without a user.
    ``items`` adds items that may have neither interactions nor triples; ``labels`` gives items
    titles. Ids are numbered in the order of their text, those of the test part alone last.

    >>> rows = pd.DataFrame({"user": ["ann", "ann"], "item": ["hat", "cap"]})
    >>> list(assemble(Split(rows[:1], rows[:0], rows[1:])).items)
    ['hat', 'cap']
    """
    if not has_role(split.train, TARGET).any():
        raise DataError("There are no interactions to train on; give at least one.")
    all_triples = join_triples(facts)
    listed = {"user": pd.Series([]), "item": pd.Series(items)}
    ids: dict[str, pd.Index] = {}
    test_only = {}
    for kind in ("item", "user"):
        # A dislike brings no item into the graph. It does bring its user, whose lists must heed it.
        parts = [(rows, ~has_role(rows, NEGATIVE)) for rows in split]
        if kind == "user":
            parts = [
                (rows, marks if marks.all() else positions_in(ids["item"], rows["item"]) >= 0)
                for rows, marks in parts
            ]
        *earlier, in_test = (rows[kind][marks] for rows, marks in parts)
        if kind == "item" and guests is not None:
            earlier += [guests.train["item"], guests.valid["item"]]
            in_test = distinct_ids([in_test, guests.test["item"]]).to_series()
        known = distinct_ids([*earlier, ids_of_type(all_triples, kind), listed[kind]])
        test_only[kind] = distinct_ids([in_test]).difference(known)
        ids[kind] = known.append(test_only[kind])
    ids["entity"] = ids_of_type(all_triples, "entity")
    relations = distinct_ids([all_triples["relation"]])
    limits.check_limit(
        "The middle column of the triples", len(relations), limits.MAX_RELATIONS, "relations"
    )
    triples = _number_triples(all_triples, ids, relations)
    notes.dropped(len(all_triples) - len(triples), "repeats of a triple")
    events = _number_events(split, ids["user"], ids["item"])
    train, valid, test = target_pairs(events, repeats)
    is_plain = all(part.is_plain for part in events) and len(events.train.event_types) == 1
    is_plain = is_plain and sum(map(len, events)) == len(train) + len(valid) + len(test)
    return CKG(
        users=Vocabulary(ids["user"]),
        items=Vocabulary(ids["item"]),
        entities=Vocabulary(ids["entity"]),
        relations=Vocabulary(relations),
        train=train,
        valid=valid,
        test=test,
        triples=triples,
        test_only_users=len(test_only["user"]),
        test_only_items=len(test_only["item"]),
        name=name,
        item_labels=tuple(as_text(pd.Series(labels).reindex(ids["item"]))) if labels else None,
        events=None if is_plain else events,
        repeats=repeats,
        guests=_number_guests(guests, ids["item"]),
    )


def guest_events(rows: pd.DataFrame, items: pd.Index) -> Events:
    """Guests' purchases as those of a single user."""
    details = {column: rows[name] for name, column in DETAILS.items() if name in rows}
    places = positions_in(items, rows["item"])
    return Events.of(
        np.zeros(len(rows)), places, 1, len(items), pair_hash=lambda _, items: items, **details
    )


def _number_guests(guests: Split | None, items: pd.Index) -> EventParts | None:
    if guests is None or not any(map(len, guests)):
        return None
    columns = guests.train.columns
    return EventParts(*(guest_events(rows.reindex(columns=columns), items) for rows in guests))


def _number_events(split: Split, users: pd.Index, items: pd.Index) -> EventParts:
    event_types, types = _number_types(split)
    pair_hash, parts = PairHasher(users, items, "ties"), []
    for rows, of_rows in zip(split, types, strict=True):
        columns = {
            "users": positions_in(users, rows["user"]).astype(np.int32),
            "items": positions_in(items, rows["item"]).astype(np.int32),
            "types": of_rows,
        }
        if "time" in split.train and not pd.api.types.is_string_dtype(split.train["time"]):
            columns["times"] = _times(rows, split.train["time"])
        for name, column in DETAILS.items():
            if column in GAPS and name in split.train:
                given = rows[name] if name in rows else pd.Series(GAPS[column], rows.index)
                columns[column] = (as_baskets(given) if name == "basket" else given).to_numpy()
        # The graph lacks the items that were only disliked.
        if not (inside := (columns["users"] >= 0) & (columns["items"] >= 0)).all():
            columns = {name: column[inside] for name, column in columns.items()}
        sizes = {"n_users": len(users), "n_items": len(items)}
        parts.append(Events.of(**columns, **sizes, event_types=event_types, pair_hash=pair_hash))  # type: ignore[arg-type]
    return EventParts(*parts)


def _times(rows: pd.DataFrame, in_training: pd.Series) -> np.ndarray:
    """The part's times. A held-out table without any counts as being at the end of training."""
    known = as_times(in_training)
    if "time" in rows:
        return as_times(rows["time"]).astype(known.dtype, copy=False)
    return np.full(len(rows), known.max())


def _number_types(split: Split) -> tuple[tuple[EventType, ...], list[np.ndarray]]:
    """The event types, and each row's. Those of the test part alone stand last."""
    found = [types_of_rows(rows) for rows in split]
    earlier = {*found[0][0], *found[1][0]}
    kinds = sorted(
        earlier.union(found[2][0]),
        key=lambda kind: (kind not in earlier, ROLES.index(kind.role), kind.name),
    )
    limits.check_limit("The column of event types", len(kinds), MAX_EVENT_TYPES, "event types")
    numbers = [np.array([*map(kinds.index, own)], dtype=np.uint8)[codes] for own, codes in found]
    return tuple(kinds), numbers


def target_pairs(events: EventParts, repeats: bool) -> list[np.ndarray]:
    """Each part's distinct target pairs; without ``repeats``, less those of earlier parts."""
    train, valid, test = (part.with_role(TARGET) for part in events)
    known = train.matrix()
    if not repeats:
        valid = valid.where(~valid.is_among(known))
        test = test.where(~(test.is_among(known) | test.is_among(valid.matrix())))
    return [np.stack(known.nonzero(), axis=1, dtype=np.int32), valid.pairs(), test.pairs()]


def _number_triples(
    triples: pd.DataFrame, ids: Mapping[str, pd.Index], relations: pd.Index
) -> np.ndarray:
    rows = np.empty((len(triples), 3), dtype=np.int32)
    rows[:, 1] = positions_in(relations, triples["relation"])
    first_node = 0
    for kind in NODE_TYPES:
        for column, end in zip((0, 2), ENDS, strict=True):
            of_kind = (triples[f"{end}_type"] == kind).to_numpy()
            rows[of_kind, column] = first_node + positions_in(ids[kind], triples[end][of_kind])
        first_node += len(ids[kind])
    return distinct_rows(rows)
