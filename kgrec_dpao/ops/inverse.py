"""A large Gram matrix, and its inverse, which is computed in the matrix's own memory.

SciPy's LAPACK is not used, because the threaded Cholesky of its OpenBLAS crashes at some 30,000
rows on AVX-512 processors. torch's is given only small blocks, because it copies its input. Each
operand of a product is one block of rows, so 32-bit indices suffice for a matrix of any size.
"""

import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.ops.device_arrays import as_tensor
from kgrec_dpao.progress import progress_bar

_BLOCK_ROWS = 768
GRAM_ROWS = 512  # at once


def gram(rows: sparse.csr_array, device: torch.device) -> Tensor:
    """``rows rowsᵀ``, dense and in float32."""
    columns, size = rows.T.tocsr(), rows.shape[0]
    matrix = torch.empty(size, size, dtype=torch.float32, device=device)
    for start in range(0, size, GRAM_ROWS):
        some = slice(start, start + GRAM_ROWS)
        matrix[some] = as_tensor(rows[some] @ columns, device)
    return matrix


def invert_in_place(matrix: Tensor, block_rows: int = _BLOCK_ROWS) -> None:
    """Overwrite a symmetric positive definite matrix with its inverse, in about n³ flops.

    Raises ``torch.linalg.LinAlgError`` if the matrix is not positive definite.

    >>> matrix = torch.tensor([[1.0, 1.0], [1.0, 2.0]])
    >>> invert_in_place(matrix)
    >>> matrix.tolist()
    [[2.0, -1.0], [-1.0, 1.0]]
    """
    size = len(matrix)
    blocks = [slice(start, min(start + block_rows, size)) for start in range(0, size, block_rows)]
    # The work on a block grows with the square of the number of blocks from it to the end.
    costs = [(len(blocks) - index) ** 2 for index in range(len(blocks))]
    with progress_bar("Inverting", 3 * sum(costs), unit="block") as bar:
        for index, rows in enumerate(blocks):
            _factor_rows(matrix, rows, blocks[index + 1 :])
            bar.update(costs[index])
        for index, rows in reversed(list(enumerate(blocks))):
            _invert_rows(matrix, rows, blocks[index + 1 :])
            bar.update(2 * costs[index])


def _factor_rows(matrix: Tensor, rows: slice, later: list[slice]) -> None:
    """One step of the Cholesky factorisation A = UᵀU, which overwrites A's upper triangle."""
    diagonal, right = matrix[rows, rows], matrix[rows, rows.stop :]
    diagonal.copy_(torch.linalg.cholesky(diagonal, upper=True))
    right.copy_(torch.linalg.solve_triangular(diagonal.T, right, upper=False))
    for block in later:
        matrix[block, block.start :].addmm_(
            matrix[rows, block].T, matrix[rows, block.start :], alpha=-1
        )


def _invert_rows(matrix: Tensor, rows: slice, later: list[slice]) -> None:
    """Replace these rows of U by the inverse P's, given P on the later rows and columns.

    With W = U₁₁⁻¹ U₁₂, they are P₁₂ = −W P₂₂ and P₁₁ = (U₁₁ᵀ U₁₁)⁻¹ − P₁₂ Wᵀ.
    """
    diagonal, right = matrix[rows, rows], matrix[rows, rows.stop :]
    weights = torch.linalg.solve_triangular(diagonal, right, upper=True)
    right.zero_()
    for block in later:
        columns = slice(block.start - rows.stop, block.stop - rows.stop)
        right.addmm_(weights[:, columns], matrix[block, rows.stop :], alpha=-1)
    inverse = torch.cholesky_inverse(diagonal, upper=True).addmm_(right, weights.T, alpha=-1)
    diagonal.copy_((inverse + inverse.T) / 2)
    for block in later:
        matrix[block, rows] = matrix[rows, block].T
