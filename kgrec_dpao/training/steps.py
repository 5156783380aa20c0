"""A gradient step for each kind of trained model."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.blocks import Subgraph, distinct
from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import Layers, TrainedModel
from kgrec_dpao.models.linear.als import ALS, ALSConfig
from kgrec_dpao.models.pairwise import Batch, PairModel, bpr
from kgrec_dpao.models.readout import LayeredReadout, NodesAtDepth, Readout
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.scoring.layer_weights import contributions
from kgrec_dpao.training.config import BackboneTrainerConfig, PairTrainerConfig
from kgrec_dpao.training.losses import bpr_loss, make_loss
from kgrec_dpao.training.trainer import Terms, Trainer

MOST_USERS_IN_MEMORY = 200_000  # whose layers a read-out keeps, where it has the choice
_PRETRAINED_LOGIT = 3.0  # the mean score of a training pair
_FEW_SWEEPS, _PRETRAINED_LENGTH = 3, 2.0  # the latter in lengths of a random embedding


class BackboneTrainer(Trainer):
    """Applies the configured ranking loss to a layered backbone's pooled vectors."""

    model: LayeredBackbone
    config: BackboneTrainerConfig

    def __init__(self, model: LayeredBackbone, config: BackboneTrainerConfig) -> None:
        is_sparse = self.updates_sparsely(model, config)
        # A checkpoint that names no optimiser had dense updates under torchrun.
        is_sparse &= distributed.world_size() == 1 or config.optimiser != "auto"
        super().__init__(model, config, is_sparse)
        model.sparse_gradients = is_sparse
        has_cold_start = model.embedding_mask is not None
        self.loss = make_loss(model.data, config, model.embeddings.device, has_cold_start)

    @staticmethod
    def updates_sparsely(model: LayeredBackbone, config: BackboneTrainerConfig) -> bool:
        """Whether a step moves only the embeddings that it read."""
        return config.execution == "sampled" and config.sparse_updates and not model.is_sequential

    def losses(self, batch: Tensor, depths: Tensor) -> dict[str, Tensor]:
        terms: dict[str, Tensor] = {}

        def encode(*groups: Tensor) -> tuple[Tensor, list[Tensor]]:
            nodes, rows = distinct(torch.cat(groups), len(depths))
            layers = self._layers(nodes, depths)
            pooled = self.model.pool(layers, depths[nodes])
            if self.config.l2:
                penalised = pooled if self.config.l2_on == "outputs" else layers[0]
                squares = penalised.square().sum(1).index_select(0, rows).sum()
                terms["l2"] = self.config.l2 * squares / (2 * len(batch))
            terms.update(self.model.batch_losses(batch, pooled, depths))
            return self.loss.for_scoring(pooled), list(rows.split([*map(len, groups)]))

        users, items = batch.T.contiguous()
        return {"ranking": self.loss(encode, users, items)} | terms

    def _pretrain(self) -> None:
        if self.config.pretrain != "als":
            return
        directions = unit_rows(torch.cat(_als_factors(self.model, sweeps=_FEW_SWEEPS)))
        length = _PRETRAINED_LENGTH * self.model.config.init_scale * directions.shape[1] ** 0.5
        self.model.embeddings.data[: len(directions)] = distributed.broadcast(length * directions)
        self.model.constrain()

    def step_on_triples(self, nodes: Tensor, depths: Tensor) -> Terms:
        nodes, depths = nodes.flatten(), depths.flatten()
        deepest = self.model.constant_depths(1).scatter_reduce_(0, nodes, depths, "amax")
        read, rows = distinct(nodes, len(deepest))
        layers = [layer.index_select(0, rows) for layer in self._layers(read, deepest)]
        vectors = self.loss.for_scoring(self._pool(layers, nodes, depths))
        rows = torch.arange(len(vectors), device=vectors.device)
        return self._descend({"ranking": bpr_loss(vectors, *rows.chunk(3))})

    def readout(self, hops: int, blocks: list[Subgraph] | None = None) -> LayeredReadout:
        with self.averaged():
            is_large = not blocks and self.model.data.n_users > MOST_USERS_IN_MEMORY
            on_demand = self.model._layers_on_demand(hops) if is_large else None
            return self._readout_of(on_demand or self._all_layers(hops, blocks))

    def _all_layers(self, hops: int, blocks: list[Subgraph] | None) -> Layers:
        """Of every user and item."""
        model = self.model
        nodes = torch.arange(model.data.item_nodes.stop, device=model.embeddings.device)
        if blocks:
            with_data = {block: block.with_data(model.graph) for block in set(blocks)}
            return model.forward_blocks(nodes, [with_data[block] for block in blocks])
        if self.config.execution == "sampled":
            return [layer[: len(nodes)] for layer in model.layer_by_layer(hops)]
        return model(nodes, hops)

    def _readout_of(self, layers: Layers | Callable[[Tensor], Layers]) -> LayeredReadout:
        def rows(nodes: Tensor) -> Layers:
            return layers(nodes) if callable(layers) else [x.index_select(0, nodes) for x in layers]

        def vectors(at: NodesAtDepth) -> Tensor:
            with self.averaged():
                return self.loss.for_scoring(self._pool(rows(at.nodes), *at))

        def by_layer(at: NodesAtDepth) -> Layers:
            with self.averaged():
                return contributions(lambda some: self._pool(some, *at), rows(at.nodes))

        return LayeredReadout(vectors, self.model.data.n_users, by_layer)

    def _pool(self, layers: Layers, nodes: Tensor, depths: Tensor) -> Tensor:
        return self.model.pool(layers, depths)

    def _layers(self, nodes: Tensor, depths: Tensor) -> Layers:
        if self.config.execution != "sampled":
            return self.model.train().layers(nodes, depths)
        dgl.seed(int(torch.randint(2**31 - 1, ())))  # so that torch's random state is all there is
        return self.model.train().layers(nodes, depths, self.config.fanout)


