"""CGKR."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.neighbours import Adjacency
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.graph.views import bipartite, message_graph
from kgrec_dpao.models.base import PAIR_SEARCH, PRETRAINED, SIDES, BackboneConfig, Layers
from kgrec_dpao.models.pairwise import Batch, VectorModel, bpr, rows_of
from kgrec_dpao.models.pooling import mean_pool
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.nn import LightConv
from kgrec_dpao.ops.sparse import weighted_sum

_OFFERED, _SHORTLISTED = 64, 16  # replacements for a slot


class CGKRConfig(BackboneConfig):
    depth: int = Field(2, ge=1, le=8)
    """Hops over the interactions."""
    kg_depth: int = Field(1, ge=1, le=8)
    """Hops over the triples."""
    neighbours: int = Field(32, ge=1, le=256)
    """The triples that are sampled for each entity (K)."""
    pretrain_epochs: NonNegativeInt = 15
    """Epochs before the edits begin. Pretraining by ALS takes their place."""
    edit_steps: int = Field(2, ge=1, le=8)
    """The edits that make one counterfactual (T)."""
    edit_slots: PositiveInt = 4
    """The triples of an item that an edit may replace (m)."""
    edited_pairs: PositiveInt = 256
    """How many of a batch's pairs get counterfactuals."""
    positive_weight: NonNegativeFloat = 0.2
    """The weight of the loss on counterfactual positives."""
    negative_weight: NonNegativeFloat = 0.05
    """The weight of the loss on counterfactual negatives."""
    norm_weight: NonNegativeFloat = 1.0
    """How much an edit is rewarded for shortening the item's vector (β)."""


class Encoding(NamedTuple):
    kg_layers: Layers  # of all nodes
    entities: Tensor  # those layers, pooled at ``kg_depth``
    user_layers: Layers

    def detach(self) -> "Encoding":
        kg, users = ([x.detach() for x in part] for part in (self.kg_layers, self.user_layers))
        return Encoding(kg, self.entities.detach(), users)


class Edit(NamedTuple):
    """One step of a generator, for some pairs."""

    emptied: Tensor  # the neighbour lists, with -1 in the chosen slots
    replaced: Tensor
    slot_chance: Tensor
    replacement_chance: Tensor


