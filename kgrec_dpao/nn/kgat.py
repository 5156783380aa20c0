"""KGAT's attention, aggregators and TransR loss (Wang et al., arXiv:1905.07854)."""

from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.messages import bipartite
from kgrec_dpao.graph.operators import weighted_sum
from kgrec_dpao.graph.views import derived_once

Aggregator = Literal["gcn", "graphsage", "bi"]
_SLOPE = 0.2


class KGATAttention(nn.Module):
    r"""Knowledge-aware attention, and the TransR loss that trains its parameters.

    .. math::
        \alpha(h, r, t) = \operatorname{softmax}_{(r, t)} \,
        (e_t W_r) \cdot \tanh(e_h W_r + e_r)

    The softmax runs over all the edges into h, whatever their type. ``feat`` is (sources, D) and
    ``etypes`` (edges,); the result is (edges,).
    """

    def __init__(self, dim: int, num_etypes: int, relation_dim: int | None = None) -> None:
        super().__init__()
        relation_dim = relation_dim or dim
        self.projections = nn.Parameter(torch.empty(num_etypes, dim, relation_dim))  # W
        self.relations = nn.Parameter(torch.empty(num_etypes, relation_dim))  # e_r
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for projection in self.projections.data:
            nn.init.xavier_uniform_(projection)
        nn.init.xavier_uniform_(self.relations)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, etypes: Tensor) -> Tensor:
        if graph.num_edges() == 0:
            return feat.new_zeros(0)
        # The logit is e_t · q with q = W_r tanh(e_h W_r + e_r): one q per head and relation.
        groups = _head_groups(graph, etypes)
        queries = [
            torch.tanh(feat[heads] @ projection + relation) @ projection.T
            for heads, projection, relation in zip(
                groups.heads, self.projections, self.relations, strict=False
            )
        ]
        tails_to_groups = groups.graph.local_var()
        tails_to_groups.srcdata["tail"] = feat
        tails_to_groups.dstdata["query"] = torch.cat(queries)
        tails_to_groups.apply_edges(fn.u_dot_v("tail", "query", "logit"))
        return dgl.ops.edge_softmax(graph, tails_to_groups.edata["logit"]).squeeze(1)

    def transr_loss(
        self, heads: Tensor, etypes: Tensor, tails: Tensor, corrupt_tails: Tensor, l2: float = 0.0
    ) -> Tensor:
        r"""Mean of :math:`\operatorname{softplus}(g(h, r, t) - g(h, r, t'))`, plus an L2 penalty.

        :math:`g = \|e_h W_r + e_r - e_t W_r\|^2`. The three embeddings are (triples, D). The
        penalty is ``l2 / 2`` times the mean of the squared norms of e_r and the three projections.
        """
        etypes, order = etypes.long().sort(stable=True)
        triples = torch.stack([heads, tails, corrupt_tails], dim=1).index_select(0, order)
        # One product per relation: a matrix per triple would take D times the memory.
        by_relation = triples.split(etypes.bincount(minlength=len(self.relations)).tolist())
        projected = torch.cat([e @ w for e, w in zip(by_relation, self.projections, strict=True)])
        head, tail, corrupt = projected.unbind(1)
        relation = self.relations.index_select(0, etypes)
        # |a - t|² - |a - t'|², factored
        margin = ((corrupt - tail) * (2 * (head + relation) - tail - corrupt)).sum(1)
        loss = F.softplus(margin).mean()
        if l2:
            loss = loss + l2 / (2 * len(margin)) * (
                projected.square().sum() + relation.square().sum()
            )
        return loss


class KGATConv(nn.Module):
    r"""One KGAT layer. With :math:`m_h = \sum_{t \to h} \alpha\, x_t` and f = LeakyReLU(0.2):

    - ``gcn``: :math:`f(W (x + m))`
    - ``graphsage``: :math:`f(W [x; m])`
    - ``bi``: :math:`f(W_1 (x + m)) + f(W_2 (x \odot m))`

    ``feat`` is (sources, in_dim) and ``attention`` (edges,); the result is
    (destinations, out_dim). An isolated node has m = 0.
    """

    def __init__(self, in_dim: int, out_dim: int, aggregator: Aggregator = "bi") -> None:
        super().__init__()
        if aggregator not in get_args(Aggregator):
            raise ValueError(f"aggregator must be gcn, graphsage or bi, got {aggregator!r}")
        self.aggregator = aggregator
        self.linear = nn.Linear(2 * in_dim if aggregator == "graphsage" else in_dim, out_dim)
        self.product_linear = nn.Linear(in_dim, out_dim) if aggregator == "bi" else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for linear in self.children():
            assert isinstance(linear, nn.Linear)
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, attention: Tensor) -> Tensor:
        own = feat[: graph.num_dst_nodes()] if graph.is_block else feat
        return self.combine(own, weighted_sum(graph, feat, attention))

    def combine(self, own: Tensor, gathered: Tensor) -> Tensor:
        """The aggregator alone, from each node's x and m."""
        joined = torch.cat([own, gathered], 1) if self.aggregator == "graphsage" else own + gathered
        out = F.leaky_relu_(self.linear(joined), _SLOPE)
        if self.product_linear is not None:
            out = out + F.leaky_relu_(self.product_linear(own * gathered), _SLOPE)
        return out


class _HeadGroups(NamedTuple):
    graph: dgl.DGLGraph  # each edge, redirected to the group of its head and relation
    heads: tuple[Tensor, ...]  # the groups' heads, relation by relation


@derived_once
def _head_groups(graph: dgl.DGLGraph, etypes: Tensor) -> _HeadGroups:
    tails, heads = graph.edges()
    stride = graph.num_dst_nodes()
    keys, group = (etypes.long() * stride + heads).unique(return_inverse=True)
    return _HeadGroups(
        bipartite(tails, group, graph.num_src_nodes(), len(keys)),
        (keys % stride).split((keys // stride).bincount().tolist()),
    )
