"""Loading a scorer from the arrays that a run stores."""

from collections.abc import Callable
from typing import cast

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.scoring.candidates import FirstStage
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.graph_filters import ChebyshevScorer, FilterScorer
from kgrec_dpao.scoring.least_squares import LeastSquaresScorer
from kgrec_dpao.scoring.linear import (
    DenseItemScorer,
    LinearScorer,
    ScaledUserSideScorer,
    SparseItemScorer,
    UserSideScorer,
)
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.sequence import SequenceScorer, load_embeddings
from kgrec_dpao.scoring.signals import ItemContent
from kgrec_dpao.scoring.trends import BuyAgainScorer
from kgrec_dpao.scoring.weighted import WeightedScorer

STORED_AS_WEIGHTS = "model"  # the kind of a scorer that needs its model's code, and so torch


def load_scorer(kind: str, arrays: Arrays, histories: Events) -> Scorer:
    """Undo ``Scorer.to_arrays``. ``histories`` are those of the users that it was fitted on."""
    return LOADERS[kind](arrays, histories)


def _load_blend(arrays: Arrays, histories: Events) -> BlendScorer:
    known = histories.limited_to(int(arrays["items"]))
    linear = load_scorer(str(arrays["kind"]), unprefixed("linear.", arrays), known)
    graph = load_embeddings(unprefixed("graph.", arrays), histories)
    return BlendScorer(cast(LinearScorer, linear), graph, Blend(*arrays["blend"].tolist()))


def _load_reranking(arrays: Arrays, histories: Events) -> RerankingScorer:
    blend = _load_blend(unprefixed("blend.", arrays), histories)
    others = {
        name: load_scorer(kind, unprefixed(f"others.{name}.", arrays), blend.linear.histories)
        for name, kind in arrays["others"].tolist()
    }
    content = ItemContent.from_arrays(unprefixed("content.", arrays))
    first_stage = FirstStage(blend, others, content, bool(arrays["repeats"]))
    return RerankingScorer(first_stage, arrays["trees"].tobytes().decode())


LOADERS: dict[str, Callable[[Arrays, Events], Scorer]] = {
    BlendScorer.kind: _load_blend,
    BuyAgainScorer.kind: BuyAgainScorer.from_arrays,
    ChebyshevScorer.kind: ChebyshevScorer.from_arrays,
    ConstantScorer.kind: ConstantScorer.from_arrays,
    DenseItemScorer.kind: DenseItemScorer.from_arrays,
    EmbeddingScorer.kind: EmbeddingScorer.from_arrays,
    FilterScorer.kind: FilterScorer.from_arrays,
    LeastSquaresScorer.kind: LeastSquaresScorer.from_arrays,
    RerankingScorer.kind: _load_reranking,
    ScaledUserSideScorer.kind: ScaledUserSideScorer.from_arrays,
    SequenceScorer.kind: SequenceScorer.from_arrays,
    SparseItemScorer.kind: SparseItemScorer.from_arrays,
    UserSideScorer.kind: UserSideScorer.from_arrays,
    WeightedScorer.kind: WeightedScorer.from_arrays,
}
