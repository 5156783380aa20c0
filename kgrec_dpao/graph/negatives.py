"""Exact sampling of negatives."""

import torch
from torch import Tensor


class NegativeSampler:
    """Draws, for a row, a uniform column that is not paired with it. No draw is ever rejected."""

    def __init__(self, rows: Tensor, columns: Tensor, n_columns: int) -> None:
        keys = (rows.long() * n_columns + columns).unique()
        self._n_columns = n_columns
        self._rows = keys // n_columns
        # With a row's j-th column lowered by j, each key counts the absent columns before it.
        self._gaps = keys - (torch.arange(len(keys)) - torch.searchsorted(self._rows, self._rows))

    def count(self, rows: Tensor) -> Tensor:
        """How many columns each row is not paired with."""
        first, last = (torch.searchsorted(self._rows, rows, right=end) for end in (False, True))
        return self._n_columns - (last - first)

    def draw(self, rows: Tensor) -> Tensor:
        """An absent column for each row, which must have one."""
        rank = (torch.rand(len(rows), dtype=torch.float64) * self.count(rows)).long()
        present_before = torch.searchsorted(self._gaps, rows * self._n_columns + rank, right=True)
        return rank + present_before - torch.searchsorted(self._rows, rows)
