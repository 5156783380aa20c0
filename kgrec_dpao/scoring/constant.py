"""Scores that are the same for every user."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, ArrayScorer, Attribution, Query


@dataclass(frozen=True, eq=False)
class ConstantScorer(ArrayScorer):
    """One score per item, such as its popularity."""

    kind = "constant"
    scores: np.ndarray

    def score(self, users: np.ndarray) -> np.ndarray:
        return np.tile(self.scores.astype(np.float32, copy=False), (len(users), 1))

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.score(np.arange(histories.n_users))

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        meaning = "zero, since this model ranks by popularity alone"
        return [Attribution(np.zeros(len(query.sources)), meaning, "interactions")]

    def to_arrays(self) -> Arrays:
        return {"scores": self.scores}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(arrays["scores"])
