"""Scorers that multiply a user's history by an item × item matrix, stored or implied."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, ArrayScorer, Attribution, Query
from kgrec_dpao.scoring.neighbours import stand_in_weights
from kgrec_dpao.scoring.products import times_dense
from kgrec_dpao.scoring.updated import updated_inverse, with_rows

_BLOCK_ROWS = 128
_DENSE_OVERLAP = 0.5  # items that two users share, on average
_SCALES = ("user_scales", "item_scales", "history_scales")


@dataclass(frozen=True, eq=False)
class LinearScorer(ArrayScorer):
    """Scores are linear in the history, so new users are scored exactly as known ones are."""

    attribution_meaning: ClassVar[str] = "the model's item weights"
    histories: Events  # of the known users

    @abstractmethod
    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        """``rows`` times the item × item matrix."""

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.multiply(self.histories.binary[users])

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.multiply(self.rows_of(histories))

    def rows_of(self, histories: Events) -> sparse.csr_array:
        """The weight of each known item in each history."""
        return histories.limited_to(self.histories.n_items).strengths

    def similarities(self, item: int) -> np.ndarray:
        """The scores of a user who has only ``item``."""
        return self.multiply(Events.single(np.array([item]), self.histories.n_items).binary)[0]

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        values, n_items = np.zeros(len(query.sources)), self.histories.n_items
        known = (query.sources >= 0) & (query.sources < n_items) & (item < n_items)
        if known.any():
            sources, row = query.sources[known], self.rows_of(query.history).toarray()[0]
            values[known] = row[sources] * self.weights_into(item, sources)
        return [Attribution(values, self.attribution_meaning, "interactions")]

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        """The entries ``[sources, item]`` of the item × item matrix."""
        identity = sparse.eye_array(self.histories.n_items, dtype=np.float32, format="csr")
        blocks = np.array_split(sources, 1 + len(sources) // _BLOCK_ROWS)
        return np.concatenate([self.multiply(identity[block])[:, item].copy() for block in blocks])


@dataclass(frozen=True, eq=False)
class DenseItemScorer(LinearScorer):
    """A user's history times a dense item × item matrix."""

    kind = "dense-items"
    weights: np.ndarray

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        return times_dense(rows, self.weights)

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        return self.weights[sources, item]

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        is_renewed, added = stand_in_weights(self.weights, self.histories.binary, histories.binary)
        weights = np.pad(self.weights, (0, histories.n_items - len(self.weights)))
        weights[is_renewed], weights[:, is_renewed] = 0, 0
        weights[added.coords] = added.data
        return replace(self, histories=histories, weights=weights)

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(histories, np.ascontiguousarray(arrays["weights"]))


@dataclass(frozen=True, eq=False)
class SparseItemScorer(LinearScorer):
    """A user's history times a sparse item × item matrix."""

    kind = "sparse-items"
    weights: sparse.csr_array

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        return times_dense(rows, self.weights)

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        is_renewed, added = stand_in_weights(self.weights, self.histories.binary, histories.binary)
        weights = self.weights.copy()
        weights.resize(histories.n_items, histories.n_items)
        weights = (weights * ~is_renewed * ~is_renewed[:, None] + added).tocsr()
        return replace(self, histories=histories, weights=weights)

    def to_arrays(self) -> Arrays:
        weights = self.weights
        return {"data": weights.data, "indices": weights.indices, "indptr": weights.indptr}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        weights = sparse.csr_array(parts, shape=(histories.n_items, histories.n_items))
        weights.check_format()  # SciPy's products trust the indices
        return cls(histories, weights)


