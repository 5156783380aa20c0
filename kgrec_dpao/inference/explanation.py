"""The JSON form of an explanation."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class SharedValue(TypedDict):
    """What the knowledge graph has in common between a past item and the explained one."""

    relation: str
    value: str | None  # None where a triple joins the two items directly


class Cooccurrence(TypedDict):
    """How often other users had the explained item along with a past item."""

    users: int  # who had both
    share: float  # of those who had the past item
    overall_share: float  # of all users
    lift: float  # the first share over the second


class Reason(TypedDict):
    """One plain statement, with the figures behind it."""

    kind: Literal["item", "repeat", "profile", "popular"]
    text: str
    item: NotRequired[str]  # the user's past item
    label: NotRequired[str]
    weight: NotRequired[float]  # what that item adds to the score
    shared: NotRequired[SharedValue]
    cooccurrence: NotRequired[Cooccurrence]


class Path(TypedDict):
    """Two or three training edges from the user to the item."""

    nodes: list[str]
    relations: list[str]
    weight: float
    text: str
    types: list[str]
    labels: list[str]
    relation_labels: list[str]


class Signal(TypedDict):
    """What one input of ``auto``'s second stage adds, against the user's average candidate."""

    signal: str
    weight: float


class Depths(TypedDict):
    """The hops over which the model aggregates."""

    user: int
    item: int


class IntentRelation(TypedDict):
    name: str
    weight: float


class Intent(TypedDict):
    """One of KGIN's intents, with the user's attention on it and its leading relations."""

    intent: int
    share: float
    relations: list[IntentRelation]


class Details(TypedDict, total=False):
    signals: list[Signal]
    depths: Depths
    intents: list[Intent]


class Explanation(Details):
    """``sentence`` and ``reasons`` are for customers, and the rest for those who tune the model."""

    user: str
    item: str
    label: str
    sentence: str
    reasons: list[Reason]
    paths: list[Path]
    summary: str  # what the paths' weights mean
