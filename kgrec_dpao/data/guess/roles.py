"""The roles that a column may have, and the names by which each is recognised."""

import re
from dataclasses import dataclass, replace

from kgrec_dpao.data.io.columns import name_key


@dataclass(frozen=True)
class Role:
    """Something that a column may hold, and patterns of its names from the likeliest down."""

    name: str
    patterns: tuple[str, ...]
    remedy: str = ""  # what to do when no column, or more than one, fits
    given: str | None = None  # the user's choice: a name, or a position from 1

    def named(self, given: str | int | None) -> "Role":
        if given is None:
            return self
        return replace(self, patterns=(re.escape(name_key(str(given))),), given=str(given))

    def preferring(self, name: str) -> "Role":
        """The role with ``name`` as its likeliest one."""
        return replace(self, patterns=(re.escape(name_key(name)), *self.patterns))

    def at(self, position: int) -> "Role":
        """The role at the position from 1 where it usually stands in a table without a header."""
        return replace(self, patterns=(f"column{position}",))

    def recognises(self, name: str) -> bool:
        return bool(self.candidates([name]))

    def candidates(self, names: list[str]) -> list[str]:
        """The names that fit the likeliest pattern that any fits."""
        for pattern in self.patterns:
            if found := [name for name in names if re.fullmatch(pattern, name_key(name))]:
                return found
        return []


_ID = "(id|idx|index|key|code|no|nr|num|number|uuid|ref)"
_USER = (
    "(user|customer|cust|client|member|visitor|buyer|shopper|reviewer|reader|listener|viewer"
    "|player|student|learner|subscriber|household)"
)
_ITEM = (
    "(item|product|prod|sku|article|movie|film|book|song|track|game|business|anime|recipe"
    "|video|course|listing|offer|stock|news|venue|poi)"
)
_TITLE = "(title|name|label|headline)"
# Durations, and dates that belong to the user or the item.
_OTHER_TIME = (
    "(play|watch|dwell|run|lead|prep|cook|total|life|load)time|.*(birth|release|publi|signup|expir)"
)
_DEED = "(order|purchase|event|invoice|transaction|review|rating)"
_ENTITY = "(entity|node|kg|kgentity|freebase|dbpedia|wikidata)"

_BINARY_LABEL = "label|target|y|(is|has)?(click|clicked|like|liked|purchased|bought)"

_SESSION = f"(user|ga)?session{_ID}?|visit{_ID}"

SESSION = Role("session", (_SESSION,))
USER = Role(
    "user",
    (
        f"{_USER}uniqueid",
        f"{_USER}{_ID}?|id{_USER}|uid",
        f"(account|person|profile){_ID}?|{_USER}(name|email)",
        "email|userpseudoid|anonymousid",
        _SESSION,
    ),
)
ITEM = Role(
    "item",
    (
        f"{_ITEM}{_ID}|id{_ITEM}|item|product|movie|(item|product|lineitem|variant)?sku|asin|isbn|iid",
        f"{_ITEM}|(artist|album|content|app|post|job|hotel|restaurant|variant){_ID}?|ean|upc|gtin",
        f"title|{_ITEM}{_TITLE}",
    ),
)
RATING = Role(
    "rating",
    (f"({_ITEM}|user)?ratings?|stars?|overall", "(review)?score"),
)
TIME = Role(
    "time",
    (
        "timestamp|datetime|ts|unix.*time",
        f"{_DEED}+timestamp",
        f"date|{_DEED}+(date|time)",
        "time|(created|ordered|purchased|placed|occurred)(at|on)|datecreated",
        f"when|day|(?!{_OTHER_TIME}).*(timestamp|date|time|edat)(utc|ms)?",
        "dt|ds",
    ),
)
EVENT = Role(
    "event",
    ("(event|behaviou?r|action|interaction|activity)(type|name|kind)?",),
)
WEIGHT = Role(
    "weight",
    (
        "(item|lineitem|order)?(quantity|qty)(ordered|sold)?|units|(play|view|click)?count|plays",
        "weight",
        _BINARY_LABEL,
    ),
)
BASKET = Role(
    "basket",
    (
        f"(order|invoice|basket|receipt){_ID}|invoice|basket",
        f"transaction{_ID}|order|cart{_ID}",
        _SESSION,
    ),
)
# The columns of a held-out table that has a row for each case: some items, and the next one.
CASE = Role("user", (f"(case|query|row|example){_ID}?|id", _SESSION))
HISTORY = Role("history", ("(item|click)?(history|sequence|prefix)|(prev|previous|past)items",))
NEXT_ITEM = Role("item", (f"(target|next)({_ITEM}|click)?{_ID}?", "label"))
_PRICE = "(unit|item|lineitem|product|sale|selling)?price(usd|eur|gbp)?|itemcost"
MONEY = Role(
    "value",
    (
        "(line|lineitem|item|row)(total|amount|revenue|value)|sales(value|amount)?",
        _PRICE,
        "revenue|amount|total(price|amount)?",
    ),
)
PRICE = Role("price", (_PRICE,))
_FLAG = "(is|was)?(return(ed)?|refund(ed)?|cancell?ed)|(cancell?ed|refunded|returned)(at|on)"
STATUS = Role(
    "status",
    (
        "(order|payment|financial|fulfill?ment|transaction|line|item|delivery|booking)?"
        f"(status|state)|{_FLAG}",
    ),
)
ROW_TYPE = Role("type", ("(transaction|order|invoice|line|record|entry)?type",))
TITLE = Role("title", (f"({_ITEM}|display)?title", f"({_ITEM}|display|lineitem)?{_TITLE}"))
DESCRIPTION = Role(
    "description",
    (
        f"({_ITEM}|long|short|detail|full)?(description|desc|text)"
        "|summary|overview|plot|abstract|synopsis|blurb|about|body(html)?",
    ),
)
PROPERTY = Role("property", ("(property|attribute|attr|feature|field|meta)(name|key|id)?|key",))
VALUE = Role("value", ("(property|attribute|attr|feature|field|meta)?(value|val)",))
ROW_ID = Role("id", (_ID,))

_END = "(entity|node)?(id|name)?"
HEAD = Role(
    "head",
    (
        f"(head|subject|subj|source|src|start|from|h|s){_END}|(entity|node|e)1",
        f"{_ITEM}{_ID}?|entity",
    ),
)
RELATION = Role(
    "relation",
    (
        "(relation|relationship|rel|predicate|pred|property|edge)(id|name|type)?",
        "r|p|type|attribute|label|link",
    ),
)
TAIL = Role(
    "tail",
    (
        f"(tail|object|obj|target|dst|destination|end|to|t|o){_END}|(entity|node|e)2",
        f"value|entity{_ID}?",
    ),
)
ENTITY = Role("entity", (f"{_ENTITY}({_ID}|uri|url|name)?|uri|iri|qid",))


def is_flag(name: str) -> bool:
    """Whether a status column says yes or no, as ``refunded`` and ``cancelled at`` do."""
    return re.fullmatch(_FLAG, name_key(name)) is not None


def is_label(name: str) -> bool:
    """Whether a weight column is named like one of 0 and 1."""
    return re.fullmatch(_BINARY_LABEL, name_key(name)) is not None
