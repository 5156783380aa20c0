"""One plain sentence for an entry of a list that ``Affinities`` scored."""

import re

import numpy as np

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.affinities import Affinities
from kgrec_dpao.inference.attributes import BIN, ItemAttributes
from kgrec_dpao.inference.ids import item_name, row_of
from kgrec_dpao.inference.reasons import FEWEST_USERS, how_often
from kgrec_dpao.inference.wording import Verbs, event_with, in_common, spoken_title

POPULAR = "A popular choice."
PROMOTED = "Promoted."


class Captions:
    """No sentence gives a count of other people."""

    def __init__(self, ckg: CKG, affinities: Affinities, attributes: ItemAttributes) -> None:
        self._ckg, self._affinities, self._attributes = ckg, affinities, attributes
        self._verbs = Verbs(ckg.provenance)

    def repeat(self, own: Events, item: int, who: str = "you") -> str | None:
        """None unless the user of ``own`` has had the item."""
        if not (own.has_role(TARGET) & (own.items == item)).any():
            return None
        did = self._verbs.did("this one", event := event_with(own, item))
        return f"Because {who} {did} {how_often(own, item, event)}."

    def complement(self, given: np.ndarray, item: int) -> str | None:
        """Names the one of ``given`` that has the largest share of its baskets with the item."""
        baskets = self._affinities.baskets_of
        own = baskets[given]
        counts = own[:, row_of(baskets, item)].sum(axis=1)
        if not counts.any():
            return None
        best = (counts / (FEWEST_USERS + own.sum(axis=1))).argmax()
        name, did = self._title(given[best]), self._verbs.did("this one")
        if counts[best] < FEWEST_USERS:
            return f"May go with {name}."
        if self._affinities.has_baskets:
            return f"People often {did} together with {name}."
        return f"People who {self._verbs.did(name)} often {did}."

    def substitute(self, anchor: int, item: int) -> str:
        if shared := self._attributes.shared(anchor, item):
            phrase = in_common(*shared, bool(re.fullmatch(BIN, shared[1])))
            return f"Like {self._title(anchor)}, {phrase}."
        return f"Among the items that are most like {self._title(anchor)}."

    def prospect(self, own: Events, item: int, pointers: np.ndarray, user: int) -> str:
        purchases = self._affinities.purchases[[user]]
        gains = purchases.data * pointers[purchases.indices]
        if not (gains > 0).any():
            return "Nothing that they have had points to this item."
        past = purchases.indices[gains.argmax()]
        did = self._verbs.did(self._title(past), event_with(own, past))
        return self.repeat(own, item, "they") or f"Because they {did}, which points to this one."

    def _title(self, item: int) -> str:
        return spoken_title(item_name(self._ckg, item))
