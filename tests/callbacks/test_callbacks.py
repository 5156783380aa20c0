import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.callbacks import Callback, MLflow, TensorBoard
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes

DPAO = {"backbone": "lightgcn", "dpao": True, "epochs": 2, "depth": 2, **QUICK_DPAO}


class Recorder:
    def __init__(self):
        self.calls = []
        for hook in filter(lambda name: name.startswith("on_"), dir(Callback)):
            setattr(self, hook, lambda value, hook=hook: self.calls.append((hook, value)))

    def of(self, hook):
        return [value for name, value in self.calls if name == hook]


def fail(step):
    raise OSError("full")


def test_a_callback_hears_every_step_that_the_record_has():
    heard = Recorder()
    run = kg.train(two_tastes(), **DPAO, refit=True, callbacks=[heard])
    assert (heard.calls[0][0], heard.calls[-1][0]) == ("on_start", "on_end")
    for hook, phase, key in [
        ("on_round", "fit", "policy_history"),
        ("on_epoch", "fit", "history"),
        ("on_epoch", "refit", "refit_history"),
    ]:
        steps = [step for step in heard.of(hook) if step.phase == phase]
        assert [{hook[3:]: step.number, **step.metrics} for step in steps] == run.record[key]
    (summary,) = heard.of("on_end")
    assert (summary.name, summary.metrics) == ("lightgcn+dpao", run.record["metrics"]["valid"])
    assert summary.settings["temperature"] == run.record["settings"]["temperature"]


@pytest.mark.parametrize("options", [{}, {"final": True}])
def test_a_closed_form_model_ends_with_its_validation_scores(options):
    heard = Recorder()
    run = kg.train(two_tastes(), "ease", callbacks=[heard], **options)
    assert heard.of("on_end")[0].metrics["ndcg@20"] == run.evaluate()["valid"]["ndcg@20"]


def test_a_callback_that_draws_numbers_and_reads_the_model_changes_nothing():
    def meddle(step):
        step.model.eval()
        torch.rand(3)

    watched = kg.train(two_tastes(), "kgin", epochs=2, edge_dropout=0.5, callbacks=[meddle])
    alone = kg.train(two_tastes(), "kgin", epochs=2, edge_dropout=0.5)
    assert watched.recommend().equals(alone.recommend())


def test_an_error_reaches_the_callbacks_in_place_of_the_end():
    heard = Recorder()
    with pytest.raises(OSError, match="full"):
        kg.train(two_tastes(), "bpr", callbacks=[heard, fail])
    assert [hook for hook, _ in heard.calls] == ["on_start", "on_epoch", "on_error"]


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (Callback, "takes instances"),
        ("tensorboard", "neither"),
        (type("Keras", (), {"on_epoch_end": print})(), "on_epoch_end would never be called"),
    ],
)
def test_what_is_no_callback_is_refused(callback, message):
    with pytest.raises(kg.KgrecError, match=message):
        kg.train(two_tastes(), "pop", callbacks=[callback])


def test_tensorboard_reads_back_the_curves_and_the_hyperparameters():
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = kg.train(two_tastes(), **DPAO, callbacks=[TensorBoard("logs")])
    events = reader.EventAccumulator("logs").Reload()
    curve = {event.step: event.value for event in events.Scalars("fit/valid")}
    assert curve == pytest.approx({row["epoch"]: row["valid"] for row in run.record["history"]})
    assert len(events.Scalars("fit/rounds/epsilon")) == len(run.record["policy_history"])
    score = run.evaluate()["valid"]["ndcg@20"]
    assert events.Scalars("valid/ndcg@20")[0].value == pytest.approx(score)
    assert b"temperature" in b"".join(events.PluginTagToContent("hparams").values())


@pytest.mark.slow
def test_mlflow_has_a_run_for_each_training_with_its_status(answer, monkeypatch, tmp_path):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    two_tastes().save("tastes")
    store = f"sqlite:///{tmp_path / 'mlflow.db'}"
    flags = "--dataset", "tastes", "--backbone", "bpr", "--mlflow", store
    trained = answer("train", *flags, "--epochs", 2, "--out", "run")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    tuned = answer("tune", *flags, "--set", "epochs=1", "--trials", 2)
    with pytest.raises(OSError, match="full"):
        kg.train("tastes", "lightgcn", callbacks=[MLflow(store), fail])

    from mlflow import MlflowClient

    client = MlflowClient(store)
    found = client.search_runs([client.get_experiment_by_name("kgrec").experiment_id])
    runs = {run.info.run_name: run for run in found}
    statuses = {name: run.info.status for name, run in runs.items()}
    assert statuses == {"bpr": "FINISHED", "tune bpr": "FINISHED", "lightgcn": "FAILED"}

    def curve(name, key):
        points = client.get_metric_history(runs[name].info.run_id, key)
        return [point.value for point in sorted(points, key=lambda point: point.step)]

    record = kg.load_run("run").record
    assert curve("bpr", "fit/valid") == [row["valid"] for row in record["history"]]
    assert curve("bpr", "valid/ndcg_at_20") == [trained["valid"]["ndcg@20"]]
    assert curve("tune bpr", "tune/trials/valid") == [trial["score"] for trial in tuned["trials"]]
    params = runs["bpr"].data.params
    assert (params["epochs"], params["chosen/patience"]) == ("2", "30")


@pytest.fixture
def mlflow_server(monkeypatch):
    """A stand-in on loopback. It answers 503 where ``fails(path, count)`` says so."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.count += 1
            fails = server.fails(self.path, server.count)
            server.taken += [] if fails else [body.decode()]
            info = {"run_id": "a" * 32, "experiment_id": "1", "lifecycle_stage": "active"}
            answer = {"experiment": {"experiment_id": "1"}, "run": {"info": info}, "run_info": info}
            self.send_response(503 if fails else 200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    two_tastes().save("tastes")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.count, server.taken = 0, []
        server.command = "train", "--dataset", "tastes", "--backbone", "bpr", "--epochs", 3
        server.command += "--mlflow", f"http://ann:hunter2@127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("recovers", [True, False])
def test_a_training_outlasts_mlflow_and_prints_only_its_json(kgrec, mlflow_server, recovers):
    mlflow_server.fails = lambda _, count: count == 4 if recovers else count >= 4
    result = kgrec(*mlflow_server.command, "--json")
    assert (result.exit_code, json.loads(result.stdout)["epochs"]) == (0, 3)
    assert "Warning: MLflow failed" in result.stderr
    assert "hunter2" not in result.output
    sent = "".join(mlflow_server.taken)
    assert (sent.count('"fit/valid"'), "FINISHED" in sent) == (3 * recovers, recovers)


def test_a_traceback_hides_the_password(kgrec, mlflow_server):
    mlflow_server.fails = lambda *_: True
    result = kgrec(*mlflow_server.command, "--debug")
    assert (result.exit_code, "Traceback" in result.stderr) == (2, True)
    assert "hunter2" not in result.output
