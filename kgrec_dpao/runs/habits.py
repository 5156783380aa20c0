"""What DPAO's agents learned, in a shop's words: what is bought again, and who explores."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.dpao.wording import describe_check, describe_readout
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.embeddings import hop_weights_of
from kgrec_dpao.scoring.paths import OWN_TERMS
from kgrec_dpao.scoring.ranking import ranked_lists

_SHOWN_ITEMS, _FEWEST_USERS = 8, 20  # fewer users say little of an item
_NAMED_ITEMS, _SAMPLED_USERS, _LIST_LENGTH = 3, 200, 10
_CLEAR_GAP = 0.05  # between two groups' shares of past items


class Habit(NamedTuple):
    """Of an item, or of a group of users."""

    name: str
    size: int  # the item's users, or the group's
    repeated: float  # the share of its purchased pairs that were bought again
    favour: float  # an item's weight on a user's own edge; the share of past items in users' lists


class Habits(NamedTuple):
    again: list[Habit]  # the items on which the item agent puts most weight on having had them
    once: list[Habit]
    users: list[Habit]  # from the regulars to the explorers


def learned_habits(run: RunState) -> Habits | None:
    """None unless the run lists repeats and has weights for each node."""
    hops, kept = hop_weights_of(run.scorer), run.record.get("readout_check", {}).get("kept")
    if not (hops and kept == "per-node" and run.ckg.repeats):
        return None
    log = hops.paths.known
    had = log.where(log.has_role(TARGET)).binary
    users, items = (sums[:, [2 + OWN_TERMS.index("had"), 1]] for sums in hops.paths.known_habits)
    weights = hops.by_node()["own"][len(users) :]
    known = np.flatnonzero(items[:, 0] >= min(_FEWEST_USERS, items[:, 0].max()))
    order, shown = known[np.argsort(-weights[known])], min(_SHOWN_ITEMS, max(len(known) // 2, 1))

    def of_item(item: int) -> Habit:
        size, repeated = items[item]
        return Habit(item_name(run.ckg, item), int(size), repeated / size, weights[item])

    def of_group(name: str, members: np.ndarray) -> Habit:
        # A user's weights also make up for the length of their history, so their lists say more.
        sample = members[:: 1 + len(members) // _SAMPLED_USERS]
        lists = ranked_lists(run.scorer, sample, nothing, _LIST_LENGTH)
        rows = np.concatenate([part.items for part in lists])
        is_past = had[sample[:, None], rows].toarray()
        edges, repeated = users[members].sum(axis=0)
        return Habit(name, len(members), repeated / edges, float(is_past.mean()))

    nothing = sparse.csr_array((len(users), len(items)))
    again, once = ([*map(of_item, some[:shown])] for some in (order, order[::-1]))
    return Habits(again, once, [of_group(*group) for group in user_groups(*users.T).items()])


def user_groups(n_items: np.ndarray, n_repeated: np.ndarray) -> dict[str, np.ndarray]:
    """Roughly thirds of the buyers, by the share of their items that they came back for.

    Equal users stay together, and one repeat in a short history makes no regular.
    """
    buyers = np.flatnonzero(n_items)
    shares = n_repeated[buyers] / (n_items[buyers] + _LIST_LENGTH)
    low, high = np.quantile(shares, [1 / 3, 2 / 3], method="lower")
    groups = {
        "Regulars": (shares > low) & (shares >= high),
        "In between": (shares > low) & (shares < high),
        "Explorers": shares <= low,
    }
    return {name: buyers[is_in] for name, is_in in groups.items() if is_in.any()}


def dpao_in_words(run: RunState) -> list[str]:
    """What DPAO chose; nothing for a run without it."""
    checks = (("depth_check", describe_check), ("readout_check", describe_readout))
    record: Any = run.record
    lines = [describe(record[key]) for key, describe in checks if key in record]
    if not (habits := learned_habits(run)):
        return lines
    again, once = (
        ", ".join(item.name for item in items[:_NAMED_ITEMS])
        for items in (habits.again, habits.once)
    )
    return [
        *lines,
        f"Items that it most readily offers again to those who had them: {again}.",
        f"Least readily: {once}.",
        describe_groups(habits.users),
    ]


def describe_groups(groups: list[Habit]) -> str:
    """Regulars and explorers are told apart only if their habits and their lists both differ."""
    regulars, explorers = groups[0], groups[-1]
    if regulars.repeated <= explorers.repeated or regulars.favour < explorers.favour + _CLEAR_GAP:
        share = np.average([x.favour for x in groups], weights=[x.size for x in groups])
        return f"Users' past items fill {share:.0%} of their top {_LIST_LENGTH}."
    return (
        f"Past items fill {regulars.favour:.0%} of the top {_LIST_LENGTH} for regulars, who repeat "
        f"most, and {explorers.favour:.0%} for explorers, who repeat least."
    )
