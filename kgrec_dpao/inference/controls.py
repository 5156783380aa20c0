"""What a request may ask of a list, in the one form that Python, the commands and HTTP share."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.inference.ids import Ids, as_id, as_id_list

# The same items for everyone, or each user's own: as a mapping, or a table of users and items.
ItemSelection: TypeAlias = Ids | Mapping[Any, Ids] | pd.DataFrame
Where: TypeAlias = Mapping[str, Ids] | Iterable[str] | str
Caps: TypeAlias = Mapping[str, int] | Iterable[str] | str

# The first "=" ends the operator, so a value may hold any character.
_CONDITION = re.compile(r"([^=]*?)([!<>]?=)(.*)|(.*)([<>])(.*)", re.DOTALL)


class Condition(NamedTuple):
    """A test of one attribute, such as ``price < 20``."""

    relation: str
    operator: str  # =, !=, <, <=, > or >=
    values: tuple[str, ...]  # only "=" has several, of which an item needs one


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
    max_per: Caps | None = None
    diversity: float = 0.0
    conditions: list[Condition] = field(init=False, repr=False)  # ``where``, parsed
    caps: dict[str, int] = field(init=False, repr=False)  # ``max_per``, parsed

    def __post_init__(self) -> None:
        if not isinstance(self.diversity, Real) or not 0 <= float(self.diversity) <= 1:
            raise UsageError(f"diversity must be a number from 0 to 1, not {self.diversity!r}.")
        if self.include_seen not in (None, True, False):
            raise UsageError(f"include_seen must be True or False, not {self.include_seen!r}.")
        object.__setattr__(self, "conditions", _conditions(self.where))
        object.__setattr__(self, "caps", _caps(self.max_per))

    @property
    def is_plain(self) -> bool:
        """Whether the list is the model's own, with nothing filtered or reordered."""
        excludes_nothing = self.never is None or (isinstance(self.never, list) and not self.never)
        is_unfiltered = self.only is None and excludes_nothing and self.include_seen is None
        return is_unfiltered and not (self.conditions or self.caps or self.diversity)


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


def _caps(max_per: Caps | None) -> dict[str, int]:
    if max_per is None:
        return {}
    caps: dict[str, int] = {}
    pairs = max_per.items() if isinstance(max_per, Mapping) else map(_cap, as_id_list(max_per))
    for relation, count in pairs:
        if not isinstance(count, Integral) or int(count) < 1:
            raise UsageError(
                f"The cap on {relation!r} must be a whole number from 1 up, not {count!r}."
            )
        name = as_id(relation).casefold()
        caps[name] = min(int(count), caps.get(name, 1 << 31))
    return caps


def _cap(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)=\s*([0-9]{1,9})", text)
    if match is None:
        raise UsageError(f"Write the cap {text!r} as RELATION=COUNT, such as brand=2.")
    return match[1], int(match[2])
