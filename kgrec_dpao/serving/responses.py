"""The answers' types, for the OpenAPI document. The tests check real answers against them."""

from datetime import datetime
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.inference.histories import PastEvent


class Error(TypedDict):
    """What is wrong with the request, and what to do."""

    error: str


class _Ranked(TypedDict):
    rank: int
    score: float
    reason: NotRequired[str]


class RankedItem(_Ranked):
    """``label`` is there where items have titles, and ``promoted`` where a rule promotes any.

    ``source`` is there for a history, a cart, an unknown user and complements.
    """

    item: str
    label: NotRequired[str]
    promoted: NotRequired[bool]
    source: NotRequired[Literal["model", "baskets", "popular"]]


class Recommendation(RankedItem):
    user: str
    arm: NotRequired[str]


class RankedUser(_Ranked):
    user: str


class Stored(TypedDict):
    """How many of the events or items are on the disk."""

    stored: int
    warnings: list[str]


class _Listed(TypedDict):
    """In an experiment, an answer has its ``id``, and the ``arm`` of its one user."""

    warnings: list[str]
    id: NotRequired[str]
    arm: NotRequired[str]


class Audience(TypedDict):
    users: list[RankedUser]
    warnings: list[str]


class Complements(_Listed):
    together: list[RankedItem]


class Recommendations(_Listed):
    recommendations: list[Recommendation]


class SimilarItems(_Listed):
    similar: list[RankedItem]


class PopularItems(_Listed):
    popular: list[RankedItem]


class ScoredPair(TypedDict):
    """The score is null if the user or the item is unknown."""

    user: str
    item: str
    score: float | None


class Scores(TypedDict):
    scores: list[ScoredPair]
    warnings: list[str]


class History(TypedDict):
    history: list[PastEvent]
    total: int


class NamedItem(TypedDict):
    """The label is the title, or else the id."""

    item: str
    label: str


class FoundItem(NamedItem):
    """``exact`` says whether the text is its id or its whole title."""

    exact: bool


class Items(TypedDict):
    items: list[FoundItem]


class Item(NamedItem):
    attributes: dict[str, list[str]]


class User(TypedDict):
    user: str


class Users(TypedDict):
    users: list[User]


class Attribute(TypedDict):
    """A relation with its commonest values. A numeric one has a range, of numbers or of dates."""

    relation: str
    numeric: bool
    values: list[str]
    min: NotRequired[float | str]
    max: NotRequired[float | str]


class Attributes(TypedDict):
    attributes: list[Attribute]


class StandingRule(TypedDict):
    """``actions`` has what it does, under the keys of the file."""

    name: str
    start: datetime | None
    end: datetime | None
    in_force: bool
    placements: list[str]
    actions: dict[str, Any]


class Rules(TypedDict):
    rules: list[StandingRule]


class Health(TypedDict):
    """``run`` is its folder's name, and ``swap_error`` says why a newer run there was refused."""

    status: Literal["ok"]
    run: str | None
    run_id: str | None
    saved_at: datetime | None
    backbone: str
    dataset: str | None
    final: bool
    users: int
    items: int
    index_recall: float | None
    swap_error: str | None
    store_error: str | None
    rules_error: str | None
