"""Giving each row of a log its role: target, evidence or negative.

The result is the log with two more columns, ``event`` and ``role``. A table without them holds
target events only.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.events.types import (
    EVIDENCE,
    INTERACTION,
    MAX_EVENT_TYPES,
    NEGATIVE,
    ROLES,
    TARGET,
    EventRole,
    EventType,
)
from kgrec_dpao.data.ids import as_ids, cell_text, codes_of
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.errors import DataError, UsageError, unknown_name

IGNORED = "ignored"
LOW_RATING, LABEL_ZERO = "low rating", "label 0"  # the types of the negatives that numbers mark

# Patterns of a type's name without case and punctuation.
_PURCHASES = (
    r"(product|item)?(purchased?|buy|bought|order(ed)?|transaction|sale|sold|paid|pay(ment)?"
    r"|conversion|book(ed|ing))s?(completed?|placed)?|(completed?|placed)(order|purchase)"
)
_DISLIKES = r"disliked?|thumbs?down|downvoted?|notinterested|hide|hidden|blocked?|negative"
_RETURNS = r"(order|purchase|product|item)?(return(ed)?|refund(ed)?|cancel(l?ed|lation)?)s?"
_GLANCES = (
    r"(page|product|item|detail)?(view(ed)?|click(ed)?|impression|visit|pv)s?(item|product|page)?"
)


@dataclass(frozen=True)
class RoleOptions:
    """What the user said about the events: the types of each role, and the least good rating."""

    named: Mapping[str, Iterable[str] | str | None] = field(default_factory=dict)  # by role
    min_rating: float | None = None


@dataclass(frozen=True)
class EventRules:
    """How a build gave roles to its rows. The graph keeps them, for rows that come later."""

    roles: Mapping[str, str] = field(default_factory=dict)  # by the name of the event type
    min_rating: float | None = None
    is_label: bool = False  # whether the weights say yes or no, and so are no amounts

    @classmethod
    def stored_in(cls, provenance: Mapping[str, Any]) -> Self:
        """The rules of a built graph. One of format 1 has only its minimum rating."""
        return cls(**provenance.get("event_rules", {"min_rating": provenance.get("min_rating")}))

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows with their roles, less the returns and the ignored types."""
        targets = (name for name, role in self.roles.items() if role == TARGET)
        rows = _by_type(rows, self._role_of, usual_type=min(targets, default=INTERACTION.name))
        if "weight" in rows:
            is_label = self.is_label and _is_label(rows["weight"])
            rows = _by_label(rows) if is_label else _by_quantity(rows)
        if self.min_rating is not None and "rating" in rows:
            rows = _by_rating(rows, self.min_rating)
        return rows.drop(columns="rating", errors="ignore")

    def _role_of(self, name: str) -> str:
        for known in sorted(self.roles, key=lambda known: known != name):
            if known.casefold() == name.casefold():
                return self.roles[known]
        role = _unwanted_role(name) or (EVIDENCE if self.roles else TARGET)
        if self.roles:
            notes.warn(f"The graph has no event type {name!r}; its rows are taken as {role}.")
        return role


def assign_roles(
    logs: Mapping[str, pd.DataFrame], options: RoleOptions
) -> tuple[dict[str, pd.DataFrame], EventRules]:
    """Each log with its roles, and the rules for them. The first log decides what is guessed."""
    main = next(iter(logs.values()))
    roles = _roles_of_types(logs.values(), options.named)
    minimum = None if options.min_rating is None else float(options.min_rating)
    if minimum is None and "rating" in main and _is_yes_or_no(main["rating"]):
        minimum = 1.0
        notes.chose("The ratings are yes or no, so only 1 is a yes. --min-rating overrides this.")
    elif minimum is not None and len(main) and not (main["rating"] >= minimum).any():
        raise DataError(
            f"No rating reaches {minimum:g}; the highest is {main['rating'].max():g}. "
            "Lower --min-rating."
        )
    rules = EventRules(roles, minimum, "weight" in main and _is_label(main["weight"]))
    for part, rows in logs.items():
        if options.min_rating is not None and "rating" not in rows:
            notes.warn(f"The {part} table has no ratings, so --min-rating keeps all of it.")
    assigned = {p: _with_times_like(rules.apply(rows), main, p) for p, rows in logs.items()}
    return assigned, rules


