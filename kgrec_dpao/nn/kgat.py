"""KGAT's attention, aggregators and TransR loss (Wang et al., arXiv:1905.07854)."""

from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.messages import bipartite, fan_in
from kgrec_dpao.graph.views import derived_once
from kgrec_dpao.ops.sparse import weighted_sum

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
        self,
        feat: Tensor,
        heads: Tensor,
        etypes: Tensor,
        tails: Tensor,
        corrupt_tails: Tensor,
        l2: float = 0.0,
    ) -> Tensor:
        r"""Mean of :math:`\operatorname{softplus}(g(h, r, t) - g(h, r, t'))`, plus an L2 penalty.

        :math:`g = \|e_h W_r + e_r - e_t W_r\|^2`. ``feat`` is (nodes, D); the other tensors are
        (triples,) and name rows of it, or types. The penalty is ``l2 / 2`` times the mean of the
        squared norms of e_r and the three projections.
        """
        etypes, order = etypes.long().sort(stable=True)
        triples = torch.stack([heads, tails, corrupt_tails], dim=1).index_select(0, order)
        counts = etypes.bincount(minlength=len(self.relations)).tolist()

        def projected(*factors: float) -> list[Tensor]:
            # One product per relation: a matrix per triple would take D times the memory.
            parts = _linear_combinations(feat, triples, factors).split(counts)
            return [part @ w for part, w in zip(parts, self.projections, strict=True)]

        # With a = h + r, |a - t|² - |a - t'|² = (t' - t) · (2a - t - t')
        by_relation = zip(projected(0, -1, 1), projected(2, -1, -1), self.relations, strict=True)
        margins = torch.cat([(gap * (rest + 2 * r)).sum(1) for gap, rest, r in by_relation])
        loss = F.softplus(margins).mean()
        if not l2:
            return loss
        vectors = [*projected(1, 0, 0), *projected(0, 1, 0), *projected(0, 0, 1)]
        squares = torch.cat([*vectors, self.relations.index_select(0, etypes)]).square().sum()
        return loss + l2 / (2 * len(margins)) * squares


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


def _linear_combinations(feat: Tensor, nodes: Tensor, factors: tuple[float, ...]) -> Tensor:
    """``Σ_j factors[j] · feat[nodes[:, j]]``, as one sum over edges."""
    used = [column for column, factor in enumerate(factors) if factor]
    graph = fan_in(nodes[:, used], len(feat))
    return weighted_sum(graph, feat, feat.new_tensor(factors)[used].repeat(len(nodes)))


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
