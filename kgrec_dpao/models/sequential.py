"""Backbones that can predict the next item from a history, with no embedding per user."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.caller import setting
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.prefixes import Prefixes, RecentEdges
from kgrec_dpao.graph.schema import INTERACTED_BY
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig, Layers, is_sequential
from kgrec_dpao.models.history_attention import HistoryAttention
from kgrec_dpao.ops.sparse import edge_softmax, weighted_sum
from kgrec_dpao.scoring.attention import AttentionEncoder
from kgrec_dpao.scoring.sequence import HistoryEncoder
from kgrec_dpao.scoring.user_layers import UserLayers
from kgrec_dpao.settings import Share

RECENCY = "recency"  # edge data of a block into prefixes: weights that sum to 1 for each
# What ``user_layers`` is a copy of. ``__init__`` counts, since it may put in other modules.
_MIRRORED = ("__init__", "propagate", "pool", "prepare_block", "edge_strengths")
_AGE_DECAY = 0.7  # an edge's weight starts as (1 + age) to the minus this
_TRANSITION_SCALE = 0.2  # Adam's steps suit the embeddings, and are too large for a dense matrix


class SequentialConfig(BackboneConfig):
    sequential: bool | Literal["auto"] = "auto"
    """Predict the next item from the latest events. auto does so if validation favours it."""
    history_window: int = Field(50, ge=1, le=4096)
    """How many of a history's latest events count."""
    history_pooling: Literal["auto", "mean", "attention"] = "auto"
    """How those events make a user's vector. auto attends for the next item of long histories."""
    history_blocks: int = Field(2, ge=1, le=16)
    """The blocks of self-attention over a history."""
    history_heads: int = Field(2, ge=1, le=64)
    """The heads of each block."""
    history_dropout: Share = 0.1
    """The share of the attention's values that a training step zeroes."""

    @property
    def attends(self) -> bool:
        return self.sequential is True and self.history_pooling == "attention"


class RecencyWeights(nn.Module):
    r"""A softmax over a user's edges, with a learned logit for each age and each event type.

    .. math:: w_e = \operatorname{softmax}_{e \to u} (a_{\text{age}(e)} + b_{\text{type}(e)})
    """

    def __init__(self, window: int, n_types: int) -> None:
        super().__init__()
        self.age_logits = nn.Parameter(-_AGE_DECAY * torch.arange(window).log1p())
        self.type_logits = nn.Parameter(torch.zeros(n_types))

    def forward(self, graph: dgl.DGLGraph, ages: Tensor, types: Tensor) -> Tensor:
        logits = self.age_logits.index_select(0, ages) + self.type_logits.index_select(0, types)
        return edge_softmax(graph, logits[:, None]).squeeze(1) if len(logits) else logits


