"""Exact sampling of negatives."""

import torch
from torch import Tensor


class NegativeSampler:
    """Draws, for a row, a uniform column that is not paired with it. No draw is ever rejected.

    It works on the device of the rows that it is asked about.
    """

    def __init__(self, rows: Tensor, columns: Tensor, n_columns: int) -> None:
        self._keys = keys = (rows.long() * n_columns + columns).unique()
        self._n_columns = n_columns
        # With a row's j-th column lowered by j, each key counts the absent columns before it.
        firsts = torch.searchsorted(keys, keys - keys % n_columns)
        self._gaps = keys - (torch.arange(len(keys), device=keys.device) - firsts)

    def is_paired(self, rows: Tensor, columns: Tensor) -> Tensor:
        keys = rows * self._n_columns + columns
        return self._pairs_before(keys + 1) > self._pairs_before(keys)

    def count(self, rows: Tensor) -> Tensor:
        """How many columns each row is not paired with."""
        return self._span(rows)[1]

    def draw(self, rows: Tensor) -> Tensor:
        """An absent column for each row, which must have one."""
        first, count = self._span(rows)
        rank = (torch.rand(len(rows), dtype=torch.float64, device=rows.device) * count).long()
        present_before = torch.searchsorted(self._gaps, rows * self._n_columns + rank, right=True)
        return rank + present_before - first

    def _span(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Where each row's pairs start, and its number of absent columns."""
        rows, places = rows.unique(return_inverse=True)  # sorted searches stay in the cache
        starts = rows.long() * self._n_columns
        first, end = self._pairs_before(starts), self._pairs_before(starts + self._n_columns)
        return first[places], (self._n_columns - (end - first))[places]

    def _pairs_before(self, keys: Tensor) -> Tensor:
        self._keys, self._gaps = self._keys.to(keys.device), self._gaps.to(keys.device)
        return torch.searchsorted(self._keys, keys)
