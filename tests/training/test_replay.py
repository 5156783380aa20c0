import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.training import replay, trainers
from tests.support import QUICK_DPAO, two_tastes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["lightgcn", "kgat"])
@pytest.mark.parametrize("dpao", [{}, QUICK_DPAO | {"dpao": True}], ids=["fixed", "dpao"])
def test_a_replayed_step_is_the_ordinary_one(name, dpao, monkeypatch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    settings = {"loss": "bpr", "l2": 0.01, "learning_rate": 0.002, "epochs": 2, "batch_size": 200}

    def trained(replays):
        monkeypatch.setattr(trainers, "suits_replay", lambda *_: replays)
        return kg.train(two_tastes(), name, device=device, dim=8, **settings | dpao)

    if device == "cpu":  # which cannot record, but takes the same whole-graph step
        monkeypatch.setattr(replay, "_recorded", lambda step, *_: lambda b, d: step(b.long(), d))
    found, expected = trained(True), trained(False)
    torch.testing.assert_close(found.scorer.users, expected.scorer.users, atol=1e-3, rtol=0)
    losses = ([row["ranking"] for row in run.record["history"]] for run in (found, expected))
    assert next(losses) == pytest.approx(next(losses), rel=1e-4)
