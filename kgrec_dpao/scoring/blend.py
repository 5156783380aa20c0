"""The first of two stages: several models, of which one or a blend of two gives the scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import (
    Arrays,
    Attributes,
    Attribution,
    FindsSimilar,
    HasParts,
    Query,
    Scorer,
    ScoresHistories,
    prefixed,
)
from kgrec_dpao.scoring.candidates import BLEND, deviations
from kgrec_dpao.scoring.embeddings import EmbeddingScorer

CLOSED_FORM, GRAPH = "closed_form", "graph"  # the parts that are blended
WALKS = "random_walks"
Scoring = Callable[[Scorer], np.ndarray]  # gives any part's scores for some users
# At this power, similar items are on average as popular as the item that they resemble.
_DAMPING = 0.25


class Blend(NamedTuple):
    r"""The weights of a blend. With x the linear model's scores and y the graph model's:

    .. math:: s = (p^{\beta} x + w \, a^{\alpha} p^{\gamma} \exp(y / \tau)) / (1 + w)

    Both x and the exponential are first divided by their standard deviation over the items. a is
    the user's degree and p the item's, each plus one and relative to the mean.
    """

    weight: float = 1.0  # w
    temperature: float = 0.2  # τ
    activity: float = 0.0  # α
    linear_popularity: float = 0.0  # β
    graph_popularity: float = 0.0  # γ

    def sharpened(self, graph: np.ndarray) -> np.ndarray:
        """exp(y / τ), standardised."""
        scores = graph - graph.max(1, keepdims=True)
        scores /= self.temperature
        np.exp(scores, out=scores)
        scores /= deviations(scores)
        return scores

    def mix(
        self, linear: np.ndarray, graph: np.ndarray, activity: np.ndarray, popularity: np.ndarray
    ) -> np.ndarray:
        """The blend of the standardised linear scores and the sharpened graph scores."""
        share = self.weight / (1 + self.weight)
        mixed = graph * popularity**self.graph_popularity
        mixed *= share * activity[:, None] ** self.activity
        mixed += linear * ((1 - share) * popularity**self.linear_popularity)
        return mixed


def of_histories(histories: Events) -> Scoring:
    return lambda part: cast("ScoresHistories", part).score_histories(histories)


@dataclass(frozen=True, eq=False)
class FirstStage(HasParts):
    """Scores as its ``lead`` does. The other parts find similar items, or nominate candidates."""

    kind = "blend"
    generators: Mapping[str, Scorer]  # by the name of their signal
    known: Events  # the histories that they were fitted on
    lead: str = BLEND  # or the name of one of them
    blend: Blend = Blend()  # noqa: RUF009  (a tuple)

    @property
    def parts(self) -> Mapping[str, Scorer]:
        return self.generators

    def with_parts(self, parts: Mapping[str, Scorer], known: Events | None = None) -> "FirstStage":
        kind = _FirstStageWithEmbeddings if has_embeddings(parts) else FirstStage
        return kind(parts, self.known if known is None else known, self.lead, self.blend)

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.joined(self.scores_of(lambda part: part.score(users)), self.known.sizes[users])

    def score_histories(self, histories: Events) -> np.ndarray:
        """Needs parts that score histories; see ``inference.cold_start``."""
        return self.joined(self.scores_of(of_histories(histories)), histories.sizes)

    def scores_of(self, scoring: Scoring, every_part: bool = False) -> dict[str, np.ndarray]:
        """By part; by default only those that the lead needs."""
        needed = (CLOSED_FORM, GRAPH) if self.lead == BLEND else (self.lead,)
        names = self.parts if every_part else needed
        return {name: self._padded(scoring(self.parts[name])) for name in names}

    def joined(self, scores: Mapping[str, np.ndarray], sizes: np.ndarray) -> np.ndarray:
        """The lead's scores from the parts', for users who have ``sizes`` items."""
        if self.lead != BLEND:
            return scores[self.lead]
        linear = scores[CLOSED_FORM]
        terms = linear / deviations(linear), self.blend.sharpened(scores[GRAPH])
        return self.blend.mix(*terms, self.activity(sizes), self.popularity)

    def similarities(self, item: int) -> np.ndarray:
        """The mean of the two models' standardised similarities, without a lean to popular items.

        The blend's weights were chosen to predict purchases, so they play no part here.
        """
        parts: list[tuple[object, float]] = [
            (self.parts.get(CLOSED_FORM), _DAMPING),
            (self.parts.get(GRAPH), 0),
        ]
        rows = [
            self._padded(part.similarities(item)[None]) / self.popularity**damping
            for part, damping in parts
            if isinstance(part, FindsSimilar)
        ]
        if not rows:
            raise UsageError("None of this run's models compares items; give it more time.")
        return np.mean([row[0] / deviations(row)[0] for row in rows], axis=0)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        """Each part's attribution, times the derivative of the score by that part's."""
        gradients = self._gradients(query, item) if self.lead == BLEND else {self.lead: 1.0}
        return [
            attribution._replace(values=attribution.values * gradient)
            for name, gradient in gradients.items()
            if isinstance(part := self.parts[name], Attributes)
            for attribution in part.attribute(query, item)
        ]

    def _gradients(self, query: Query, item: int) -> dict[str, float]:
        scores, zero = self.scores_of(query.scores_by), np.zeros((1, 1))
        slope = self.blend.sharpened(scores[GRAPH])[:, [item]] / self.blend.temperature
        factors = self.activity(query.history.sizes), self.popularity[item]
        return {
            GRAPH: self.blend.mix(zero, slope, *factors).item(),
            CLOSED_FORM: self.blend.mix(1 / deviations(scores[CLOSED_FORM]), zero, *factors).item(),
        }

    @property
    def n_items(self) -> int:
        """Only embeddings take the items that are added after training."""
        graph = self.parts.get(GRAPH)
        return len(graph.items) if isinstance(graph, EmbeddingScorer) else self.known.n_items

    def activity(self, sizes: np.ndarray) -> np.ndarray:
        """The formula's a, for users who have ``sizes`` items."""
        known = self.known.binary
        return ((1 + sizes) / (1 + known.nnz / known.shape[0])).astype(np.float32)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The formula's p, for every item."""
        counts = 1 + np.bincount(self.known.binary.indices, minlength=self.n_items)
        return (counts / counts[: self.known.n_items].mean()).astype(np.float32)

    def _padded(self, scores: np.ndarray) -> np.ndarray:
        """Items that were added after training score zero in the models that do not know them."""
        missing = self.n_items - scores.shape[1]
        return np.pad(scores, ((0, 0), (0, missing))) if missing else scores

    def to_arrays(self) -> Arrays:
        kinds = [(name, part.kind) for name, part in self.parts.items()]
        own = {"parts": kinds, "items": self.known.n_items, "lead": self.lead, "blend": self.blend}
        arrays = {name: np.array(value) for name, value in own.items()}
        for name, part in self.parts.items():
            arrays |= prefixed(f"parts.{name}.", part.to_arrays())
        return arrays


def first_stage(
    parts: Mapping[str, Scorer], known: Events, lead: str = BLEND, blend: Blend | None = None
) -> FirstStage:
    """A ``FirstStage`` that also offers its graph model's embeddings, if that has any."""
    return FirstStage({}, known, lead, blend or Blend()).with_parts(parts)


def has_embeddings(parts: Mapping[str, Scorer]) -> bool:
    return isinstance(parts.get(GRAPH), EmbeddingScorer)


class GraphEmbeddings(HasParts):
    """``HasEmbeddings``, for a scorer whose graph model scores by dot products."""

    def embeddings(self) -> EmbeddingScorer:
        graph = self.parts[GRAPH]
        assert isinstance(graph, EmbeddingScorer)
        return graph

    def with_embeddings(self, embeddings: EmbeddingScorer) -> Scorer:
        return self.with_parts({**self.parts, GRAPH: embeddings})


class _FirstStageWithEmbeddings(FirstStage, GraphEmbeddings):
    pass
