"""Training a sequential backbone: each prefix of a history predicts the items that come next."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.caller import setting
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.blocks import Subgraph, distinct
from kgrec_dpao.graph.prefixes import RecentEdges
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.readout import LayeredReadout
from kgrec_dpao.models.sequential import SequentialBackbone
from kgrec_dpao.scoring.sequence import HistoryEncoder, SequenceScorer
from kgrec_dpao.training.steps import BackboneTrainer

_USERS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class SequenceReadout(LayeredReadout):
    """Its scorer can also encode histories."""

    encoder: HistoryEncoder

    def scorer(self, depths: Tensor) -> SequenceScorer:
        user_depths = depths[: self.n_users].numpy(force=True).copy()
        embeddings = vars(super().scorer(depths))
        weights = self.layer_weights
        return SequenceScorer(
            **embeddings,
            encoder=self.encoder,
            user_depths=user_depths,
            user_weights=None if weights is None else weights[: self.n_users].numpy(force=True),
        )


def next_item_pairs(model: SequentialBackbone) -> Tensor:
    """The end of each prefix, in ascending order, with the node number of a next item."""
    pairs = model.prefixes.next_items(model.data.repeats) + np.array([0, model.data.n_users])
    if len(pairs) == 0:
        raise TrainingError(
            "No user has a target event after an earlier event, so there is no next item to "
            f"learn from; train a model with {setting('sequential', False)}."
        )
    return torch.from_numpy(pairs).int()


class NextItemTrainer(BackboneTrainer):
    """A pair is a prefix and a next item. The prefix takes the depth of its user."""

    model: SequentialBackbone

    def training_pairs(self) -> Tensor:
        return next_item_pairs(self.model)

    def losses(self, batch: Tensor, depths: Tensor) -> dict[str, Tensor]:
        model, terms = self.model, dict[str, Tensor]()

        def encode(prefixes: Tensor, *item_groups: Tensor) -> tuple[Tensor, list[Tensor]]:
            ends, prefix_rows = np.unique(prefixes.numpy(force=True), return_inverse=True)
            users = model.prefixes.events.users[ends]
            edges, own_depths = model.prefixes.edges(users, ends), depths[torch.tensor(users)]
            groups = [self._items_of(edges), *item_groups]
            items, rows = distinct(torch.cat(groups), len(depths))
            history_rows, *item_rows = rows.split([*map(len, groups)])

            item_layers = super(NextItemTrainer, self)._layers(
                items, depths.clamp(min=int(own_depths.max()))
            )
            layers = model.prefix_layers(edges, history_rows, item_layers)
            of_prefixes = model.pool(layers, own_depths)
            of_prefixes = of_prefixes @ model.transition(of_prefixes.shape[1])
            pooled = torch.cat([model.pool(item_layers, depths[items]), of_prefixes])
            if self.config.l2:
                penalised = pooled if self.config.l2_on == "outputs" else item_layers[0]
                terms["l2"] = self.config.l2 * penalised.square().sum() / (2 * len(batch))
            own_rows = len(items) + torch.tensor(prefix_rows, device=depths.device)
            return self.loss.for_scoring(pooled), [own_rows, *item_rows]

        prefixes, items = batch.T.contiguous()
        return {"ranking": self.loss(encode, prefixes, items)} | terms

    def readout(self, hops: int, blocks: list[Subgraph] | None = None) -> LayeredReadout:
        n_users = self.model.data.n_users
        with self.averaged():
            item_layers = [layer[n_users:] for layer in self._all_layers(hops, blocks)]
            users = np.array_split(np.arange(n_users), 1 + n_users // _USERS_AT_ONCE)
            parts = [self._user_layers(some, item_layers) for some in users]
            layers = [torch.cat(pieces) for pieces in zip(*parts, item_layers, strict=True)]
            one = self.model.constant_depths(1)[:1]
            width = self.model.pool([layer[:1] for layer in layers], one).shape[1]
            encoder = self.model.history_encoder(item_layers, width)
        return SequenceReadout(**vars(self._readout_of(layers)), encoder=encoder)

    def _layers(self, nodes: Tensor, depths: Tensor) -> Layers:
        """Users are read from their whole histories."""
        data = self.model.data
        users, items = nodes[nodes < data.n_users], nodes[nodes >= data.n_users] - data.n_users
        all_items = torch.tensor(data.item_nodes, device=nodes.device)
        item_layers = super()._layers(all_items, torch.full_like(depths, int(depths[nodes].max())))
        of_users = self._user_layers(users.numpy(force=True), item_layers)
        return [torch.cat([y, x[items]]) for y, x in zip(of_users, item_layers, strict=True)]

    def _pool(self, layers: Layers, nodes: Tensor, depths: Tensor) -> Tensor:
        pooled, is_user = self.model.pool(layers, depths), nodes < self.model.data.n_users
        return torch.where(
            is_user[:, None], pooled @ self.model.transition(pooled.shape[1]), pooled
        )

    def _user_layers(self, users: np.ndarray, all_item_layers: Layers) -> Layers:
        edges = self.model.prefixes.edges(users)
        rows = self._items_of(edges) - self.model.data.n_users
        return self.model.prefix_layers(edges, rows, all_item_layers)

    def _items_of(self, edges: RecentEdges) -> Tensor:
        """The node number of each edge's item."""
        items = torch.from_numpy(self.model.prefixes.events.items[edges.events])
        return items.to(self.model.embeddings.device, torch.long) + self.model.data.n_users
