"""Events that undo earlier ones: returns, failed orders and changes of mind."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.identity import NO_BASKET, row_hashes
from kgrec_dpao.data.events.types import GUEST, LABEL_ZERO, NEGATIVE, RETURN, TARGET, VOID
from kgrec_dpao.data.guess.words import is_about_a_list, meaning_of
from kgrec_dpao.data.ids import as_ids, codes_of

_ROUNDING = 1e-4  # what is left of a quantity such as 0.3 kg, less 0.1 and 0.2


def with_last_opinions(rows: pd.DataFrame) -> pd.DataFrame:
    """Where a user both liked and disliked an item, the later stands; in a tie, the lower row.

    A skip or a label of 0 only says "not this time", and so gives way to any target.
    """
    if "role" not in rows or not (rows["role"] == NEGATIVE).any():
        return rows
    pairs = _pairs(rows)
    disliked = pairs[(rows["role"] == NEGATIVE) & (rows["user"] != GUEST)]
    places = _in_order(rows, pd.Index(pairs).isin(disliked))
    own, pairs = rows.iloc[places], pairs[places]
    is_target, is_negative = ((own["role"] == role).to_numpy() for role in (TARGET, NEGATIVE))
    is_mild = _of_types(own, lambda name: name == LABEL_ZERO or meaning_of(name) == "skip")
    steps = np.arange(len(own))
    liked, disliked = (
        pd.Series(np.where(marks, steps, -1)).groupby(pairs).transform("max").to_numpy()
        for marks in (is_target, is_negative & ~is_mild)
    )
    is_dropped = np.where(is_negative, liked > disliked, (disliked > liked) & (steps < disliked))
    notes.dropped(is_dropped.sum(), "events that the user's later opinion of the item replaces")
    return rows[~np.isin(np.arange(len(rows)), places[is_dropped])]


def after_returns(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that stand, and the positions of the returns and purchases that cancelled out.

    A return takes its quantity off the purchases in its own order if it names one, and else off
    the latest purchases before it. A void row, such as a failed order, can only undo its own order.
    """
    is_undoing = rows["role"].isin([RETURN, VOID]).to_numpy() if "role" in rows else np.zeros(0)
    if not is_undoing.any():
        return rows, np.arange(0)
    is_listed = _of_types(rows, is_about_a_list)  # a removal undoes a cart, and no purchase
    groups = 2 * _pairs(rows) + is_listed
    may_count = is_undoing | is_listed | (rows["role"] == TARGET).to_numpy()
    places = _in_order(rows, may_count & pd.Index(groups).isin(groups[is_undoing]), is_undoing)
    own, groups, is_undoing = rows.iloc[places], groups[places], is_undoing[places]
    is_return = (own["role"] == RETURN).to_numpy()
    amounts = own["weight"].to_numpy(float) if "weight" in own else np.ones(len(own))

    left, by_order = np.where(is_undoing, 0, amounts), np.zeros(len(own), dtype=bool)
    if "basket" in own:
        orders = row_hashes(own.assign(item=groups), ("item", "basket"))
        has_order = (own["basket"] != NO_BASKET).to_numpy()
        by_order = has_order & is_undoing & np.isin(orders, orders[~is_undoing])
        left = _left_after(left, amounts * by_order, orders)
    by_time = is_return & ~by_order & (own["user"] != GUEST).to_numpy()
    left = _left_after(left, amounts * by_time, groups)

    is_gone, is_cut = left < _ROUNDING, ~is_undoing & (left < amounts - _ROUNDING)
    notes.dropped(is_return.sum(), "returns")
    notes.dropped((is_undoing & ~is_return).sum(), "rows of failed, cancelled or refunded orders")
    notes.dropped((is_cut & is_gone).sum(), "events that a return undoes in full")
    shares, stands = np.ones(len(rows)), np.ones(len(rows), dtype=bool)
    shares[places[is_cut]] = (left / amounts)[is_cut]
    stands[places[is_gone & (is_cut | is_undoing)]] = False
    scaled = {n: (rows[n] * shares).astype(np.float32) for n in ("weight", "value") if n in rows}
    has_met = np.isin(groups, np.intersect1d(groups[is_cut], groups[is_return]))
    spent = has_met & (is_return | (is_cut & is_gone))
    return rows.assign(**scaled)[stands], places[spent]


def _left_after(bought: np.ndarray, returned: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Going back in time, what is owed is a running sum that cannot fall below zero."""
    bought, returned, groups = bought[::-1], returned[::-1], groups[::-1]
    balance = pd.Series(returned - bought).groupby(groups).cumsum()
    owed = balance - balance.groupby(groups).cummin().clip(upper=0)
    return np.maximum(bought - owed.groupby(groups).shift(fill_value=0).to_numpy(), 0)[::-1]


def _pairs(rows: pd.DataFrame) -> np.ndarray:
    """A key for each row's user and item, with one bit to spare."""
    return codes_of(as_ids(rows["user"])) << 31 | codes_of(as_ids(rows["item"]))


def _in_order(rows: pd.DataFrame, marks: np.ndarray, last: np.ndarray | None = None) -> np.ndarray:
    """The positions of the marked rows, by time. In a tie, those that ``last`` marks follow."""
    places = np.flatnonzero(marks)
    keys = [places, *([] if last is None else [last[places]])]
    keys += [rows["time"].to_numpy()[places]] if "time" in rows else []
    return places[np.lexsort(keys)]


def _of_types(rows: pd.DataFrame, test: Callable[[str], bool]) -> np.ndarray:
    types = as_ids(rows["event"])
    return np.array([*map(test, types.cat.categories)], dtype=bool)[codes_of(types)]
