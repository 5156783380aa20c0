"""``evaluate --interactions``: runs side by side on events that none of them has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.roles import as_times, has_role
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.events.undoing import after_returns
from kgrec_dpao.data.later import LaterLog
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.data.related import related_later
from kgrec_dpao.data.splits.parts import Split
from kgrec_dpao.data.splits.sessions import BY_SESSION, have_next_events
from kgrec_dpao.data.tables import TableSources
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.evaluation.metrics import (
    cutoff_of,
    metric_name,
    unweighted,
    user_metrics,
    value_recalls,
)
from kgrec_dpao.evaluation.significance import FEWEST_USERS, LEVEL, TOLERANCE, Outcome, paired_test
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts
from kgrec_dpao.graph.later_events import is_known, read_events
from kgrec_dpao.runs.placement_scores import CASES, before, in_stock, later_placement_scores
from kgrec_dpao.runs.run import Run
from kgrec_dpao.runs.scores import cutoffs
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.runs.store import load_state
from kgrec_dpao.storage import PathLike

_UNCLEAR = "no clear difference"
_FLIPS = 20_000


def evaluate(
    runs: Run | PathLike | Sequence[Run | PathLike],
    interactions: TableSources,
    k: int | Sequence[int] = 20,
    *,
    metric: str | None = None,
    tolerance: float = TOLERANCE,
    max_users: int | None = None,
    placements: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Score runs on later events, and test each of the others against the first.

    All runs make lists for the same users, as they would serve them. Events that any run has
    learned are left out. The result has ``counts``, and under ``runs`` each one's metrics as
    ``test``. From the second on, a run also has its paired ``difference`` from the first, and is
    ``refused`` if it is significantly worse and loses more than ``tolerance`` of the first's score.
    The result's own ``refused`` says whether any is. If the first run was split by session, each
    later session is scored as a new visit, on one of its next events.

    Args:
        interactions: Tables, which are read as the first run's log was.
        metric: The one to compare by. By default, nDCG at the largest ``k``.
        max_users: Score a fixed sample of the users.
        placements: Also give each run the rows of ``Run.evaluate_placements``, on these events.
        reading: ``user_col``, ``date_order`` and the like, as in ``build_ckg``.

    >>> import pandas as pd
    >>> import kgrec_dpao as kg
    >>> ckg = kg.load_ckg("demo")
    >>> users, items = ckg.test.T
    >>> later = pd.DataFrame({"user": ckg.users.ids(users), "item": ckg.items.ids(items)})
    >>> kg.evaluate([kg.train(ckg, "ease"), kg.train(ckg, "pop")], later)["refused"]
    True
    """
    given = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    ks = cutoffs(k)
    metric = _checked_metric(metric or f"ndcg@{ks[-1]}")
    if not given or not 0 <= tolerance <= 1:
        raise UsageError("Give at least one run, and a tolerance from 0 to 1.")
    loaded = [run.state if isinstance(run, Run) else load_state(Path(run)) for run in given]
    if any(run.ckg.repeats != loaded[0].ckg.repeats for run in loaded):
        raise UsageError(
            "Only some of these runs count repeats, so they answer different questions; build "
            f"all of their graphs with {option('repeats', True)}, or none."
        )
    options, first = TableOptions.of(**reading), loaded[0].ckg
    later = read_events(
        first, related_later(interactions, None, options, first.provenance)[0], options
    )
    kind = _Sessions if first.provenance.get(BY_SESSION) else _Task
    task = kind.of(loaded, later, max_users)
    if metric != unweighted(metric) and not task.has_values:
        raise UsageError(
            f"{metric} weighs items by what was spent on them, and these events have no prices; "
            f"compare by {unweighted(metric)}."
        )
    scores = [task.per_user(run, sorted({*ks, cutoff_of(metric)})) for run in task.runs]

    results: list[dict[str, Any]] = []
    for source, run, own in zip(given, task.runs, scores, strict=True):
        means = {name: float(values.mean()) for name, values in own.items()}
        result: dict[str, Any] = {"run": str(source), "test": means}
        if placements:
            table = later_placement_scores(run, task.rows, ks, max_users or CASES)
            result["placements"] = table.to_dict("records")
        if results:
            gap = _difference(own[metric], scores[0][metric], len(given) - 1, tolerance)
            is_refused = gap["sign"] < 0 and -gap["mean"] > tolerance * gap["base"]
            result |= {"difference": gap, "refused": is_refused}
        results.append(result)
    is_any_refused = any(result.get("refused") for result in results)
    return {"runs": results, "metric": metric, "counts": task.counts, "refused": is_any_refused}


