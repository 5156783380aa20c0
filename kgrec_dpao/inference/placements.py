"""Each place in a shop as a view for the one list pipeline: its scores, sources and reasons."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference import captions
from kgrec_dpao.inference.affinities import Affinities
from kgrec_dpao.inference.attributes import ItemAttributes
from kgrec_dpao.inference.audiences import POPULAR, Audiences, Customers
from kgrec_dpao.inference.controls import BUY_AGAIN, SIMILAR, ListControls
from kgrec_dpao.inference.ids import Ids, as_id_list, positions_of
from kgrec_dpao.inference.lists import Audience
from kgrec_dpao.scoring.base import Scorer


class View(NamedTuple):
    """The rows of one request, and what is said of their lists' entries."""

    audience: Audience
    owners: Callable[[np.ndarray], pd.Index]  # the user or the item that each row is for
    reason: Callable[[int, int], str]  # of a row and a position in its list
    source: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None  # and scores


@dataclass(frozen=True, eq=False)
class _ByItem(Scorer):
    rows_of: Callable[[np.ndarray], np.ndarray]

    def score(self, users: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.rows_of(users), dtype=np.float32)


class Placements:
    def __init__(
        self, ckg: CKG, audiences: Audiences, affinities: Affinities, attributes: ItemAttributes
    ) -> None:
        self._ckg, self._audiences, self._affinities = ckg, audiences, affinities
        self._attributes = attributes
        self._captions = cache(lambda: captions.Captions(ckg, affinities, attributes))

    def for_customers(
        self,
        audience: Audience,
        customers: Customers,
        controls: ListControls,
        cart: Ids | None,
        explain: Callable[[int, int], str | None],
    ) -> View:
        """For you, new for you, buy again, and any of them as a cart's completion."""
        is_cold, is_again = audience.scored_by == POPULAR, controls.placement == BUY_AGAIN
        in_cart = np.zeros(0, dtype=int) if cart is None else self._cart(cart)
        votes = None if cart is None else self._affinities.completions(in_cart)

        def own(rows: np.typing.ArrayLike) -> Events:
            return customers.events().of_users(np.asarray(rows)).positive()

        def adjust(rows: np.ndarray, scores: np.ndarray) -> None:
            scores[:, in_cart] = -np.inf
            if is_again:
                habits = self._affinities.habits(own(rows))
                scores[habits == 0] = -np.inf
                if not self._affinities.model_ranks_repeats:
                    np.copyto(scores, habits, where=scores > -np.inf)
            if votes is not None:  # one scorer's rows are all cold, or none is
                personal = not is_cold[rows[0]]
                new = self._affinities.personal(votes, scores, own(rows)) if personal else votes
                np.copyto(scores, new, where=scores > -np.inf)

        def reason(row: int, item: int) -> str:
            says, past = self._captions(), own([row])
            found = says.repeat(past, item) if is_again or cart is not None else None
            found = found or says.complement(in_cart, item)
            if not (found or is_cold[row]):
                found = explain(row, item) or says.repeat(past, item)
                found = found or says.complement(np.unique(past.items), item)
            return found or captions.POPULAR

        def source(rows: np.ndarray, items: np.ndarray, _: np.ndarray) -> np.ndarray:
            fallback = "popular" if votes is None else _source_of(votes[items])
            return np.where(is_cold[rows], fallback, "model")

        if is_again or cart is not None:
            audience = audience._replace(adjust=adjust)
        return View(audience, audience.names, reason, source)

    def for_items(
        self, placement: str, anchors: np.ndarray, viewer: Customers, controls: ListControls
    ) -> View:
        """Substitutes or complements, less the item itself and what the viewer may not be shown."""
        is_similar, affinities = placement == SIMILAR, self._affinities
        is_hidden = self._audiences.excluded(viewer, controls.lists_seen).toarray()[0] > 0
        if controls.placement == BUY_AGAIN:
            is_hidden |= viewer.events().with_role(TARGET).binary.toarray()[0] == 0

        def adjust(_: np.ndarray, scores: np.ndarray) -> None:
            scores[:, is_hidden] = -np.inf

        def reason(row: int, item: int) -> str:
            if is_similar:
                return self._captions().substitute(anchors[row], item)
            return self._captions().complement(anchors[[row]], item) or captions.POPULAR

        def substitutes(items: np.ndarray) -> np.ndarray:
            return affinities.substitutes(items, self._attributes.kinds)

        own = np.column_stack([np.arange(len(anchors)), anchors])
        view = self._of_anchors(
            substitutes if is_similar else affinities.complements,
            anchors,
            pair_matrix(own, len(anchors), len(self._ckg.items)),
            reason,
        )
        audience = view.audience._replace(adjust=adjust, names=lambda x: viewer.ids.repeat(len(x)))
        source = None if is_similar else lambda _, __, scores: _source_of(scores)
        return view._replace(audience=audience, source=source)

    def of_users(self, anchors: np.ndarray, include_buyers: bool | None, live: Customers) -> View:
        """Items' audiences. Nobody is in that of an item that they dislike.

        ``live`` are the users who have had to do with these items since the run was made.
        """
        pointers = lru_cache(1)(lambda item: self._affinities.pointers(np.array([item]))[0])

        def reason(row: int, user: int) -> str:
            own, item = self._audiences.events.of_users(np.array([user])), int(anchors[row])
            return self._captions().prospect(own, item, pointers(item), user)

        excluded = self._audiences.stored(include_buyers).excluded[:, anchors]
        if live.is_changed.any():
            today = self._audiences.excluded(live, include_buyers)[:, anchors]
            rows = np.arange(n_users := excluded.shape[0])
            rows[live.positions] = n_users + np.arange(len(live.positions))
            excluded = sparse.vstack([excluded, today], format="csr")[rows]
        return self._of_anchors(self._affinities.prospects, anchors, excluded.T.tocsr(), reason)

    def _of_anchors(
        self,
        scores: Callable[[np.ndarray], np.ndarray],
        anchors: np.ndarray,
        excluded: sparse.csr_array,
        reason: Callable[[int, int], str],
    ) -> View:
        names = self._ckg.items.ids(anchors).take
        audience = Audience([_ByItem(scores)], np.zeros_like(anchors), excluded, names, anchors)
        return View(audience, names, reason)

    def _cart(self, cart: Ids) -> np.ndarray:
        ids = as_id_list(cart)
        positions = positions_of(self._ckg.items, ids)
        if count := (positions < 0).sum():
            first = ids[positions.argmin()]
            notes.warn(f"Left out {count:,} unknown items of the cart, such as {first!r}.")
        return np.unique(positions[positions >= 0])


def _source_of(evidence: np.ndarray) -> np.ndarray:
    return np.where(evidence > 0, "baskets", "popular")
