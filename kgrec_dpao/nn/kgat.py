"""KGAT's attention, aggregators and TransR loss (Wang et al., arXiv:1905.07854)."""

from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.views import fan_in
from kgrec_dpao.nn.inputs import (
    EdgeTypes,
    Features,
    as_pair,
    edge_type_names,
    edge_types_of,
    is_typed,
    on_heterograph,
)
from kgrec_dpao.ops.bi_interaction import bi_interaction
from kgrec_dpao.ops.groups import head_groups
from kgrec_dpao.ops.kernels import is_fused
from kgrec_dpao.ops.sparse import edge_softmax, fused_weighted_sum, weighted_sum

Aggregator = Literal["gcn", "graphsage", "bi"]
_SLOPE = 0.2
_LARGEST_TILE = 256  # triples that share a copy of their relation's matrix


class KGATAttention(nn.Module):
    r"""Knowledge-aware attention, and the TransR loss that trains its parameters.

    .. math::
        \alpha(h, r, t) = \operatorname{softmax}_{(r, t)} \,
        (e_t W_r) \cdot \tanh(e_h W_r + e_r)

    The softmax runs over all the edges into h, whatever their type.

    >>> import dgl
    >>> graph, etypes = dgl.graph(([0, 1], [2, 2])), torch.tensor([0, 1])
    >>> attention = KGATAttention(dim=8, num_etypes=2)(graph, torch.randn(3, 8), etypes)
    >>> round(attention.sum().item(), 3)
    1.0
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

    def forward(self, graph: dgl.DGLGraph, feat: Features, etypes: Tensor | None = None) -> Tensor:
        """A weight per edge. ``etypes`` is by default ``graph.edata[dgl.ETYPE]``."""
        tails, heads = as_pair(graph, feat)
        if graph.num_edges() == 0:
            return tails.new_zeros(0)
        # The logit is e_t · q with q = W_r tanh(e_h W_r + e_r): one q per head and relation.
        groups = head_groups(graph, edge_types_of(graph, etypes, len(self.relations)))
        queries = [
            torch.tanh(heads[rows] @ projection + relation) @ projection.T
            for rows, projection, relation in zip(
                groups.heads, self.projections, self.relations, strict=False
            )
        ]
        edges = groups.graph.local_var()
        edges.srcdata["tail"], edges.dstdata["query"] = tails, torch.cat(queries)
        edges.apply_edges(fn.u_dot_v("tail", "query", "logit"))
        return edge_softmax(graph, edges.edata["logit"]).squeeze(1)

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
        places, is_used, tile_types = _tiles_by_type(etypes.long())
        triples = torch.stack([heads, tails, corrupt_tails], dim=1)[places]
        r = self.relations.index_select(0, tile_types)[:, None]
        projections = self.projections.index_select(0, tile_types)

        def projected(*factors: float) -> Tensor:
            # One product per tile: a matrix per triple would take D times the memory.
            rows = _linear_combinations(feat, triples.flatten(0, 1), factors)
            return rows.unflatten(0, places.shape) @ projections

        # With a = h + r, |a - t|² - |a - t'|² = (t' - t) · (2a - t - t')
        losses = F.softplus((projected(0, -1, 1) * (projected(2, -1, -1) + 2 * r)).sum(2))
        if l2:
            vectors = projected(1, 0, 0), projected(0, 1, 0), projected(0, 0, 1), r
            losses = losses + l2 / 2 * sum(x.square().sum(2) for x in vectors)
        return (losses * is_used).sum() / len(heads)


class KGATConv(nn.Module):
    r"""KGAT's aggregators. With :math:`m_h = \sum_{t \to h} \alpha\, x_t` and f = LeakyReLU(0.2):

    - ``gcn``: :math:`f(W (x + m))`
    - ``graphsage``: :math:`f(W [x; m])`
    - ``bi``: :math:`f(W_1 (x + m)) + f(W_2 (x \odot m))`

    >>> import dgl
    >>> graph, attention = dgl.graph(([0, 1], [2, 2])), torch.tensor([0.9, 0.1])
    >>> KGATConv(in_dim=8, out_dim=4)(graph, torch.randn(3, 8), attention).shape
    torch.Size([3, 4])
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

    def forward(
        self, graph: dgl.DGLGraph, feat: Features, attention: Tensor | None = None
    ) -> Tensor:
        """From (sources, in_dim) features to (destinations, out_dim). An isolated node has m = 0.

        ``attention`` is α, a weight per edge. Without it, a node's edges count equally.
        """
        x, own = as_pair(graph, feat)
        if attention is None:
            attention = graph.in_degrees().to(x.dtype).reciprocal()[graph.edges()[1]]
        if is_fused(x):
            return self.combine(own, fused_weighted_sum(graph, x, attention))
        with graph.local_scope():
            graph.srcdata["x"], graph.edata["alpha"] = x, attention[:, None]
            graph.update_all(fn.u_mul_e("x", "alpha", "message"), fn.sum("message", "m"))
            return self.combine(own, graph.dstdata["m"])

    def combine(self, own: Tensor, gathered: Tensor) -> Tensor:
        """The aggregator alone, from each node's x and m."""
        if self.product_linear is not None and is_fused(own):
            return bi_interaction(own, gathered, self.linear, self.product_linear, _SLOPE)
        joined = torch.cat([own, gathered], 1) if self.aggregator == "graphsage" else own + gathered
        out = F.leaky_relu_(self.linear(joined), _SLOPE)
        if self.product_linear is not None:
            out = out + F.leaky_relu_(self.product_linear(own * gathered), _SLOPE)
        return out


