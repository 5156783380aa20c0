"""A graph without some of its users."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kgrec_dpao.data.events.identity import text_hashes
from kgrec_dpao.data.ids import cell_text
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.events import EventParts

_EARLIER = "earlier_fingerprints"  # in a provenance: the graph's, before each time it lost users


def user_ids(users: str | Iterable[str]) -> list[str]:
    given = users if isinstance(users, Iterable) and not isinstance(users, str) else [users]
    if not (ids := [*map(cell_text, given)]):
        raise UsageError("Nobody to forget; give at least one user.")
    return ids


def fingerprints_in(fields: Mapping[str, Any]) -> set[str]:
    """A graph's fingerprint and its earlier ones, from its manifest."""
    return {fields["fingerprint"], *fields["provenance"].get(_EARLIER, ())} if fields else set()


def fields_without(ckg: Any, places: np.ndarray) -> dict[str, Any]:
    """What changes in a ``CKG`` that loses the users at ``places``.

    Their ids, events and triples go, and the entities that only those triples name.
    """
    ids = list(ckg.users.ids(places))
    n_users, n_items = len(ckg.users), len(ckg.items)
    stays = np.ones(n_users + n_items + len(ckg.entities), dtype=bool)
    stays[places] = False
    is_own = ~stays[ckg.triples[:, ::2]].all(axis=1)
    triples = ckg.triples[~is_own]
    orphans = np.setdiff1d(ckg.triples[is_own, ::2], triples[:, ::2])
    stays[orphans[orphans >= n_users + n_items]] = False
    numbers = np.where(stays, stays.cumsum() - 1, -1).astype(np.int32)
    triples[:, ::2] = numbers[triples[:, ::2]]

    def kept(pairs: np.ndarray) -> np.ndarray:
        pairs = pairs[stays[pairs[:, 0]]]
        return np.column_stack([numbers[pairs[:, 0]], pairs[:, 1]])

    if not stays[ckg.train[:, 0]].any():
        raise DataError("No interactions would be left to train on; delete the folder instead.")
    others = np.flatnonzero(stays[:n_users])
    events = ckg.events and EventParts(*(part.of_users(others) for part in ckg.events))
    earlier = [*ckg.provenance.get(_EARLIER, ()), ckg.fingerprint]
    return {
        "users": Vocabulary(ckg.users.ids(others)),
        "entities": Vocabulary(ckg.entities.ids(np.flatnonzero(stays[n_users + n_items :]))),
        "train": kept(ckg.train),
        "valid": kept(ckg.valid),
        "test": kept(ckg.test),
        "triples": triples,
        "events": events,
        "receipts": ckg.receipts[~np.isin(ckg.receipts[:, 0], text_hashes(pd.Index(ids)))],
        "test_only_users": int((others >= n_users - ckg.test_only_users).sum()),
        "provenance": _without_mentions(ckg.provenance, ids) | {_EARLIER: earlier},
    }


def _without_mentions(provenance: dict[str, Any], ids: list[str]) -> dict[str, Any]:
    """A build's notes quote ids as examples."""
    quoted = [*map(repr, ids)]
    return provenance | {
        kind: [note for note in provenance[kind] if not any(id_ in note for id_ in quoted)]
        for kind in provenance.keys() & {"choices", "warnings"}
    }
