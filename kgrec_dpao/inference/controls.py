"""What a request may ask of a list, in the one form that Python, the commands and HTTP share.

A new control is a field of ``ListControls``, which ``rules.RuleBook`` turns into a step of
``ListRules``. Every kind of list then has it.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.inference.attributes import Condition
from kgrec_dpao.inference.ids import Ids, as_id, as_id_list

# The same items for everyone, or each user's own: as a mapping, or a table of users and items.
ItemSelection: TypeAlias = Ids | Mapping[Any, Ids] | pd.DataFrame
Where: TypeAlias = Mapping[str, Ids] | Iterable[str] | str
Numbered: TypeAlias = Mapping[str, float] | Iterable[str] | str  # {"brand": 2}, or "brand=2"

FOR_YOU, BUY_AGAIN, NEW_FOR_YOU = OWN_PLACEMENTS = "for-you", "buy-again", "new-for-you"
CART, SIMILAR, TOGETHER = "cart", "similar", "together"
_PLACEMENTS = (*OWN_PLACEMENTS, CART, SIMILAR, TOGETHER)
_ACTIONS = ("ban", "where", "boost", "pin", "reserve", "rest_after")
_RULE_KEYS = (*_ACTIONS, "name", "start", "end", "placements")
_LARGEST_FACTOR = 1e9
# The first "=" ends the operator, so a value may hold any character.
_CONDITION = re.compile(r"([^=]*?)([!<>]?=)(.*)|(.*)([<>])(.*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class ListControls:
    """Which items a list may hold, and how it is put together. ``Run.recommend`` explains each.

    >>> controls = ListControls(where=["price<20", "genre=Drama", "genre=War"], max_per="brand=2")
    >>> [tuple(condition) for condition in controls.conditions]
    [('price', '<', ('20',)), ('genre', '=', ('Drama', 'War'))]
    >>> controls.caps
    {'brand': 2}
    """

    only: ItemSelection | None = None
    never: ItemSelection | None = None
    where: Where | None = None
    include_seen: bool | None = None  # None follows the graph: with repeats, seen items are listed
    max_per: Numbered | None = None
    diversity: float = 0.0
    offset: int = 0
    placement: str = FOR_YOU
    boost: Numbered | None = None
    pin: Numbered | None = None
    reserve: Numbered | None = None
    rest_after: int | None = None
    # How often each user was shown each item. Only ``get`` is called, and only for resting.
    shown: Mapping[str, Mapping[str, int]] | None = None
    rules: str | os.PathLike[str] | tuple[Rule, ...] | None = None  # a file, or ``read_rules``'s
    reasons: bool = False
    allow_unknown: bool = False
    # The same, parsed:
    conditions: list[Condition] = field(init=False, repr=False)
    caps: dict[str, int] = field(init=False, repr=False)
    boosts: list[tuple[Condition | str, float]] = field(init=False, repr=False)
    places: list[tuple[Condition | str, int]] = field(init=False, repr=False)  # a pin has an id
    standing: tuple[Rule, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.diversity, Real) or not 0 <= float(self.diversity) <= 1:
            raise UsageError(f"diversity must be a number from 0 to 1, not {self.diversity!r}.")
        if self.include_seen not in (None, True, False):
            raise UsageError(f"include_seen must be True or False, not {self.include_seen!r}.")
        if self.placement not in OWN_PLACEMENTS:
            raise UsageError(unknown_name("placement", str(self.placement), OWN_PLACEMENTS))
        if self.include_seen not in (None, self.lists_seen):
            raise UsageError(f"{self.placement} itself decides whether seen items are listed.")
        _whole(self.offset, option("offset"), least=0)
        if self.rest_after is not None:
            _whole(self.rest_after, option("rest_after"))
        caps: dict[str, int] = {}
        for relation, count in _numbered(self.max_per, "=", "RELATION=COUNT", "brand=2"):
            count, name = _whole(count, f"The cap on {relation!r}"), relation.casefold()
            caps[name] = min(count, caps.get(name, 1 << 31))
        pins = _numbered(self.pin, "@", "ID@RANK", "SKU-101@1")
        reserved = _numbered(self.reserve, "@", "CONDITION@RANK", "brand=Acme@3")
        boosts = _numbered(self.boost, ":", "RELATION=VALUE:FACTOR", "brand=Acme:2")
        rules = read_rules(self.rules) if isinstance(self.rules, str | os.PathLike) else self.rules
        if not all(isinstance(rule, Rule) for rule in rules or ()):
            raise UsageError(f"{option('rules')} takes the path of a TOML file.")
        vars(self).update(
            conditions=_conditions(self.where),
            caps=caps,
            boosts=[_boost(*pair) for pair in boosts],
            places=[(item, _whole(rank, "A pin's rank")) for item, rank in pins]
            + [(_conditions(text)[0], _whole(rank, "A place's rank")) for text, rank in reserved],
            standing=tuple(rules or ()),
        )

    @property
    def lists_seen(self) -> bool | None:
        """``include_seen``, where the placement leaves it open."""
        return {BUY_AGAIN: True, NEW_FOR_YOU: False}.get(self.placement, self.include_seen)


class Rule(NamedTuple):
    """Controls that hold for a time. ``start`` and ``end`` are Unix seconds."""

    name: str
    controls: ListControls
    start: float
    end: float
    placements: tuple[str, ...]

    @property
    def actions(self) -> dict[str, Any]:
        """As its file has them."""
        given = {key: getattr(self.controls, "never" if key == "ban" else key) for key in _ACTIONS}
        return {key: value for key, value in given.items() if value}


def read_rules(path: str | os.PathLike[str]) -> tuple[Rule, ...]:
    """The ``[[rule]]`` tables of a TOML file."""
    try:
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read as a TOML file of rules: {error}.") from error
    tables = content.pop("rule", [])
    if content or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise DataError(f"{path}: start each rule with the line [[rule]].")
    rules = []
    for number, table in enumerate(tables, 1):
        name = f"{Path(path).name}, rule {table.get('name', number)!r}"
        try:
            rules.append(_rule(name, table))
        except UsageError as error:
            raise DataError(f"{name}: {error}") from error
    return tuple(rules)


def _rule(name: str, table: dict[str, Any]) -> Rule:
    placements = as_id_list(table.get("placements", _PLACEMENTS))
    for kind, given, known in (("key", table, _RULE_KEYS), ("placement", placements, _PLACEMENTS)):
        if unknown := [word for word in given if word not in known]:
            raise UsageError(unknown_name(kind, unknown[0], known))
    if not (actions := {key: table[key] for key in _ACTIONS if key in table}):
        raise UsageError(f"It does nothing; give it one of {', '.join(_ACTIONS)}.")
    start = _seconds(table["start"], time.min) if "start" in table else -float("inf")
    end = _seconds(table["end"], time.max) if "end" in table else float("inf")
    if end < start:
        raise UsageError("It ends before it starts.")
    banned = as_id_list(actions.pop("ban", ()))
    return Rule(name, ListControls(never=banned, **actions), start, end, tuple(placements))


def _seconds(moment: object, of_day: time) -> float:
    """A time without a zone is this machine's."""
    try:
        if isinstance(moment, str):
            moment = (date if len(moment) <= len("2024-01-31") else datetime).fromisoformat(moment)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, of_day)  # type: ignore[arg-type]
        return moment.replace(year=min(moment.year, 9996)).timestamp()  # 9999-12-31 overflows
    except (TypeError, ValueError):
        raise UsageError(f"Write {moment} as 2024-01-31 or 2024-01-31T09:00:00+01:00.") from None


