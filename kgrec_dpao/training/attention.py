"""Training attention over histories: one pass over a row of events serves all of its prefixes."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from kgrec_dpao.graph.blocks import Subgraph, distinct
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.models.sequential import SequentialBackbone
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.scoring.attention import AttentionEncoder, AttentionScorer
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.losses import SampledSoftmax
from kgrec_dpao.training.next_item import next_item_pairs
from kgrec_dpao.training.steps import BackboneTrainer


@dataclass(frozen=True)
class AttentionReadout(VectorReadout):
    encoder: AttentionEncoder

    def scorer(self, depths: Tensor) -> AttentionScorer:
        return AttentionScorer(**vars(super().scorer(depths)), encoder=self.encoder)


class AttentionTrainer(BackboneTrainer):
    """A batch is some rows of events, in which histories follow one another without padding.

    The items' vectors are the model's pooled ones, both as the input and in the softmax.
    """

    model: SequentialBackbone
    loss: SampledSoftmax

    @staticmethod
    def updates_sparsely(model: LayeredBackbone, config: BackboneTrainerConfig) -> bool:
        return config.sparse_updates and config.optimiser == "row-adam" and not model.depth_sides

    def training_pairs(self) -> Tensor:
        pairs = next_item_pairs(self.model)
        ends, self._next_items = pairs.numpy().T
        n_events = len(self.model.prefixes.events)
        # The prefix that ends with event e has the pairs from ``_firsts[e]`` to ``_firsts[e + 1]``.
        self._firsts = np.searchsorted(ends, np.arange(1, n_events + 2))
        return pairs

    def batches(self) -> list[Tensor]:
        prefixes, is_asked = self.model.prefixes, np.diff(self._firsts) > 0
        rows = prefixes.packed(torch.randperm(prefixes.events.n_users).numpy(), is_asked)
        shuffled = torch.from_numpy(rows)[torch.randperm(len(rows))]
        return list(shuffled.tensor_split(min(self.steps_per_epoch, len(rows))))

    def losses(self, batch: Tensor, depths: Tensor) -> dict[str, Tensor]:
        model, rows, terms = self.model, batch.numpy(force=True), dict[str, Tensor]()
        events, flat = model.prefixes.events, rows.ravel()
        counts = self._firsts[flat + 1] - self._firsts[flat]
        asking = np.arange(len(flat)).repeat(counts)
        pairs = np.arange(len(asking)) + (self._firsts[flat] - counts.cumsum() + counts)[asking]

        def encode(prefixes: Tensor, *item_groups: Tensor) -> tuple[Tensor, list[Tensor]]:
            groups = [self._tensor(events.items[flat] + model.data.n_users), *item_groups]
            nodes, places = distinct(torch.cat(groups), len(depths))
            history_rows, *item_rows = places.split([*map(len, groups)])
            layers = self._layers(nodes, depths)
            pooled = model.pool(layers, depths[nodes])
            if self.config.l2:
                penalised = pooled if self.config.l2_on == "outputs" else layers[0]
                terms["l2"] = self.config.l2 * penalised.square().sum() / (2 * len(pairs))
            items = unit_rows(pooled)
            inputs = items.index_select(0, history_rows).unflatten(0, batch.shape)
            details = map(self._tensor, (events.types[rows], model.prefixes.places(rows)))
            is_rounded = self.loss.in_bfloat16
            with torch.autocast(batch.device.type, torch.bfloat16) if is_rounded else nullcontext():
                outputs = model.history_attention(inputs, *details)
            table = torch.cat([items, unit_rows(outputs.flatten(0, 1))])
            return table, [len(items) + prefixes, *item_rows]

        def rivals(prefixes: Tensor, negatives: Tensor) -> Tensor:
            ends, items = flat[prefixes.numpy(force=True)] + 1, negatives.numpy(force=True)
            is_new = np.stack([*map(self._are_new, ends, items - model.data.n_users)])
            return torch.as_tensor(is_new.view(np.uint8), device=batch.device)

        own = self._tensor(asking), self._tensor(self._next_items[pairs])
        return {"ranking": self.loss(encode, *own, None if model.data.repeats else rivals)} | terms

    def _are_new(self, ends: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(prefixes, items): which ones the prefix's list could hold beside its next item.

        Lists leave out the others anyway. Were they negatives, the model would learn to hold back
        whatever its users have often had before the window begins.
        """
        events = self.model.prefixes.events
        users, rows = np.unique(events.users[ends], return_inverse=True)
        since = self._events_since[users][:, items].toarray()
        return since[rows] < (events.offsets[users + 1][rows] - ends).astype(since.dtype)[:, None]

    @cached_property
    def _events_since(self) -> sparse.csr_array:
        """User × item: the user's number of events from their first target for the item on."""
        events = self.model.prefixes.events
        rows = self.model.prefixes.first_targets()
        users, items = events.users[rows], events.items[rows]
        kind = np.min_scalar_type(np.diff(events.offsets).max())
        since = (events.offsets[users + 1] - rows).astype(kind)
        return sparse.csr_array((since, (users, items)), (events.n_users, events.n_items))

    def readout(self, hops: int, blocks: list[Subgraph] | None = None) -> AttentionReadout:  # type: ignore[override]
        model, n_users = self.model, self.model.data.n_users
        events, nodes = model.prefixes.events, self._tensor(np.array(model.data.item_nodes))
        with self.averaged():
            if self.config.execution == "sampled":
                layers = [layer[nodes] for layer in model.layer_by_layer(hops)]
            else:
                layers = model(nodes, hops)
            items = unit_rows(model.pool(layers, torch.full_like(nodes, hops)))
            table = F.pad(items, (0, 0, n_users, 0))
            for users, rows, places in model.prefixes.padded():
                own, *details = map(self._tensor, (events.items[rows], events.types[rows], places))
                vectors = model.history_attention(items[own], *details, last_only=True)
                table[self._tensor(users)] = unit_rows(vectors[:, 0])
            return AttentionReadout(lambda at: table[at.nodes], n_users, model.attention_encoder())

    def _matrices(self) -> list[Tensor]:
        return self.model.history_attention.matrices()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self.model.embeddings.device)
