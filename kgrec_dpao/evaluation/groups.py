"""Parts of the test that a single mean would hide or skip: repeats, new items and new users."""

from dataclasses import replace

import numpy as np

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.splits.sessions import BY_SESSION
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.histories import excluded_items


def repeats_and_new_items(part: HeldOut) -> dict[str, HeldOut]:
    """The two tasks within a part that counts repeats.

    ``repeats`` looks for the user's past items in the same lists. ``new_items`` looks for the rest
    in lists without past items, as a graph that is built without ``repeats`` would.
    """
    if not part.repeats:
        return {}
    again = part.relevant.multiply(part.known).tocsr()
    unseen = replace(part, seen=part.seen + part.known, repeats=False)
    return {"repeats": part.finding(again), "new_items": unseen.finding(part.relevant - again)}


def new_users(ckg: CKG) -> HeldOut | None:
    """The test users without a training pair, to be scored by fold-in. None without times.

    Also None under a split by session, whose test part scores them itself.

    A user's history is their events before the test part. One who has none gives the earlier half
    of their moments in the test part, and only the rest is to be found.
    """
    if ckg.events is None or ckg.events.test.times is None or ckg.provenance.get(BY_SESSION):
        return None
    is_new = np.bincount(ckg.train[:, 0], minlength=len(ckg.users)) == 0
    before, during = ckg.events.train.followed_by(ckg.events.valid), ckg.events.test
    before, during = before.where(is_new[before.users]), during.where(is_new[during.users])
    is_given = _earlier_half(during) & (before.positive().sizes == 0)[during.users]
    past = before.followed_by(during.where(is_given))
    known, histories = past.with_role(TARGET).binary, past.positive()
    relevant = during.where(~is_given).with_role(TARGET).binary
    part = HeldOut(
        seen=excluded_items(past, ckg.repeats),
        relevant=relevant,
        users=np.flatnonzero(histories.sizes),
        past=known,
        histories=histories,
        repeats=ckg.repeats,
    )
    part = part.finding(relevant if ckg.repeats else relevant - relevant.multiply(known))
    return part if len(part.users) else None


def _earlier_half(events: Events) -> np.ndarray:
    """Mark the events of the first half of each user's distinct moments, rounded down."""
    assert events.times is not None
    is_first = run_starts(events.users) | run_starts(events.times)
    counts = np.bincount(events.users[is_first], minlength=events.n_users)
    moments = np.cumsum(is_first) - 1 - (counts.cumsum() - counts)[events.users]
    return moments < (counts // 2)[events.users]
