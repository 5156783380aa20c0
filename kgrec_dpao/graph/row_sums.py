"""A sparse matrix times a dense one, in the form that suits a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PIECE = 64  # entries


class RowSums:
    """For each row of a sparse matrix in CSR form, the sum of the dense rows that it names.

    A GPU gives each sum to one thread, so all would wait for a hub's row, and adding atomically
    would round differently in each run. So the entries are summed in short pieces, and then each
    row's pieces.

    >>> sums = RowSums(offsets=torch.tensor([0, 2, 2]), columns=torch.tensor([1, 0]))
    >>> sums(torch.tensor([[1.0], [10.0]]), values=torch.tensor([2.0, 3.0])).tolist()
    [[23.0], [0.0]]
    """

    def __init__(self, offsets: Tensor, columns: Tensor) -> None:
        self.offsets, self.columns = offsets.to(columns.dtype), columns
        cuts = torch.arange(0, len(columns), _PIECE, dtype=columns.dtype, device=columns.device)
        self._starts = torch.cat([self.offsets[:-1], cuts]).sort().values
        self._pieces = torch.arange(len(self._starts), dtype=columns.dtype, device=columns.device)
        self._first_pieces = self._pieces[: len(offsets) - 1] - (-self.offsets[:-1] // _PIECE)

    def __call__(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """Without gradients. ``values`` are the entries, by default ones."""
        if not len(self.columns):
            return dense.new_zeros(len(self._first_pieces), dense.shape[1])
        dense, values = dense.detach().contiguous(), None if values is None else values.detach()
        if dense.is_cpu:  # whose threads take many rows each
            return _bags(self.columns, dense, self.offsets[:-1], values)
        return self.in_pieces(dense, values)

    def in_pieces(self, dense: Tensor, values: Tensor | None) -> Tensor:
        parts = _bags(self.columns, dense, self._starts, values)
        return _bags(self._pieces, parts, self._first_pieces, None)


def _bags(rows: Tensor, dense: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
    return F.embedding_bag(rows, dense, starts, mode="sum", per_sample_weights=weights)
