"""``experiment``: what the users of each arm clicked, bought and spent."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from kgrec_dpao.caller import option
from kgrec_dpao.data.events.types import EVIDENCE, RETURN, TARGET
from kgrec_dpao.data.guess.words import is_about_a_list, meaning_of
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.sequential import split_p, unpaired_test
from kgrec_dpao.evaluation.significance import FEWEST_USERS, Outcome
from kgrec_dpao.live.places import latest_store
from kgrec_dpao.live.store import ENTRANTS, EVENTS, EXPERIMENTS, Store
from kgrec_dpao.printable import counted
from kgrec_dpao.reports.verdicts import Verdict, listed
from kgrec_dpao.storage import PathLike

if TYPE_CHECKING:
    from kgrec_dpao.reports.page import Page

METRICS = ("clicks", "purchases", "revenue")
_SPLIT_LEVEL = 0.001  # a false alarm voids the whole experiment, and a true fault is seldom subtle
Row = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Experiment:
    """``arms`` has each arm's users, its means, and as ``differences`` its gaps to the first arm.

    ``metric`` is what the verdict goes by: revenue, or else purchases, or else clicks.
    """

    name: str
    arms: list[Row]
    metric: str
    split_p: float

    @property
    def is_split_as_set(self) -> bool:
        return self.split_p >= _SPLIT_LEVEL

    @property
    def verdict(self) -> Verdict:
        """Its ``answer`` is the arm to ship, if there is one yet."""
        control, *others = self.arms
        total = sum(arm["users"] for arm in self.arms)
        shares = listed(f"{arm['users']:,} in {arm['name']}" for arm in self.arms)
        if not self.is_split_as_set:
            return Verdict(
                "No verdict: the users are not split as set.",
                f"There are {shares}. Check that every host has the same arms, and that no arm "
                "fails requests or loses its answers to a cache.",
            )
        gaps = {arm["name"]: arm["differences"][self.metric] for arm in others}
        outcomes = {gap["outcome"] for gap in gaps.values()}
        if Outcome.BETTER in outcomes:
            answer = max(gaps, key=lambda name: (gaps[name]["sign"], gaps[name]["mean"]))
            decision = f"Ship {answer}."
        elif Outcome.TOO_FEW_USERS in outcomes:
            answer, decision = None, "Keep the experiment running."
        else:
            answer, decision = control["name"], f"Keep {control['name']}."
        findings = " ".join(f"For {name}: {_finding(gap)}." for name, gap in gaps.items())
        details = [f"The split is as set: {shares}."] * bool(total)
        if min(arm["users"] for arm in self.arms) < FEWEST_USERS:
            details.append(f"A verdict needs at least {FEWEST_USERS} users in each arm.")
        confidence = f"This goes by {self.metric} per user, against {control['name']}. {findings}"
        return Verdict(decision, confidence, tuple(details), answer)

    def record(self) -> Row:
        """As JSON values."""
        split = {"as_set": self.is_split_as_set, "p": self.split_p}
        own = {"experiment": self.name, "metric": self.metric, "arms": self.arms, "split": split}
        return own | self.verdict.record()

    def means(self) -> list[list[str]]:
        """A header, and a line for each arm."""
        total = max(sum(arm["users"] for arm in self.arms), 1)
        return [["Arm", "Users", "Share", "As set", *(f"{x.title()} each" for x in METRICS)]] + [
            [arm["name"], f"{arm['users']:,}", f"{arm['users'] / total:.1%}", f"{arm['share']:.1%}"]
            + [f"{arm[metric]:,.3f}" for metric in METRICS]
            for arm in self.arms
        ]

    def gaps(self) -> dict[str, Row]:
        """By arm and metric, but for a metric without any event."""
        return {
            f"{arm['name']}, {metric}": gap
            for arm in self.arms[1:]
            for metric, gap in arm["differences"].items()
            if any(other[metric] for other in self.arms)
        }

    def findings(self) -> list[list[str]]:
        return [[name, _finding(gap)] for name, gap in self.gaps().items()]

    def report(self, path: PathLike | None = None, force: bool = False) -> Page:
        """The page, which names no user. Given ``path``, it is also saved there as HTML."""
        from kgrec_dpao.reports.figures import relative_gaps  # needs Matplotlib
        from kgrec_dpao.reports.page import Page, Table

        (header, *means), title = self.means(), f"Against {self.arms[0]['name']}"
        counting = (
            "Means over all of an arm's users, from the first list that each was shown, and with "
            "returns taken off. “As set” is the share of the users that the arm should have."
        )
        parts: list[Any] = [Table("Per user", header, means, counting)]
        if self.is_split_as_set and self.gaps():
            looking = "The intervals hold together, however often you look."
            parts += relative_gaps(self.gaps(), title, "Change per user", looking)
            reading = (
                "A gap per user, its 95% interval, and its relative size. “No difference” means "
                "that the interval lies within 2%. With too few users to tell, it covers both 0 "
                "and a larger gap."
            )
            parts.append(Table("Differences", ["Arm", "Finding"], self.findings(), reading))
        users = counted(sum(arm["users"] for arm in self.arms), "user")
        names = listed(arm["name"] for arm in self.arms)
        page = Page(f"An experiment with {names}, on {users}", self.verdict.lines, parts, "")
        if path is not None:
            page.write_html(Path(path), force)
        return page

    def __repr__(self) -> str:
        return str(self.verdict)


def experiment(store: PathLike, name: str | None = None) -> Experiment:
    """Compare the arms of a server by their users' clicks, purchases and revenue.

    Args:
        store: The server's store, as a file or a URL; or the folder of the run that it serves.
        name: Which of the store's experiments; by default, the one that was started last.

    >>> import kgrec_dpao as kg
    >>> try:
    ...     print(kg.experiment("runs/live.store.sqlite").verdict)
    ... except kg.KgrecError as error:
    ...     print(error)
    The store ... does not exist; check the path.
    """
    address = latest_store(Path(store)) if Path(store).is_dir() else store
    if address is None:
        raise DataError(f"{store} has no store; give the one that the server wrote.")
    with closing(Store(address)) as opened:
        started = opened.rows(EXPERIMENTS.select().order_by(EXPERIMENTS.c.started))
        if not (known := {row.name: dict(row.arms) for row in started}):
            raise DataError(f"{opened.address} has no experiment; serve with {option('arm')}.")
        if (name := name or started[-1].name) not in known:
            raise UsageError(unknown_name("experiment", name, known))
        totals, counts = _totals(opened, name)
    shares = known[name]
    groups = [totals[totals["arm"] == arm] for arm in shares]
    measured = [metric for metric in METRICS if counts[metric]] or ["purchases"]
    arms: list[Row] = []
    for (arm, share), group in zip(shares.items(), groups, strict=True):
        means = {metric: float(group[metric].sum() / max(len(group), 1)) for metric in METRICS}
        arms.append({"name": arm, "share": share, "users": len(group), **means, "differences": {}})
        for metric in METRICS if len(arms) > 1 else ():
            pair = group[metric].to_numpy(), groups[0][metric].to_numpy()
            gap = unpaired_test(*pair, counts[metric], len(measured) * (len(shares) - 1))
            arms[-1]["differences"][metric] = gap.record()
    return Experiment(name, arms, measured[-1], split_p([*map(len, groups)], [*shares.values()]))


def _totals(store: Store, name: str) -> tuple[pd.DataFrame, dict[str, int]]:
    """Each user's arm and totals since their first answer, and each metric's number of events."""
    user, event = ENTRANTS.c, EVENTS.c
    counts = (event.user_id == user.user_id) & (event.experiment == name)
    keys = user.user_id, user.arm, event.type, event.role
    query = (
        sa.select(*keys, sa.func.count(event.number), sa.func.sum(sa.func.abs(event.value)))
        .outerjoin(EVENTS, counts & (event.arrived >= user.arrived))
        .where(user.experiment == name)
    )
    columns = ["user", "arm", "type", "role", "count", "value"]
    rows = pd.DataFrame(store.rows(query.group_by(*keys)), columns=columns)
    kinds = zip(rows["type"].fillna(""), rows["role"], strict=True)
    effects = np.array([_effects(*kind) for kind in kinds]).reshape(-1, 2).T
    count, value = rows["count"].to_numpy(float), rows["value"].astype(float).fillna(0).to_numpy()
    gains = pd.DataFrame(
        {
            "clicks": effects[0] * count,
            "purchases": effects[1] * count,
            "revenue": effects[1] * value,
        }
    )
    totals = gains.groupby([rows["user"], rows["arm"]]).sum()
    # A refund of what was bought before the experiment is no arm's doing.
    events = {metric: int(count[gains[metric] != 0].sum()) for metric in METRICS}
    return totals.clip(lower=0).reset_index(), events


@cache
def _effects(name: str, role: str | None) -> tuple[int, int]:
    """What one event adds to the clicks, and to the purchases."""
    meaning = meaning_of(name)
    if role == RETURN:
        return 0, -(meaning != "glance" and not is_about_a_list(name))
    if meaning == "glance":
        return int("impression" not in name.lower()), 0
    return 0, int(role == TARGET or (meaning == "purchase" and role == EVIDENCE))


def _finding(gap: Row) -> str:
    """Such as "better (+0.412 ± 0.205, +8.1%)"."""
    margin = "" if gap["margin"] is None else f" ± {gap['margin']:,.3f}"
    relative = "" if gap["relative"] is None else f", {gap['relative']:+.1%}"
    return f"{gap['outcome']} ({gap['mean']:+,.3f}{margin}{relative})"
