"""How alike a model finds two items."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao.errors import UsageError
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.pairwise import PairScorer
from kgrec_dpao.models.scorers import EmbeddingScorer, HistoryScorer, Scorer


def similarities(scorer: Scorer, item: int) -> Tensor:
    """Of every item to ``item``: a cosine, or the scores of a user who has only that item."""
    if isinstance(scorer, BlendScorer):
        parts = (similarities(part, item)[None] for part in (scorer.linear, scorer.graph))
        return scorer.combine(next(parts), next(parts), np.ones(1))[0]
    if isinstance(scorer, HistoryScorer):
        return scorer.score_histories(scorer.row_of(np.array([item])))[0]
    if isinstance(scorer, EmbeddingScorer):
        vectors = scorer.items
    elif isinstance(scorer, PairScorer):
        vectors = scorer.model.states()[scorer.model.data.n_users :]
    else:
        raise UsageError(
            "This model knows only how popular items are; train another, such as ease."
        )
    return vectors @ F.normalize(vectors[item], dim=0) / vectors.norm(dim=1).clamp(min=1e-12)
