"""The kinds of event in a log, and what each means for a recommender."""

from typing import Final, Literal, NamedTuple, TypeAlias

EventRole: TypeAlias = Literal["target", "evidence", "negative"]

TARGET: Final = "target"  # to be predicted, such as a purchase
EVIDENCE: Final = "evidence"  # a sign of interest that is not predicted, such as a view
NEGATIVE: Final = "negative"  # a sign of dislike: the item is never recommended to that user
ROLES: Final[tuple[EventRole, ...]] = (TARGET, EVIDENCE, NEGATIVE)
MAX_EVENT_TYPES: Final = 200


class EventType(NamedTuple):
    """A name as the log spells it, and its role.

    >>> EventType("view", "evidence").role
    'evidence'
    """

    name: str
    role: EventRole


INTERACTION: Final = EventType("interaction", TARGET)  # the one type of a log that names none
LOW_RATING, LABEL_ZERO = "low rating", "label 0"  # the types of the negatives that numbers mark

# The roles of rows that a graph does not keep.
RETURN: Final = "return"  # undoes an earlier purchase
VOID: Final = "void"  # an order that failed, or was cancelled or refunded
IGNORED: Final = "ignored"

GUEST: Final = "(guest)"  # in a table of events, the user of every basket that has none
