"""KGIN, KGAT and LightGCN as next-item models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.testing.contracts import QUICK_DPAO, assert_same
from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.slow
MODELS = ["kgin", "kgat", "lightgcn"]
N_ITEMS = 30
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(N_ITEMS)]}).assign(
    shelf=lambda table: "s" + (table.index // 3).astype(str)
)


def walks(split="leave-one-out", n_users=150, length=8):
    """Each user takes the items in a circle, from a start of their own: only order tells where."""
    rows = [
        (f"u{user}", f"i{(user + step) % N_ITEMS}", step)
        for user in range(n_users)
        for step in range(length)
    ]
    return kg.build_ckg(pd.DataFrame(rows, columns=["user", "item", "time"]), ITEMS, split=split)


@pytest.fixture(scope="module")
def runs():
    ckg = walks()
    return {name: kg.train(ckg, name, epochs=8, dim=32, depth=2) for name in MODELS}


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=20), st.booleans())
def test_each_example_reads_exactly_the_earlier_events_of_its_user(rows, repeats):
    users, items, times = zip(*rows, strict=True)
    events = Events.of(users, items, 4, 4, times=times)
    log = list(zip(events.users, events.items, events.times, strict=True))
    expected = []
    for row, (user, item, time) in enumerate(log):
        earlier = [(i, t) for u, i, t in log if u == user and t < time]
        if earlier and (repeats or (user, item) not in [event[:2] for event in log[:row]]):
            edges = [(i, sum(other > t for _, other in earlier)) for i, t in earlier[-3:]]
            expected.append((item, edges))

    prefixes = Prefixes(events, window=3)
    ends, targets = prefixes.next_items(repeats).T
    edges = prefixes.edges(events.users[ends], ends)
    found = list(zip(events.items[edges.events], edges.ages, strict=True))
    spans = zip(targets, edges.offsets, edges.offsets[1:], strict=False)
    assert [(item, found[start:end]) for item, start, end in spans] == expected


@pytest.mark.parametrize("name", MODELS)
def test_the_next_item_follows_from_the_order_of_a_history(name, runs, tmp_path):
    assert runs[name].record["settings"]["sequential"] is True
    assert runs[name].evaluate(k=1)["test"]["recall@1"] > 0.9
    runs[name].save(tmp_path / "run")
    run = kg.load_run(tmp_path / "run")
    for history, next_item in (
        (["i3", "i4", "i20", "i21"], "i22"),
        (["i20", "i21", "i3", "i4"], "i5"),
    ):
        assert run.recommend(history=history, k=1, only=["i5", "i22"])["item"].tolist() == [
            next_item
        ]
    pd.testing.assert_frame_equal(run.recommend(k=3), runs[name].recommend(k=3))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in MODELS),
        *(("kgat", {"aggregator": a}) for a in ("gcn", "graphsage")),
    ],
)
def test_numpy_encodes_a_history_as_the_layers_do_at_every_depth(name, settings):
    data = walks(n_users=20).training_graph()
    plan = make_plan(name, False, {"sequential": True, "history_window": 4, "dim": 8} | settings)
    trainer = plan.sized_for(data).trainer(data, torch.device("cpu"))
    depths = torch.arange(data.item_nodes.stop) % 3 + 1
    for batch in trainer.batches() * 5:
        trainer.step(batch, depths)
    scorer, users = trainer.scorer(depths), np.arange(data.n_users)
    scores = scorer.score_histories(replace(data.histories, known_users=users))
    np.testing.assert_allclose(scores, scorer.score(users), atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_blocks_and_both_kernels_give_the_same_loss_and_gradients(name):
    ckg = walks(n_users=20)
    data = replace(ckg, item_features=np.eye(len(ckg.items), 4, dtype="f")).training_graph()
    plan = make_plan(name, False, {"sequential": True, "dim": 8, "fanout": -1}).sized_for(data)
    trainer = plan.trainer(data, torch.device("cpu"))
    trainer.model.double()
    batch, depths = trainer.batches()[0].long(), torch.arange(data.item_nodes.stop) % 3 + 1

    def loss(execution, kernels):
        trainer.config = trainer.config.model_copy(update={"execution": execution})
        torch.manual_seed(0)
        with kg.nn.use_kernels(kernels):
            return trainer.losses(batch, depths)["ranking"]

    assert_same(loss("sampled", "fused"), loss("full", "dgl"), list(trainer.model.parameters()))


def test_it_is_off_where_validation_or_the_recipe_does_not_ask_for_it():
    def is_on(ckg, **settings):
        return kg.train(ckg, "kgin", epochs=1, **settings).record["settings"]["sequential"]

    assert is_on(walks("random")) is False
    assert is_on(walks(), recipe="paper") is False
    assert is_on(two_tastes()) is False
    with pytest.raises(kg.KgrecError, match="needs times"):
        is_on(two_tastes(), sequential=True)


@pytest.mark.parametrize("reward", ["ranking", "paper"])
def test_dpao_and_a_refit_work_with_it(reward):
    quick = QUICK_DPAO | {"reward": reward, "walk_length": 10, "depth": 2}
    run = kg.train(walks(), "kgin", True, refit=True, epochs=6, dim=32, **quick)
    assert run.evaluate(k=2)["test"]["recall@2"] > 0.9


def test_an_explanation_leans_on_the_latest_item_and_new_items_enter_histories(runs):
    paths = runs["kgin"].explain(None, "i5", history=["i3", "i12", "i4"])["paths"]
    assert paths[0]["nodes"][1] == "i4"
    assert paths[0]["weight"] > 0
    grown = runs["kgin"].with_items(pd.DataFrame({"item": ["new"], "shelf": ["s4"]}))
    assert grown.recommend(history=["new"], k=1)["item"][0] in {"i12", "i13", "i14", "i15"}
