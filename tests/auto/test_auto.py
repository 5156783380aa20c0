from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.auto import costs, selection
from kgrec_dpao.auto.blending import choose_blend
from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.auto.parts import Tuner
from kgrec_dpao.errors import TrainingError, UsageError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.builders import demo_ckg
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models import EASE, LightGCN, Pop
from kgrec_dpao.models.linear import chebycf
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.runs import final
from kgrec_dpao.runs.baselines import baselines
from kgrec_dpao.scoring.blend import Blend, first_stage
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import clock
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import CoordinateSearch
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import Trainer
from tests.support import clear_tastes

pytestmark = pytest.mark.slow
BRIEF = {"epochs": 2, "temperature": 0.2}
TODAY = pd.DataFrame({"user": ["newcomer"], "item": ["item-2"]})


class OwnGraphModel(LightGCN):
    pass


class OwnRule(Pop):
    pass


def blend_of(linear, graph, blend=None):
    return first_stage({"closed_form": linear, "graph": graph}, linear.histories, blend=blend)


def test_auto_is_an_ordinary_refitted_run(answer):
    two_tastes().save("tastes")
    trained = answer("train", "--dataset", "tastes", "--backbone", "AUTO", "--epochs", 2)
    run = kg.load_run(trained["run"])
    assert {trial["backbone"] for trial in trained["blend"]["trials"]} == {"ease", "kgin"}
    assert run.scorer.known.binary.nnz == len(run.ckg.train) + len(run.ckg.valid)
    assert answer("evaluate", trained["run"])["test"] == trained["test"]
    assert answer("report", trained["run"])["verdict"][0].startswith("auto reaches")
    assert not run.record["dpao"]
    assert "depths" not in trained


@pytest.mark.parametrize("asked", [{"dpao": True}, {"rounds": 2}])
def test_dpao_is_honoured_at_any_budget(asked):
    run = kg.train(two_tastes(), "auto", time_budget=1e-3, **asked)
    assert run.record["dpao"]
    assert run.record["policy_history"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"graph_model": "bpr", "dpao": True}, "no layers"),
        ({"graph_model": "ease"}, "closed_form='ease'"),
        ({"generators": "als,kgin"}, "graph_model='kgin'"),
        ({"closed_form": "eas"}, "ease"),
        ({"dimm": 8}, "dim"),
    ],
)
def test_wrong_parts_are_refused_before_any_training(settings, message):
    with pytest.raises(UsageError, match=message):
        kg.train("no such graph", "auto", **settings)


@pytest.mark.parametrize(
    "parts",
    [
        {"closed_form": "als", "graph_model": "bpr"},
        {"closed_form": "itemknn", "graph_model": "kgcn", "generators": "gfcf, als"},
        {"graph_model": OwnGraphModel},
        {"closed_form": f"{__name__}:OwnRule", "graph_model": "lightgcn"},
    ],
)
def test_any_model_is_a_part_for_the_whole_life_of_a_run(parts):
    run = kg.train(two_tastes(), "auto", final=True, epochs=1, out="run", **parts)
    own = [part for part in parts.values() if not isinstance(part, str) or ":" in part]
    assert kg.load_run("run").recommend(k=5).equals(run.recommend(k=5))
    stored = kg.load_run("run", backbone=own[0] if own else None)
    assert len(stored.update(TODAY).forget("user-1").recommend("newcomer", k=3)) == 3
    assert len(stored.similar("item-2", k=3)) == 3
    assert stored.explain("user-0", "item-2")["paths"]
    assert stored.report().html()
    if own:
        with pytest.raises(UsageError, match="never imports code"):
            kg.load_run("run").update(TODAY)


