"""The base class of graph neural networks that DPAO can choose depths for."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.blocks import BlockPlan, blocks_over
from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import SIDES, SOFTMAX_SEARCH, BackboneConfig, Layers, TrainedModel
from kgrec_dpao.models.cold_start import ColdStartConfig, EmbeddingMask
from kgrec_dpao.ops.cache import per_graph
from kgrec_dpao.ops.dense import rows_and_tail, take_rows

_block_plan = per_graph(BlockPlan)
_FEATURE_SCALE = 0.5  # Adam's steps suit the embeddings, and are too large for a dense matrix


class BackboneHooks:
    """What a backbone may add to ``propagate`` and ``pool``. Each hook has a default."""

    graph: dgl.DGLGraph

    def batch_losses(self, batch: Tensor, vectors: Tensor, depths: Tensor) -> dict[str, Tensor]:
        """Named terms to add to a step's loss, from its pairs and its nodes' pooled vectors."""
        return {}

    def graph_for_step(self, graph: dgl.DGLGraph) -> dgl.DGLGraph:
        """The graph or block that a step passes its messages on, such as one with edges dropped."""
        return graph

    def prepare_block(self, block: dgl.DGLGraph, sources: Tensor, h: Tensor) -> None:
        """For inductive inference, put what ``propagate`` reads on a block into new nodes.

        The block's source nodes are the new nodes and then ``sources``; ``h`` is their layer 0.
        """
        if "degree" in self.graph.ndata:
            block.dstdata["degree"] = own = block.in_degrees()
            others = self.graph.ndata["degree"][sources].clamp(min=1)
            block.srcdata["degree"] = torch.cat([own, others])

    def edge_strengths(self) -> Tensor:
        """For explanations, how much of each edge's message its destination takes."""
        return 1 / self.graph.in_degrees()[self.graph.edges()[1]]


