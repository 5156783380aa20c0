import pickle
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.studies import depth_study, graph_study, jobs, workers
from kgrec_dpao.studies.comparing import usual_models
from kgrec_dpao.studies.depth_arms import ARMS, HOP_COSTS, run_arm
from kgrec_dpao.studies.pages import study_page
from kgrec_dpao.studies.study import STUDY_FORMAT, Study
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, random_training_graph, two_tastes
from kgrec_dpao.training.checkpoints import Checkpoints
from tests.reports.checks import assert_legible
from tests.support import die, drifting_log

pytestmark = pytest.mark.slow
DATA = "--dataset", "tastes", "--threads", 1


@pytest.fixture(autouse=True)
def tastes():
    two_tastes().save("tastes")


def without_costs(trials):
    return [{k: v for k, v in trial.items() if k not in ("seconds", "peak_mb")} for trial in trials]


def test_tuning_is_the_same_in_turn_side_by_side_and_resumed(answer, kgrec):
    # From a large random start, a low learning rate falls behind, and so is pruned.
    settings = "--set", "epochs=12", "--set", "init_scale=2", "--seed", 1
    command = "tune", *DATA, "--backbone", "lightgcn", *settings, "--trials"
    whole = answer(*command, 7, "--out", "whole")
    answer(*command, 3, "--out", "parts", "--jobs", 2)
    resumed = answer(*command, 7, "--out", "parts", "--jobs", 2)
    assert without_costs(resumed["trials"]) == without_costs(whole["trials"])
    assert {trial["state"] for trial in whole["trials"]} == {"complete", "pruned"}
    assert "Finished" not in kgrec(*command, 7, "--out", "parts").stderr

    trained = answer(
        "train", *DATA, "--backbone", "lightgcn", "--seed", 1, "--config", whole["config"]
    )
    assert trained["valid"]["ndcg@20"] == pytest.approx(whole["best"]["score"])


def test_a_folder_of_another_study_is_replaced_only_by_force(answer, kgrec):
    command = "tune", *DATA, "--trials", 1, "--out", "study", "--backbone"
    answer(*command, "ease")
    assert "another model" in kgrec(*command, "itemknn").stderr
    assert answer(*command, "itemknn", "--force")["name"] == "itemknn"
    Path("study/jobs/itemknn/trial-0.npz").write_text("cut")
    assert "damaged" in kgrec(*command, "itemknn").stderr


def test_a_comparison_outlives_a_failing_model_and_keeps_its_work(answer, kgrec):
    replace(two_tastes(), triples=two_tastes().triples[:0]).save("tastes", force=True)
    command = "compare", *DATA, "--trials", 2, "--seeds", 2, "--out", "study", "--models"
    found = answer(*command, "pop,EASE,kgin,lightgcn")
    rows = {row["name"]: row for row in found["models"]}
    assert "needs a knowledge graph" in rows["kgin"]["error"]
    assert (rows["lightgcn"]["seeds"], rows["ease"]["trials"]) == (2, 2)
    assert rows["pop"]["to_chosen"]["sign"] == -1
    assert rows["pop"]["test"] == pytest.approx(
        kg.train("tastes", "pop").evaluate([10, 20])["test"]
    )
    assert rows["pop"]["peak_mb"] > 0
    assert len(found["pairs"]) == 3
    assert "The verdict leaves out kgin, which could not be trained." in found["verdict"]
    assert rows["lightgcn"]["defaults"]["temperature"] > 0

    again = kgrec(*command, "pop,ease,lightgcn")
    assert "Finished" not in again.stderr
    assert "Ship" in again.stdout
    assert {path.suffix for path in Path("study/tables").iterdir()} == {".csv", ".md", ".tex"}


def test_a_flag_is_no_setting(kgrec):
    result = kgrec("tune", *DATA, "--set", "seed=3")
    assert (result.exit_code, "--set does not take it" in result.stderr) == (2, True)


def test_a_comparison_shows_repeats_and_new_items_apart():
    log = drifting_log()
    again = log[::2].assign(time=log["time"] + pd.Timedelta(days=20))
    ckg = kg.build_ckg(pd.concat([log, again]), repeats=True, test_from="2024-03-20")
    assert {"auto", "als", "buy-again"} < set(usual_models(ckg))
    result = kg.compare(ckg, ["pop"], besides={"backbone": "ease", "l2": 123.456}, trials=1)
    groups = kg.train(ckg, "pop").evaluate()["groups"]
    apart = result.tables["repeats"].set_index("model").loc["pop"].to_dict()
    assert apart == pytest.approx({key: groups[key]["ndcg@20"] for key in ("repeats", "new_items")})
    tables = {table.title: table.rows for table in result.report().tables}
    assert len(tables["Repeats and new items"]) == 2
    assert tables["Fixed settings"] == [["ease", "l2=123.456"]]