@pytest.mark.parametrize("line", ["generators: als,{}", "Closed-Form: ' {}'", "generators: [{}]"])
def test_a_file_of_settings_imports_no_part(kgrec, tmp_path, line):
    (tmp_path / "own_rule.py").write_text("open('imported', 'w').close()")
    (tmp_path / "settings.yaml").write_text(line.format("own_rule:Rule"))
    result = kgrec("train", "--backbone", "auto", "--config", tmp_path / "settings.yaml")
    assert "never imports code" in result.stderr
    assert not (tmp_path / "imported").exists()


def test_without_a_graph_or_room_for_ease_auto_takes_other_parts(monkeypatch):
    monkeypatch.setattr(costs, "available_memory", lambda: 0)
    bare = replace(two_tastes(), triples=two_tastes().triples[:0])
    settings = kg.train(bare, "auto", **BRIEF).record["settings"]
    assert (settings["closed_form"], settings["graph_model"]) == ("chebycf", "lightgcn")


@pytest.mark.parametrize(("few", "is_cut"), [(50, False), (250, True)])
def test_ease_takes_only_the_popular_items_where_a_few_have_most_pairs(few, is_cut, monkeypatch):
    monkeypatch.setattr(costs, "_FEW_ITEMS", few)
    run = kg.train(demo_ckg(), "auto", second_stage=False, **BRIEF)
    items = run.record["parts"]["closed_form"]["settings"]["max_items"]
    assert (250 <= items < 400) if is_cut else (items is None)
    assert len(run.update(TODAY).recommend(k=1)) > 1


def test_a_graph_model_that_fails_costs_no_result_unless_it_was_named(monkeypatch):
    def fail(*_):
        raise TrainingError("There is no room.")

    monkeypatch.setattr(Trainer, "step", fail)
    assert "graph" not in kg.train(two_tastes(), "auto").record["parts"]
    with pytest.raises(TrainingError, match="no room"):
        kg.train(two_tastes(), "auto", graph_model="kgin")


def grocer():
    """Each customer buys their own five items again and again, which nobody else's predict."""
    rng = np.random.default_rng(0)
    items = np.tile(rng.integers(400, size=(60, 5)), 8)
    log = pd.DataFrame({"user": np.arange(60).repeat(40), "item": items.ravel()})
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.tile(range(40), 60), unit="D")
    return kg.build_ckg(log, repeats=True)


@pytest.mark.parametrize(
    "flags", [["--time-budget", 1e-3], ["--set=closed_form=pop", "--set=temperature=1"]]
)
def test_what_ships_is_never_below_a_simple_rule(flags, kgrec):
    grocer().save("grocer")
    shown = kgrec(
        "train", "--dataset", "grocer", "--backbone", "auto", "--epochs", 1, "--out", "run", *flags
    ).stdout
    run, rule = kg.load_run("run"), kg.train("grocer", "buy-again")
    for part in ("valid", "test"):
        own, floor = (one.record["metrics"][part]["ndcg@20"] for one in (run, rule))
        assert own > floor or own == pytest.approx(floor)
    rules = {
        row["name"]: row["gap"] for row in run.record["selection"]["choices"] if row["is_rule"]
    }
    assert list(rules) == ["pop", "trending", "buy-again"]
    assert min(rules.values()) >= 0
    best_rule = min(rules.keys() - {run.record["selection"]["chosen"]}, key=rules.get)
    assert f"That is {rules[best_rule]:.4f} ± " in shown
    assert run.explain("0", run.recommend("0")["item"][0])["sentence"]
    assert run.report().html()


def test_the_rules_that_auto_has_tuned_are_not_tuned_again(monkeypatch):
    ckg, users = grocer(), np.arange(20)
    kg.train(ckg, "auto", time_budget=1e-3, out="run")
    record, afresh = kg.load_run("run").record, baselines(ckg, True, {})
    assert record["rule_settings"]["buy-again"].keys() == {"half_life"}
    monkeypatch.delattr(CoordinateSearch, "on")
    for title, rule in baselines(ckg, True, record).items():
        assert np.array_equal(rule.score(users), afresh[title].score(users))


