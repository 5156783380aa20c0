"""The methods that assign each event of a log to training, validation or test.

Whatever is random here is a hash of the seed and the ids. So the order of the rows changes nothing,
and adding or removing a user leaves the other users' parts as they were.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data.events.identity import NO_BASKET, basket_times, row_hashes
from kgrec_dpao.data.events.ordering import dense_ranks, packed, run_starts, sort_order
from kgrec_dpao.data.events.roles import as_times, has_role
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.ids import as_ids
from kgrec_dpao.data.splits.hashing import PairHasher, id_hashes, mixed
from kgrec_dpao.errors import DataError

TRAIN, VALID, TEST = 0, 1, 2
SHARE = 0.1  # of each held-out part


class Log:
    """A table of events as integer arrays, and the parts to hold out of it, the latest first.

    The methods hold out *examples*: baskets where the log has them; else target pairs or, with
    ``repeats``, each occurrence of one.
    """

    def __init__(
        self, rows: pd.DataFrame, seed: int, repeats: bool, parts: tuple[int, ...] = (TEST, VALID)
    ) -> None:
        users, items = as_ids(rows["user"]).cat, as_ids(rows["item"]).cat
        self.rows, self.repeats, self.parts, self.salt = rows, repeats, parts, str(seed)
        self.users, self.items = users.codes.to_numpy(), items.codes.to_numpy()
        self.n_users, self.item_ids = len(users.categories), items.categories
        self.is_target = has_role(rows, TARGET)
        self._hasher = PairHasher(users.categories, items.categories, self.salt)

    @cached_property
    def times(self) -> np.ndarray:
        if "time" not in self.rows:
            raise DataError(f"This split needs times; name their column with {option('time_col')}.")
        return dense_ranks(as_times(basket_times(self.rows)))

    @cached_property
    def baskets(self) -> np.ndarray | None:
        """A key for each row, which a basket's rows share. None if no basket has two rows.

        Where a log with ``repeats`` names no baskets, what a user bought at one moment is one.
        """
        if not self.in_basket.any():
            return None
        names = ("user", "basket") if "basket" in self.rows else ("user", "time")
        keys, is_loose = row_hashes(self.rows, names), ~self.in_basket
        if pd.Index(keys[self.in_basket]).is_unique:
            return None
        loose = row_hashes(self.rows[is_loose], ("user", "item", *["time"] * self.repeats))
        keys = keys.copy()
        keys[is_loose] = loose
        return keys

    @cached_property
    def in_basket(self) -> np.ndarray:
        if "basket" in self.rows:
            return self.rows["basket"].to_numpy() != NO_BASKET
        return self.is_target & (self.repeats and "time" in self.rows)

    @cached_property
    def hashes(self) -> np.ndarray:
        """A uint32 for each row, which the rows of one example share."""
        if self.baskets is not None:
            salt = id_hashes(pd.Index([""]), self.salt)
            return mixed(self.baskets.view(np.uint64) ^ salt).astype(np.uint32)
        if not self.repeats:
            return self._hasher(self.users, self.items)
        examples, of_targets = self.examples
        is_new_pair = run_starts(packed(self.users[examples], self.items[examples]))
        numbers = np.arange(len(examples))
        numbers -= np.maximum.accumulate(np.where(is_new_pair, numbers, 0))
        occurrences = np.zeros(len(self.users), dtype=np.int64)
        occurrences[self.is_target] = numbers[of_targets]
        return self._hasher(self.users, self.items, occurrences)

    @cached_property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each example, and the example of each target row."""
        targets = np.flatnonzero(self.is_target)
        keys = packed(self.users[targets], self.items[targets])
        keys = keys if self.baskets is None else self.baskets[targets]
        is_timed = "time" in self.rows
        columns = [self.times] if is_timed else []
        if self.repeats and not is_timed:  # each row is an example, so their order must be fixed
            others = (self.rows[name] for name in ("event", "weight") if name in self.rows)
            columns = [pd.factorize(column, sort=True)[0] for column in others]
        order = sort_order(keys, *(column[targets].__getitem__ for column in columns))
        starts = run_starts(keys[order])
        if self.repeats and self.baskets is None:
            starts |= run_starts(self.times[targets[order]]) if is_timed else True
        of_targets = np.empty(len(targets), dtype=np.int32)
        of_targets[order] = np.cumsum(starts, dtype=np.int32) - 1
        return targets[order[starts]], of_targets


def at_random(log: Log) -> np.ndarray:
    """A tenth of the examples for each part. Every user keeps one, and no part stays empty."""
    users, hashes = log.users[log.is_target], log.hashes[log.is_target]
    highest = np.zeros(log.n_users, dtype=hashes.dtype)
    np.maximum.at(highest, users, hashes)
    is_free = hashes < highest[users]
    parts = np.zeros(len(users), dtype=np.int8)
    for number, part in enumerate(log.parts, 1):
        parts[is_free & (parts == TRAIN) & (hashes < int(number * SHARE * 2**32))] = part
    for part in log.parts:
        if not (parts == part).any():
            _fill(parts, part, is_free, hashes)
    return _with_their_pairs(log, parts, np.zeros(len(log.users), dtype=np.int8))


