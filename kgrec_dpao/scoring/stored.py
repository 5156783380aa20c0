"""Loading a scorer from the arrays that a run stores."""

from collections.abc import Callable

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.attention import AttentionScorer
from kgrec_dpao.scoring.base import Arrays, ArrayScorer, Scorer, unprefixed
from kgrec_dpao.scoring.blend import GRAPH, Blend, FirstStage, first_stage
from kgrec_dpao.scoring.candidates import Nomination
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.least_squares import LeastSquaresScorer
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.sequence import SequenceScorer
from kgrec_dpao.scoring.signals import ItemContent
from kgrec_dpao.scoring.trends import BuyAgainScorer
from kgrec_dpao.scoring.weighted import LINEAR_SCORERS, WeightedScorer

STORED_AS_WEIGHTS = "model"  # the kind of a scorer that needs its model's code, and so torch


def load_scorer(
    kind: str, arrays: Arrays, histories: Events, from_weights: Callable[[], Scorer] | None = None
) -> Scorer:
    """Undo ``Scorer.to_arrays``. ``histories`` are those of the users that it was fitted on."""
    if kind == STORED_AS_WEIGHTS and from_weights:
        return from_weights()
    if kind not in (FirstStage.kind, RerankingScorer.kind):
        return _SCORERS[kind].from_arrays(arrays, histories)
    known, parts = histories.limited_to(int(arrays["items"])), {}
    for name, own in arrays["parts"].tolist():  # only the graph model knows items that were added
        stored = unprefixed(f"parts.{name}.", arrays)
        parts[name] = load_scorer(own, stored, histories if name == GRAPH else known, from_weights)
    first = first_stage(parts, known, str(arrays["lead"]), Blend(*arrays["blend"].tolist()))
    if kind == FirstStage.kind:
        return first
    content, trees = ItemContent.from_arrays(unprefixed("content.", arrays)), arrays["trees"]
    nomination = Nomination(float(arrays["tie"]), int(arrays.get("new_items", 0)))
    repeats = bool(arrays["repeats"])
    stages = RerankingScorer(first, content, repeats, trees.tobytes().decode(), nomination)
    return stages.with_parts(parts)


_SCORERS: dict[str, type[ArrayScorer]] = {
    **LINEAR_SCORERS,
    AttentionScorer.kind: AttentionScorer,
    BuyAgainScorer.kind: BuyAgainScorer,
    ConstantScorer.kind: ConstantScorer,
    EmbeddingScorer.kind: EmbeddingScorer,
    LeastSquaresScorer.kind: LeastSquaresScorer,
    SequenceScorer.kind: SequenceScorer,
    WeightedScorer.kind: WeightedScorer,
}