class CGKR(VectorModel):
    """Counterfactual generators for KG-aware recommendation.

    Items average their neighbours, and users gather items as in LightGCN. Two policies edit
    items' neighbour lists into weaker positives and stronger negatives, to train on as well.

    Unlike in the authors' code, each sample has its own edits, and a repeated neighbour counts
    each time. Only ``edited_pairs`` of a batch are edited; under ``recipe=paper`` that is all.
    """

    Config = CGKRConfig
    paper = "Mu et al., SIGIR 2022"
    needs_triples = True
    prefers_fused = True
    depth_sides = SIDES
    recipes = {
        "default": {
            **PRETRAINED,
            "l2": 0.003,
            "max_steps": 16,
            "learning_rate": 0.01,
            "positives_per_user": 1,
            "auxiliary_lr_scale": 0.5,
        },
        "paper": {"l2": 0.0, "auxiliary_lr_scale": 10.0, "edited_pairs": 2048},
    }
    search = {
        **PAIR_SEARCH,
        "positive_weight": [0.05, 0.2, 1.0],
        "negative_weight": [0.01, 0.05, 0.2],
        "edit_slots": [1, 2, 4],
    }
    neighbours: Tensor  # (nodes, K)
    neighbour_relations: Tensor

    def __init__(self, data: TrainingGraph, config: CGKRConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.generators = nn.ModuleList(_generator(config.dim) for _ in range(2))
        self.interactions, self.conv = message_graph(data, triples=False), LightConv()
        adjacency = Adjacency.undirected(data)
        rows = adjacency.sample(np.arange(data.n_nodes), config.neighbours, self.epoch_random())
        self.register_buffer("neighbours", torch.from_numpy(adjacency.triples[rows, 2]).int())
        self.register_buffer(
            "neighbour_relations", torch.from_numpy(adjacency.triples[rows, 1]).short()
        )
        # With relations for heads. A relation without triples offers the first item.
        spare = [[r, 0, data.n_users] for r in {0} - set(data.triples[:, 1].tolist())]
        offers = np.concatenate([data.triples[:, [1, 0, 2]], np.array(spare, int).reshape(-1, 3)])
        self._tails = Adjacency(offers, max(data.n_relations, 1))
        users, items = torch.from_numpy(data.pairs).T
        self._unseen = NegativeSampler(users, items, data.n_items)
        self._join_neighbours()
        self.register_load_state_dict_post_hook(lambda model, _: model._join_neighbours())

    @property
    def max_depth(self) -> int:
        return max(self.config.depth, self.config.kg_depth)

    @property
    def warming_up(self) -> bool:
        return self.epoch < self.config.pretrain_epochs

    def start_from(self, vectors: Tensor) -> None:
        super().start_from(vectors)
        self.epoch = self.config.pretrain_epochs  # that has taken their place

    def constant_depths(self, depth: int | None = None) -> Tensor:
        return self.paired_depths(depth or self.config.depth, depth or self.config.kg_depth)

    def vectors(self, at: NodesAtDepth) -> Tensor:
        is_user = at.nodes < self.data.n_users
        hops = (int((at.depths * side).max()) for side in (is_user, ~is_user))
        return self._pooled(self.encode(*hops), at)

    def encode(self, user_hops: int, item_hops: int) -> Encoding:
        layers: Layers = [self.embeddings]
        for _ in range(max(item_hops, self.config.kg_depth)):
            shares = self.kg_graph.edata["share"].to(layers[-1].dtype)
            layers.append(weighted_sum(self.kg_graph, layers[-1], shares))
        entities = torch.stack(layers[: self.config.kg_depth + 1]).mean(0)
        n_users, end = self.data.n_users, self.data.item_nodes.stop
        users = [torch.cat([self.embeddings[:n_users], entities[n_users:end]])]
        for _ in range(user_hops):
            users.append(self.conv(self.interactions, users[-1]))
        return Encoding(layers, entities, users)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.warming_up:
            return super().losses(batch)
        item_hops = max(batch.items.depths.max(), batch.negatives.depths.max())
        encoding = self.encode(int(batch.users.depths.max()), int(item_hops))
        own, *others = (self._pooled(encoding, part) for part in batch)
        terms = {"ranking": bpr(*((own * other).sum(1) for other in others))}

        some = batch.some(self.config.edited_pairs)
        own, *others = (self._pooled(encoding, part) for part in some)
        positive, negative = ((own * other).sum(1) for other in others)
        edited = []
        for side, items in enumerate(some[1:]):
            with torch.no_grad():
                lists = self.edits(side, encoding, own, items)[-1].replaced
            edited.append((own * self.with_neighbours(encoding, items, lists)).sum(1))
        terms["edited_positives"] = self.config.positive_weight * bpr(edited[0], negative)
        terms["edited_negatives"] = self.config.negative_weight * bpr(positive, edited[1])
        return terms

    def auxiliary_losses(self, steps: int) -> Iterator[Tensor]:
        """Both generators learn, with the recommender frozen."""
        if self.warming_up:
            return
        with torch.no_grad():
            encoding = self.encode(self.config.depth, self.config.kg_depth).detach()
        pairs, depths = torch.from_numpy(self.data.pairs), self.constant_depths()
        pairs = pairs[self._unseen.count(pairs[:, 0].contiguous()) > 0]
        for _ in range(steps):
            users, items = pairs[torch.randint(len(pairs), (self.config.edited_pairs,))].T
            negatives = self._unseen.draw(users.contiguous())
            columns = users, items + self.data.n_users, negatives + self.data.n_users
            batch = Batch(
                *(NodesAtDepth(nodes.to(depths.device), depths[nodes]) for nodes in columns)
            )
            yield self._generator_loss(0, encoding, batch) + self._generator_loss(
                1, encoding, batch
            )

    def with_neighbours(self, encoding: Encoding, items: NodesAtDepth, lists: Tensor) -> Tensor:
        """The items' vectors if these were their neighbours; -1 is an empty slot."""
        layers = [rows_of(encoding.kg_layers[0], items.nodes)]
        for layer in encoding.kg_layers[: int(items.depths.max())]:
            layers.append((rows_of(layer, lists.clamp(min=0)) * (lists >= 0)[:, :, None]).mean(1))
        return mean_pool(layers, items.depths)

    def edits(
        self, side: int, encoding: Encoding, users: Tensor, items: NodesAtDepth
    ) -> list[Edit]:
        """The steps of the generator of positives (``side`` 0) or of negatives (1)."""
        query_map, slot_map, replacement_map = self.generators[side].children()
        lists, relations = (
            self.neighbours[items.nodes],
            self.neighbour_relations[items.nodes].long(),
        )
        offers = self._offers()
        offered = rows_of(encoding.entities, offers.flatten())
        liking = (users @ offered.T).unflatten(1, offers.shape)
        offered_keys = F.normalize(replacement_map(offered))
        steps = []
        for _ in range(self.config.edit_steps):
            item = self.with_neighbours(encoding, items, lists)
            query = F.normalize(query_map(torch.cat([users, item], 1)))[:, None]
            matches = query * F.normalize(slot_map(rows_of(encoding.entities, lists)), dim=2)
            chances, slots = (
                matches.sum(2).softmax(1).topk(min(self.config.edit_slots, lists.shape[1]))
            )
            pairs = torch.arange(len(slots), device=slots.device)[:, None]
            kinds = relations[pairs, slots]
            shortlist = liking[pairs, kinds].topk(_SHORTLISTED, largest=side == 0).indices
            shortlist = shortlist + _OFFERED * kinds[:, :, None]
            logits = rows_of(offered_keys, shortlist) @ matches[pairs, slots][..., None]
            odds = logits.flatten(0, 1).squeeze(2).softmax(1)
            taken = torch.multinomial(odds, 1)
            new = offers.flatten()[shortlist.flatten(0, 1).gather(1, taken)].view_as(slots)
            emptied, lists = lists.scatter(1, slots, -1), lists.scatter(1, slots, new.to(lists))
            chance = odds.gather(1, taken).view_as(slots).mean(1)
            steps.append(Edit(emptied, lists, chances.mean(1), chance))
        return steps

    def _generator_loss(self, side: int, encoding: Encoding, batch: Batch) -> Tensor:
        own, *others = (self._pooled(encoding, part) for part in batch)
        scores, items = [(own * other).sum(1) for other in others], batch[1 + side]
        sign, losses = 1 - 2 * side, []
        for edit in self.edits(side, encoding, own, items):
            emptied, replaced = (self.with_neighbours(encoding, items, lists) for lists in edit[:2])
            for_slots = F.logsigmoid(sign * ((own * emptied).sum(1) - scores[1 - side]))
            for_slots -= self.config.norm_weight * emptied.norm(dim=1)
            for_both = F.logsigmoid(sign * (scores[side] - (own * replaced).sum(1)))
            slots, replacements = edit.slot_chance.log(), edit.replacement_chance.log()
            losses.append(-(for_slots * slots + for_both * (slots + replacements)).mean())
        return torch.stack(losses).mean()

    def _pooled(self, encoding: Encoding, at: NodesAtDepth) -> Tensor:
        users, items = (
            mean_pool([rows_of(layer, at.nodes) for layer in layers], at.depths)
            for layers in (encoding.user_layers, encoding.kg_layers)
        )
        return torch.where((at.nodes < self.data.n_users)[:, None], users, items)

    def _offers(self) -> Tensor:
        """(relations, 64): this epoch's tails of each relation."""
        relations = np.arange(len(self._tails.degrees))
        rows = self._tails.sample(relations, _OFFERED, self.epoch_random())
        tails = self._tails.triples[rows.clip(max=len(self._tails.triples) - 1), 2]
        return torch.as_tensor(tails, device=self.embeddings.device)

    def _join_neighbours(self) -> None:
        """The lists as a graph, with a repeated neighbour's edges merged into a heavier one."""
        n_nodes, count = self.neighbours.shape
        ends = np.arange(n_nodes).repeat(count), self.neighbours.numpy(force=True).ravel()
        counts = pair_matrix(np.column_stack(ends), n_nodes, n_nodes).tocoo()
        graph = bipartite(torch.tensor(counts.col), torch.tensor(counts.row), n_nodes, n_nodes)
        graph.edata["share"] = torch.from_numpy(counts.data / count)
        self.kg_graph = graph.to(self.embeddings.device)


def _generator(dim: int) -> nn.Module:
    """The maps A, B and C."""
    return nn.ModuleList([nn.Linear(2 * dim, dim), nn.Linear(dim, dim), nn.Linear(dim, dim)])
