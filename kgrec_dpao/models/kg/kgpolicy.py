"""KGPolicy."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.host import graph_to
from kgrec_dpao.graph.neighbours import Adjacency
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import bipartite, fan_in
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, PRETRAINED, EmbeddingConfig
from kgrec_dpao.models.cf.bpr import BPR
from kgrec_dpao.models.pairwise import Batch, rows_of
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.sparse import edge_dots, weighted_sum

_SLOPE, _DISCOUNT, _DROPOUT = 0.2, 0.99, 0.5


class KGPolicyConfig(EmbeddingConfig):
    pretrain_epochs: NonNegativeInt = 25
    """Epochs on uniform negatives. Pretraining by ALS takes their place."""
    explorations: int = Field(2, ge=1, le=8)
    """The moves of the policy's walk from item to item."""
    neighbours: int = Field(64, ge=1, le=1024)
    """The neighbours that are sampled for each node."""
    random_moves: int = Field(64, ge=0, le=1024)
    """Random items that are offered to the policy beside the neighbours."""
    candidates: PositiveInt = 32
    """How many of the policy's best items the recommender picks a negative from."""
    guided_pairs: PositiveInt = 256
    """How many of a batch's pairs get the policy's negative and not a uniform one."""


class KGPolicy(BPR):
    """Matrix factorisation, whose negatives a policy finds by walking the graph from the positive.

    Unlike the authors' code, the first move is sampled, and REINFORCE uses discounted returns
    less their mean. A node's moves are drawn anew at each visit. The policy serves
    ``guided_pairs`` of a batch, which under ``recipe=paper`` is all of them.
    """

    Config = KGPolicyConfig
    paper = "Wang et al., arXiv:2003.05753"
    needs_triples = True
    prefers_fused = True
    recipes = {
        "default": {**PRETRAINED, **GENTLE_START, "l2": 0.02, "max_steps": 16},
        "paper": {"learning_rate": 1e-4, "batch_size": 1024, "guided_pairs": 1024, "epochs": 400},
    }
    search = {**PAIR_SEARCH, "explorations": [1, 2, 3], "candidates": [16, 32, 64]}

    def __init__(self, data: TrainingGraph, config: KGPolicyConfig) -> None:
        super().__init__(data, config)
        self.sampler_table = self.table(data.n_nodes)
        narrow = max(config.dim // 2, 1)
        layers = nn.Linear(2 * config.dim, narrow), nn.Linear(2 * narrow, config.dim)
        self.sampler_layers = nn.ModuleList(layers)
        self._joint = Adjacency.undirected(data, with_pairs=True)
        self._encoder_graph: dgl.DGLGraph | None = None

    @property
    def warming_up(self) -> bool:
        return self.epoch < self.config.pretrain_epochs

    def start_from(self, vectors: Tensor) -> None:
        super().start_from(vectors)
        self.epoch = self.config.pretrain_epochs  # that has taken their place

    def refresh(self) -> None:
        self._encoder_graph = None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.warming_up:
            return super().losses(batch)
        guided = torch.randperm(len(batch.users.nodes))[: self.config.guided_pairs]
        users, items = batch.users.nodes[guided], batch.items.nodes[guided]
        found, policy_loss = self.explore(users, items)
        rows = users.numpy(force=True).copy(), found.numpy(force=True) - self.data.n_users
        is_new = torch.from_numpy(self.data.interactions[rows] == 0).to(found.device)
        negatives = batch.negatives.nodes.clone()
        negatives[guided] = torch.where(is_new, found, negatives[guided])
        harder = batch._replace(negatives=NodesAtDepth(negatives, batch.negatives.depths))
        return super().losses(harder) | {"policy": policy_loss}

    def explore(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """A negative for each pair, and the policy's loss."""
        states = self._encode()
        table, own = torch.cat([states, states.abs()], 1), rows_of(states, users)
        user_rows, item_rows = self.rows(users).detach(), self.rows(items).detach()
        here, log_chances, rewards = items, [], []
        for _ in range(self.config.explorations):
            moves, first = self._moves(table, own, here)
            taken = torch.multinomial(first.exp(), 1)
            moves, second = self._moves(table, own, moves.gather(1, taken)[:, 0])
            second, likeliest = second.topk(min(self.config.candidates, second.shape[1]))
            moves = moves.gather(1, likeliest)
            is_item = (moves >= self.data.n_users) & (moves < self.data.item_nodes.stop)
            moves = torch.where(is_item, moves, self._random_items(moves))
            best = (self.rows(moves).detach() @ user_rows[:, :, None]).argmax(1)
            here = moves.gather(1, best)[:, 0]
            log_chances.append((first.gather(1, taken) + second.gather(1, best))[:, 0])
            rewards.append(((user_rows + item_rows) * self.rows(here).detach()).sum(1))
        for turn in reversed(range(len(rewards) - 1)):
            rewards[turn] += _DISCOUNT * rewards[turn + 1]
        returns = torch.stack(rewards)
        advantages = returns - returns.mean(1, keepdim=True)
        return here, -(advantages * torch.stack(log_chances)).sum(0).mean()

    def _moves(self, table: Tensor, users: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Where each of ``nodes`` can go, and the log-probabilities."""
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        around, is_first = self._neighbours(nodes.numpy(force=True), rng)
        moves = torch.as_tensor(around, device=nodes.device)
        is_padding = torch.as_tensor(~is_first, device=nodes.device)
        moves = torch.where(is_padding, self._random_items(moves), moves)
        extra = self._random_items(moves.new_empty(len(moves), self.config.random_moves))
        moves = torch.cat([moves, extra], 1)
        # LeakyReLU(x) is a sum of x and |x|, which makes u · LeakyReLU(a ⊙ b) a dot product with b.
        weights = torch.cat([users * (1 + _SLOPE), users * (1 - _SLOPE)], 1) / 2
        logits = edge_dots(fan_in(moves, len(table)), table, weights * rows_of(table, nodes))
        return moves, logits.view_as(moves).log_softmax(1)

    def _encode(self) -> Tensor:
        """Two GraphSAGE layers. A node with few neighbours stands in for the missing ones."""
        if self._encoder_graph is None:
            nodes = np.arange(self.data.n_nodes)
            around, is_first = self._neighbours(nodes, self.epoch_random())
            src = np.concatenate([around[is_first], nodes])
            dst = np.concatenate([is_first.nonzero()[0], nodes])
            graph = bipartite(torch.from_numpy(src), torch.from_numpy(dst), len(nodes), len(nodes))
            counts = np.concatenate([np.ones(is_first.sum()), (~is_first).sum(1)])
            graph.edata["share"] = torch.from_numpy(counts / around.shape[1]).to(
                self.embeddings.dtype
            )
            self._encoder_graph = graph_to(graph, self.embeddings.device)
        graph, (first, second) = self._encoder_graph, self.sampler_layers

        def with_neighbours(h: Tensor) -> Tensor:
            return torch.cat([h, weighted_sum(graph, h, graph.edata["share"])], 1)

        h = F.leaky_relu(first(with_neighbours(self.sampler_table)), _SLOPE)
        return unit_rows(second(with_neighbours(F.dropout(h, _DROPOUT, self.training))))

    def _neighbours(
        self, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sample for each node, and which of its entries are not repeats."""
        rows = self._joint.sample(nodes, self.config.neighbours, rng)
        return self._joint.triples[rows, 2], np.diff(rows, axis=1, prepend=-1) > 0

    def _random_items(self, like: Tensor) -> Tensor:
        return torch.randint_like(like, self.data.n_users, self.data.item_nodes.stop)
