from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.sequential import split_p, unpaired_test
from kgrec_dpao.live.arms import Split
from kgrec_dpao.live.store import Event, Store


def shop(events_by_arm, users=(600, 600)):
    """Every second user of an arm has that arm's events: a type, a role and a value."""
    store = Store("shop.sqlite", create=True)
    store.start_experiment("e", {"old": 0.5, "new": 0.5})
    about = {"experiment": "e", "answer": "a", "route": "/", "items": [], "arrived": 1}
    for arm, count, events in zip(("old", "new"), users, events_by_arm, strict=True):
        ids = [f"{arm}-customer-{n}" for n in range(count)]
        store.add_shown([about | {"user_id": user, "arm": arm} for user in ids])
        store.add_events(
            [
                Event(user, "hat", name, 2, value, None, None, 2)._asdict()
                | {"role": role, "experiment": "e"}
                for user in ids[::2]
                for name, role, value in events
            ]
        )
    return kg.experiment("shop.sqlite")


SALE, REFUND = ("purchase", "target", 10), ("refund", "return", -10)


def test_revenue_decides_and_returns_count_against_it(open_page):
    carts = [("add_to_cart", "evidence", 99), ("remove_from_cart", "return", 99)]
    result = shop([[SALE, SALE, REFUND, *carts], [SALE, SALE, ("click", "evidence", None)]])
    means = [[arm[name] for name in ("clicks", "purchases", "revenue")] for arm in result.arms]
    assert means == [[0, 0.5, 5], [0.5, 1, 10]]
    assert (result.metric, result.verdict.answer) == ("revenue", "new")
    result.report("page.html")
    assert "customer" not in Path("page.html").read_text()
    page = open_page(Path("page.html"), phone=True)
    assert page.inner_text("#decision") == "Ship new."
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("events", "users", "decision"),
    [
        ([[SALE] * 2, [SALE]], (600, 600), "Keep old."),
        ([[SALE], [SALE]], (600, 600), "Keep the experiment running."),
        ([[SALE], [SALE] * 9], (20, 20), "Keep the experiment running."),
        ([[], []], (0, 0), "Keep the experiment running."),
        ([[SALE], [SALE] * 2], (700, 450), "No verdict: the users are not split as set."),
    ],
)
def test_verdicts(events, users, decision, answer, kgrec):
    assert shop(events, users).verdict.decision == decision
    assert answer("experiment", "shop.sqlite")["verdict"][0] == decision
    assert decision in kgrec("experiment", "shop.sqlite").stdout


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_equal_arms_with_skewed_revenue_seldom_differ_on_any_day(share):
    rng, claims = np.random.default_rng(0), 0
    for _ in range(100):
        is_new, buys = rng.random(1500) < share, rng.random((30, 1500)) < 0.05
        totals = (buys * rng.lognormal(0, 2, buys.shape)).cumsum(0)
        looks = (
            unpaired_test(own[:n][is_new[:n]], own[:n][~is_new[:n]], n)
            for own, n in zip(totals, range(50, 1501, 50), strict=True)
        )
        claims += any(gap.sign for gap in looks)
    assert claims <= 5


def test_a_split_is_as_set_and_a_growing_share_keeps_its_users():
    users = [*map(str, range(4000))]
    small, large = (Split.of(Path("run"), [f"new=next:{share}"]) for share in ("0.1", "30%"))
    before, after = ([split.arm_of(user).name for user in users] for split in (small, large))
    assert ("new", "control") not in {*zip(before, after, strict=True)}
    counts = [Counter(after)[name] for name in ("control", "new")]
    assert split_p(counts, [0.7, 0.3]) > 0.05 > split_p(counts, [0.6, 0.4])


@pytest.mark.parametrize("arms", ["b", "b=run", "b=r:0", "b=r:1", "a=r:.6 b=s:.6", "control=r:.5"])
def test_bad_arms_are_refused(arms):
    with pytest.raises(UsageError):
        Split.of(Path("run"), arms.split())