class SequentialBackbone(LayeredBackbone):
    """With ``sequential`` on, a user is a node whose in-edges are their latest events.

    ``propagate`` finds those edges' weights in ``edata[RECENCY]``. The node's layer 0 is the
    weighted sum of its items' embeddings. Its pooled vector passes through a learned transition
    matrix, so that A may lead to B without B leading to A. Where items aggregate the users of the
    training graph, such a user's layer 0 is the plain mean of their items'.

    With ``history_pooling=attention``, causal self-attention over the pooled vectors of the edges'
    items takes the place of the user's layers.
    """

    Config: ClassVar[type[BackboneConfig]] = SequentialConfig
    # Where an edge into a user is divided by powers of its item's and its user's degrees.
    degree_powers: ClassVar[tuple[float, float] | None] = None
    attends_by_age: ClassVar[bool] = True  # see ``HistoryAttention``
    feed_forward_scale: ClassVar[int] = 2  # of its blocks' hidden layers, in widths

    def __init__(self, data: TrainingGraph, config: Any, graph: dgl.DGLGraph) -> None:
        super().__init__(data, config, graph)
        self.is_sequential = is_sequential(config)
        self.attends = self.is_sequential and config.attends
        if self.attends:
            self.history_attention = self._new_attention()
        elif self.is_sequential:
            self.recency = RecencyWeights(config.history_window, len(data.histories.event_types))
            self.transition_offset = nn.Parameter(torch.zeros(self.width, self.width))
        if self.is_sequential:
            self.prefixes = Prefixes(data.histories, config.history_window)
            self._users_send = bool(graph.out_degrees()[: data.n_users].any())
            users, items = torch.from_numpy(data.pairs).T
            self._to_users = bipartite(items, users, data.n_items, data.n_users)
            self._to_users.edata["mean"] = 1 / self._to_users.in_degrees()[users]
            self.embeddings.data[: data.n_users] = 0  # the rows stay, so that nodes keep numbers

    def _new_attention(self) -> HistoryAttention:
        config = self.config
        if self.width % config.history_heads:
            raise UsageError(
                f"Vectors of width {self.width} cannot be shared among {config.history_heads} "
                f"heads; choose another {setting('dim', 'N')} or {setting('history_heads', 'N')}."
            )
        return HistoryAttention(
            self.width,
            self.feed_forward_scale * self.width,
            blocks=config.history_blocks,
            heads=config.history_heads,
            window=config.history_window,
            n_types=len(self.data.histories.event_types),
            dropout=config.history_dropout,
            by_age=self.attends_by_age,
        )

    @property
    def width(self) -> int:
        """Of a pooled vector at the greatest depth."""
        return self.config.dim

    @abstractmethod
    def user_layers(self) -> UserLayers:
        """A copy in NumPy of what ``propagate`` and ``pool`` do for a user."""

    @classmethod
    def is_mirrored(cls) -> bool:
        """Whether ``user_layers`` was written for this class's layers, and not only inherited.

        A subclass that leaves its users' layers alone says so: ``user_layers = KGIN.user_layers``.
        """
        author = next(base for base in cls.__mro__ if "user_layers" in vars(base))
        return all(getattr(cls, name) is getattr(author, name) for name in _MIRRORED)

    @classmethod
    def folds_in_without_torch(cls) -> bool:
        return cls.takes_new_users and cls.degree_powers is not None and cls.is_mirrored()

    def layer_zero(self, nodes: Tensor | None = None) -> Tensor:
        if not (self.is_sequential and self._users_send):
            return super().layer_zero(nodes)
        _, items, entities = super().layer_zero().tensor_split(self._first_item_and_entity)
        users = weighted_sum(self._to_users, items, self._to_users.edata["mean"].to(items))
        table = torch.cat([users, items, entities])
        return table if nodes is None else table.index_select(0, nodes)

    def prefix_layers(self, edges: RecentEdges, rows: Tensor, item_layers: Layers) -> Layers:
        """The prefixes' layers. ``rows`` says where each edge's item is in ``item_layers``."""
        count, device = len(edges.offsets) - 1, rows.device
        types = self.prefixes.events.types[edges.events]
        prefixes, ages, types = (
            torch.as_tensor(x, dtype=torch.long, device=device)
            for x in (edges.prefixes, edges.ages, types)
        )
        block = bipartite(count + rows, prefixes, count + len(item_layers[0]), count)
        block.edata[dgl.ETYPE] = torch.full_like(
            rows, self.data.schema.edge_type_ids[INTERACTED_BY]
        )
        block.edata[RECENCY] = weights = self.recency(block, ages, types)

        layers = [weighted_sum(block, F.pad(item_layers[0], (0, 0, count, 0)), weights)]
        for hop, items in enumerate(item_layers[:-1]):
            layers.append(self.propagate(hop, block, torch.cat([layers[-1], items])))
        return layers

    def transition(self, width: int) -> Tensor:
        """The matrix for pooled vectors of that width. It starts as the identity."""
        offset = _TRANSITION_SCALE * self.transition_offset[:width, :width]
        return offset + torch.eye(width).to(offset)

    def history_encoder(self, item_layers: Layers, width: int) -> HistoryEncoder:
        """``prefix_layers``, pooling and the transition, as they are now, in NumPy."""
        kinds = self.prefixes.events.event_types
        first_target = [kind.role for kind in kinds].index("target")
        type_logits = as_array(self.recency.type_logits)
        return HistoryEncoder(
            [as_array(layer) for layer in item_layers[:-1]],
            self.user_layers(),
            as_array(self.recency.age_logits),
            np.array([kind.name for kind in kinds]),
            np.append(type_logits, type_logits[first_target]),
            as_array(self.transition(width)),
        )

    def attention_encoder(self) -> AttentionEncoder:
        """``history_attention`` as it is now, in NumPy."""
        kinds = self.prefixes.events.event_types
        return AttentionEncoder(
            {name: as_array(x) for name, x in self.history_attention.named_parameters()},
            self.config.history_heads,
            self.config.history_window,
            np.array([kind.name for kind in kinds]),
            [kind.role for kind in kinds].index("target"),
            self.needs_triples or self.uses_triples,
        )


def as_array(values: Tensor) -> np.ndarray:
    """A copy that later training steps do not change."""
    return values.numpy(force=True).copy()