def _difference(
    own: np.ndarray, first: np.ndarray, comparisons: int, tolerance: float
) -> dict[str, Any]:
    """Too few users for an interval still show a clear gap, by a test that flips the signs."""
    gap = paired_test(own, first, comparisons, tolerance)
    if len(own) >= FEWEST_USERS:
        return gap.record() | ({"outcome": _UNCLEAR} if gap.is_open else {})
    gaps = own.astype(np.float64) - first
    flips = np.random.default_rng(0).choice([-1, 1], (_FLIPS, len(gaps)))
    p = comparisons * float((abs(flips @ gaps) >= abs(gaps.sum()) - 1e-9).mean())
    if p < LEVEL:
        gap = replace(gap, p=p, outcome=Outcome.BETTER if gap.mean > 0 else Outcome.WORSE)
    return gap.record()


def _checked_metric(metric: str) -> str:
    try:
        return metric_name(metric)
    except ValueError as error:
        raise UsageError(f"The metric {metric!r} is unknown; {error}.") from error


@dataclass(frozen=True, eq=False)
class _Task:
    """The pairs to be found, by id, since each run numbers its users and items in its own way."""

    runs: list[RunState]  # without the events that are to be found
    rows: pd.DataFrame  # those events
    pairs: pd.DataFrame  # with what was spent on each
    counts: dict[str, int]

    @classmethod
    def of(cls, runs: list[RunState], later: LaterLog, max_users: int | None) -> "_Task":
        first, (runs, rows, n_seen) = runs[0].ckg, _unseen(runs, later.targets)
        spent = np.nan_to_num(rows["value"], posinf=0) if "value" in rows else 0.0
        pairs = rows.assign(spent=spent).groupby(["user", "item"], as_index=False)[["spent"]].sum()
        pasts = [_past(run, pairs) for run in runs]
        has_history, is_repeat = (np.any(marks, axis=0) for marks in zip(*pasts, strict=True))
        is_repeat &= not first.repeats
        notes.dropped(is_repeat.sum(), "pairs that repeat a user's past, which no list may hold")
        strangers, pairs = pairs["user"][~has_history], pairs[has_history & ~is_repeat]
        if pairs.empty:
            raise DataError(
                "None of these events is new to the runs and from a user whom they know; give "
                "events that came after the runs' own."
            )
        if max_users is not None:
            users = np.random.default_rng(0).permutation(np.unique(pairs["user"]))
            pairs = pairs[pairs["user"].isin(users[: cutoffs(max_users, "max_users")[0]])]
        counts = {
            "evaluated_users": pairs["user"].nunique(),
            "pairs": len(pairs),
            "skipped_users_without_history": strangers.nunique(),
            "skipped_seen_events": n_seen,
            "skipped_repeats": int(is_repeat.sum()),
        }
        return cls(runs, rows, pairs, counts)

    @property
    def has_values(self) -> bool:
        return bool((self.pairs["spent"] > 0).any())

    def per_user(self, run: RunState, ks: list[int]) -> dict[str, np.ndarray]:
        """Each metric for each user. One whom this run lacks gets its most popular items."""
        sizes, items = self.pairs.groupby("user").size(), run.ckg.items
        users, k = sizes.index, min(ks[-1], len(items))
        is_own = run.ckg.users.positions(users) >= 0
        ranking = pd.DataFrame(run.recommender.popular(k))[["item", "rank"]]
        hits, worth = np.zeros((len(users), k), dtype=bool), np.zeros((len(users), k))
        found = [self.pairs[self.pairs["user"].isin(users[~is_own])].merge(ranking)]
        if is_own.any():
            lists = map(pd.DataFrame, run.recommender.recommend(list(users[is_own]), None, k))
            found += [self.pairs.merge(table[["user", "item", "rank"]]) for table in lists]
        for table in found:
            places = users.get_indexer(table["user"]), table["rank"].to_numpy(int) - 1
            hits[places], worth[places] = True, table["spent"]
        scores = {n: x for k in ks for n, x in user_metrics(hits, sizes.to_numpy(), k).items()}
        totals = self.pairs.groupby("user")["spent"].sum().to_numpy()
        return scores | (value_recalls(worth, totals, scores, ks) if self.has_values else {})