def test_the_papers_preset_takes_its_metric_and_grids(answer):
    found = answer("compare", *DATA, "--preset", "paper", "--models", "ease")
    assert (found["metric"], found["models"][0]["trials"]) == ("ndcg@10", 7)


def test_a_killed_job_is_a_failure_of_that_job_alone():
    started = workers.started(workers.Setup(two_tastes()), 1, None)
    with started as pool, pytest.raises(workers.JobFailed, match="memory"):
        pool.run(die)


def test_a_depth_study_has_every_arm_and_a_verdict(answer):
    settings = QUICK_DPAO | {"epochs": 2, "depth": 2}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    found = answer("depth-study", *DATA, "--backbone", "lightgcn", "--seeds", 1, *flags)
    arms = {arm["name"]: arm for arm in found["arms"]}
    assert_legible(study_page(found))
    assert list(arms) == ["depth-1", "depth-2", *ARMS, "pop", "itemknn", "ease"]
    assert arms["shuffled"]["depths"] == arms["dpao"]["depths"]
    assert arms[found["best_fixed"]]["valid"] == max(arms[f"depth-{d}"]["valid"] for d in (1, 2))
    assert arms["depth-1"]["sampled_edges"] < arms["depth-2"]["sampled_edges"]
    assert found["verdict"][2].startswith("Of 1 seed, validation kept ")
    assert "too few" in found["verdict"][0]
    points = [(p.get("user"), p.get("item"), p.get("hop_cost")) for p in found["frontier"]]
    pairs = [(user, item, None) for user in (1, 2) for item in (1, 2)]
    assert points == [*pairs, *((None, None, cost) for cost in (0, *HOP_COSTS))]
    assert found["frontier"][3]["score"] == pytest.approx(arms["depth-2"]["score"])


@pytest.mark.parametrize(
    ("over_fixed", "over_shuffled", "kept", "last_score", "verdict"),
    [
        (0.1, 0.1, "learned", 0.4, "Train with dpao=True. DPAO's choice per node helps"),
        (0.1, 0.1, "fixed", 0.4, "Train with dpao=True. DPAO beats the best fixed depth, 1 hop"),
        (0.1, 0.0, "learned", 0.4, "Train with dpao=True. DPAO beats the best fixed depth, 1 hop"),
        (0.1, 0.1, "learned", 0.6, "1 hop, was still improving when it stopped."),
        (0.0, 0.1, "learned", 0.4, "There are too few users to tell"),
        (-0.1, 0.1, "learned", 0.4, "Train with depth=1, without DPAO. DPAO is worse"),
    ],
)
def test_the_verdict_on_dpao(over_fixed, over_shuffled, kept, last_score, verdict):
    record = {"test": {}, "by_activity": [], "by_popularity": [], "seconds": 1, "valid": 0.5}
    record |= {"depth_check": {"kept": kept, "pair": {"user": 1, "item": 1}}, "depths": {}}
    record["curve"] = [[1, 0.5], [2, last_score]]
    noise = np.tile([0.01, -0.01], 20)
    scores = {"depth-1": noise - over_fixed, "shuffled": noise - over_shuffled, "dpao": 0 * noise}
    job_results = {
        name: [workers.JobResult(record, {"scores": 0.5 + s})] * 2 for name, s in scores.items()
    }
    assert verdict in depth_study._analysed(job_results)["verdict"][0]


def test_the_dpao_arm_is_what_train_gives_whether_or_not_its_rounds_are_shared(tmp_path):
    plan = jobs.study_plan("kgin+dpao", False, QUICK_DPAO | {"epochs": 2}, "ndcg@20")
    setup = workers.Setup(two_tastes())
    expected = jobs.assess(plan, 1, None, "ndcg@20", setup).arrays["scores"]
    rounds = Checkpoints(tmp_path / "rounds", STUDY_FORMAT.file_list(tmp_path))
    for _ in range(2):
        assert (
            run_arm(ARMS["dpao"], plan, 1, None, rounds, setup).arrays["scores"] == expected
        ).all()
        assert any((tmp_path / "rounds").iterdir())


