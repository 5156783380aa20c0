import pytest
import torch

from kgrec_dpao.ops.inverse import invert_in_place


@pytest.mark.parametrize("block_rows", [1, 7, 25, 50, 64])
def test_blocked_inverse_equals_the_plain_one(block_rows):
    x = (torch.rand(80, 50, generator=torch.Generator().manual_seed(0)) < 0.3).float()
    matrix = x.T @ x + torch.eye(50)
    expected = torch.linalg.inv(matrix.double()).float()
    invert_in_place(matrix, block_rows)
    torch.testing.assert_close(matrix, expected, atol=1e-6, rtol=1e-4)
    assert torch.equal(matrix, matrix.T)


def test_a_matrix_that_is_indefinite_in_a_later_block_is_refused():
    matrix = torch.eye(6)
    matrix[0, 5] = matrix[5, 0] = 2
    with pytest.raises(torch.linalg.LinAlgError):
        invert_in_place(matrix, block_rows=2)
