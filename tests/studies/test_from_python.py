import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import kgrec_dpao as kg

pytestmark = pytest.mark.slow


def test_tune_gives_the_commands_trials_and_settings_that_repeat_the_best(answer):
    heard = []
    listener = type("Trials", (kg.callbacks.Callback,), {"on_trial": lambda _, s: heard.append(s)})
    before = set(Path().iterdir())
    tuned = kg.tune(
        "tastes", "bpr", trials=3, epochs=np.int64(2), threads=1, callbacks=[listener()]
    )
    assert set(Path().iterdir()) == before
    assert [step.metrics["valid"] for step in heard] == tuned.table["valid"].tolist()
    assert {"learning_rate", "l2"} < set(tuned.table)

    flags = "--dataset", "tastes", "--backbone", "bpr", "--set", "epochs=2", "--threads", 1
    printed = answer("tune", *flags, "--trials", 3)
    assert [trial["score"] for trial in printed["trials"]] == tuned.table["valid"].tolist()
    run = kg.train("tastes", "bpr", threads=1, **tuned.settings)
    assert run.evaluate()["valid"]["ndcg@20"] == pytest.approx(tuned.table["valid"].max())


def test_compare_returns_numbers_a_verdict_and_a_report():
    result = kg.compare("tastes", "pop,itemknn", trials=1, metric="Recall@10", out="study")
    table = result.table.set_index("model")
    expected = kg.train("tastes", "pop").evaluate(10)["test"]["recall@10"]
    assert table.loc["pop", "recall@10"] == pytest.approx(expected)
    assert len(result.tables["pairs"]) == 1
    assert result.verdict.decision in repr(result)
    assert result.report().html() == Path("study/report.html").read_text()


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (kg.tune, {"trials": 0}, "trials=0"),
        (kg.tune, {"time_budget": float("inf")}, "time_budget=inf"),
        (kg.tune, {"metric": "auc"}, "metric=auc"),
        (kg.kg_test, {"windows": 2}, "Unknown kgin setting 'windows'"),
        (kg.kg_test, {"backbone": "lightgcn"}, "does not use the knowledge graph"),
        (kg.depth_study, {"backbone": "ease"}, "no layers"),
        (kg.compare, {"epochs": 2}, "belongs to one model"),
        (kg.compare, {"models": []}, "at least one model"),
        (kg.compare, {"models": [{"dim": 8}]}, "names no backbone"),
        (kg.compare, {"models": ["bpr", {"backbone": "bpr", "dim": 8}]}, "Two different models"),
        (kg.compare, {"preset": "mine"}, "Unknown preset"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(study, options, message):
    with pytest.raises(kg.KgrecError, match=message):
        study("tastes", out="study", **options)
    assert not Path("study").exists()


def test_a_script_needs_no_main_guard(mine, monkeypatch):
    script = ModuleType("__main__")
    script.__file__ = str(mine.resolve())
    monkeypatch.setitem(sys.modules, "__main__", script)
    exec(mine.read_text(), vars(script))
    mine.write_text("raise SystemExit('a worker ran the script again')")
    assert kg.kg_test("tastes", script.Damped, seeds=1, epochs=1).table["items"][0] == "all"


def interrupt_at(number):
    def interrupt(step):
        if step.number == number:
            raise KeyboardInterrupt

    return interrupt


def test_the_same_call_resumes_from_the_checkpoints_in_its_folder():
    options = {"epochs": 3, "depth": 2, "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        kg.train("tastes", "lightgcn", out="run", callbacks=[interrupt_at(1)], **options)
    with pytest.raises(kg.KgrecError, match="differs in its seed"):
        kg.train("tastes", "lightgcn", out="run", seed=1, **options)
    with pytest.raises(kg.KgrecError, match="differs in its graph"):
        kg.train("demo", "lightgcn", out="run", **options)

    steps = []
    kg.train("tastes", "lightgcn", out="run", callbacks=[steps.append], **options)
    assert [step.number for step in steps] == [2, 3]
    whole = kg.train("tastes", "lightgcn", **options)
    assert kg.load_run("run").recommend().equals(whole.recommend())
    assert not Path("run/unfinished").exists()
    with pytest.raises(kg.KgrecError, match="force"):
        kg.train("tastes", "pop", out="run")
    kg.train("tastes", "pop", out="run", force=True)
    assert kg.load_run("run").record["backbone"] == "pop"


def test_an_edited_class_does_not_resume(mine):
    with pytest.raises(KeyboardInterrupt):
        kg.train("tastes", "mine:Damped", out="run", callbacks=[interrupt_at(1)])
    sys.modules["mine"].GAIN = 2.0
    with pytest.raises(kg.KgrecError, match="differs in its code"):
        kg.train("tastes", "mine:Damped", out="run")