def test_a_choice_that_beats_the_best_must_still_reach_every_rule():
    contest = Contest(None, "m", rules=[])
    contest.enter("rule", {"m": np.array([1.0, 0.0])})
    contest.rules.append("rule")
    contest.enter("model", {"m": np.array([0.5, 0.5, 0.0, 0.0])})
    contest.enter("later", {"m": np.array([0.0, 0.0, 1.0, 1.0])})
    assert contest.best == "model"


def test_a_blend_drops_a_useless_part_and_is_scored_on_users_who_did_not_choose_it():
    ckg = demo_ckg()
    linear, valid = kg.train(ckg, "ease").scorer, held_out_part(ckg, "valid")
    torch.manual_seed(0)
    noise = EmbeddingScorer(*(torch.randn(n, 8).numpy() / 3 for n in (600, 400)))
    first, even = blend_of(linear, noise), np.arange(0, 600, 2)
    blend, honest = choose_blend(first, Contest(valid, "ndcg@20"), Deadline.after(None))
    assert blend.weight < 0.3

    # The even users now hold out just what the noise ranks first.
    relevant = valid.relevant.toarray()
    relevant[even] = np.eye(400)[valid.of_users(even).lists(noise, 1)[:, 0]]
    rigged = valid.finding(type(valid.relevant)(relevant))
    blend, rigged_scorer = choose_blend(first, Contest(rigged, "ndcg@20"), Deadline.after(None))
    assert blend.weight > 0.5
    np.testing.assert_array_equal(rigged_scorer.score(even), honest.score(even))


def test_the_blend_follows_its_formula():
    run, users = kg.train(two_tastes(), "ease"), np.arange(5)
    graph = EmbeddingScorer(torch.randn(80, 4).numpy(), torch.randn(40, 4).numpy())
    x, y = run.scorer.score(users), np.exp(graph.score(users) / 2)
    x, y = (scores / scores.std(1, keepdims=True) for scores in (x, y))
    a, p = (run.scorer.histories.binary.sum(axis) + 1 for axis in (1, 0))
    a, p = (a / a.mean())[users, None], p / p.mean()
    blended = blend_of(run.scorer, graph, Blend(3, 2, 0.1, 0.2, 0.3)).score(users)
    torch.testing.assert_close(blended, (p**0.2 * x + 3 * a**0.1 * p**0.3 * y) / 4)


def test_similar_items_do_not_follow_the_blends_taste_for_popular_ones():
    linear = kg.train(demo_ckg(), "ease").scorer
    vectors = kg.train(demo_ckg(), "als").scorer
    blend = blend_of(linear, vectors, Blend(linear_popularity=0.4, graph_popularity=0.4))

    def popularity_of_neighbours(scorer):
        nearest = [np.argsort(-scorer.similarities(item))[:10] for item in range(400)]
        return np.log(blend.popularity[nearest]).mean()

    assert popularity_of_neighbours(blend) < popularity_of_neighbours(linear)


def test_a_cost_that_grows_fast_only_at_first_refuses_no_model(monkeypatch):
    """As ChebyCF's does, until the samples reach its rank. The whole would take 16 seconds."""
    seconds = {1000: 0.1, 2000: 0.8, 4000: 2, 8000: 4, 16_000: 8}
    monkeypatch.setattr(costs, "_timed", lambda _, data, __: costs.Cost(seconds[data.n_items], 0))
    pairs = np.arange(32_000).repeat(2).reshape(-1, 2)
    data = TrainingGraph(32_000, 32_000, 0, 0, pairs, np.empty((0, 3), int))
    assert costs.is_affordable(make_plan("chebycf", False, {}), data, 40, torch.device("cpu"))


