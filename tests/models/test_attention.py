"""Self-attention over a history, in graph models and in SASRec."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.models.history_attention import HistoryAttention, _Dropout
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import attention_sizes
from tests.models.test_sequential import ITEMS, N_ITEMS, walks
from tests.support import features

ATTENDING = {"history_pooling": "attention", "dim": 8, "history_window": 4, "history_dropout": 0}


def mixed_log(n_users=25, repeats=False):
    """Histories of unlike lengths, with views, repeats and events that share a moment."""
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.geometric(0.1, 200).clip(max=n_users),
        "item": rng.choice(ITEMS["item"], 200),
        "time": rng.integers(40, size=200),
        "event": rng.choice(["view", "purchase"], 200, p=[0.3, 0.7]),
    }
    return kg.build_ckg(pd.DataFrame(columns), ITEMS, split="none", repeats=repeats)


def trained(name, data, **settings):
    torch.manual_seed(0)
    plan = make_plan(name, False, ATTENDING | settings).sized_for(data)
    trainer = plan.trainer(data, torch.device("cpu"))
    depths = trainer.model.constant_depths()
    for batch in trainer.batches() * 5:
        trainer.step(batch, depths)
    return trainer, depths


def randomised(by_age):
    sizes = {"blocks": 2, "heads": 2, "window": 6, "n_types": 1, "dropout": 0}
    attention = HistoryAttention(4, 8, **sizes, by_age=by_age).double()
    for weight in attention.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return attention


@pytest.mark.parametrize("by_age", [True, False])
def test_a_packed_row_gives_each_prefix_what_it_would_get_alone(by_age):
    attention, items, places = randomised(by_age), features(1, 6, 4), [0, 1, 2, 3, 0, 1]
    packed = attention(items, None, torch.tensor([places]))[0]
    alone = [
        attention(items[:, end - place : end + 1], None, torch.arange(place + 1)[None], True)[0, 0]
        for end, place in enumerate(places)
    ]
    assert_same(packed, torch.stack(alone), [items, *attention.parameters()])


def test_sasrec_is_causal_attention_over_items_and_their_places():
    attention, items = randomised(by_age=False), features(1, 6, 4)
    x = 2 * items + attention.places
    for block in attention.blocks:
        normed = F.layer_norm(x, [4])
        parts = block.query(normed), *block.key_value(normed).chunk(2, 2)
        heads = (part.view(1, 6, 2, 2).transpose(1, 2) for part in parts)
        means = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + block.mix(means.transpose(1, 2).flatten(2))
        x = x + block.down(block.up(F.layer_norm(x, [4])).relu())
    found = attention(items, None, torch.arange(6)[None])
    assert_same(found, attention.output(x), [items, *attention.parameters()])


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    dropped = _Dropout(0.3)(torch.ones(301, 333))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_an_epoch_has_every_prefix_and_no_row_joins_two_users():
    events = mixed_log().training_graph().histories
    prefixes, is_asked = Prefixes(events, 4), np.zeros(len(events), dtype=bool)
    is_asked[prefixes.next_items(False)[:, 0] - 1] = True
    rows = prefixes.packed(np.arange(events.n_users), is_asked)
    assert set(rows.ravel()) >= set(np.flatnonzero(is_asked))
    firsts = np.take_along_axis(rows, np.arange(4) - prefixes.places(rows), 1)
    assert (events.users[firsts] == events.users[rows]).all()
    assert (rows - firsts == prefixes.places(rows)).all()


@pytest.mark.parametrize("repeats", [False, True])
def test_the_loss_is_a_softmax_over_the_items_that_a_list_could_hold(repeats):
    data = mixed_log(repeats=repeats).training_graph()
    trainer, depths = trained("sasrec", data)
    model, events, rows = trainer.model.double(), data.histories, trainer.batches()[0]
    items = F.normalize(model.embeddings[data.n_users :])
    own = (
        torch.tensor(x).long() for x in (events.types[rows], model.prefixes.places(rows.numpy()))
    )
    outputs = model.history_attention(items[events.items[rows]], *own).flatten(0, 1)
    logits = F.normalize(outputs) @ items.T / trainer.config.temperature
    is_target, examples, losses = events.has_role("target"), model.prefixes.next_items(repeats), []
    for scores, last in zip(logits, rows.flatten().tolist(), strict=True):
        past = slice(events.offsets[events.users[last]], last + 2)
        rivals = np.setdiff1d(
            range(N_ITEMS), [] if repeats else events.items[past][is_target[past]]
        )
        for item in examples[examples[:, 0] == last + 1, 1]:
            losses.append(F.softplus(scores[rivals].logsumexp(0) - scores[item]))
    found = trainer.losses(rows, depths)["ranking"]
    assert_same(found, torch.stack(losses).mean(), list(model.parameters()))


@pytest.mark.parametrize(
    ("name", "execution"),
    [("kgin", "full"), ("kgat", "full"), ("lightgcn", "sampled"), ("sasrec", "full")],
)
def test_numpy_encodes_a_history_as_torch_does(name, execution):
    data = mixed_log().training_graph()
    trainer, depths = trained(name, data, execution=execution, history_blocks=2)
    scorer, users = trainer.scorer(depths), np.arange(data.n_users)
    expected = scorer.score(users)
    np.testing.assert_allclose(scorer.score_histories(data.histories), expected, atol=1e-5)
    alone = [scorer.score_histories(data.histories.of_users(users[[n]]))[0] for n in users]
    np.testing.assert_allclose(alone, expected, atol=1e-5)


def test_a_given_weight_counts_and_an_empty_history_scores_nothing():
    trainer, depths = trained("sasrec", walks(n_users=20).training_graph())
    histories = Events.of([0, 0, 1], [3, 4, 4], 3, N_ITEMS, times=[1, 2, 2], weights=[1e-9, 1, 1])
    scorer = trainer.scorer(depths)
    scorer.encoder.weights["places"][:] = 0
    faint, alone, empty = scorer.encode(replace(histories, are_weights_given=True))
    np.testing.assert_allclose(faint, alone, atol=1e-5)
    assert np.abs(scorer.encode(histories)[0] - alone).max() > 1e-3
    assert not empty.any()


@pytest.fixture(scope="module", params=["kgin", "sasrec"])
def run(request):
    """Half of the users walk the circle backwards, which no single item tells."""
    rows = [
        (f"u{user}", f"i{(user // 2 + step * (1 if user % 2 else -1)) % N_ITEMS}", step)
        for user in range(240)
        for step in range(8)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    ckg = kg.build_ckg(log, ITEMS, split="leave-one-out", repeats=True)
    settings = {"history_pooling": "attention", "history_window": 4, "dim": 32, "epochs": 12}
    return kg.train(ckg, request.param, batch_size=96, **settings)


@pytest.mark.slow
def test_it_learns_where_a_history_is_heading(run, tmp_path):
    assert run.evaluate(k=1)["test"]["recall@1"] > 0.7  # the last item alone gives 0.5
    run.save(tmp_path / "run")
    stored = kg.load_run(tmp_path / "run")
    for history, wanted in ((["i7", "i8", "i9"], "i10"), (["i11", "i10", "i9"], "i8")):
        assert stored.recommend(history=history, k=1)["item"].tolist() == [wanted]
    assert stored.explain(None, "i10", history=["i7", "i8", "i9"])["paths"][0]["weight"] > 0
    assert "stored" not in vars(stored.state.recommender)  # so torch had no part in it


@pytest.mark.slow
def test_an_update_follows_new_users_and_items(run):
    later = pd.DataFrame({"user": "new", "item": ["i20", "i19", "i18"], "time": [9, 10, 11]})
    np.testing.assert_allclose(run.update(later).scorer.items, run.scorer.items, atol=1e-6)
    for budget in (None, 60):
        assert run.update(later, time_budget=budget).recommend("new", k=1)["item"][0] == "i17"
    if run.record["backbone"] == "kgin":
        grown = run.with_items(pd.DataFrame({"item": ["new"], "shelf": ["s4"]}))
        assert set(grown.recommend(history=["new"], k=3)["source"]) == {"model"}


def test_long_histories_get_attention_by_default(monkeypatch):
    monkeypatch.setattr(attention_sizes, "_ENOUGH_PREFIXES", 100)
    monkeypatch.setattr(attention_sizes, "_LONG_HISTORY", 5)

    def pooling(ckg, name="kgin", dpao=False, is_stored=False):
        valid = None if is_stored else held_out_part(ckg, "valid")
        plan = make_plan(name, dpao, {"sequential": True}).sized_for(ckg.training_graph(), valid)
        return plan.config.history_pooling

    long = walks(length=16)
    assert pooling(long) == "attention"
    assert pooling(walks(length=8)) == pooling(long, "lightgcn") == "mean"
    assert pooling(long, dpao=True) == pooling(long, is_stored=True) == "mean"
    assert pooling(walks("user-temporal", length=30)) == "attention"  # three items to find
    monkeypatch.setattr(attention_sizes, "_FEW_NEXT_ITEMS", 2)
    assert pooling(walks("user-temporal", length=30)) == "mean"
    bare = replace(long, triples=long.triples[:0])
    run = kg.train(bare, "auto", epochs=1, second_stage=False)
    assert run.record["parts"]["graph"]["backbone"] == "sasrec"


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("kgin", {"dpao": True}, "no hops for DPAO"),
        ("kgin", {"sequential": False}, "predicts the next item"),
        ("kgin", {"history_heads": 3}, "among 3 heads"),
        ("sasrec", {}, "SASRec needs times"),
    ],
)
def test_what_cannot_attend_is_refused(name, settings, cause):
    ckg = two_tastes() if name == "sasrec" else walks(n_users=20)
    with pytest.raises(kg.KgrecError, match=cause):
        kg.train(ckg, name, history_pooling="attention", **settings)
