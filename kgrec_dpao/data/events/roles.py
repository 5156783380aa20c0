"""Giving each row of a log its role: target, evidence or negative.

The result is the log with two more columns, ``event`` and ``role``. A table without them holds
target events only.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.events.ratings import disliked_ratings
from kgrec_dpao.data.events.types import (
    EVIDENCE,
    GUEST,
    IGNORED,
    INTERACTION,
    LABEL_ZERO,
    LOW_RATING,
    MAX_EVENT_TYPES,
    NEGATIVE,
    RETURN,
    ROLES,
    TARGET,
    VOID,
    EventType,
)
from kgrec_dpao.data.events.undoing import after_returns, with_last_opinions
from kgrec_dpao.data.guess.words import is_about_a_list, is_good_status, meaning_of
from kgrec_dpao.data.ids import as_ids, cell_text, codes_of
from kgrec_dpao.errors import DataError, UsageError, quoted, unknown_name

NamedTypes: TypeAlias = Mapping[str, Iterable[str] | str | None]  # as the user gave them, by role

_ROW_ROLES = (*ROLES, RETURN, VOID, IGNORED)
_UNWANTED = {"dislike": NEGATIVE, "skip": NEGATIVE, "return": RETURN, "failure": VOID}
_MOST_TELLING = ("purchase", "choice", "glance")


@dataclass(frozen=True)
class EventRules:
    """How a build gave roles to its rows. The graph keeps them, for rows that come later."""

    roles: Mapping[str, str] = field(default_factory=dict)  # by the name of the event type
    min_rating: float | None = None
    is_label: bool = False  # whether the weights say yes or no, and so are no amounts
    # Of a scale whose middle is ``min_rating``. A row below it, or unrated, is an ordinary one.
    lowest_rating: float | None = None

    @classmethod
    def stored_in(cls, provenance: Mapping[str, Any]) -> Self:
        """The rules of a built graph. One of format 1 has only its minimum rating."""
        stored = provenance.get("event_rules", {"min_rating": provenance.get("min_rating")})
        if "lowest_rating" not in stored:  # format 2 had no role for returns
            roles = stored.get("roles", {})
            ignored = (name for name, role in roles.items() if role == IGNORED)
            roles = roles | {name: _unwanted_role(name, roles) or IGNORED for name in ignored}
            stored = stored | {"roles": roles}
        return cls(**stored)

    @classmethod
    def of(
        cls,
        logs: Collection[pd.DataFrame],
        named: NamedTypes,
        min_rating: float | None,
        is_published: bool,
    ) -> Self:
        """The first log decides what is guessed. A published protocol keeps low ratings."""
        main = next(iter(logs))
        lowest, minimum = disliked_ratings(main.get("rating"), min_rating, is_published)
        is_label = "weight" in main and _is_label(main["weight"])
        return cls(_roles_of_types(logs, named), minimum, is_label, lowest)

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that stand, with their roles."""
        return after_returns(with_last_opinions(self.with_roles(rows)))[0]

    def with_roles(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows with their roles, among which are ``RETURN`` and ``VOID``."""
        if self.roles or "event" in rows:
            rows = self._by_type(rows)
        if "is_void" in rows:
            rows = _with_role(rows, rows["is_void"].to_numpy() & has_role(rows, TARGET), VOID)
        if "weight" in rows and self.is_label and _is_label(rows["weight"]):
            refused = (rows["weight"] == 0).to_numpy() & has_role(rows, TARGET)
            rows = _as_negatives(rows.drop(columns="weight"), refused, LABEL_ZERO, "labelled 0")
        rows = _by_amount(rows)
        if self.min_rating is not None and "rating" in rows:
            rows = self._by_rating(rows, self.min_rating)
        return rows.drop(columns=["rating", "is_void"], errors="ignore")

    def _by_type(self, rows: pd.DataFrame) -> pd.DataFrame:
        targets = (name for name, role in self.roles.items() if role == TARGET)
        usual = min(targets, default=INTERACTION.name)  # for a table that names no types
        types = as_ids(typed(rows)["event"])
        if INTERACTION.name not in self.roles:
            types = as_ids(types.map(lambda name: usual if name == INTERACTION.name else name))
        names = list(types.cat.categories)
        numbers = np.array([_ROW_ROLES.index(self._role_of(name, names)) for name in names], int)
        role = pd.Categorical.from_codes(numbers[codes_of(types)], _ROW_ROLES)
        for name, count in types[role == IGNORED].value_counts().items():
            notes.dropped(count, f"events of the type {name!r}")
        return rows.assign(event=types, role=role)[role != IGNORED]

    def _role_of(self, name: str, others: list[str]) -> str:
        for known in sorted(self.roles, key=lambda known: known != name):
            if known.casefold() == name.casefold():
                return self.roles[known]
        meaning, are_statuses = meaning_of(name), _are_statuses([*self.roles, *others])
        if role := _unwanted_role(name, [*self.roles, *others]):
            return role
        if name == INTERACTION.name or (are_statuses and is_good_status(name)):
            return TARGET
        targets = {meaning_of(known) for known, role in self.roles.items() if role == TARGET}
        if meaning == "purchase" and targets <= {"purchase"}:
            return TARGET
        if not self.roles and meaning != "glance" and not is_about_a_list(name):
            raise DataError(
                f"The graph's log had no event types, so it cannot tell what {name!r} means. Build "
                f"a graph from a log that has them, or pass {option('event_col', 'none')} to take "
                "every row as a target."
            )
        role = IGNORED if are_statuses else EVIDENCE
        note = notes.chose if meaning else notes.warn
        note(f"The graph has no event type {name!r}; its rows are taken as {role}.")
        return role

    def _by_rating(self, rows: pd.DataFrame, minimum: float) -> pd.DataFrame:
        if self.lowest_rating is None and minimum > 0:
            unrated = rows["rating"].isna().to_numpy() & has_role(rows, TARGET)
            notes.dropped(unrated.sum(), "interactions without a rating")
            rows = rows[~unrated]
        lowest = -np.inf if self.lowest_rating is None else self.lowest_rating
        low = rows["rating"].between(lowest, minimum, "left").to_numpy() & has_role(rows, TARGET)
        return _as_negatives(rows, low, LOW_RATING, f"rated below {minimum:g}")


def has_role(rows: pd.DataFrame, role: str) -> np.ndarray:
    """Mark the rows that have this role."""
    if "role" not in rows:
        return np.full(len(rows), role == TARGET)
    return (rows["role"] == role).to_numpy()


def is_guest(rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows of the baskets that have no user."""
    return (rows["user"] == GUEST).to_numpy() & ("basket" in rows)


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


def _roles_of_types(logs: Collection[pd.DataFrame], named: NamedTypes) -> dict[str, str]:
    """The role of each type that the logs name: as the user said, else guessed from its name."""
    found = [list(as_ids(rows["event"]).cat.categories) for rows in logs if "event" in rows]
    names = list(dict.fromkeys(name for own in found for name in own))
    limits.check_limit("The column of event types", len(names), MAX_EVENT_TYPES, "event types")
    given: dict[str, str] = {}
    for role, words in named.items():
        for name in _resolve(words, names, option(f"{role}_events")):
            if given.setdefault(name, role) != role:
                raise UsageError(f"The event type {name!r} has two roles; give it one.")
    if not names:
        return {}

    roles = {name: guess for name in names if (guess := _unwanted_role(name, names))} | given
    other = IGNORED if _are_statuses(names) else EVIDENCE
    if TARGET not in given.values():
        rest = [name for name in found[0] if name not in roles]
        roles |= dict.fromkeys(_likely_targets(rest, names, other), TARGET)
    roles = dict.fromkeys(names, other) | roles
    shown = ", ".join(f"{name!r} as {role}" for name, role in roles.items())
    flags = ", ".join(option(f"{role}_events") for role in (*ROLES, IGNORED))
    notes.chose(f"Event types: {shown}. Choose with {flags}.")
    return roles


def _likely_targets(candidates: list[str], names: list[str], other_role: str) -> list[str]:
    """The types that say most about taste. An unknown word is one only if it stands alone."""
    best = next((m for m in _MOST_TELLING if m in {*map(meaning_of, candidates)}), None)
    targets = [name for name in candidates if best and meaning_of(name) == best]
    if _are_statuses(names):
        targets, best = [*filter(is_good_status, candidates)], None
    targets += [name for name in candidates if name == INTERACTION.name]
    if not targets and len(candidates) == len(names) == 1:
        return candidates
    if not targets:
        raise DataError(
            f"None of the event types ({quoted(names)}) is known as one to "
            f"predict; name those that are with {option('target_events')}, or pass "
            f"{option('event_col', 'none')} if the column holds no event types."
        )
    unknown = [name for name in candidates if name not in targets and not meaning_of(name)]
    if unknown and best != "purchase":
        notes.warn(
            f"The event types {quoted(unknown)} are unknown words, and so are "
            f"taken as {other_role}; name those to predict with {option('target_events')}."
        )
    return targets


def _resolve(given: Iterable[str] | str | None, names: list[str], flag: str) -> list[str]:
    """The types that a flag's values mean, in any case. A value may list several with commas."""
    values = [given] if isinstance(given, str | int) else list(given or ())
    if values and not names:
        raise UsageError(
            f"{flag} needs a column of event types; name it with {option('event_col')}."
        )
    resolved = []
    for value in map(cell_text, values):
        for word in [value] if value in names else map(str.strip, value.split(",")):
            alike = [name for name in names if name.casefold() == word.casefold()]
            if not alike:
                raise UsageError(unknown_name("event type", word, names))
            resolved += alike
    return resolved


def _are_statuses(names: Collection[str]) -> bool:
    """Whether each row is an order, of which these say how it ended."""
    actions = (name for name in names if meaning_of(name) in _MOST_TELLING)
    return any(map(is_good_status, names)) and all(map(is_good_status, actions))


def _unwanted_role(name: str, names: Collection[str]) -> str | None:
    """As a status, "refunded" is said of the row's own order, and returns nothing else."""
    role = _UNWANTED.get(meaning_of(name) or "")
    return VOID if role == RETURN and _are_statuses(names) else role


def _is_label(weights: pd.Series) -> bool:
    return bool(weights.dropna().isin([0, 1]).all())


def typed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the columns ``event`` and ``role``."""
    if "event" in rows:
        return rows
    zeros = np.zeros(len(rows), dtype=np.int8)
    return rows.assign(
        event=pd.Categorical.from_codes(zeros, [INTERACTION.name]),
        role=pd.Categorical.from_codes(zeros, _ROW_ROLES),
    )


def _with_role(rows: pd.DataFrame, marked: np.ndarray, role: str) -> pd.DataFrame:
    if not marked.any():
        return rows
    rows = typed(rows)
    return rows.assign(role=rows["role"].mask(marked, role))


def _by_amount(rows: pd.DataFrame) -> pd.DataFrame:
    """A negative quantity or value is a return. A view needs no quantity, so its 0 says nothing."""
    amounts = {name: rows[name].astype(np.float32) for name in ("weight", "value") if name in rows}
    for amount in amounts.values():
        is_positive = has_role(rows, TARGET) | has_role(rows, EVIDENCE)
        rows = _with_role(rows, (amount < 0).to_numpy() & is_positive, RETURN)
    rows = rows.assign(**{name: amount.abs() for name, amount in amounts.items()})
    if "weight" not in rows:
        return rows
    weights = rows["weight"]
    is_empty = (weights == 0).to_numpy() & has_role(rows, TARGET)
    notes.dropped(is_empty.sum(), "rows with a quantity or weight of 0")
    return rows.assign(weight=weights.where((weights > 0) & np.isfinite(weights), 1))[~is_empty]


def _as_negatives(rows: pd.DataFrame, marked: np.ndarray, name: str, what: str) -> pd.DataFrame:
    if not marked.any():
        return rows
    notes.chose(
        f"The {marked.sum():,} rows {what} are negatives: the item is not recommended to that user."
    )
    rows = _with_role(rows, marked, NEGATIVE)
    types = rows["event"].cat.set_categories(rows["event"].cat.categories.union([name]))
    return rows.assign(event=types.mask(marked, name))
