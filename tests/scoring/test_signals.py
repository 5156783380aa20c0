"""The second stage's signals of many users at once, against their definitions for each alone."""

import numpy as np
import pytest
from scipy import sparse

from kgrec_dpao.data.events.types import EVIDENCE, INTERACTION, EventType
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring import signals
from kgrec_dpao.scoring.signals import ItemContent, Pairs, Signals

USERS, ITEMS = 6, 30


@pytest.mark.parametrize("dense_share", [0, 1])
def test_each_signal_is_that_of_the_user_alone(dense_share, monkeypatch):
    monkeypatch.setattr(signals, "_DENSE_SHARE", dense_share)
    rng, kinds = np.random.default_rng(0), (INTERACTION, EventType("view", EVIDENCE))
    users, items, types, days = rng.integers([4, ITEMS, 2, 12], size=(150, 4)).T
    log = Events.of(
        users, items, USERS, ITEMS, types=types, times=days.astype("M8[D]"), event_types=kinds
    )
    facts, texts = rng.random((ITEMS, 9)) * (rng.random((ITEMS, 9)) < 0.3), rng.random((ITEMS, 4))
    own = Signals(log, ItemContent(sparse.csr_array(facts), texts))
    pairs = Pairs(
        *((rng.random((USERS, ITEMS)) < 0.5) & (np.arange(USERS) != 1)[:, None]).nonzero()
    )
    found, transitions = (
        dict(own.features(log, pairs)),
        sparse.csr_array(own._transitions).toarray(),
    )
    for place, (user, item) in enumerate(zip(*pairs, strict=True)):
        one = log.of_users(np.array([user]))
        ages, has, is_target = one.ages(), np.eye(ITEMS)[one.items], one.types == 0
        fading = np.exp2((one.times.astype(int) - days.max()) / 14)
        expected = {
            "own_events.evidence": ~is_target @ has[:, item],
            "own_events.targets": is_target @ has[:, item],
            "own_events.recency": 1 / (1 + ages) @ has[:, item],
            "own_events.decayed_14": is_target * fading @ has[:, item],
        }
        profiles = has.any(0), 0.75**ages * (ages < 20) @ has, has[ages == 0].any(0)
        for name, weights in zip(("all", "recent", "last"), profiles, strict=True):
            profile = weights / max(weights.sum(), 1e-9)
            expected[f"attributes.{name}"] = profile @ facts @ facts[item]
            expected[f"text.{name}"] = profile @ texts @ texts[item]
            expected[f"transitions.from_{name}"] = profile @ transitions[:, item]
        assert {name: found[name][place] for name in expected} == pytest.approx(expected, abs=1e-5)
