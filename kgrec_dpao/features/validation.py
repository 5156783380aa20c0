"""A quick test of whether item features predict validation pairs, beyond what the graph does."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.features.dense import leading_basis, unit_rows

FEWEST_USERS = 200
_MOST_USERS, _MOST_CANDIDATES, _MOST_ENTRIES = 4000, 4000, 1_000_000
_RANK = 64
_WEIGHTS = (0.0, 0.15, 0.4, 1.0)
_STANDARD_ERRORS = 2.5  # the best of several weights is tested, so 2 would be too lenient
_LEAST_GAIN = 0.01


class Gain(NamedTuple):
    relative: float  # in nDCG
    is_clear: bool


def validation_gain(
    features: np.ndarray, history: sparse.csr_array, valid: np.ndarray, triples: sparse.csr_array
) -> Gain:
    """What the features add to a truncated SVD of the training pairs and one of the triples.

    ``history`` is user × item, ``triples`` is node × item, and ``valid`` has ``(user, item)`` rows
    of users with a history. A sample of those is ranked among a sample of the items.
    """
    if not features.any():
        return Gain(0.0, False)
    rng = np.random.default_rng(0)
    valid = rng.permutation(valid)
    one_each = valid[np.unique(valid[:, 0], return_index=True)[1]]
    users, targets = rng.permutation(one_each)[:_MOST_USERS].T
    candidates = rng.permutation(len(features))[:_MOST_CANDIDATES]
    rows = history[users]

    def scores(items: np.ndarray, profiles: np.ndarray) -> np.ndarray:
        """Standardised for each user. The last column is their validation item's."""
        found = np.column_stack(
            [profiles @ items[candidates].T, (profiles * items[targets]).sum(1)]
        )
        return found / found.std(axis=1, keepdims=True).clip(min=1e-9)

    is_rival = (rows[:, candidates].toarray() == 0) & (candidates != targets[:, None])

    def ndcg(found: np.ndarray) -> np.ndarray:
        return 1 / np.log2(2 + ((found[:, :-1] >= found[:, -1:]) & is_rival).sum(axis=1))

    def best_blend(base: np.ndarray, items: np.ndarray) -> np.ndarray:
        added = scores(items, rows @ items)
        return max((base + weight * added for weight in _WEIGHTS), key=lambda s: ndcg(s).mean())

    # PureSVD, on a matrix that is normalised by degree.
    basis, roots = _item_basis(history, rng)
    base = scores(basis * roots, rows @ (basis / roots))
    if triples.nnz:
        base = best_blend(base, unit_rows(_item_basis(triples, rng)[0]))
    # Any noise can seem to help, by breaking ties, so the control is the same features shuffled.
    before = ndcg(best_blend(base, rng.permutation(features)))
    gains = ndcg(best_blend(base, features)) - before
    relative, error = gains.mean() / before.mean(), gains.std() / np.sqrt(len(gains))
    return Gain(relative, bool(relative > _LEAST_GAIN and gains.mean() > _STANDARD_ERRORS * error))


def _item_basis(
    matrix: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Low-rank vectors for the matrix's columns, and the roots of their degrees."""
    if matrix.nnz > _MOST_ENTRIES:
        order = rng.permutation(matrix.shape[0])
        n_rows = np.diff(matrix.indptr)[order].cumsum().searchsorted(_MOST_ENTRIES) + 1
        matrix = matrix[order[:n_rows]]
    rows, columns = (np.sqrt(matrix.sum(axis=axis).clip(min=1)) for axis in (1, 0))
    normalised = (matrix / rows[:, None] / columns).tocsr().astype(np.float32)
    rank = min(_RANK, max(min(matrix.shape) // 4, 1))  # at full rank it would predict nothing
    return leading_basis(normalised, rank), columns[:, None].astype(np.float32)
