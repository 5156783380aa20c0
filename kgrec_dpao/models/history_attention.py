"""Causal self-attention over the edges into a user. ``scoring.attention`` is its copy in NumPy."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_AGE_DECAYS = 1.5, 0.5  # from the first head to the last, weights start as (1 + age) to minus this
_UNSEEN = -1e4  # the logit of an event that is later, or another history's


class _Dropout(nn.Dropout):
    """Each random number serves four values, as drawing them is a sixth of a step on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        draws = torch.randint(-(2**63), 2**63 - 1, (1 + input.numel() // 4,), device=input.device)
        shorts = draws.view(torch.int16)[: input.numel()].view(input.shape)
        is_kept = shorts.ge_(int(2**16 * self.p) - 2**15)
        return input * is_kept.to(input.dtype).div_(1 - self.p)


class _Block(nn.Module):
    """Attention and a feed-forward layer, each normalised before and added to its input."""

    def __init__(self, width: int, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, _Dropout(dropout)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.mix = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        for weight in (*self.mix.parameters(), *self.down.parameters()):
            nn.init.zeros_(weight)  # so a block starts by passing its input on

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        """The outputs of as many of the last events as ``logits`` has queries."""
        normed, asking = F.layer_norm(x, x.shape[2:]), slice(-logits.shape[2], None)
        queries, keys, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(normed[:, asking]), *self.key_value(normed).chunk(2, 2))
        )
        # Torch's fused attention has no gradient for the logits, and is slower on a CPU.
        weights = (queries * queries.shape[3] ** -0.5 @ keys.mT + logits).softmax(3)
        x = x[:, asking] + self.dropout(self.mix((weights @ values).transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(self.up(F.layer_norm(x, x.shape[2:])).relu()))


class HistoryAttention(nn.Module):
    """A transformer in which each event attends to itself and to the earlier ones of its history.

    With ``by_age``, each head has a logit for each distance between two events. Otherwise each
    place in a history has a vector, as in SASRec.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        *,
        blocks: int,
        heads: int,
        window: int,
        n_types: int,
        dropout: float,
        by_age: bool,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, hidden, heads, dropout) for _ in range(blocks))
        self.types, self.dropout = nn.Parameter(torch.zeros(n_types, width)), _Dropout(dropout)
        ages = -torch.linspace(*_AGE_DECAYS, heads)[:, None] * torch.arange(window).log1p()
        self.age_logits = nn.Parameter(ages.repeat(blocks, 1, 1)) if by_age else None
        self.places = None if by_age else nn.Parameter(torch.zeros(window, width))
        self.output = nn.Linear(width, width)
        nn.init.eye_(self.output.weight)

    def forward(
        self, items: Tensor, types: Tensor, places: Tensor, last_only: bool = False
    ) -> Tensor:
        """(rows, events, width): the vector of the prefix that ends with each event.

        ``items`` has a unit vector for each event. A row may hold several histories, one after
        another: ``places`` counts each one's events from 0.
        """
        x = items * items.shape[2] ** 0.5
        if len(self.types) > 1:
            x = x + F.embedding(types, self.types)
        if self.places is not None:
            x = x + F.embedding(places, self.places)
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        x, steps = self.dropout(x), torch.arange(x.shape[1], device=x.device)
        ages = steps[:, None] - steps
        mask = ((ages < 0) | (ages > places[:, None, :, None])).to(x.dtype) * _UNSEEN
        for number, block in enumerate(self.blocks):
            asking = slice(-1 if last_only and block is self.blocks[-1] else 0, None)
            logits = mask[:, :, asking]
            if self.age_logits is not None:
                logits = logits + self.age_logits[number][:, ages[asking].abs()].to(x.dtype)
            x = block(x, logits)
        return self.output(x).to(items.dtype)

    def matrices(self) -> list[Tensor]:
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Linear)]
