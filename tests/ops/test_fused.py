"""The fused dense operations against their formulas."""

import pytest
import torch
import torch.nn.functional as F

from kgrec_dpao.ops import bi_interaction, softmax
from kgrec_dpao.testing.contracts import assert_same
from tests.support import features


@pytest.mark.parametrize("n_rows", [0, 1, 11])
def test_bi_interaction(n_rows, monkeypatch):
    monkeypatch.setattr(bi_interaction, "_ROWS_AT_ONCE", 4)
    torch.manual_seed(0)
    x, m = features(n_rows, 5), features(n_rows, 5)
    first, second = (torch.nn.Linear(5, 3).double() for _ in range(2))
    plain = F.leaky_relu(first(x + m), 0.2) + F.leaky_relu(second(x * m), 0.2)
    fused = bi_interaction.bi_interaction(x, m, first, second, 0.2)
    assert_same(fused, plain, [x, m, *first.parameters(), *second.parameters()])


@pytest.mark.parametrize("most_kept", [0, 10**6])
def test_log_partition(most_kept, monkeypatch):
    monkeypatch.setattr(softmax, "_SCORES_AT_ONCE", 1)
    monkeypatch.setattr(softmax, "_MOST_KEPT", most_kept)
    torch.manual_seed(0)
    users, table, negatives = features(5, 4, 3), features(9, 3), torch.randint(9, (5, 6))
    fused = softmax.log_partition(users, table, negatives, torch.float64)
    assert_same(fused, (users @ table[negatives].mT).logsumexp(2), [users, table])


def test_bfloat16_products_are_within_a_percent():
    torch.manual_seed(0)
    users, table = (F.normalize(torch.randn(*shape, 32), dim=-1) for shape in ((3, 40), (300,)))
    inputs = (users / 0.15).requires_grad_(), table.requires_grad_()
    negatives, found = torch.randint(300, (3, 200)), []
    for dtype in (torch.float32, torch.bfloat16):
        result = softmax.log_partition(*inputs, negatives, dtype)
        found.append([result, *torch.autograd.grad(result.square().sum(), inputs)])
    for exact, rounded in zip(*found, strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.01