@dataclass(frozen=True, eq=False)
class _Sessions:
    """For runs that were split by session: each later one is cut as those of a test part are."""

    runs: list[RunState]
    rows: pd.DataFrame  # the target events
    graph: CKG  # of the later events alone
    users: np.ndarray
    counts: dict[str, int]
    has_values: bool

    @classmethod
    def of(cls, runs: list[RunState], later: LaterLog, max_users: int | None) -> "_Sessions":
        runs, rows, n_seen = _unseen(runs, after_returns(later.rows)[0])
        targets = rows[has_role(rows, TARGET)]
        if targets.empty or "time" not in rows or not have_next_events(rows):
            raise DataError(
                "No session among these events is new to the runs and has a next event to find; "
                "give later sessions, with their times."
            )
        graph = assemble(Split(rows, rows[:0], rows[:0]), repeats=runs[0].ckg.repeats)
        whole = cls._task(graph, graph.items)
        task = whole.sample(cutoffs(max_users or max(len(whole.users), 1), "max_users")[0])
        counts = {
            "evaluated_users": len(task.users),
            "pairs": task.relevant[task.users].nnz,
            "skipped_users_without_history": len(graph.users) - len(whole.users),
            "skipped_seen_events": n_seen,
            "skipped_repeats": 0,
        }
        if not len(task.users):
            raise DataError("These sessions only repeat their items, which no list may hold.")
        return cls(runs, targets, graph, task.users, counts, task.values is not None)

    def per_user(self, run: RunState, ks: list[int]) -> dict[str, np.ndarray]:
        run.recommender.check_takes("users")
        task = self._task(self.graph, run.ckg.items).of_users(self.users)
        return task.per_user(run.recommender.inductive_scorer, ks)

    @staticmethod
    def _task(graph: CKG, known: Vocabulary) -> HeldOut:
        """With the items numbered as ``known`` has them, and the others after those."""
        assert graph.events
        items = Vocabulary(known.index.append(graph.items.index.difference(known.index)))
        events, nothing, _ = graph.events.with_items(items.positions(graph.items.index), len(items))
        parts, marks = EventParts(nothing, nothing, events), {BY_SESSION: True}
        held = replace(graph, items=items, train=graph.test, events=parts, provenance=marks)
        return held_out_part(held, "test")


def _unseen(runs: list[RunState], rows: pd.DataFrame) -> tuple[list[RunState], pd.DataFrame, int]:
    """The runs without those rows, the rows that no run has learned, and how many others."""
    is_seen = np.any([is_known(run.ckg, rows) for run in runs], axis=0)
    notes.dropped(is_seen.sum(), "events that a run has seen")
    rows = rows[~is_seen]
    runs = [_blind_to(rows, run) for run in runs]
    _warn_of_earlier_events(runs, rows)
    return runs, rows, int(is_seen.sum())


def _blind_to(rows: pd.DataFrame, run: RunState) -> RunState:
    """A run that holds some of ``rows`` in its test part makes its lists without that part."""
    holds_some = len(run.ckg.test) and is_known(run.ckg.unsplit(), rows).any()
    return in_stock(before(run, "test") if holds_some else run)


def _past(run: RunState, pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, whether the run has a target of the user's, and whether it has this one."""
    users, items = run.ckg.users.positions(pairs["user"]), run.ckg.items.positions(pairs["item"])
    known, is_repeat = run.recommender.audiences.targets, np.zeros(len(pairs), dtype=bool)
    if (inside := (users >= 0) & (items >= 0)).any():
        is_repeat[inside] = known[users[inside], items[inside]] > 0
    return (users >= 0) & (np.diff(known.indptr)[users] > 0), is_repeat


def _warn_of_earlier_events(runs: list[RunState], rows: pd.DataFrame) -> None:
    logs = [run.recommender.audiences.events for run in runs if "time" in rows]
    ends = [log.times.max() for log in logs if log.is_dated and log.times is not None]
    if ends and (count := (as_times(rows["time"]) < max(ends)).sum()):
        notes.warn(
            f"{count:,} of these events are older than a run's latest, so that run has seen what "
            "followed them, which may flatter its scores."
        )