class KGATLayer(nn.Module):
    """One whole KGAT layer for a CKG: ``KGATAttention`` over all edges, then ``KGATConv``.

    The attention comes from the layer's own input, and gradients flow through it. The KGAT model
    instead computes it once per epoch from the embeddings, and shares it between its layers.

    Args:
        dim: The width of the input features.
        etypes: ``graph.canonical_etypes``. Each name gets a relation vector and a projection.
        out_dim: The width of the result, by default ``dim``.
        aggregator: ``bi``, ``gcn`` or ``graphsage``.

    >>> import kgrec_dpao as kg
    >>> graph = kg.load_ckg("demo").graph
    >>> feat = {ntype: torch.randn(graph.num_nodes(ntype), 16) for ntype in graph.ntypes}
    >>> out = KGATLayer(16, graph.canonical_etypes)(graph, feat)
    >>> out["item"].shape == feat["item"].shape
    True
    """

    def __init__(
        self,
        dim: int,
        etypes: EdgeTypes,
        out_dim: int | None = None,
        aggregator: Aggregator = "bi",
    ) -> None:
        super().__init__()
        self.etypes = edge_type_names(etypes)  # in a flat graph, edge types are places in this list
        self.attention = KGATAttention(dim, len(self.etypes))
        self.conv = KGATConv(dim, out_dim or dim, aggregator)

    def forward(self, graph: dgl.DGLGraph, feat: Any, etypes: Tensor | None = None) -> Any:
        """The next features of the destination nodes.

        For a heterograph or its block, ``feat`` and the result are dictionaries by node type. For a
        flat graph they are tensors, and ``etypes`` is by default ``graph.edata[dgl.ETYPE]``.
        """
        if is_typed(feat):
            numbers = {name: number for number, name in enumerate(self.etypes)}
            return on_heterograph(self.forward, graph, feat, numbers)
        return self.conv(graph, feat, self.attention(graph, feat, etypes))


def _linear_combinations(feat: Tensor, nodes: Tensor, factors: tuple[float, ...]) -> Tensor:
    """``Σ_j factors[j] · feat[nodes[:, j]]``, as one sum over edges."""
    used = [column for column, factor in enumerate(factors) if factor]
    graph = fan_in(nodes[:, used], len(feat))
    return weighted_sum(graph, feat, feat.new_tensor(factors)[used].repeat(len(nodes)))


def _tiles_by_type(types: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The places in ``types``, laid out in equal rows that each hold one type.

    Also returns which entries are more than padding, and each row's type.
    """
    order, counts = types.argsort(stable=True), types.bincount()
    size = min(max(len(types) // len(counts), 1), _LARGEST_TILE)
    n_tiles = (counts + size - 1) // size
    tile_types = torch.repeat_interleave(n_tiles)
    entries = torch.arange(len(tile_types) * size, device=types.device).view(-1, size)
    ends = counts.cumsum(0)
    padding_before = size * (n_tiles.cumsum(0) - n_tiles) - (ends - counts)
    places = entries - padding_before[tile_types, None]
    return order[places.clamp(max=len(types) - 1)], places < ends[tile_types, None], tile_types
