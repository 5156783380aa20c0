import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import row_adam
from tests.support import clear_tastes


@pytest.mark.parametrize("is_sparse", [False, True])
def test_it_follows_its_formula(is_sparse, monkeypatch):
    monkeypatch.setattr(row_adam, "_ROWS_AT_ONCE", 3)
    torch.manual_seed(0)
    table = torch.nn.Parameter(torch.randn(10, 4, dtype=torch.float64))
    optimiser, expected = row_adam.RowAdam(table, 0.1), table.detach().clone()
    mean, square = torch.zeros_like(expected), torch.zeros(10, 1, dtype=torch.float64)
    for step in range(1, 6):
        read = torch.randint(10, (7,))
        table.grad = None
        torch.nn.functional.embedding(read, table, sparse=is_sparse).sin().sum().backward()
        gradient, rows = table.grad.to_dense(), read.unique() if is_sparse else slice(None)
        mean[rows] = 0.9 * mean[rows] + 0.1 * gradient[rows]
        square[rows] = 0.999 * square[rows] + 0.001 * gradient[rows].square().mean(1, keepdim=True)
        rate = 0.1 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        expected[rows] -= rate * mean[rows] / (square[rows].sqrt() + 1e-8)
        optimiser.step()
        torch.testing.assert_close(table.detach(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["kgin", "bpr"])
def test_it_finds_planted_tastes(backbone):
    run = kg.train(clear_tastes(), backbone, optimiser="row-adam", epochs=25)
    assert run.evaluate(10)["test"]["recall@10"] > 0.7


def test_the_average_of_a_row_that_is_seldom_read_catches_up():
    data = two_tastes().training_graph()
    settings = {"execution": "sampled", "batch_size": 4, "depth": 1, "fanout": 2}
    trainer = make_plan("lightgcn", False, settings).sized_for(data).trainer(data, "cpu")
    depths, first, second = trainer.model.constant_depths(), *trainer.batches()[::20][:2]
    user = first[0, 0]
    start = trainer.model.embeddings[user].detach().clone()
    trainer.step(first, depths)
    for _ in range(60):
        trainer.step(second, depths)
    moved, averaged = trainer.model.embeddings[user].detach(), trainer.weights()["embeddings"][user]
    assert (averaged - moved).norm() < 0.02 * (start - moved).norm()
