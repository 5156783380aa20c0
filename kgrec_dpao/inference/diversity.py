"""Choosing a list item by item: pins, reserved places, caps, and maximal marginal relevance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.ids import row_of
from kgrec_dpao.scoring.ranking import NO_ITEM, top_k

LONGEST_DIVERSE_LIST = 1000  # MMR compares every two items of its pool
_POOL = 100


class ItemSimilarity:
    """The mean cosine of two items' attributes and of their text or vectors, whatever the model.

    In a graph that has none of these, it is the cosine of the items' sets of users.
    """

    def __init__(self, ckg: CKG, known: sparse.csr_array) -> None:
        self._ckg, self._known = ckg, known

    def among(self, items: np.ndarray) -> np.ndarray:
        """(items, items): the similarity of every two."""
        every = np.arange(len(items))
        return np.mean([cosines(rows[items], every) for rows in self._unit_rows], axis=0)

    def to(self, items: np.ndarray) -> np.ndarray:
        """(items, all items)."""
        return np.mean([cosines(rows, items) for rows in self._unit_rows], axis=0)

    def by_users(self, items: np.ndarray) -> np.ndarray:
        """The same by the items' sets of users."""
        return cosines(self._users, items)

    @property
    def is_of_content(self) -> bool:
        return bool(self._content)

    @property
    def _unit_rows(self) -> list[sparse.csr_array | np.ndarray]:
        return self._content or [self._users]

    @cached_property
    def _users(self) -> sparse.csr_array:
        return _normalised(self._known.T)

    @cached_property
    def _content(self) -> list[sparse.csr_array | np.ndarray]:
        attributes, features = item_content(self._ckg.training_graph())
        # Links between items are rare, so by IDF they would drown out a shared genre or brand.
        if (entities := attributes[:, len(features) :]).nnz or features.size:
            attributes = _normalised(entities)
        attributes.resize(len(self._ckg.items), attributes.shape[1])
        features = np.pad(features, ((0, self._ckg.test_only_items), (0, 0)))
        return [rows for rows in (attributes, features) if rows.size]  # sparse: entries


def cosines(rows: sparse.csr_array | np.ndarray, items: np.ndarray) -> np.ndarray:
    """Of some of these unit rows with all."""
    products = rows @ rows[items].T
    return (products.toarray() if sparse.issparse(products) else products).T


def _normalised(rows: sparse.sparray) -> sparse.csr_array:
    return (rows / np.sqrt(rows.power(2).sum(axis=1)).clip(min=1e-9)[:, None]).tocsr()


@dataclass(frozen=True, eq=False)
class Chooser:
    r"""Takes the best remaining item that no cap forbids, again and again.

    With a ``diversity`` λ, the best of a pool of the P highest scores is the one with the largest

    .. math:: (1 - λ) \, (1 - \log(r) / \log(P)) - λ \max_{j \in list} similarity(i, j)

    for the item i of rank r. This is MMR (Carbonell and Goldstein, 1998), with a relevance that
    comes from the rank, so that λ means the same for models whose scores have different scales.
    """

    # Item × value, and how many items of a list may have each value.
    caps: tuple[sparse.csr_array, np.ndarray] | None
    diversity: float
    similarity: ItemSimilarity
    # As in ``Promotions``. Of two that want one rank, the later takes the next that is free.
    pins: Sequence[tuple[int, int]]
    reserved: Sequence[tuple[np.ndarray, int]]

    def choose(self, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """``k`` items with a finite score, or then ``NO_ITEM``; and which were put in their place.

        A longer list starts with the shorter one, so pages neither repeat nor skip an item.
        """
        is_open, chosen, taken = np.isfinite(scores), list[int](), Counter[int]()
        pinned: dict[int, int] = {}
        for item, rank in self.pins:  # they use up their caps before any other item can
            if is_open[item]:
                pinned[next(r for r in count(rank) if r not in pinned)] = item
                self._close(item, is_open, taken)
        best_first, waiting = self._best_first(scores, is_open, chosen), list[np.ndarray]()
        is_placed = np.zeros(k, dtype=bool)
        for rank in range(1, k + 1):
            waiting += [fits for fits, own in self.reserved if own == rank]
            waiting = [fits for fits in waiting if (fits & is_open).any()]
            is_pinned = bool(pinned) and (rank in pinned or not is_open.any())
            is_placed[rank - 1] = is_pinned or bool(waiting)
            if is_pinned:
                chosen.append(pinned.pop(min(pinned)))
                continue
            if waiting:
                chosen.append(int(np.where(waiting.pop(0) & is_open, scores, -np.inf).argmax()))
            elif is_open.any():
                chosen.append(next(best_first))
            else:
                break
            self._close(chosen[-1], is_open, taken)
        return np.array(chosen + [NO_ITEM] * (k - len(chosen))), is_placed

    def _best_first(
        self, scores: np.ndarray, is_open: np.ndarray, chosen: list[int]
    ) -> Iterator[int]:
        """The caller closes each item. A pool is renewed when half of it is taken."""
        size = min(_POOL, len(scores))
        while True:
            pool = top_k(np.where(is_open, scores, -np.inf)[None], size)[1][0]
            pool = pool[is_open[pool]]
            relevance = 1 - np.log1p(np.arange(len(pool))) / np.log(max(size, 2))
            gains = (1 - self.diversity) * relevance
            penalties, overlaps = self._penalties(pool, chosen)
            for _ in range(_POOL // 2):
                if not (is_left := is_open[pool]).any():
                    break
                place = np.where(is_left, gains - penalties, -np.inf).argmax()
                yield int(pool[place])
                if overlaps is not None:
                    penalties = np.maximum(penalties, overlaps[place])

    def _penalties(
        self, pool: np.ndarray, chosen: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """λ times each pool item's largest similarity to the list, and to every other one."""
        if not self.diversity:
            return np.zeros(len(pool)), None
        similarities = self.similarity.among(np.array([*pool, *chosen]))
        overlaps = self.diversity * similarities[:, : len(pool)]
        return overlaps[len(pool) :].max(axis=0, initial=0), overlaps

    def _close(self, item: int, is_open: np.ndarray, taken: Counter[int]) -> None:
        """Rule out the chosen item, and every item that has a value whose cap it reaches."""
        is_open[item] = False
        if self.caps is None:
            return
        values, caps = self.caps
        for value in row_of(values, item).tolist():
            taken[value] += 1
            if taken[value] == caps[value]:
                is_open[row_of(self._holders, value)] = False

    @cached_property
    def _holders(self) -> sparse.csr_array:
        assert self.caps is not None
        return self.caps[0].T.tocsr()