@dataclass(frozen=True, eq=False)
class UserSideScorer(LinearScorer):
    r"""EASE from a user × user matrix, for data with fewer users than items.

    With :math:`K = (X X^T + \lambda I)^{-1}`, EASE's inverse is :math:`\lambda P = I - X^T K X`.
    """

    kind = "user-side-ease"
    inverse: np.ndarray  # K
    l2: float  # λ

    def score(self, users: np.ndarray) -> np.ndarray:
        # For a row x of X itself, λ x P is λ K[user] X, which saves a product.
        residuals = times_dense(self._by_item, self.inverse[users].T * np.float32(self.l2))
        return self._from_residuals(self.histories.binary[users], residuals)

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        columns = rows.T.toarray(order="C")
        if self._by_user is None:
            user_weights = times_dense(rows @ self._by_item, self.inverse).T
        else:
            user_weights = times_dense(self.inverse, times_dense(self._by_user, columns))
        return self._from_residuals(rows, columns - times_dense(self._by_item, user_weights))

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """K belongs to one X, so it is brought up to date exactly."""
        later = replace(self, histories=histories)
        rows = later._by_item.T.tocsr()
        return replace(later, inverse=updated_inverse(self.inverse, rows, unchanged, self.l2))

    def _from_residuals(self, rows: sparse.csr_array, residuals: np.ndarray) -> np.ndarray:
        """``residuals`` is λ P xᵀ, with a column for each of ``rows``."""
        scores, own = np.divide(residuals.T, -self._diagonal, order="C"), rows.tocoo()
        scores[own.row, own.col] += own.data
        return scores

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return self.histories.binary.T.tocsr()

    @cached_property
    def _by_user(self) -> sparse.csr_array | None:
        """X, where most users share an item, so that dense products are the faster ones."""
        degrees, n_users = np.diff(self._by_item.indptr), self._by_item.shape[1]
        shared_items = np.square(degrees, dtype=float).sum() / n_users**2
        return self._by_item.T.tocsr() if shared_items > _DENSE_OVERLAP else None

    @cached_property
    def _diagonal(self) -> np.ndarray:
        """The diagonal of λP."""
        starts = range(0, self._by_item.shape[0], 4 * _BLOCK_ROWS)
        blocks = (self._by_item[start : start + 4 * _BLOCK_ROWS] for start in starts)
        return 1 - np.concatenate([(b * times_dense(b, self.inverse)).sum(axis=1) for b in blocks])

    def to_arrays(self) -> Arrays:
        return {"inverse": self.inverse, "l2": np.array(self.l2)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(histories, np.ascontiguousarray(arrays["inverse"]), float(arrays["l2"]))


@dataclass(frozen=True, eq=False)
class ScaledUserSideScorer(UserSideScorer):
    """The same for degree-normalised EASE, whose X has scaled rows and columns."""

    kind = "scaled-user-side-ease"
    user_scales: np.ndarray  # of X's rows
    item_scales: np.ndarray  # of X's columns
    history_scales: np.ndarray  # multiply a history, and divide its scores

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.multiply(self.histories.binary[users])

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        scores = super().multiply((rows * self.history_scales).tocsr())
        scores /= self.history_scales
        return scores

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """A changed user is scaled as others of that degree are, and a new item as the rarest."""
        degrees, places = np.unique(self.histories.sizes, return_index=True)
        by_degree = np.interp(histories.sizes, degrees, self.user_scales[places])
        users = np.where(unchanged >= 0, self.user_scales[unchanged], by_degree.astype(np.float32))
        rarest = self.histories.binary.sum(axis=0).argmin()
        items, scales = (
            with_rows(own, histories.n_items, own[rarest])
            for own in (self.item_scales, self.history_scales)
        )
        scaled = replace(self, user_scales=users, item_scales=items, history_scales=scales)
        return super(ScaledUserSideScorer, scaled).updated(histories, unchanged)

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return (self.histories.binary * self.user_scales[:, None] * self.item_scales).T.tocsr()

    def to_arrays(self) -> Arrays:
        return {**super().to_arrays(), **{name: getattr(self, name) for name in _SCALES}}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        inverse, l2 = np.ascontiguousarray(arrays["inverse"]), float(arrays["l2"])
        return cls(histories, inverse, l2, *(arrays[name] for name in _SCALES))
