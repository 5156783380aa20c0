import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.models.cf.lightgcn import LightGCN
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, two_tastes
from kgrec_dpao.training import clock
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.steps import BackboneTrainer

TASTES = two_tastes()


def all_for_training(pairs):
    ckg = build(pairs)
    train = np.unique(np.concatenate([ckg.train, ckg.valid, ckg.test]), axis=0)
    return replace(ckg, train=train, valid=train[:0], test=train[:0], test_only_items=0)


def trainer(**settings):
    data = TASTES.training_graph()
    return BackboneTrainer(
        LightGCN(data, LightGCN.Config()), BackboneTrainerConfig(**settings).sized_for(data)
    )


@pytest.mark.parametrize("positives_per_user", [1, 3, 100])
def test_an_epoch_holds_every_pair_once(positives_per_user):
    batches = trainer(batch_size=100, positives_per_user=positives_per_user).batches()
    pairs = torch.cat(batches) - torch.tensor([0, len(TASTES.users)])
    assert sorted(pairs.tolist()) == TASTES.train.tolist()
    assert max(map(len, batches)) <= 100


def test_long_runs_keep_a_user_in_few_batches():
    batches = trainer(batch_size=100, positives_per_user=100).batches()
    assert sum(len(batch[:, 0].unique()) for batch in batches) < len(TASTES.users) + len(batches)


def test_looking_at_the_averaged_weights_does_not_disturb_training():
    def weights(look):
        torch.manual_seed(0)
        own = trainer(batch_size=100)
        for batch in own.batches():
            own.step(batch, own.model.constant_depths())
            if look:
                own.scorer(own.model.constant_depths())
        return own.model.embeddings, own.weights()["embeddings"]

    raw, averaged = weights(look=True)
    torch.testing.assert_close((raw, averaged), weights(look=False))
    assert not torch.allclose(raw, averaged)


def test_training_stops_on_patience_and_keeps_the_best_epoch():
    run = kg.train(TASTES, "lightgcn", patience=3)
    scores = [row["valid"] for row in run.record["history"]]
    assert run.record["stopped_by"] == "patience"
    assert run.record["best_epoch"] == np.argmax(scores) + 1 == len(scores) - 3
    assert run.evaluate(20)["valid"]["ndcg@20"] == pytest.approx(max(scores))


@pytest.mark.slow
@pytest.mark.parametrize("dpao", [False, True])
@pytest.mark.parametrize("refit", [False, True])
def test_the_time_budget_covers_every_phase(monkeypatch, dpao, refit):
    steps, real_step = [], BackboneTrainer.step
    monkeypatch.setattr(BackboneTrainer, "step", lambda *args: steps.append(1) or real_step(*args))
    monkeypatch.setattr(clock, "now", lambda: float(len(steps)))  # a second for each step
    run = kg.train(TASTES, "kgin", dpao, time_budget=40, refit=refit, patience=1000)
    assert run.record["stopped_by"] == "time budget"
    assert 20 <= len(steps) <= 40


def test_a_refit_learns_the_validation_pairs_and_reports_the_score_from_before():
    plain, refitted = (kg.train(TASTES, "ease", refit=refit) for refit in (False, True))
    assert refitted.evaluate()["valid"] == plain.evaluate()["valid"]
    assert refitted.scorer.histories.binary.nnz == len(TASTES.train) + len(TASTES.valid)


@pytest.mark.slow
def test_a_refit_keeps_the_chosen_epochs_and_depths():
    record = kg.train(TASTES, "lightgcn", refit=True, epochs=6).record
    assert len(record["refit_history"]) == record["best_epoch"]
    plain, refitted = (
        kg.train(TASTES, "kgin", True, refit=refit, epochs=2, **QUICK_DPAO) for refit in (0, 1)
    )
    assert refitted.depths().equals(plain.depths())


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_a_user_with_every_item_is_left_out_with_a_warning(caplog, loss):
    pairs = [("all", "a"), ("all", "b"), ("all", "c"), ("some", "a")]
    run = kg.train(all_for_training(pairs), "lightgcn", epochs=2, loss=loss)
    assert "every item" in caplog.text
    assert run.recommend("all").empty


def test_it_is_an_error_if_everyone_has_every_item():
    ckg = all_for_training([*itertools.product("uv", "ab")])
    with pytest.raises(TrainingError, match="Every user has every item"):
        kg.train(ckg, "lightgcn")


def test_divergence_names_the_epoch_and_term_and_saves_the_last_good_one(kgrec, monkeypatch):
    ended = []
    monkeypatch.setattr(LightGCN, "refresh", lambda self: ended.append(1))
    monkeypatch.setattr(
        LightGCN, "penalties", lambda self: {"odd": torch.tensor(torch.nan if ended else 0.0)}
    )
    TASTES.save("tastes")
    result = kgrec("train", "--dataset", "tastes", "--backbone", "lightgcn", "--out", "run")
    assert result.exit_code == 1
    assert "epoch 2 the odd loss became nan" in result.stderr
    assert json.loads(kgrec("evaluate", "run", "--json").stdout)["test"]["recall@20"] > 0


def test_training_leaves_the_callers_random_state_and_threads_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    kg.train(TASTES, "lightgcn", epochs=1, threads=before[1] + 1)
    assert torch.get_rng_state().equal(before[0])
    assert torch.get_num_threads() == before[1]


def test_after_part_of_an_epoch_the_auxiliary_task_takes_fewer_batches_of_its_usual_size():
    data, sizes = two_tastes().training_graph(), []
    plan = make_plan("kgat", False, {"recipe": "paper", "batch_size": 64}).sized_for(data)
    trainer = plan.trainer(data, "cpu")
    attention, loss = trainer.model.attention, trainer.model.attention.transr_loss
    attention.transr_loss = lambda x, heads, *rest: (
        sizes.append(len(heads)) or loss(x, heads, *rest)
    )
    trainer.end_epoch(trainer.steps_per_epoch)
    assert len(sizes) == trainer.steps_per_epoch
    trainer.end_epoch(1)
    assert sizes[trainer.steps_per_epoch :] == sizes[:1]
