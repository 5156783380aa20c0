"""KGIN's layers and independence loss (Wang et al., arXiv:2102.07057), as in its authors' code."""

from functools import reduce
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.nn.inputs import (
    EdgeTypes,
    Features,
    as_pair,
    edge_type_names,
    edge_types_of,
    is_typed,
    on_heterograph,
)
from kgrec_dpao.ops.cache import per_graph
from kgrec_dpao.ops.dense import scale_by_type, unit_rows
from kgrec_dpao.ops.edgewise import edgewise_sum, suits_edgewise
from kgrec_dpao.ops.groups import RelationGroups, relation_groups
from kgrec_dpao.ops.kernels import is_fused
from kgrec_dpao.ops.sparse import fused_mean, fused_relational_sum, weighted_sum

Independence = Literal["distance", "cosine", "mi"]
_MI_TEMPERATURE = 0.2
_EPSILON = 1e-8


class RelationalConv(nn.Module):
    r"""KGIN's relational path-aware aggregation, with a learned vector V per edge type.

    .. math:: x'_h = \operatorname{mean}_{t \xrightarrow{r} h} V_r \odot x_t

    V_r factors out of a sum. So the edges of one type that share an end form a group, and messages
    take two steps, into the groups and out of them, with V_r applied in between.

    >>> import dgl
    >>> graph, etypes = dgl.graph(([0, 1], [2, 2])), torch.tensor([0, 1])
    >>> RelationalConv(dim=8, num_etypes=2)(graph, torch.ones(3, 8), etypes).shape
    torch.Size([3, 8])
    """

    def __init__(self, dim: int, num_etypes: int) -> None:
        super().__init__()
        self.relations = nn.Parameter(torch.empty(num_etypes, dim))  # V
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.relations)

    def forward(self, graph: dgl.DGLGraph, feat: Features, etypes: Tensor | None = None) -> Tensor:
        """From (sources, D) features to (destinations, D), with zeros for isolated nodes.

        ``etypes`` has a number per edge. By default it is ``graph.edata[dgl.ETYPE]``.
        """
        sums = self._sum(graph, as_pair(graph, feat)[0], etypes)
        return sums / graph.in_degrees().clamp(min=1)[:, None]

    def _sum(self, graph: dgl.DGLGraph, x: Tensor, etypes: Tensor | None = None) -> Tensor:
        etypes = edge_types_of(graph, etypes, len(self.relations))
        if is_fused(x) and suits_edgewise(graph):
            return edgewise_sum(graph, x, self.relations, etypes)
        pieces = relation_groups(graph, etypes)
        step = fused_relational_sum if is_fused(x) else self._pass_messages
        if len(pieces) == 1:
            return step(pieces[0], x, self.relations)
        # On a large graph, a row per group and hop is too much to keep for the backward pass.
        options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
        parts = (checkpoint(step, piece, x, self.relations, **options) for piece in pieces)
        return reduce(Tensor.add_, parts)

    @staticmethod
    def _pass_messages(groups: RelationGroups, x: Tensor, relations: Tensor) -> Tensor:
        into, out_of = groups.into_groups.local_var(), groups.out_of_groups.local_var()
        into.srcdata["x"] = x
        into.update_all(fn.copy_u("x", "m"), fn.sum("m", "sum"))
        out_of.srcdata["x"] = scale_by_type(into.dstdata["sum"], relations, groups.etypes)
        out_of.update_all(fn.copy_u("x", "m"), fn.sum("m", "sum"))
        return out_of.dstdata["sum"]


