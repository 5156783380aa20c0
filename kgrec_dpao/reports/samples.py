"""A few users' histories and lists, for a reader to judge a model by eye."""

from typing import Any

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import NEGATIVE
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.ids import item_name, readable
from kgrec_dpao.scoring.ranking import NO_ITEM

_ACTIVITY_QUANTILES, _NEARBY_SHARE = (0.1, 0.5, 0.9), 0.05
_SHOWN, _OTHERS_SHOWN, _VALUES_SHOWN = 10, 5, 2


def users_by_activity(known: sparse.csr_array) -> np.ndarray:
    """A light, a middling and a heavy user."""
    sizes = np.diff(known.indptr)
    active = np.flatnonzero(sizes)
    return active[_picked(sizes[active], np.zeros(len(active)))]


def sample_lists(
    ckg: CKG, task: HeldOut, lists: np.ndarray, scores: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Three of ``task``'s users by activity, each with the median score of those like them."""
    sizes, lists = np.diff(task.known.indptr)[task.users], lists[:, :_SHOWN]
    rows = np.arange(len(sizes)) if scores is None else _picked(sizes, scores)
    events = ckg.events and ckg.known_events(with_validation=True)
    samples, names = [], _Names(ckg)
    for row, hits in zip(rows, task.hits(lists[rows], task.users[rows]), strict=True):
        user, is_listed = task.users[row], lists[row] != NO_ITEM
        order, history = _history(task, user)
        own, held_out = events and events.of_users(np.array([user])), task.relevant[[user]].indices
        disliked = own.with_role(NEGATIVE).items[::-1].tolist() if own else []
        hits_first = sorted(held_out.tolist(), key=lambda item: item not in lists[row])
        samples.append(
            {
                "user": ckg.users[user],
                "history": int(sizes[row]),
                "had_by": order,
                "had": [names.of(item) + _what_was_done(own, item) for item in history[:_SHOWN]],
                "disliked": [names.of(item) for item in [*dict.fromkeys(disliked)][:_OTHERS_SHOWN]],
                "recommended": [names.of(item) for item in lists[row, is_listed]],
                "hits": hits[is_listed].tolist(),
                "held_out": len(held_out),
                "took": [names.of(item) for item in hits_first[:_OTHERS_SHOWN]],
                "relation": names.relation,
            }
        )
    return samples


class _Names:
    """Items' titles, each with its values of the relation that says most about the items."""

    def __init__(self, ckg: CKG) -> None:
        self._ckg, self._first_entity = ckg, len(ckg.users) + len(ckg.items)
        heads, relations, tails = ckg.triples.T
        is_value = (
            (heads >= len(ckg.users)) & (heads < self._first_entity) & (tails >= self._first_entity)
        )
        largest = int(np.bincount(relations[is_value], minlength=1).argmax())
        self._triples = ckg.triples[is_value & (relations == largest)]
        self.relation = readable(ckg.relations[largest]) if len(self._triples) else None

    def of(self, item: int) -> str:
        tails = self._triples[self._triples[:, 0] == len(self._ckg.users) + item, 2]
        values = [
            readable(self._ckg.entities[x])
            for x in (tails[:_VALUES_SHOWN] - self._first_entity).tolist()
        ]
        return item_name(self._ckg, item) + f" [{', '.join(values)}]" * bool(values)


def _what_was_done(own: Events | None, item: int) -> str:
    """Such as " · view, purchase · amount 3", as far as the log tells events apart."""
    if not own:
        return ""
    events, facts = own.where(own.items == item), [""]
    if sum(kind.role != NEGATIVE for kind in own.event_types) > 1:
        facts.append(", ".join(own.event_types[kind].name for kind in np.unique(events.types)))
    if len(events) > 1:
        facts.append(f"{len(events):,} times")
    if events.weights is not None:
        facts.append(f"amount {events.weights.sum():,g}")
    return " · ".join(facts)


def _picked(sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    by_activity, reach = sizes.argsort(kind="stable"), int(_NEARBY_SHARE * len(sizes))
    rows = []
    for middle in sorted({int(share * len(sizes)) for share in _ACTIVITY_QUANTILES}):
        nearby = by_activity[middle - reach : middle + reach + 1]
        rows.append(nearby[scores[nearby].argsort(kind="stable")[len(nearby) // 2]])
    return np.array(rows)


def _history(task: HeldOut, user: int) -> tuple[str, list[int]]:
    """A user's items: the latest first if the task is to predict what comes next.

    Otherwise the most typical first, by their cosine similarity to the user's other items.
    """
    items = task.known[[user]].indices
    if task.histories is not None:
        own = task.histories.items[task.histories.users == user]
        return "recent", list(dict.fromkeys(own[np.isin(own, items)][::-1].tolist()))
    columns = task.known[:, items].astype(np.float64)
    unit = columns * columns.sum(axis=0) ** -0.5
    similarity = unit.T @ unit.sum(axis=1)
    return "typical", items[np.argsort(-similarity, kind="stable")].tolist()
