"""Item × item cosines, which stand in where a fitted model has not seen an event or an item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.ranking import chunk_size, top_k

_NEIGHBOURS, _PEERS = 100, 32
_LEAST_GROWTH, _LEAST_SCALE = 1.25, 1e-4


class _Cosines:
    """The cosines between the items' sets of users, from a binary user × item matrix."""

    def __init__(self, pairs: sparse.csr_array) -> None:
        self.degrees = pairs.sum(axis=0)
        self._by_user = (pairs / np.sqrt(self.degrees.clip(min=1))).tocsr()
        self.unit_rows = self._by_user.T.tocsr()

    def summed(self, items: sparse.csr_array) -> np.ndarray:
        """For each row of ``items``, every item's total cosine with those that it marks."""
        return (items @ self.unit_rows @ self._by_user).toarray()

    def nearest(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of one of ``items`` and a near neighbour, with their cosines."""
        parts, size = [], chunk_size(len(self.degrees))
        for chunk in np.split(items, range(size, len(items), size)):
            cosines = (self.unit_rows[chunk] @ self._by_user).toarray()
            cosines[np.arange(len(chunk)), chunk] = 0
            values, others = top_k(cosines, min(_NEIGHBOURS, len(self.degrees)))
            parts.append((chunk[(values > 0).nonzero()[0]], others[values > 0], values[values > 0]))
        own, others, values = map(np.concatenate, zip(*parts, strict=True))
        return own, others, values


@dataclass(frozen=True, eq=False)
class CaughtUp(Scorer):
    """A model that cannot read a history, with the items that users had after it was fitted.

    Those add their cosines to a user's scores. The sum's spread is to that of the model's scores
    as the later items are to the whole history.
    """

    scorer: Scorer
    fitted: sparse.csr_array  # user × item
    later: sparse.csr_array  # the same items; further rows are users whom the model lacks

    def score(self, users: np.ndarray) -> np.ndarray:
        scores, gains, factors = self._terms(users)
        return scores + factors * gains

    def gains(self, user: int, item: int) -> tuple[np.ndarray, np.ndarray]:
        """The user's later items, and what each adds to the score of ``item``."""
        own, rows = self.later[[user]].indices, self._cosines.unit_rows
        return own, (rows[own] @ rows[[item]].T).toarray()[:, 0] * self._terms([user])[2].item()

    def _terms(self, users: np.typing.ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        users = np.asarray(users)
        later, is_known = self.later[users], users < self.fitted.shape[0]
        gains = self._cosines.summed(later)
        scores, factors = np.zeros_like(gains), np.ones((len(users), 1), dtype=np.float32)
        if is_known.any():
            scores[is_known] = own = self.scorer.score(users[is_known])
            added, had = np.diff(later.indptr)[is_known], self.fitted[users[is_known]].sum(axis=1)
            spreads = own.std(axis=1) / gains[is_known].std(axis=1).clip(min=1e-9)
            factors[is_known, 0] = spreads * added / (added + had).clip(min=1)
            # The vector of a user who had no item was never trained.
            scores[np.flatnonzero(is_known)[had == 0]] = 0
        return scores, gains, factors

    @cached_property
    def _cosines(self) -> _Cosines:
        return _Cosines(self.fitted)


def stand_in_weights(
    weights: np.ndarray | sparse.csr_array, before: sparse.csr_array, after: sparse.csr_array
) -> tuple[np.ndarray, sparse.coo_array]:
    """Mark the items that an item × item matrix knows too little of, and give them new weights.

    ``weights`` belong to the user × item matrix ``before``. An item's new weights are its cosines
    with its nearest neighbours in ``after``, scaled as best fits the weights of items that had
    about as many users. They are renewed whenever a leap takes its users past a power of two.
    """
    old, new = _Cosines(before), _Cosines(after)
    n_items = len(new.degrees)
    earlier = np.pad(old.degrees, (0, n_items - len(old.degrees)))
    octaves = np.frexp(new.degrees)[1]
    is_renewed = (octaves > np.frexp(earlier)[1]) & (new.degrees >= _LEAST_GROWTH * earlier)
    items, solved = np.flatnonzero(is_renewed), np.flatnonzero(old.degrees)
    own, others, cosines = new.nearest(items)
    into, out_of = np.zeros((2, len(own)), dtype=np.float32)
    for octave in np.unique(octaves[items]):
        gaps = abs(np.log2(old.degrees[solved]) - octave + 0.5)
        peers, near, known = old.nearest(solved[np.argsort(gaps, kind="stable")[:_PEERS]])
        rows = octaves[own] == octave
        for values, pairs in ((into, (near, peers)), (out_of, (peers, near))):
            fit = weights[pairs] @ known / (known @ known) if len(known) else 0
            values[rows] = max(fit, _LEAST_SCALE) * cosines[rows]
    out_of[is_renewed[others]] = 0  # that entry is in the other item's column
    ends = np.append(others, own), np.append(own, others)
    added = sparse.coo_array((np.append(into, out_of), ends), (n_items, n_items))
    added.sum_duplicates()
    return is_renewed, added