class PairTrainer(Trainer):
    """Draws a negative for each pair, and minimises the model's own losses."""

    model: PairModel
    config: PairTrainerConfig

    def __init__(self, model: TrainedModel, config: PairTrainerConfig) -> None:
        super().__init__(model, config)
        users, items = torch.from_numpy(model.data.pairs).T
        self._unseen = NegativeSampler(users, items, model.data.n_items)

    def losses(self, batch: Tensor, depths: Tensor) -> dict[str, Tensor]:
        users, items = batch.T.contiguous()
        columns = users, items, self.negatives(users, depths)
        triples = Batch(*(NodesAtDepth(nodes, depths[nodes]) for nodes in columns))
        terms = self.model.train().losses(triples)
        if self.config.l2:
            squares = sum(part.square().sum() for part in self.model.penalised(triples))
            terms["l2"] = self.config.l2 / (2 * len(batch)) * torch.as_tensor(squares)
        return terms

    def _pretrain(self) -> None:
        if self.config.pretrain != "als":
            return
        data = self.model.data
        users, items = _als_factors(self.model)
        # ALS predicts values near 0 and 1, where a ranking loss needs logits.
        some = torch.from_numpy(data.pairs[:: 1 + len(data.pairs) // 10_000]).T
        scale = _PRETRAINED_LOGIT / (users[some[0]] * items[some[1]]).sum(1).mean()
        if torch.isfinite(scale) and scale > 0:
            vectors = distributed.broadcast(torch.cat([users, items]) * scale.sqrt())
            with torch.no_grad():
                self.model.start_from(vectors)

    def negatives(self, users: Tensor, depths: Tensor) -> Tensor:
        """For each user, the node number of an item that they do not have.

        With several ``negative_candidates`` this is dynamic negative sampling (Zhang et al., SIGIR
        2013): the best-scored of that many uniform items, or a uniform one if the user has it.
        """
        data, count = self.model.data, self.config.negative_candidates or 1
        if count == 1:
            return self._unseen.draw(users) + data.n_users
        items = torch.randint(data.n_items, (len(users), count), device=users.device)
        with torch.no_grad():
            scores = self.model.eval().score_candidates(users, items + data.n_users, depths)
        best = items.gather(1, scores.argmax(1, keepdim=True)).squeeze(1)
        is_own = self._unseen.is_paired(users, best)
        best[is_own] = self._unseen.draw(users[is_own])
        return best + data.n_users

    def step_on_triples(self, nodes: Tensor, depths: Tensor) -> Terms:
        # Each anchor with its positive, then with its negative; the user has the lower number.
        pairs, order = torch.stack([nodes[0].repeat(2), nodes[1:].flatten()]).sort(0)
        at = torch.stack([depths[0].repeat(2), depths[1:].flatten()]).gather(0, order)
        scores = self.model.train().score(
            NodesAtDepth(pairs[0], at[0]), NodesAtDepth(pairs[1], at[1])
        )
        return self._descend({"ranking": bpr(*scores.chunk(2))})

    def readout(self, hops: int, blocks: list[Subgraph] | None = None) -> Readout:
        with self.averaged():
            return self.model.readout()


def _als_factors(model: TrainedModel, **settings: int) -> list[Tensor]:
    """The users' and the items', as wide as the model's embeddings."""
    table = model.embeddings
    fitted = ALS(ALSConfig.pick({"dim": table.shape[1], **settings})).fit(model.data, table.device)
    return [torch.tensor(factors).to(table) for factors in (fitted.users, fitted.items)]
