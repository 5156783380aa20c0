"""The interface of a trained model: users in, scores over all items out.

Evaluation needs only ``Scorer``. Each further capability is a protocol, so callers ask what a
scorer can do and never which class it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from kgrec_dpao.graph.events import Events

Arrays = Mapping[str, np.ndarray]


class Scorer(ABC):
    """Scores all items for the users that a model was trained on."""

    kind: ClassVar[str]  # its name in a stored run
    cost: ClassVar[int] = 1  # of a score, roughly, in dot products

    @abstractmethod
    def score(self, users: np.ndarray) -> np.ndarray:
        """A new (users, items) float32 array of finite scores, which the caller may overwrite."""

    def to_arrays(self) -> Arrays:
        """What a run stores of this scorer."""
        return {}

    def is_finite(self) -> bool:
        """False once training has diverged."""
        return True


class ArrayScorer(Scorer):
    """A scorer made of plain arrays, which loads without the code that trained it."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        """Undo ``to_arrays``. ``histories`` are those of the users that it was fitted on."""


class HasParts(Scorer):
    """Joins the scores of several models, each of which can be fitted again or updated."""

    @property
    @abstractmethod
    def parts(self) -> Mapping[str, Scorer]: ...

    @abstractmethod
    def with_parts(self, parts: Mapping[str, Scorer], known: Events | None = None) -> "HasParts":
        """A copy that joins other parts in the same way. ``known`` are their users' histories."""

    @property
    def cost(self) -> int:  # type: ignore[override]
        return max(part.cost for part in self.parts.values())


class Query(NamedTuple):
    """One known or new user whose score is to be explained."""

    user: int | None  # None for a new user
    history: Events
    # The source of each edge into the user, counted from the first item. A position outside the
    # catalogue is another kind of node, such as one of the user's attributes.
    sources: np.ndarray
    etypes: np.ndarray

    def scores_by(self, scorer: Scorer) -> np.ndarray:
        """(1, items): this user's scores."""
        if self.user is not None:
            return scorer.score(np.array([self.user]))
        assert isinstance(scorer, ScoresHistories)
        return scorer.score_histories(self.history)


class Attribution(NamedTuple):
    """How much each of a user's edges adds to one item's score."""

    values: np.ndarray  # one for each of the query's sources
    meaning: str  # completes the sentence "The weights are ..."
    # Whether paths that explain it run over interactions only, or over all of the model's edges.
    edges: Literal["interactions", "model"]


@runtime_checkable
class ScoresHistories(Protocol):
    """Scores users from their events: new users, and known ones whose history has grown."""

    def score_histories(self, histories: Events) -> np.ndarray:
        """As ``Scorer.score``, with a row for each of the histories' users.

        The events are targets and evidence, never negatives. They may name items and types that the
        scorer does not know, and may have dates, only an order, or no times.
        """


@runtime_checkable
class FindsSimilar(Protocol):
    """Compares items."""

    def similarities(self, item: int) -> np.ndarray:
        """(items,): the similarity of every item to ``item``."""


@runtime_checkable
class Attributes(Protocol):
    """Attributes a score to the user's edges."""

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        """One attribution for each model that contributes to the score of ``item``."""


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The arrays under names that start with ``prefix``, to store several sets in one file."""
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Undo ``prefixed``, dropping all other arrays."""
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
