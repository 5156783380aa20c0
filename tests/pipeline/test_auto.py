from dataclasses import replace

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.builders import demo_ckg
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.pipeline import effort
from kgrec_dpao.pipeline.blending import choose_blend
from kgrec_dpao.pipeline.phases import fit_model, refit_model
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.training import clock
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import Trainer
from tests.support import QUICK_DPAO, two_tastes


def test_auto_is_an_ordinary_refitted_run(answer):
    two_tastes().save("tastes")
    flags = [f"--set={key}={value}" for key, value in QUICK_DPAO.items()]
    trained = answer("train", "--dataset", "tastes", "--backbone", "AUTO", "--epochs", 2, *flags)
    run, scores = kg.load_run(trained["run"]), trained["blend"]["valid"]
    assert scores["chosen"] >= max(scores["closed_form"], scores["graph"])
    assert {trial["backbone"] for trial in trained["blend"]["trials"]} == {"ease", "kgin"}
    assert run.scorer.linear.histories.binary.nnz == len(run.ckg.train) + len(run.ckg.valid)
    assert answer("evaluate", trained["run"])["test"] == trained["test"]
    assert answer("report", trained["run"])["verdict"][0].startswith("auto reaches")


def test_without_a_graph_or_room_for_ease_auto_takes_other_parts(monkeypatch):
    monkeypatch.setattr(effort, "available_memory", lambda: 0)
    bare = replace(two_tastes(), triples=two_tastes().triples[:0])
    settings = kg.train(bare, "auto", epochs=1, temperature=0.2, **QUICK_DPAO).record["settings"]
    assert (settings["closed_form"], settings["graph_model"]) == ("sparse-ease", "lightgcn")


def test_a_blend_is_judged_as_a_full_ranking_would_judge_it_and_drops_a_useless_part():
    ckg = demo_ckg()
    linear, valid = kg.train(ckg, "ease").scorer, held_out_part(ckg, "valid")
    torch.manual_seed(0)
    noise = EmbeddingScorer(*(torch.randn(n, 8).numpy() / 3 for n in (600, 400)))
    blend, scores = choose_blend(
        BlendScorer(linear, noise, Blend()), valid, "ndcg@20", Deadline.after(None)
    )
    in_full = valid.scores(BlendScorer(linear, noise, blend), "ndcg@20").mean()
    assert blend.weight < 0.3
    assert scores["chosen"] == pytest.approx(in_full, rel=0.01)
    assert scores["closed_form"] == pytest.approx(valid.scores(linear, "ndcg@20").mean())


def test_the_blend_follows_its_formula():
    run, users = kg.train(two_tastes(), "ease"), np.arange(5)
    graph = EmbeddingScorer(torch.randn(80, 4).numpy(), torch.randn(40, 4).numpy())
    x, y = run.scorer.score(users), np.exp(graph.score(users) / 2)
    x, y = (scores / scores.std(1, keepdims=True) for scores in (x, y))
    a, p = (run.scorer.histories.binary.sum(axis) + 1 for axis in (1, 0))
    a, p = (a / a.mean())[users, None], p / p.mean()
    blended = BlendScorer(run.scorer, graph, Blend(3, 2, 0.1, 0.2, 0.3)).score(users)
    torch.testing.assert_close(blended, (p**0.2 * x + 3 * a**0.1 * p**0.3 * y) / 4)


def test_chebycf_replaces_an_ease_that_would_take_too_long(monkeypatch):
    data, job = two_tastes().training_graph(), Job("cpu", Deadline.after(100))
    assert effort.affordable_closed_form(data, job) == "ease"
    monkeypatch.setattr(effort.ease, "matrix_size", lambda _: 10**5)
    assert effort.affordable_closed_form(data, job) == "chebycf"


def test_chebycf_is_too_slow_for_many_users_even_with_few_pairs(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    pairs = np.random.default_rng(0).integers([22_000, 12_000], size=(100_000, 2))
    data = TrainingGraph(22_000, 12_000, 0, 0, np.unique(pairs, axis=0), np.empty((0, 3), int))
    assert effort.affordable_closed_form(data, Job("cpu", Deadline.after(12))) == "rp3beta"


def test_similar_items_do_not_follow_the_blends_taste_for_popular_ones():
    linear = kg.train(demo_ckg(), "ease").scorer
    vectors = kg.train(demo_ckg(), "als").scorer
    blend = BlendScorer(linear, vectors, Blend(linear_popularity=0.4, graph_popularity=0.4))

    def popularity_of_neighbours(scorer):
        nearest = [np.argsort(-scorer.similarities(item))[:10] for item in range(400)]
        return np.log(blend.popularity[nearest]).mean()

    assert popularity_of_neighbours(blend) < popularity_of_neighbours(linear)


@pytest.fixture
def slow_steps(monkeypatch):
    """A clock that only steps move, on which an epoch of ``two_tastes`` takes three seconds."""
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *args: steps.append(1) or step(*args))
    monkeypatch.setattr(clock, "now", lambda: float(len(steps)))
    monkeypatch.setattr(effort, "_SHORTEST_EPOCH", 3.0)


@pytest.mark.parametrize(
    ("seconds", "backbone", "dpao"), [(10, "ease", False), (30, "auto", False), (120, "auto", True)]
)
@pytest.mark.usefixtures("slow_steps")
def test_auto_takes_the_parts_that_fit_its_budget(seconds, backbone, dpao, answer):
    two_tastes().save("tastes")
    trained = answer("train", "--dataset", "tastes", "--backbone", "auto", "--time-budget", seconds)
    run = kg.load_run(trained["run"])
    assert (run.record["backbone"], run.record["dpao"]) == (backbone, dpao)
    assert run.record["refit"]
    assert run.record["seconds"] <= seconds
    assert trained["test"]["recall@10"] > 0.7
    assert trained["valid"]
    assert answer("report", trained["run"])["verdict"]
    assert len(run.recommend(history=["item-2"], k=3)) == 3


@pytest.mark.parametrize("seconds", [15, 45])
@pytest.mark.usefixtures("slow_steps")
def test_a_short_budget_also_gives_a_final_run(seconds):
    run = kg.train(two_tastes(), "auto", time_budget=seconds, final=True)
    assert run.record["final"]
    assert len(run.recommend(["user-1"], k=3)) == 3


@pytest.mark.usefixtures("slow_steps")
def test_a_refit_without_the_time_goes_on_from_the_trained_weights():
    ckg, plan = two_tastes(), make_plan("lightgcn", False, {"epochs": 20, "patience": 20})
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    plan, cpu = plan.sized_for(data, valid), torch.device("cpu")
    fitted = fit_model(plan, data, valid, Job(cpu))[1]
    fitted.record["best_epoch"] = 20

    def likeness(seconds):
        job = Job(cpu, Deadline.after(seconds))
        refit = refit_model(plan, ckg.training_graph(True), fitted, job, may_continue=True)[1]
        tables = (own.arrays["backbone.embeddings"].ravel() for own in (fitted, refit))
        return np.corrcoef(*tables)[0, 1]

    assert likeness(2) > 0.9
    assert likeness(100) < 0.5
