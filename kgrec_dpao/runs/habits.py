"""What DPAO's agents learned, in a shop's words: what is bought again, and who explores."""

from typing import NamedTuple

import numpy as np

from kgrec_dpao.dpao.wording import describe_check, describe_readout
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.embeddings import hop_weights_of

_SHOWN_ITEMS, _FEWEST_USERS = 8, 20  # fewer users say little of an item
_NAMED_ITEMS = 3
_USER_GROUPS = ("Regulars", "In between", "Explorers")


class Habit(NamedTuple):
    """Of an item, or of a group of users."""

    name: str
    size: int  # the item's users, or the group's
    weight: float  # of a user's own edge
    repeated: float  # the share of the edges that were walked again


class Habits(NamedTuple):
    again: list[Habit]  # the items on which the item agent puts most weight on having had them
    once: list[Habit]
    users: list[Habit]  # in thirds, by the user agent's weight


def learned_habits(run: RunState) -> Habits | None:
    """None unless the run lists repeats and has weights for each node."""
    hops, kept = hop_weights_of(run.scorer), run.record.get("readout_check", {}).get("kept")
    if not (hops and kept == "per-node" and run.ckg.repeats):
        return None
    users, items = hops.paths.known_habits
    of_users, of_items = np.split(hops.by_node()["own"], [len(users)])
    known = np.flatnonzero(items[:, 0] >= min(_FEWEST_USERS, items[:, 0].max()))
    order, shown = known[np.argsort(-of_items[known])], min(_SHOWN_ITEMS, max(len(known) // 2, 1))

    def habit(name: str, size: float, weights: np.ndarray, sums: np.ndarray) -> Habit:
        return Habit(name, int(size), float(weights.mean()), sums[:, 1].sum() / sums[:, 0].sum())

    again, once = (
        [habit(item_name(run.ckg, i), items[i, 0], of_items[[i]], items[[i]]) for i in some[:shown]]
        for some in (order, order[::-1])
    )
    active = np.flatnonzero(users[:, 0])
    thirds = np.array_split(active[np.argsort(-of_users[active])], len(_USER_GROUPS))
    groups = zip(_USER_GROUPS, thirds, strict=True)
    return Habits(
        again, once, [habit(n, len(x), of_users[x], users[x]) for n, x in groups if len(x)]
    )


def dpao_in_words(run: RunState) -> list[str]:
    """What DPAO chose; nothing for a run without it."""
    checks = (("depth_check", describe_check), ("readout_check", describe_readout))
    lines = [describe(run.record.get(key)) for key, describe in checks if key in run.record]
    if not (habits := learned_habits(run)):
        return lines
    again, once = (
        ", ".join(item.name for item in items[:_NAMED_ITEMS])
        for items in (habits.again, habits.once)
    )
    regulars, explorers = habits.users[0], habits.users[-1]
    return [
        *lines,
        f"Most readily offered again to those who had them: {again}.",
        f"Least readily: {once}.",
        f"It favours past items most for {regulars.size:,} regulars, who came back for "
        f"{regulars.repeated:.0%} of theirs, and least for {explorers.size:,} explorers "
        f"({explorers.repeated:.0%}).",
    ]