def has_role(rows: pd.DataFrame, role: EventRole) -> np.ndarray:
    """Mark the rows that have this role."""
    if "role" not in rows:
        return np.full(len(rows), role == TARGET)
    return (rows["role"] == role).to_numpy()


def types_of_rows(rows: pd.DataFrame) -> tuple[list[EventType], np.ndarray]:
    """The distinct types in ``rows``, and each row's position among them."""
    if "event" not in rows and "role" not in rows:
        return [INTERACTION][: len(rows)], np.zeros(len(rows), dtype=np.uint8)
    names = as_ids(rows["event" if "event" in rows else "role"])
    keys = codes_of(names) * len(ROLES)
    for number, role in enumerate(ROLES):
        keys[has_role(rows, role)] += number
    codes, distinct = pd.factorize(keys)
    spellings = names.cat.categories
    kinds = [EventType(spellings[key // len(ROLES)], ROLES[key % len(ROLES)]) for key in distinct]
    return kinds, codes


def as_times(times: pd.Series) -> np.ndarray:
    """A column of times as ``datetime64`` in UTC, int64 or float64."""
    if pd.api.types.is_datetime64_any_dtype(times):
        return (times.dt.tz_convert(None) if times.dt.tz else times).to_numpy()
    if pd.api.types.is_numeric_dtype(times):
        return times.to_numpy(np.int64 if pd.api.types.is_integer_dtype(times) else np.float64)
    return pd.factorize(times, sort=True)[0]


def _roles_of_types(
    logs: Collection[pd.DataFrame], named: Mapping[str, Iterable[str] | str | None]
) -> dict[str, str]:
    """The role of each type that the logs name: as the user said, else guessed from its name."""
    found = [list(as_ids(rows["event"]).cat.categories) for rows in logs if "event" in rows]
    names = list(dict.fromkeys(name for own in found for name in own))
    limits.check_limit("The column of event types", len(names), MAX_EVENT_TYPES, "event types")
    given: dict[str, str] = {}
    for role, typed in named.items():
        for name in _resolve(typed, names, f"--{role}-event"):
            if given.setdefault(name, role) != role:
                raise UsageError(f"The event type {name!r} has two roles; give it one.")
    if not names:
        return {}

    guessed = {name: guess for name in names if (guess := _unwanted_role(name))}
    rest = [name for name in found[0] if name not in guessed | given]
    if TARGET not in given.values():
        purchases = [name for name in rest if _fits(name, _PURCHASES)]
        deliberate = [name for name in rest if not _fits(name, _GLANCES)]
        guessed |= dict.fromkeys(purchases or deliberate or rest, TARGET)
    roles = dict.fromkeys(names, EVIDENCE) | guessed | given
    if TARGET not in roles.values():
        raise DataError(
            f"None of the event types ({', '.join(names)}) is one to predict; name one with "
            "--target-event."
        )
    shown = ", ".join(f"{name!r} as {role}" for name, role in roles.items())
    notes.chose(
        f"Event types: {shown}. Choose with --target-event, --evidence-event, --negative-event "
        "and --ignored-event."
    )
    return roles


def _resolve(typed: Iterable[str] | str | None, names: list[str], flag: str) -> list[str]:
    """The types that a flag's values mean, in any case. A value may list several with commas."""
    values = [typed] if isinstance(typed, str | int) else list(typed or ())
    if values and not names:
        raise UsageError(f"{flag} needs a column of event types; name it with --event-col.")
    resolved = []
    for value in map(cell_text, values):
        for word in [value] if value in names else map(str.strip, value.split(",")):
            alike = [name for name in names if name.casefold() == word.casefold()]
            if not alike:
                raise UsageError(unknown_name("event type", word, names))
            resolved += alike
    return resolved


def _unwanted_role(name: str) -> str | None:
    return NEGATIVE if _fits(name, _DISLIKES) else IGNORED if _fits(name, _RETURNS) else None


def _is_label(weights: pd.Series) -> bool:
    return bool(weights.dropna().isin([0, 1]).all())


def _fits(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, name_key(name)) is not None


def _is_yes_or_no(ratings: pd.Series) -> bool:
    return ratings.max() == 1 and ratings.min() < 1 and ratings.dropna().isin([-1, 0, 1]).all()


def _by_type(rows: pd.DataFrame, role_of: Callable[[str], str], usual_type: str) -> pd.DataFrame:
    if "event" not in rows:
        return rows if usual_type == INTERACTION.name else _all_of_type(rows, usual_type)
    types = as_ids(rows["event"])
    choices = [*ROLES, IGNORED]
    numbers = np.array([choices.index(role_of(name)) for name in types.cat.categories], np.int8)
    of_rows = numbers[codes_of(types)]
    ignored = of_rows == choices.index(IGNORED)
    for name, count in types[ignored].value_counts().items():
        notes.dropped(count, f"events of the type {name!r}")
    role = pd.Categorical.from_codes(of_rows[~ignored], ROLES)
    return rows.assign(event=types)[~ignored].assign(role=role)


def _all_of_type(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    zeros = np.zeros(len(rows), dtype=np.int8)
    return rows.assign(
        event=pd.Categorical.from_codes(zeros, [name]), role=pd.Categorical.from_codes(zeros, ROLES)
    )


def _by_label(rows: pd.DataFrame) -> pd.DataFrame:
    refused = (rows["weight"] == 0).to_numpy() & has_role(rows, TARGET)
    return _as_negatives(rows.drop(columns="weight"), refused, LABEL_ZERO, "rows labelled 0")


def _by_quantity(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the returns. A view or a dislike needs no quantity, so its 0 means nothing."""
    weights = rows["weight"].to_numpy(np.float32, na_value=np.nan)
    returned, empty = weights < 0, (weights == 0) & has_role(rows, TARGET)
    returned &= ~has_role(rows, NEGATIVE)
    if returned.any():
        notes.dropped(returned.sum(), "returns (a negative quantity or weight)", logging.WARNING)
    notes.dropped(empty.sum(), "rows with a quantity or weight of 0")
    weights = np.where((weights > 0) & np.isfinite(weights), weights, np.float32(1))
    return rows.assign(weight=weights)[~(returned | empty)]


def _by_rating(rows: pd.DataFrame, minimum: float) -> pd.DataFrame:
    unrated = rows["rating"].isna().to_numpy() & has_role(rows, TARGET)
    notes.dropped(unrated.sum(), "interactions without a rating")
    rows = rows[~unrated]
    low = (rows["rating"] < minimum).to_numpy() & has_role(rows, TARGET)
    return _as_negatives(rows, low, LOW_RATING, f"interactions rated below {minimum:g}")


def _as_negatives(rows: pd.DataFrame, marked: np.ndarray, name: str, what: str) -> pd.DataFrame:
    if not marked.any():
        return rows
    notes.dropped(marked.sum(), what)
    notes.chose(f"The {what} are negatives: the item is never recommended to that user.")
    rows = rows if "event" in rows else _all_of_type(rows, INTERACTION.name)
    types = rows["event"].cat.set_categories(rows["event"].cat.categories.union([name]))
    return rows.assign(event=types.mask(marked, name), role=rows["role"].mask(marked, NEGATIVE))


def _with_times_like(rows: pd.DataFrame, main: pd.DataFrame, part: str) -> pd.DataFrame:
    """A held-out table keeps its times only if they can be compared with the main log's."""
    if "time" not in rows:
        return rows
    is_dated = pd.api.types.is_datetime64_any_dtype
    if "time" in main and is_dated(rows["time"]) == is_dated(main["time"]):
        return rows
    notes.chose(
        f"The times of the {part} table are left out: the interactions have none like them."
    )
    return rows.drop(columns="time")
