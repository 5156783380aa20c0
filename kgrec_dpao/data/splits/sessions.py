"""The split by session: whole visits are held out, so that a model is scored on unseen ones.

A session is a basket where the log names any. Otherwise it is all of a user's events.
"""

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.identity import NO_BASKET, STEP, basket_times, row_hashes
from kgrec_dpao.data.events.ordering import packed, run_starts
from kgrec_dpao.data.events.roles import is_guest
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.ids import as_ids, as_text
from kgrec_dpao.data.splits.hashing import id_hashes, mixed
from kgrec_dpao.data.splits.holdout import Log, last_of_groups, tenth
from kgrec_dpao.errors import DataError

SESSION = "session"
# In a graph's provenance: that it is scored on sessions, and the parts that were given as cases.
BY_SESSION, GIVEN_CASES = "by_session", "given_cases"


def latest_sessions(log: Log) -> np.ndarray:
    """The latest tenth of the sessions, and the tenth before it.

    Sessions with dates are in the order of their ends. Other times may start anew in each session,
    so there the starts decide, and then the users' ids if those are running numbers.
    """
    rows, times = log.rows, pd.Series(log.times)
    sessions, keys = pd.factorize(_session_keys(rows))
    moments = times.groupby(sessions).agg("max" if has_dates(rows["time"]) else "min")
    numbers = pd.to_numeric(as_ids(rows["user"]).cat.categories, errors="coerce").to_numpy(float)
    owners = pd.Series(log.users).groupby(sessions).first().to_numpy()
    chance = mixed(keys.view(np.uint64) ^ id_hashes(pd.Index([""]), log.salt))
    order = np.lexsort((chance, np.nan_to_num(numbers)[owners], moments))
    parts = np.empty(len(keys), dtype=np.int8)
    parts[order] = last_of_groups(np.array([len(keys)]), tenth, log.parts)
    return parts[sessions]


def session_ends(rows: pd.DataFrame) -> pd.Series:
    """For each row, the time of the last event in its session."""
    if "basket" in rows:
        return basket_times(rows)
    return rows["time"].groupby(_session_keys(rows)).transform("max")


def have_next_events(rows: pd.DataFrame) -> bool:
    """Whether any session has events at two moments."""
    return bool((rows["time"].groupby(_session_keys(rows)).transform("min") < rows["time"]).any())


def check_sessions(rows: pd.DataFrame) -> None:
    if "time" not in rows:
        raise DataError(
            f"Sessions need the order of their events; name its column with {option('time_col')}."
        )
    if not have_next_events(rows):
        raise DataError(
            "No session has events at two moments, so none has a next event to find; name the "
            f"sessions with {option('basket_col')} and their order with {option('time_col')}, or "
            f"pass {option('split', 'temporal')}."
        )


def with_visitors(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with a user of its own for each session that has none."""
    if not (is_visit := is_guest(rows)).any():
        return rows
    sessions, keys = pd.factorize(rows["basket"].to_numpy()[is_visit])
    users = as_text(rows["user"]).to_numpy(object, copy=True)
    users[is_visit] = np.array([f"visit-{key:016x}" for key in keys.view(np.uint64)])[sessions]
    notes.chose(f"Sessions without a user, each of which counts as one: {len(keys):,}.")
    return rows.assign(user=as_ids(pd.Series(users, rows.index, dtype="str")))


def cases_as_sessions(cases: pd.DataFrame, log: pd.DataFrame, part: str) -> pd.DataFrame:
    """Each given history and its next item as a new session, which follows ``log``."""
    if cases[STEP].isna().any():
        raise DataError(f"Only some {part} tables have histories; give them all in one form.")
    ids = as_text(cases["user"])
    nth = (cases[STEP] == 0).groupby(ids).cumsum()  # several cases may name one session
    users = f"{part} " + ids + (" #" + nth.astype("str")).where(nth > 1, "")
    steps = cases[STEP] + 1
    later = pd.to_timedelta(steps, "s") if has_dates(log["time"]) else steps
    return pd.DataFrame(
        {"user": as_ids(users), "item": cases["item"], "time": log["time"].max() + later}
    )


def continued_cases(cases: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Those that are the history of another, from events that are sorted by case and time.

    A table often has a case for each click of a session. One case continues at most one other.

    >>> continued_cases(np.array([0, 0, 1, 1, 2, 2, 2]), np.array([7, 8, 7, 8, 7, 8, 9])).tolist()
    [0]
    """
    starts = np.flatnonzero(run_starts(cases))
    sizes = np.diff(starts, append=len(cases))
    terms = mixed(packed(1 + np.arange(len(cases)) - starts.repeat(sizes), items).view(np.uint64))
    wholes = pd.Series(np.add.reduceat(terms, starts))
    histories = (wholes - terms[starts + sizes - 1]).value_counts()
    continuations = histories.reindex(wholes, fill_value=0).to_numpy()
    return cases[starts[wholes.groupby(wholes).cumcount().to_numpy() < continuations]]


def _session_keys(rows: pd.DataFrame) -> np.ndarray:
    keys = row_hashes(rows, ("user", "basket"))
    if "basket" not in rows:
        return keys
    is_loose = rows["basket"].to_numpy() == NO_BASKET
    return np.where(is_loose, row_hashes(rows, ("user", "time")), keys)
