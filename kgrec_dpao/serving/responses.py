"""The answers' types, for the OpenAPI document. The tests check real answers against them."""

from datetime import datetime
from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.inference.histories import PastEvent


class Error(TypedDict):
    """What is wrong with the request, and what to do."""

    error: str


class RankedItem(TypedDict):
    """``label`` is there where items have titles."""

    item: str
    rank: int
    score: float
    label: NotRequired[str]


class Recommendation(RankedItem):
    """``source`` is there for a history, and says whether it had a usable item."""

    user: str
    source: NotRequired[Literal["model", "popular"]]


class Recommendations(TypedDict):
    recommendations: list[Recommendation]
    warnings: list[str]


class SimilarItems(TypedDict):
    similar: list[RankedItem]
    warnings: list[str]


class PopularItems(TypedDict):
    popular: list[RankedItem]
    warnings: list[str]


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