def latest_overall(log: Log) -> np.ndarray:
    """The latest tenth of all examples, and the tenth before it."""
    return _latest(log, np.zeros(len(log.users), dtype=np.int8), tenth, log.times)


def latest_per_user(log: Log) -> np.ndarray:
    """The latest tenth of each user's examples, and the tenth before it."""
    return _without_lead_ups(log, _latest(log, log.users, tenth, log.times))


def leave_one_out(log: Log) -> np.ndarray:
    """Each user's last example and the one before it; random ones in a log without times."""
    times = log.times if "time" in log.rows else None
    return _without_lead_ups(log, _latest(log, log.users, np.ones_like, times))


def cold_items(log: Log) -> np.ndarray:
    """Every event of a tenth of the items for each part."""
    in_use = np.flatnonzero(np.bincount(log.items[log.is_target]))
    shuffled = in_use[np.argsort(id_hashes(log.item_ids, log.salt)[in_use])]
    parts = np.zeros(len(log.item_ids), dtype=np.int8)
    parts[shuffled] = last_of_groups(np.array([len(in_use)]), tenth, log.parts)
    return parts[log.items]


def nothing(log: Log) -> np.ndarray:
    """All events are for training."""
    return np.zeros(len(log.users), dtype=np.int8)


def _fill(parts: np.ndarray, empty: int, is_free: np.ndarray, hashes: np.ndarray) -> None:
    """Give an empty part one example: from training, else from a part that has several."""
    for source in (TRAIN, VALID, TEST):
        spare = np.unique(hashes[is_free & (parts == source)])
        if len(spare) > (source != TRAIN):
            parts[is_free & (hashes == spare[0])] = empty
            return


def tenth(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(1, np.floor(SHARE * sizes + 0.5)).astype(np.int64)


def last_of_groups(
    sizes: np.ndarray, quota: Callable[[np.ndarray], np.ndarray], held_out: tuple[int, ...]
) -> np.ndarray:
    """The parts of consecutive groups of entries, whose last are held out and first is kept."""
    counts = np.zeros((len(sizes), 3), dtype=np.int64)
    counts[:, TRAIN] = sizes
    for part in held_out:
        counts[:, part] = np.minimum(quota(sizes), counts[:, TRAIN] - 1).clip(min=0)
        counts[:, TRAIN] -= counts[:, part]
    return np.tile(np.array([TRAIN, VALID, TEST], np.int8), len(sizes)).repeat(counts.ravel())


def _latest(
    log: Log,
    groups: np.ndarray,
    quota: Callable[[np.ndarray], np.ndarray],
    times: np.ndarray | None,
) -> np.ndarray:
    """Hold out each group's latest examples, and every other event from the first of them on."""
    examples, of_targets = log.examples
    owners, hashes = groups[examples], log.hashes[examples]
    keys = owners if times is None else packed(owners, times[examples])
    order = sort_order(keys, hashes.__getitem__, lambda rows: rows)
    of_examples = np.empty(len(examples), dtype=np.int8)
    of_examples[order] = last_of_groups(np.bincount(owners), quota, log.parts)

    parts = np.zeros(len(groups), dtype=np.int8)
    if times is not None:
        for part in sorted(log.parts):
            first = examples[of_examples == part]
            cutoffs = np.full(int(groups.max(initial=0)) + 1, np.iinfo(np.int64).max)
            np.minimum.at(cutoffs, groups[first], times[first].astype(np.int64))
            parts[times >= cutoffs[groups]] = part
    own = of_examples[of_targets]
    if times is not None:  # a later repeat of a pair belongs to the part of its own time
        is_repeat = times[log.is_target] > times[examples][of_targets]
        own = np.where(is_repeat, np.maximum(own, parts[log.is_target]), own)
    parts[log.is_target] = own
    return _with_their_baskets(log, parts)


def _without_lead_ups(log: Log, parts: np.ndarray) -> np.ndarray:
    """Hold out a purchase's views and carts too: a cut-off at the purchase gives it away."""
    scored = parts[log.is_target]
    if not log.repeats and not log.is_target.all():
        examples, of_targets = log.examples
        scored = parts[examples][of_targets]
    moved = _with_their_pairs(log, scored, parts.copy())
    return np.where(log.is_target, parts, moved)


def _with_their_pairs(log: Log, of_targets: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Give the targets their parts, and hold out the other events of each held-out pair too."""
    parts[log.is_target] = of_targets
    if log.is_target.all():
        return parts
    keys, others = packed(log.users, log.items), np.flatnonzero(~log.is_target)
    if log.baskets is not None:  # an earlier visit is the past, whatever was seen in it
        others = others[~log.in_basket[others]]
    for part in sorted(log.parts):
        follows = others[pd.Index(keys[others]).isin(keys[log.is_target][of_targets == part])]
        parts[follows] = np.maximum(parts[follows], part)
    return _with_their_baskets(log, parts)


def _with_their_baskets(log: Log, parts: np.ndarray) -> np.ndarray:
    """Give the other events of a basket the part of its targets."""
    if log.baskets is None or log.is_target.all():
        return parts
    examples = log.examples[0]
    places = pd.Index(log.baskets[examples]).get_indexer(log.baskets)
    return np.where(log.in_basket & (places >= 0), parts[examples][places], parts)