class IntentConv(nn.Module):
    r"""KGIN's aggregation of a user's items, weighted by the user's attention β to intents c.

    .. math::
        c_p = \sum_r \operatorname{softmax}_r(\Omega_p) V_r, \quad
        \beta_u = \operatorname{softmax}_p(y_u \cdot Q_p), \quad
        y'_u = (1 + \sum_p \beta_{up} c_p) \odot \operatorname{mean}_{i \to u} x_i

    >>> import dgl
    >>> graph = dgl.heterograph({("item", "interacted_by", "user"): ([0, 1, 2], [0, 0, 1])})
    >>> items, users, relations = torch.ones(3, 8), torch.ones(2, 8), torch.ones(5, 8)
    >>> IntentConv(dim=8, num_etypes=5)(graph, (items, users), relations=relations).shape
    torch.Size([2, 8])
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
        self,
        graph: dgl.DGLGraph,
        items: Features,
        users: Tensor | None = None,
        relations: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """The users' next features, with zeros for one without items.

        Args:
            graph: Edges from items to users.
            items: (sources, D), or the pair ``(items, users)``.
            users: (destinations, D).
            relations: V, (edge types, D), such as a ``RelationalConv``'s. Without it the intents
                are zero, and the result is the plain mean.
            edge_weight: (edges,) weights that replace the mean's equal ones.
        """
        if isinstance(items, tuple) and relations is None:  # called as (graph, feat, relations)
            users, relations = None, users
        x, y = as_pair(
            graph, items if users is None or isinstance(items, tuple) else (items, users)
        )
        if edge_weight is not None:
            mean = weighted_sum(graph, x, edge_weight)
        elif is_fused(x):
            mean = fused_mean(graph, x)
        else:
            with graph.local_scope():
                graph.srcdata["x"] = x
                graph.update_all(fn.copy_u("x", "m"), fn.mean("m", "mean"))
                mean = graph.dstdata["mean"]
        if relations is None:
            return mean
        intents = self.logits.softmax(1) @ relations
        # (intents, users): a softmax along a last axis of 4 would not be vectorised.
        attention = (self.keys @ y.T).softmax(0)
        return mean * (attention.T @ (1 + intents))  # the attention sums to 1


class KGINConv(nn.Module):
    r"""One whole KGIN layer for a CKG. KGIN applies the same layer at every hop.

    Users aggregate their items by ``IntentConv`` along the ``interacted_by`` edges. Every node
    aggregates its triples by ``RelationalConv``. Users send no messages to their items.

    .. math:: h' = \operatorname{normalise}(\operatorname{Intent}(h) + \operatorname{Relational}(h))

    Args:
        dim: The width D of the features.
        etypes: ``graph.canonical_etypes``. Each other name gets a relation vector.
        num_intents: How many intents the users share.
        dropout: The share of each result's entries that training drops, before normalising.

    >>> import kgrec_dpao as kg
    >>> graph = kg.load_ckg("demo").graph
    >>> feat = {ntype: torch.randn(graph.num_nodes(ntype), 16) for ntype in graph.ntypes}
    >>> out = KGINConv(16, graph.canonical_etypes)(graph, feat)
    >>> out["user"].shape == feat["user"].shape
    True
    """

    def __init__(
        self, dim: int, etypes: EdgeTypes, num_intents: int = 4, dropout: float = 0.0
    ) -> None:
        super().__init__()
        etypes = list(etypes)
        self._to_items = {INTERACTS, *(e[1] for e in etypes if e[::2] == ("user", "item"))}
        names = [e for e in edge_type_names(etypes) if e not in {*self._to_items, INTERACTED_BY}]
        self.etypes = [*names, INTERACTED_BY]  # in a flat graph, edge types are places in this list
        self.relational = RelationalConv(dim, len(names))
        self.intent = IntentConv(dim, len(names), num_intents)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Any,
        etypes: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Any:
        """The next features of the destination nodes: unit vectors, or zeros for isolated nodes.

        For a heterograph or its block, ``feat`` and the result are dictionaries by node type. For a
        flat graph they are tensors, ``etypes`` is by default ``graph.edata[dgl.ETYPE]``, and
        ``edge_weight``, with an entry per edge, replaces the equal weights of a user's items.
        """
        if is_typed(feat):
            if etypes is not None or edge_weight is not None:
                raise ValueError("etypes and edge_weight are for a flat graph.")
            numbers = {name: number for number, name in enumerate(self.etypes)}
            return on_heterograph(
                self.forward, graph, feat, numbers | dict.fromkeys(self._to_items)
            )

        x, own = as_pair(graph, feat)
        etypes = edge_types_of(graph, etypes, len(self.etypes))
        triples, history = _triples_and_history(graph, etypes, len(self.etypes) - 1)
        if history.num_edges() == 0:  # normalising makes a mean's divisor needless
            return unit_rows(self.dropout(self.relational._sum(triples, x)))
        weights = None if edge_weight is None else edge_weight[history.edata[dgl.EID]]
        first = history.num_dst_nodes()  # the users are among that many destinations
        h = self.intent(history, x, own[:first], self.relational.relations, weights)
        if triples.num_edges():
            sums, rest = self.relational._sum(triples, x).split([first, len(own) - first])
            h = torch.cat([h + sums / triples.in_degrees()[:first, None].clamp(min=1), rest])
        elif first < len(own):
            h = F.pad(h, (0, 0, 0, len(own) - first))
        return unit_rows(self.dropout(h))


@per_graph
def _triples_and_history(
    graph: dgl.DGLGraph, etypes: Tensor, history_type: int
) -> tuple[dgl.DGLGraph, dgl.DGLGraph]:
    (src, dst), sizes = graph.edges(), (graph.num_src_nodes(), graph.num_dst_nodes())
    is_triple, is_history = etypes < history_type, etypes == history_type
    triples = bipartite(src[is_triple], dst[is_triple], *sizes)
    triples.edata[dgl.ETYPE] = etypes[is_triple]
    users = dst[is_history]
    history = bipartite(src[is_history], users, sizes[0], int(users.max()) + 1 if len(users) else 0)
    history.edata[dgl.EID] = is_history.nonzero().squeeze(1)
    return triples, history


def distance_correlations(gaps: Tensor) -> Tensor:
    """Between all variables, from each one's (samples, samples) distances."""
    centred = gaps - gaps.mean(1, keepdim=True)
    centred = (centred - centred.mean(2, keepdim=True)).flatten(1)
    covariance = ((centred @ centred.T / centred.shape[1]).clamp(min=0) + _EPSILON).sqrt()
    variance = covariance.diagonal()
    return covariance / (variance.outer(variance) + _EPSILON).sqrt()


def independence_loss(intents: Tensor, measure: Independence = "distance") -> Tensor:
    """KGIN's penalty on intents that are alike. ``intents`` has a row for each.

    ``distance`` sums the distance correlation of every pair of rows, and ``cosine`` their squared
    cosine. ``mi`` is a contrastive loss that tells each row from the others.

    >>> independence_loss(torch.eye(3), "cosine")
    tensor(0.)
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
