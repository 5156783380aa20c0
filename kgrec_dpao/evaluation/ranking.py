"""Each user's best unseen items out of all items, in chunks of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.models.scorers import Scorer

NO_ITEM = -1
_CHUNK_SCORES = 1 << 25  # 128 MB
_BLOCK = 32


class Lists(NamedTuple):
    """Ranked lists for ``users``. One that runs out of unseen items ends in ``NO_ITEM``."""

    users: np.ndarray  # (users,)
    items: np.ndarray  # (users, k)
    scores: np.ndarray  # (users, k)


def ranked_lists(
    scorer: Scorer,
    users: np.ndarray,
    seen: sparse.csr_array,
    k: int,
    chunk: int | None = None,
    allowed: np.ndarray | None = None,
) -> Iterator[Lists]:
    """The top ``k`` outside ``seen``, ``chunk`` users at a time. Ties go to the earlier item.

    ``seen`` has a column for every item. Those past the scorer's last rank last. ``allowed``
    marks the items that may be listed at all.
    """
    n_items = seen.shape[1]
    k, chunk = min(k, n_items), chunk or max(1, _CHUNK_SCORES // n_items)
    for start in range(0, len(users), chunk):
        batch = users[start : start + chunk]
        scores = scorer.score(batch)
        mask = torch.as_tensor(np.stack(seen[batch].nonzero()), device=scores.device)
        scores[mask[0], mask[1]] = -torch.inf
        unscored = np.arange(scores.shape[1], n_items)
        if allowed is not None:
            barred = torch.as_tensor(~allowed[: scores.shape[1]], device=scores.device)
            scores, unscored = scores.masked_fill_(barred, -torch.inf), unscored[allowed[unscored]]
        best, items = top_k(scores, min(k, scores.shape[1]))
        yield Lists(batch, *_complete(items.numpy(force=True), best.numpy(force=True), unscored, k))


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The first ``k`` values and columns of a stable descending sort of each float32 row."""
    n_rows, n_columns = scores.shape
    n_blocks = n_columns // _BLOCK
    columns = torch.arange(n_columns, device=scores.device)
    if n_blocks <= 2 * k:
        best = _best(scores, columns, k)
        return scores.gather(1, best), best

    # The best k lie in the k blocks with the largest maxima, or in the ragged end. Taking the
    # maxima is one vectorised pass, several times cheaper than a selection over the whole row.
    blocks = scores[:, : n_blocks * _BLOCK].unflatten(1, (n_blocks, _BLOCK))
    chosen = _best(blocks.amax(2), columns[:n_blocks], k)
    inside = (chosen[:, :, None] * _BLOCK + columns[:_BLOCK]).flatten(1)
    candidates = torch.cat([inside, columns[n_blocks * _BLOCK :].expand(n_rows, -1)], dim=1)
    best = candidates.gather(1, _best(scores.gather(1, candidates), candidates, k))
    return scores.gather(1, best), best


def _best(values: Tensor, ids: Tensor, k: int) -> Tensor:
    """The places of each row's ``k`` largest values, equal ones in the order of their ``ids``."""
    top, places = values.topk(min(k + 1, values.shape[1]))
    # topk orders equal values arbitrarily, so the rows where that matters are sorted in full.
    tied = (top[:, 1:] == top[:, :-1]).any(1).nonzero().squeeze(1)
    if len(tied):
        by_id = ids.expand_as(values)[tied].argsort(1)
        order = values[tied].gather(1, by_id).argsort(dim=1, descending=True, stable=True)
        places[tied] = by_id.gather(1, order[:, : places.shape[1]])
    return places[:, :k]


def _complete(
    items: np.ndarray, scores: np.ndarray, unscored: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the places that fell to seen items to unscored ones, at the list's lowest score."""
    lengths = (scores > -np.inf).sum(1, keepdims=True)
    if (lengths == k).all():
        return items, scores
    padding = ((0, 0), (0, k - items.shape[1]))
    items, scores = np.pad(items, padding), np.pad(scores, padding)
    overrun = np.arange(k) - lengths
    fillers = np.append(unscored, NO_ITEM)[overrun.clip(0, len(unscored))]
    lowest = np.where(lengths > 0, np.take_along_axis(scores, lengths - 1, axis=1), 0)
    return np.where(overrun < 0, items, fillers), np.where(overrun < 0, scores, lowest)