class LayeredBackbone(BackboneHooks, TrainedModel):
    """A graph neural network: an embedding per node, ``propagate`` for a hop, and ``pool``.

    A subclass passes its graph to ``__init__`` and defines those two methods. It then trains on
    the whole graph or on sampled blocks, at one depth or under DPAO.

    >>> import kgrec_dpao as kg
    >>> from kgrec_dpao.models import mean_pool, message_graph
    >>> class NeighbourMean(LayeredBackbone):
    ...     def __init__(self, data, config):
    ...         super().__init__(data, config, message_graph(data))
    ...     def propagate(self, hop, graph, h):
    ...         return dgl.ops.copy_u_mean(graph, h)
    ...     def pool(self, layers, depths):
    ...         return mean_pool(layers, depths)
    >>> kg.train("demo", backbone=NeighbourMean, epochs=1)
    Run(neighbourmean on demo)
    """

    Config: ClassVar[type[BackboneConfig]] = BackboneConfig
    depth_sides: ClassVar[tuple[str, ...]] = SIDES
    search = SOFTMAX_SEARCH
    prefers_fused = True
    # True promises that the graph is a ``message_graph``, and that ``propagate`` reads only the
    # block that it is given. A whole-graph pass then skips the rows that nobody reads.
    is_local: ClassVar[bool] = False
    # For the memory estimate: of a node's row, how many a step holds for each hop.
    _copies_per_hop: ClassVar[int] = 4
    _reads_all_users: ClassVar[bool] = True
    is_sequential = False  # see SequentialBackbone
    why_not_sampled: ClassVar[str | None] = None  # for a model that cannot run on blocks at all

    def __init__(self, data: TrainingGraph, config: Any, graph: dgl.DGLGraph) -> None:
        super().__init__(data, config, graph.num_nodes())
        self.graph = graph
        self.sparse_gradients = False  # of the embeddings, from blocks
        self._first_item_and_entity = [data.item_nodes.start, data.item_nodes.stop]
        self.feature_map: nn.Parameter | None = None
        features = data.item_features
        if features is not None and isinstance(config, ColdStartConfig) and config.item_features:
            self.item_features: Tensor = nn.Buffer(torch.tensor(features), persistent=False)
            self.feature_map = self.table(features.shape[1])
        self.embedding_mask: EmbeddingMask | None = None
        if isinstance(config, ColdStartConfig) and config.cold_start:
            self.embedding_mask = EmbeddingMask(
                data, config.embedding_dropout or 0, config.item_features
            )
            self.constrain()

    @abstractmethod
    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        """Layer ``hop + 1`` of the destination nodes, from layer ``hop`` of the source nodes.

        ``graph`` is ``self.graph`` or a block of it, whose destinations lead its sources.
        """

    @abstractmethod
    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        """Each node's final vector, from its layers up to its own depth."""

    def edge_weights(self) -> Mapping[str, Tensor]:
        return {name: data for name, data in self.graph.edata.items() if data.is_floating_point()}

    def layer_zero(self, nodes: Tensor | None = None) -> Tensor:
        """The input of ``nodes``, by default all: embeddings plus a linear map of item features."""
        h: Tensor = self.embeddings
        first, end = self._first_item_and_entity
        if nodes is not None:
            h = F.embedding(nodes, h, sparse=self.sparse_gradients)
        if self.embedding_mask is not None:
            h = self.embedding_mask(h, nodes)
        if self.feature_map is None:
            return h
        if nodes is None:
            rows, features = torch.arange(first, end, device=h.device), self.item_features
        else:
            rows = ((nodes >= first) & (nodes < end)).nonzero().squeeze(1)
            features = self.item_features.index_select(0, nodes[rows] - first)
        return h.index_add(0, rows, features @ (_FEATURE_SCALE * self.feature_map))

    def constrain(self) -> None:
        if self.embedding_mask is not None:
            self.embeddings.data[self.embedding_mask.cold_nodes] = 0

    def states(self) -> Tensor:
        return self.layer_zero().detach()[: self.data.item_nodes.stop]

    def layers(self, nodes: Tensor, depths: Tensor, fanout: int | None = None) -> Layers:
        """The layers that ``nodes`` need at their depths; given a ``fanout``, from blocks."""
        hops = int(depths[nodes].max())
        if fanout is None:
            return self(nodes, hops)
        _, _, blocks = DepthSampler(depths, [fanout] * hops).sample_blocks(self.graph, nodes)
        return self.forward_blocks(nodes, blocks)

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        """Layers 0 to ``hops`` of distinct, ascending users and items, from the whole graph."""
        users = nodes[nodes < self.data.n_users]
        if self.is_local and _block_plan(self.graph, self.data.schema).saves_work(users):
            return self._pruned_pass(nodes, hops)
        graph, h, layers = self.graph_for_step(self.graph), self.layer_zero(), []
        for hop in range(hops):
            layers.append(h.index_select(0, nodes))
            h = self.propagate(hop, graph, h)
        return [*layers, h.index_select(0, nodes)]

    def forward_blocks(self, nodes: Tensor, blocks: Sequence[dgl.DGLGraph]) -> Layers:
        """The same from a ``DepthSampler``'s blocks. Rows past a node's depth mean nothing."""
        inputs = blocks[0].srcdata[dgl.NID].long()
        ascending, order = inputs.sort()
        rows = order[torch.searchsorted(ascending, nodes)]
        h = self.layer_zero(inputs)
        layers = [h.index_select(0, rows)]
        for hop, block in enumerate(blocks):
            h = self.propagate(hop, self.graph_for_step(block), h)
            layers.append(h.index_select(0, rows))
        return layers

    @torch.no_grad()
    def layer_by_layer(self, hops: int) -> Layers:
        """Layers 0 to ``hops`` of all nodes, from a bounded block of edges at a time."""
        layers = [self.layer_zero().detach().clone()]
        for hop in range(hops):
            parts = [
                self.propagate(hop, block, layers[-1].index_select(0, block.srcdata[dgl.NID]))
                for block in blocks_over(self.graph)
            ]
            layers.append(torch.cat(parts))
        return layers

    @torch.no_grad()
    def _layers_on_demand(self, hops: int) -> Callable[[Tensor], Layers] | None:
        """A function from users and items to their layers, while the weights stay as they are.

        It keeps only the senders' layers, so it is None for a model whose users send messages.
        """
        graph, n_users = self.graph, self.data.n_users
        plan: BlockPlan | None = _block_plan(graph, self.data.schema) if self.is_local else None
        if plan is None or plan.among_senders is None:
            return None
        block = plan.among_senders.with_data(graph)
        h, of_items = self.layer_zero(plan.among_senders.sources), []
        for hop in range(hops + 1):
            h = self.propagate(hop - 1, block, h) if hop else h
            of_items.append(h[: self.data.n_items].clone())

        def layers(nodes: Tensor) -> Layers:
            nodes, rows = nodes.unique(return_inverse=True)
            users, items = nodes[nodes < n_users], nodes[nodes >= n_users] - n_users
            of_users = [layer[:0] for layer in of_items]
            if len(users):
                to_users = plan.into_users(graph, users)
                block, neighbours = to_users.with_data(graph), to_users.sources[len(users) :]
                of_users = [self.layer_zero(users)]
                for hop, layer in enumerate(of_items[:-1]):
                    x = layer.index_select(0, neighbours - n_users)
                    of_users.append(self.propagate(hop, block, torch.cat([of_users[-1], x])))
            both = zip(of_users, of_items, strict=True)
            return [torch.cat([y, x[items]]).index_select(0, rows) for y, x in both]

        return layers

    def _pruned_pass(self, nodes: Tensor, hops: int) -> Layers:
        """``forward`` by the ``BlockPlan``. ``h`` holds the senders, ``y`` the batch's users."""
        graph, n_users = self.graph, self.data.n_users
        plan: BlockPlan = _block_plan(graph, self.data.schema)
        users, items = nodes[nodes < n_users], nodes[nodes >= n_users]
        first, to_users = plan.first_sender, plan.into_users(graph, users)
        rows = (nodes if plan.users_send else items) - first
        neighbours = to_users.sources[len(users) :] - first

        into_users = self.graph_for_step(to_users.with_data(graph))
        whole = plan.among_senders.with_data(graph) if plan.among_senders else graph
        among_senders = self.graph_for_step(whole)  # one draw for all hops

        h = self.layer_zero()
        if not plan.users_send:
            y, h = rows_and_tail(h, users, first)
        layers = []
        for hop in range(hops):
            is_last = hop == hops - 1
            if plan.users_send and not is_last:
                h, layer = take_rows(h, rows)
            else:
                h, layer, x = take_rows(h, rows, neighbours)
                y, layer = (
                    (layer[: len(users)], layer) if plan.users_send else (y, torch.cat([y, layer]))
                )
                y = self.propagate(hop, into_users, torch.cat([y, x]))
            layers.append(layer)
            if is_last and plan.into_items and among_senders is whole:
                h = h.roll(-n_users, 0) if plan.users_send else h
                h, first = self.propagate(hop, plan.into_items.with_data(graph), h), n_users
            else:
                h = self.propagate(hop, among_senders, h)
        return [*layers, torch.cat([y, h.index_select(0, items - first)])]
