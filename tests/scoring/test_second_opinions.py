"""The second opinions of many users at once, against their definitions for each pair."""

import numpy as np
import pytest
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.candidates import Candidates
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.scoring.second_opinions import second_opinions
from kgrec_dpao.scoring.signals import Pairs

USERS, ITEMS, WALKED = 6, 30, 27  # the last items were added after training


def test_each_follows_its_definition():
    rng = np.random.default_rng(0)
    log = Events.of(*rng.integers([4, ITEMS], size=(40, 2)).T, USERS, ITEMS)
    weights = sparse.random_array((WALKED, WALKED), density=0.3, format="csr", rng=0)
    vectors = rng.normal(size=(ITEMS, 4))
    parts = {
        "random_walks": SparseItemScorer(log, weights),
        "graph": EmbeddingScorer(None, vectors),
    }
    pairs = Pairs(
        *((rng.random((USERS, ITEMS)) < 0.5) & (np.arange(USERS) != 1)[:, None]).nonzero()
    )
    ranks = {f"{x}.rank": rng.integers(1, 30, len(pairs.items)) for x in ("graph", "closed_form")}
    found = dict(second_opinions(parts, log, Candidates(pairs, ranks)))

    walks, units = (
        np.pad(weights.toarray(), (0, 3)),
        vectors / np.linalg.norm(vectors, axis=1)[:, None],
    )
    by_graph, by_closed_form = (2 ** (-x / 5) * (x <= 20) for x in ranks.values())
    for place, (user, item) in enumerate(zip(*pairs, strict=True)):
        had, is_own = np.unique(log.items[log.users == user]), pairs.users == user
        cosines = sorted(units[had] @ units[item])[-3:] or [0]
        is_other = is_own & (pairs.items != item)
        expected = {
            "random_walks.strongest": walks[had, item].max(initial=0),
            "random_walks.links": np.count_nonzero(walks[had, item]),
            "random_walks.linked_share": np.count_nonzero(walks[had, item]) / max(len(had), 1),
            "random_walks.taught": by_graph * is_own @ walks[pairs.items, item],
            "graph.nearest": cosines[-1],
            "graph.nearest_three": np.mean(cosines),
            "graph.taught": by_closed_form * is_other @ units[pairs.items] @ units[item],
        }
        assert {name: x[place] for name, x in found.items()} == pytest.approx(expected, abs=1e-5)
