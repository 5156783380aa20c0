"""What a trained model comes down to: users in, scores over all items out.

Evaluation and recommendation know nothing else about a model.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

Arrays = Mapping[str, np.ndarray]


class Scorer(ABC):
    kind: ClassVar[str]  # its name in a stored run

    @abstractmethod
    def score(self, users: np.ndarray) -> Tensor:
        """A new (users, items) float32 tensor of finite scores, which the caller may overwrite."""

    @abstractmethod
    def to_arrays(self) -> Arrays: ...

    def is_finite(self) -> bool:
        """False once training has diverged."""
        return True


class ArrayScorer(Scorer):
    """Plain arrays, so that a stored run gives its lists without the code that trained it."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        """Undo ``to_arrays``. ``history`` is the user × item matrix that it was fitted on."""


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(ArrayScorer):
    """The dot product of a user's and an item's vectors."""

    kind = "embeddings"
    users: Tensor
    items: Tensor

    def score(self, users: np.ndarray) -> Tensor:
        return self.users[torch.tensor(users)] @ self.items.T

    def is_finite(self) -> bool:
        return bool((self.users.sum() + self.items.sum()).isfinite())

    def to_arrays(self) -> Arrays:
        return {"users": self.users.numpy(force=True), "items": self.items.numpy(force=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        return cls(*(torch.as_tensor(arrays[key], device=device) for key in ("users", "items")))


@dataclass(frozen=True, eq=False)
class ConstantScorer(ArrayScorer):
    """The same scores for everyone."""

    kind = "constant"
    scores: Tensor

    def score(self, users: np.ndarray) -> Tensor:
        return self.scores.repeat(len(users), 1)

    def to_arrays(self) -> Arrays:
        return {"scores": self.scores.numpy(force=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        return cls(torch.as_tensor(arrays["scores"], device=device))


@dataclass(frozen=True, eq=False)
class HistoryScorer(ArrayScorer):
    """Knows a user by their items alone, so a new user is no different from an old one."""

    history: sparse.csr_array

    def score(self, users: np.ndarray) -> Tensor:
        return self.score_histories(self.history[users])

    @abstractmethod
    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        """Linear in ``rows``."""

    def row_of(self, items: np.ndarray) -> sparse.csr_array:
        """The history of a user who has those of ``items`` that the model knows."""
        marks = np.isin(np.arange(self.history.shape[1]), items)
        return sparse.csr_array(marks[None], dtype=np.float32)

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        """What having each of ``sources`` adds to the score of ``item``."""
        each_alone = sparse.eye_array(self.history.shape[1], dtype=np.float32, format="csr")
        parts = np.array_split(sources, 1 + len(sources) // 128)
        columns = [self.score_histories(each_alone[part])[:, item].clone() for part in parts]
        return torch.cat(columns).numpy(force=True)


@dataclass(frozen=True, eq=False)
class DenseItemScorer(HistoryScorer):
    """A user's history times a dense item × item matrix."""

    kind = "dense-items"
    weights: Tensor

    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        return times_dense(rows, self.weights)

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        return self.weights[torch.tensor(sources), item].numpy(force=True)

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights.numpy(force=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        return cls(history, torch.as_tensor(arrays["weights"], device=device))


@dataclass(frozen=True, eq=False)
class SparseItemScorer(HistoryScorer):
    """A user's history times a sparse item × item matrix."""

    kind = "sparse-items"
    weights: sparse.csr_array

    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        return torch.from_numpy((rows @ self.weights).toarray())

    def to_arrays(self) -> Arrays:
        weights = self.weights
        return {"data": weights.data, "indices": weights.indices, "indptr": weights.indptr}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        n_items = history.shape[1]
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        weights = sparse.csr_array(parts, shape=(n_items, n_items))
        weights.check_format()  # SciPy's products trust the indices
        return cls(history, weights)


def times_dense(rows: sparse.csr_array, dense: Tensor) -> Tensor:
    """A sparse matrix times a dense one."""
    columns, offsets, values = (
        torch.tensor(array, device=dense.device) for array in (rows.indices, rows.indptr, rows.data)
    )
    return F.embedding_bag(
        columns,
        dense,
        offsets,
        mode="sum",
        per_sample_weights=values.to(dense.dtype),
        include_last_offset=True,
    )
