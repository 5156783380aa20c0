"""Small graphs to test a model on."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from kgrec_dpao.data.events.ordering import packed
from kgrec_dpao.data.splits.hashing import mixed
from kgrec_dpao.graph.build import build_ckg
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts, Events
from kgrec_dpao.graph.training_graph import TrainingGraph

Rows = Sequence[Sequence[str]]


def build(pairs: Rows, triples: Rows | None = None, test: Rows | None = None) -> CKG:
    """Building takes longer than a brief training, so the same rows get a copy of one graph."""
    tables = (None if rows is None else tuple(map(tuple, rows)) for rows in (pairs, triples, test))
    return deepcopy(_built(*tables))


@lru_cache(maxsize=32)
def _built(pairs: Rows, triples: Rows | None, test: Rows | None) -> CKG:
    def table(rows: Rows | None, *columns: str) -> pd.DataFrame | None:
        return None if rows is None else pd.DataFrame(list(rows), columns=columns)

    return build_ckg(
        table(pairs, "user", "item"),
        triples=table(triples, "head", "relation", "tail"),
        test=table(test, "user", "item"),
    )


def two_tastes(n_users: int = 80, n_items: int = 40, per_user: int = 10, seed: int = 0) -> CKG:
    """Even users take even items and odd users odd ones; an item's shelf gives its group away."""
    rng = np.random.default_rng(seed)
    pairs = [
        (f"user-{user}", f"item-{2 * item + user % 2}")
        for user in range(n_users)
        for item in rng.choice(n_items // 2, per_user, replace=False)
    ]
    shelves = [(f"item-{item}", "shelf", f"shelf-{item % 4}") for item in range(n_items)]
    return build(pairs, shelves)


def with_times(ckg: CKG) -> CKG:
    """A graph of plain pairs in an arbitrary order, for a model that needs times."""

    def events(pairs: np.ndarray) -> Events:
        times = mixed(packed(*pairs.T).astype(np.uint64)).astype(np.int32)
        return Events.of(pairs[:, 0], pairs[:, 1], len(ckg.users), len(ckg.items), times=times)

    return replace(ckg, events=EventParts(*map(events, (ckg.train, ckg.valid, ckg.test))))


def random_training_graph(user_triples: bool = False, seed: int = 0) -> TrainingGraph:
    """12 users, 15 items and 6 entities. The last of each has no edge."""
    rng = np.random.default_rng(seed)
    pairs = np.unique(rng.integers([11, 14], size=(45, 2)), axis=0)
    triples = rng.integers([0 if user_triples else 12, 0, 27], [26, 3, 32], size=(30, 3))
    triples = np.unique([*triples, [12, 1, 13], [27, 2, 28]], axis=0)
    return TrainingGraph(12, 15, 6, 3, pairs, triples)
