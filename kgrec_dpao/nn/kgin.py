"""KGIN's layers and independence loss (Wang et al., arXiv:2102.07057), as in its authors' code."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.ops.sparse import neighbour_mean, relational_mean

Independence = Literal["distance", "cosine", "mi"]
_MI_TEMPERATURE = 0.2
_EPSILON = 1e-8


class RelationalConv(nn.Module):
    r"""Relational path-aware aggregation.

    .. math:: x'_h = \operatorname{mean}_{t \xrightarrow{r} h} V_r \odot x_t

    ``feat`` is (sources, D) and ``etypes`` (edges,); the result is (destinations, D), with zeros
    for isolated nodes. ``relations`` is V, (edge types, D); KGIN shares it between its layers.
    """

    def __init__(self, dim: int, num_etypes: int) -> None:
        super().__init__()
        self.relations = nn.Parameter(torch.empty(num_etypes, dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.relations)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, etypes: Tensor) -> Tensor:
        return relational_mean(graph, feat, etypes, self.relations)


class IntentConv(nn.Module):
    r"""Aggregation of a user's items, weighted by the user's intents.

    .. math::
        c_p = \sum_r \operatorname{softmax}_r(\Omega_p) V_r, \quad
        \beta_u = \operatorname{softmax}_p(y_u \cdot Q_p), \quad
        y'_u = (1 + \sum_p \beta_{up} c_p) \odot \operatorname{mean}_{i \to u} x_i

    ``graph`` leads from items to users. ``items`` is (sources, D), ``users`` (destinations, D)
    and ``relations`` (edge types, D). The result is like ``users``, zero for one without items.
    """

    def __init__(self, dim: int, num_etypes: int, num_intents: int = 4) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.empty(num_intents, num_etypes))  # Ω
        self.keys = nn.Parameter(torch.empty(num_intents, dim))  # Q
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.logits)
        nn.init.xavier_uniform_(self.keys)

    def forward(
        self, graph: dgl.DGLGraph, items: Tensor, users: Tensor, relations: Tensor
    ) -> Tensor:
        intents = self.logits.softmax(1) @ relations
        # (intents, users): a softmax along a last axis of 4 would not be vectorised.
        shares = (self.keys @ users.T).softmax(0)
        return neighbour_mean(graph, items) * (shares.T @ (1 + intents))  # the shares sum to 1


def distance_correlations(gaps: Tensor) -> Tensor:
    """Between all variables, from each one's (samples, samples) distances."""
    centred = gaps - gaps.mean(1, keepdim=True)
    centred = (centred - centred.mean(2, keepdim=True)).flatten(1)
    covariance = ((centred @ centred.T / centred.shape[1]).clamp(min=0) + _EPSILON).sqrt()
    variance = covariance.diagonal()
    return covariance / (variance.outer(variance) + _EPSILON).sqrt()


def independence_loss(intents: Tensor, measure: Independence = "distance") -> Tensor:
    """How alike the rows of ``intents`` are.

    ``distance`` sums the distance correlation of every pair of rows, and ``cosine`` their squared
    cosine. ``mi`` is a contrastive loss that tells each row from the others.
    """
    if measure == "distance":
        gaps = ((intents[:, :, None] - intents[:, None, :]).square() + _EPSILON).sqrt()
        return distance_correlations(gaps).triu(1).sum()
    unit = F.normalize(intents, dim=1)
    cosines = unit @ unit.T
    if measure == "cosine":
        return cosines.square().triu(1).sum()
    if measure == "mi":
        return ((cosines - 1) / _MI_TEMPERATURE).logsumexp(1).sum()
    raise ValueError(f"measure must be distance, cosine or mi, got {measure!r}")