def _conditions(where: Where | None) -> list[Condition]:
    if where is None:
        return []
    if isinstance(where, Mapping):
        return [
            Condition(as_id(relation).casefold(), "=", tuple(as_id_list(values)))
            for relation, values in where.items()
        ]
    conditions, alternatives = [], dict[str, list[str]]()
    for text in as_id_list(where):
        match = _CONDITION.fullmatch(text)
        if match is None:
            raise UsageError(
                f"Write {text!r} as RELATION=VALUE, such as genre=Comedy, or with one of the "
                "operators != < <= > >=, such as price<20."
            )
        relation, operator, value = (part.strip() for part in match.groups() if part is not None)
        if operator == "=":
            alternatives.setdefault(relation.casefold(), []).append(value)
        else:
            conditions.append(Condition(relation.casefold(), operator, (value,)))
    return conditions + [Condition(name, "=", (*values,)) for name, values in alternatives.items()]


def _numbered(given: Numbered | None, mark: str, form: str, example: str) -> list[tuple[str, Any]]:
    """Names with their numbers, from a mapping or from texts that have ``mark`` between them."""
    if isinstance(given, Mapping):
        return [(as_id(name), number) for name, number in given.items()]
    pairs = []
    for text in [] if given is None else as_id_list(given):
        match = re.fullmatch(rf"(.+){mark}\s*([0-9]{{1,9}}|[0-9]*\.[0-9]+)", text, re.DOTALL)
        if match is None:
            raise UsageError(f"Write {text!r} as {form}, such as {example}.")
        pairs.append((match[1].strip(), (int if match[2].isdecimal() else float)(match[2])))
    return pairs


def _whole(number: Any, what: str, least: int = 1) -> int:
    if not isinstance(number, Integral) or int(number) < least:
        raise UsageError(f"{what} must be a whole number from {least} up, not {number!r}.")
    return int(number)


def _boost(target: str, factor: Any) -> tuple[Condition | str, float]:
    if not isinstance(factor, Real) or not 1 / _LARGEST_FACTOR <= float(factor) <= _LARGEST_FACTOR:
        raise UsageError(f"A boost is a positive number such as 2 or 0.5, not {factor!r}.")
    return _conditions(target)[0] if _CONDITION.fullmatch(target) else target, float(factor)
