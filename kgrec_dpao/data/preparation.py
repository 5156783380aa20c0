"""From the logs as read to a split: roles, then the k-core, then the parts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.triples import ENDS
from kgrec_dpao.data.events.filters import core_ids
from kgrec_dpao.data.events.roles import RoleOptions, assign_roles
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.ids import positions_in
from kgrec_dpao.data.splits.parts import (
    Split,
    cut_at,
    cut_latest_tenth,
    keep_events,
    split_events,
    split_method,
)
from kgrec_dpao.errors import UsageError

GIVEN, BY_DATE = "given", "by date"


@dataclass(frozen=True)
class SplitOptions:
    """The flags of ``build-ckg`` that say which events are kept, and in which part."""

    method: str | None = None
    valid_from: object = None
    test_from: object = None
    repeats: bool = False
    core: int | None = None
    seed: int = 0
    roles: RoleOptions = field(default_factory=RoleOptions)

    def __post_init__(self) -> None:
        if self.method is not None:
            object.__setattr__(self, "method", split_method(self.method))
        if self.is_by_date and self.method not in (None, "temporal"):
            raise UsageError("--valid-from and --test-from make the split; leave out --split.")

    @property
    def is_by_date(self) -> bool:
        return self.valid_from is not None or self.test_from is not None

    @property
    def needs_time(self) -> bool | None:
        """None where times may be absent, but must be readable if they are there."""
        if self.is_by_date or self.method in ("temporal", "user-temporal"):
            return True
        return None if self.method == "leave-one-out" else False


class Prepared(NamedTuple):
    split: Split
    triples: pd.DataFrame  # without those of users and items outside the core
    settings: dict[str, Any]  # for the graph's provenance


def prepare(
    log: pd.DataFrame,
    held_out: Mapping[str, pd.DataFrame],
    triples: pd.DataFrame,
    options: SplitOptions,
) -> Prepared:
    """Split ``log``, or keep the split that ``held_out`` gives under "valid" and "test"."""
    _check_dates_beside(held_out, options)
    logs, rules = assign_roles({"train": log, **held_out}, options.roles)
    method = GIVEN if held_out else _method(log, options)
    # Cutting first keeps the later events from deciding who is in the core.
    if options.test_from is not None:
        logs["train"], logs["test"] = cut_at(logs["train"], options.test_from, "--test-from")
    if options.core is not None:
        logs, triples = _within_core(logs, triples, options.core)
    if options.valid_from is not None:
        logs["train"], logs["valid"] = cut_at(logs["train"], options.valid_from, "--valid-from")
    elif method == BY_DATE:
        logs["train"], logs["valid"] = cut_latest_tenth(logs["train"])

    train, seed, repeats = logs["train"], options.seed, options.repeats
    if method == GIVEN:
        split = keep_events(train, logs["test"], logs.get("valid"), seed, repeats)
    elif method == BY_DATE:
        split = Split(train, logs["valid"], logs.get("test", train[:0]))
    else:
        split = split_events(train, method, seed, repeats)
    return Prepared(split, triples, _settings(method, options) | {"event_rules": asdict(rules)})


def _check_dates_beside(held_out: Mapping[str, pd.DataFrame], options: SplitOptions) -> None:
    for part, moment in (("valid", options.valid_from), ("test", options.test_from)):
        if moment is not None and part in held_out:
            raise UsageError(
                f"The data comes with its own {part} part, which is kept; leave out --{part}-from."
            )


def _method(log: pd.DataFrame, options: SplitOptions) -> str:
    if options.is_by_date:
        return BY_DATE
    if options.method == "leave-one-out" and "time" not in log:
        notes.chose("There is no time column, so leave-one-out holds out random pairs.")
    if options.method is None and options.repeats and "time" in log:
        method = "temporal" if has_dates(log["time"]) else "leave-one-out"
        notes.chose(f"Repeats are predicted from the past, so the split is {method}.")
        return method
    return options.method or "random"


def _within_core(
    logs: Mapping[str, pd.DataFrame], triples: pd.DataFrame, k: int
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """The events and triples that name no user or item outside the k-core of the training log."""
    kept = dict(logs)
    for kind, ids in core_ids(logs["train"], k).items():
        for end in ENDS:
            outside = (triples[f"{end}_type"] == kind) & (positions_in(ids, triples[end]) < 0)
            notes.dropped(outside.sum(), f"triples of {kind}s outside the core")
            triples = triples[~outside]
        kept = {part: rows[positions_in(ids, rows[kind]) >= 0] for part, rows in kept.items()}
    for part, rows in kept.items():
        if part != "train":
            notes.dropped(len(logs[part]) - len(rows), f"{part} pairs outside the core")
    return kept, triples


def _settings(method: str, options: SplitOptions) -> dict[str, Any]:
    minimum, core = options.roles.min_rating, options.core
    moments = {"valid_from": options.valid_from, "test_from": options.test_from}
    return {
        "split": method,
        "seed": int(options.seed),  # NumPy's numbers cannot be stored as JSON
        "min_rating": None if minimum is None else float(minimum),
        "core": None if core is None else int(core),
    } | {name: str(moment) for name, moment in moments.items() if moment is not None}