def test_a_shuffled_graph_keeps_every_degree():
    data = random_training_graph(user_triples=True)
    shuffled = graph_study.shuffled_triples(data, np.random.default_rng(0))
    assert (np.sort(shuffled, axis=0) == np.sort(data.triples, axis=0)).all()
    assert (shuffled != data.triples).any(1).mean() > 0.5


def generated(seed, follows_graph):
    """Five users take six each of a brand's 20 items. The graph has the brands, or noise."""
    rng = np.random.default_rng(seed)
    pairs = [(u, 20 * (u % 40) + i) for u in range(200) for i in rng.choice(20, 6, replace=False)]
    brands = np.arange(800) // 20 if follows_graph else rng.integers(40, size=800)
    return build(pairs, [(item, "brand", f"b{brand}") for item, brand in enumerate(brands)])


class InThisProcess:
    def __init__(self, ckg):
        self.setup = workers.Setup(ckg, threads=1)

    def run(self, task):
        return task(self.setup)


@pytest.mark.parametrize(("follows_graph", "expected"), [(True, "helps"), (False, "no evidence")])
def test_the_kg_test_tells_a_useful_graph_from_noise(
    follows_graph, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        graph_study, "map_in_threads", lambda function, inputs: [*map(function, inputs)]
    )
    plan = jobs.study_plan("kgin", False, {"epochs": 4, "dim": 16, "depth": 2}, "ndcg@20")
    answers = []
    for seed in range(3):  # test_verdicts has the rates of error, over many more studies
        ckg = generated(seed, follows_graph)
        folder = tmp_path / str(seed)
        study = Study(folder, "kg-test", ckg, InThisProcess(ckg), STUDY_FORMAT.file_list(folder))
        answers.append(graph_study.graph_study(study, plan, range(3), None, False)["answer"])
    assert answers == [expected] * 3


def test_the_kg_test_by_relation(kgrec):
    result = kgrec(
        "kg-test", *DATA, "--set", "epochs=2", "--seeds", 1, "--by-relation", "--out", "kg"
    )
    assert "kgin overall" in result.stdout
    assert "too few seeds to tell" in result.stdout
    assert "kgin,epochs=2" in Path("kg/tables/fixed-settings.csv").read_text()
    assert "shelf,40," in Path("kg/tables/relation-by-relation.csv").read_text()


def test_dpao_trains_on_a_dated_graph_that_was_sent_to_a_worker():
    sent = pickle.loads(pickle.dumps(kg.build_ckg(drifting_log()), protocol=4))
    assert kg.train(sent, "lightgcn", dpao=True, epochs=1, **QUICK_DPAO).record["depths"]


@pytest.mark.parametrize("study", [("tune", "--backbone"), ("compare", "--models")], ids=str)
def test_a_verdicts_command_trains_the_best_model_from_any_folder(study, answer, monkeypatch):
    two_tastes(seed=1).save("it's a graph")
    flags = "--dataset", "it's a graph", "--trials", 2, "--out", "my $study"
    found = answer(*study, "ease", *flags)
    assert found["verdict"][-1] == f"To use it: {found['command']}"
    assert "l2=" in Path("my $study/report.html").read_text()
    best = found["best"] if "best" in found else found["models"][0]
    expected = found.get("defaults", best.get("defaults")) | best["settings"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run = kg.load_run(answer(*shlex.split(found["command"])[1:])["run"])
    assert expected.items() <= run.record["settings"].items()
    assert run.ckg.unsplit().fingerprint == two_tastes(seed=1).unsplit().fingerprint
    assert_legible(study_page(found))


@pytest.mark.parametrize("name", ["ease", "auto"])
def test_a_models_validation_scores_are_those_from_before_any_refit(name):
    plan, ckg = jobs.study_plan(name, False, {}, "ndcg@20"), two_tastes()
    if name == "auto":
        plan = plan.given(QUICK_DPAO | {"epochs": 1, "temperature": 0.2})
    scores = jobs.assess(plan, 0, None, "ndcg@20", workers.Setup(ckg, 1)).arrays["valid_scores"]
    expected = kg.train(ckg, name, threads=1, **plan.asked).evaluate()["valid"]["ndcg@20"]
    assert scores.mean() == pytest.approx(expected)
