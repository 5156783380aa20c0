import numpy as np
import pandas as pd

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.reports.samples import sample_lists
from kgrec_dpao.testing.graphs import build
from tests.support import drifting_log


def samples_of(ckg):
    test = held_out_part(ckg, "test")
    lists = test.lists(kg.train(ckg, "ease").scorer, 10)
    return sample_lists(ckg, test, lists, test.metrics(lists, [10])["ndcg@10"])


def test_under_a_split_by_time_a_sample_has_the_latest_items_and_marks_the_hits():
    log, start = drifting_log(n_items=60), pd.Timestamp("2024-03-20")
    for sample in samples_of(kg.build_ckg(log, test_from=str(start.date()))):
        own = log[log["user"].astype(str) == sample["user"]].sort_values("time")
        before = own[own["time"] < start]["item"].astype(str).tolist()
        later = set(own["item"].astype(str)) - set(before)
        assert (sample["had_by"], sample["had"]) == ("recent", before[::-1][:10])
        assert (sample["history"], sample["held_out"]) == (len(before), len(later))
        assert sample["hits"] == [item in later for item in sample["recommended"]]


def test_without_times_a_sample_puts_the_odd_item_out_last():
    common = [(f"u{user}", f"z{item}") for user in range(40) for item in range(14)]
    ckg = build(common + [(f"u{user}", f"a{user}") for user in range(40)])
    test = held_out_part(ckg, "test")
    samples = sample_lists(ckg, test, np.zeros((len(test.users), 1), int))
    assert all(not item.startswith("a") for sample in samples for item in sample["had"][:-1])
    assert max(sample["history"] for sample in samples) > 10


def test_a_sample_has_attributes_amounts_dislikes_and_the_held_out_item():
    rows = [(user, f"i{n}", "buy", n + 1, n) for user in range(9) for n in range(6)]
    rows += [(user, "i6", "hate", 1, -1) for user in range(9)]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "quantity", "time"])
    items = pd.DataFrame({"item": [f"i{n}" for n in range(7)], "shelf": [*"aaabbbc"]})
    roles = {"target_events": ["buy"], "negative_events": ["hate"], "weight_col": "quantity"}
    first, *_ = samples_of(kg.build_ckg(log, items, split="leave-one-out", **roles))
    assert first["had"][0] == "i4 [b] · amount 5"
    assert (first["disliked"], first["took"], first["relation"]) == (
        ["i6 [c]"],
        ["i5 [b]"],
        "shelf",
    )