@pytest.mark.parametrize(
    ("limit", "expected"), [(520, True), (500, False), (100, False), (0.5, False)]
)
def test_a_fit_is_forecast_from_cheap_samples(limit, expected, monkeypatch):
    """On a clock where a thousand items take a second, and the time is cubic in them."""
    spent, real = [0.0], EASE.fit

    def fit(model, data, device):
        spent[0] += (data.n_items / 1000) ** 3
        return real(
            model, TrainingGraph(data.n_users, 8, 0, 0, data.pairs % 8, data.triples), device
        )

    monkeypatch.setattr(EASE, "fit", fit)
    monkeypatch.setattr(clock, "now", lambda: spent[0])
    pairs = np.column_stack([np.arange(8000), np.arange(8000)])
    data = TrainingGraph(8000, 8000, 0, 0, pairs, np.empty((0, 3), int))
    plan = make_plan("ease", False, {})
    assert costs.is_affordable(plan, data, limit, torch.device("cpu")) == expected
    assert spent[0] <= max(limit / 6, 1)


def test_a_trial_that_reuses_a_solve_still_leaves_the_time_to_refit(monkeypatch):
    """ChebyCF's basis takes a minute here, once. A later trial wins."""
    solves, real = [], chebycf.right_singular_vectors
    monkeypatch.setattr(chebycf, "right_singular_vectors", lambda *x: solves.append(1) or real(*x))
    monkeypatch.setattr(clock, "now", lambda: 60.0 * len(solves))
    ckg, job = demo_ckg(), Job(torch.device("cpu"))
    tuner = Tuner(ckg.training_graph(), Contest(held_out_part(ckg, "valid"), "ndcg@20"), 1)
    plan = make_plan("chebycf", False, {"degree_power": 1.0})
    part = tuner.tune(plan, {"degree_power": [0.2]}, 2, job, job.deadline)
    assert (part.plan.settings()["degree_power"], len(solves)) == (0.2, 1)
    assert part.fitted.solving_seconds == 60


@pytest.fixture
def slow_steps(monkeypatch):
    """A clock that only steps move, on which an epoch on the tastes takes three seconds."""
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *args: steps.append(1) or step(*args))
    monkeypatch.setattr(clock, "now", lambda: float(len(steps)))


@pytest.mark.parametrize(("seconds", "pretrain"), [(10, None), (30, "als"), (120, "none")])
@pytest.mark.usefixtures("slow_steps")
def test_auto_takes_the_parts_that_fit_its_budget(seconds, pretrain, answer):
    clear_tastes().save("tastes")
    trained = answer("train", "--dataset", "tastes", "--backbone", "auto", "--time-budget", seconds)
    run = kg.load_run(trained["run"])
    assert run.record["settings"].get("pretrain") == pretrain
    assert ("graph" in run.record["parts"]) == bool(pretrain)
    assert run.record["seconds"] <= seconds
    assert trained["test"]["recall@10"] > 0.7
    assert trained["valid"]
    assert answer("report", trained["run"])["verdict"]
    assert len(run.recommend(history=["item-2"], k=3)) == 3
    if not pretrain:
        with pytest.raises(UsageError, match="train it again with graph_model='kgin'"):
            run.with_items(pd.DataFrame({"item": ["novel"]}))


@pytest.mark.parametrize(("takes", "is_fitted"), [(2, True), (4, False)])
@pytest.mark.usefixtures("slow_steps")
def test_a_tiny_budget_stretches_for_the_cheapest_model(takes, is_fitted, monkeypatch):
    monkeypatch.setattr(selection, "is_affordable", lambda _, data, limit, device: takes <= limit)
    run = kg.train(clear_tastes(), "auto", time_budget=3)
    assert run.record["selection"]["chosen"] == ("rp3beta" if is_fitted else "pop")


@pytest.mark.parametrize(
    ("seconds", "settings", "dim"),
    [(200, {}, 64), (320, {}, 128), (9000, {}, 256), (9000, {"dim": 64}, 64), (None, {}, 64)],
)
@pytest.mark.usefixtures("slow_steps")
def test_a_long_budget_buys_wider_embeddings_on_a_large_log(seconds, settings, dim, monkeypatch):
    monkeypatch.setattr(costs, "_PAIRS_WORTH_WIDTH", 0)
    run = kg.train(clear_tastes(), "auto", time_budget=seconds, **BRIEF, **settings)
    assert run.record["parts"]["graph"]["settings"]["dim"] == dim
    assert len(run.update(TODAY).recommend(["newcomer"], k=3)) == 3


def test_embeddings_stay_narrow_on_a_small_log_or_without_the_memory(monkeypatch):
    data = clear_tastes().training_graph()
    plan = make_plan("lightgcn", False, {}).sized_for(data)
    assert costs.affordable_width(plan, data, 1000) == 64
    monkeypatch.setattr(costs, "_PAIRS_WORTH_WIDTH", 0)
    assert costs.affordable_width(plan, data, 1000) == 256
    monkeypatch.setattr(costs, "free_memory", lambda: 1000)
    assert costs.affordable_width(plan, data, 1000) == 64


@pytest.mark.parametrize("seconds", [15, 45])
@pytest.mark.usefixtures("slow_steps")
def test_a_short_budget_also_gives_a_final_run(seconds):
    run = kg.train(two_tastes(), "auto", time_budget=seconds, final=True)
    assert run.record["final"]
    assert len(run.update(TODAY).recommend(["newcomer"], k=3)) == 3


@pytest.mark.usefixtures("slow_steps")
def test_a_refit_that_is_short_of_time_goes_on_from_the_trained_weights():
    ckg, plan = two_tastes(), make_plan("lightgcn", False, {"epochs": 20, "patience": 20})
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    plan, cpu = plan.sized_for(data, valid), torch.device("cpu")
    fitted = plan.fit_on(data, valid, Job(cpu))[1]
    fitted.record["best_epoch"] = 20

    def likeness(seconds, stopped_by="epochs"):
        job, fitted.record["stopped_by"] = Job(cpu, Deadline.after(seconds)), stopped_by
        refit = plan.refit(ckg.training_graph(True), fitted, job, may_continue=True)[1]
        tables = (own.arrays["backbone.embeddings"].ravel() for own in (fitted, refit))
        return np.corrcoef(*tables)[0, 1]

    assert likeness(2) > 0.9
    assert likeness(100) < 0.5
    for last_score, goes_on in ((0.22, True), (0.204, False)):
        fitted.record["history"] = [{"valid": score} for score in (0.1, 0.2, last_score)]
        assert (likeness(100, "time budget") > 0.5) == goes_on


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("step", "has_graph", "refit"),
    [
        ((Trainer, "step"), False, False),
        ((selection, "refit"), True, False),
        ((final, "evaluated"), True, True),
    ],
)
def test_an_interrupted_auto_leaves_its_best_run_and_resumes(step, has_graph, refit, kgrec):
    two_tastes().save("tastes")
    flags = "--dataset", "tastes", "--backbone", "auto", "--epochs", 1, "--final", "--out", "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*step, interrupt)
        result = kgrec("train", *flags)
    [folder] = Path().glob("run-so-far-*")
    assert result.exit_code == 130
    assert folder.name in result.stderr
    run = kg.load_run(folder)
    assert ("graph" in run.record["parts"], run.record["refit"]) == (has_graph, refit)
    assert run.evaluate([10, 20]) == run.record["metrics"] | run.record["evaluation"]
    assert run.record["metrics"]["test"]["recall@10"] > 0.5
    assert len(run.update(TODAY).recommend("newcomer", k=3)) == 3
    assert kgrec("train", "--resume", "run").exit_code == 0


def test_in_python_the_interruption_holds_the_run(monkeypatch):
    monkeypatch.setattr(Trainer, "step", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        kg.train(two_tastes(), "auto")
    assert len(caught.value.run.recommend("user-0", k=3)) == 3
