"""The English of explanations: what a user did with an item, and what two items share."""

import re
from collections.abc import Mapping
from typing import Any

from kgrec_dpao.data.attributes.catalogue import readable
from kgrec_dpao.data.events.types import INTERACTION, TARGET, EventType
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.events import Events

_PURCHASE = "purchas|buy|bought|order|invoice|transaction|sale|quantity|qty"
# The first pattern that occurs in an event type's name gives its verb. "{}" marks the item's place.
_VERBS = {
    "cart|basket": "added {} to the cart",
    "wish|fav|save|bookmark": "saved",
    f"{_PURCHASE}|checkout|pay|paid": "bought",
    "review": "reviewed",
    "view|visit|^pv$": "viewed",
    "click": "clicked on",
    "watch": "watched",
    "listen": "listened to",
    "^play": "played",
    "^read": "read",
    "^like": "liked",
    "^book": "booked",
}
# Likewise for a relation's name. Each gives the phrase for a named value, and a noun for any other.
_SHARED = {
    "direct(or|ed)": ("also directed by {}", "a director"),
    "actor|actress|cast|star(s|ring)": ("also with {}", "an actor"),
    "author|writer|written|artist|composer": ("also by {}", "an author"),
    "brand|manufacturer|publisher|studio|production compan(y|ie)": ("also from {}", "a maker"),
    "genre": ("also in the {} genre", "a genre"),
    "categor(y|ie)|department": ("also in {}", "a category"),
    "tag|keyword": ("also tagged {}", "a tag"),
    "subject|topic": ("also about {}", "a subject"),
    "country|countries": ("also from {}", "a country"),
    "language": ("also in {}", "a language"),
}
_OPAQUE = re.compile(r"\d+|[mg][./]\w+|Q\d+|[0-9a-f-]{16,}")  # ids that mean nothing to a reader
_MOVED_ARTICLE = re.compile(r"([^()]*), (The|An?|L[ae]|Les|El|Il|Der|Die|Das)( \(.*)?")
_TELLING_ROLES = ("user", "item", "time", "rating", "weight")
_LONGEST_VERB = 60


class Verbs:
    """Says what a user did with an item, in the past tense.

    >>> Verbs({"min_rating": 4}).did("Up")
    'liked Up'
    >>> Verbs({}).did("a tent", EventType("add_to_cart", "evidence"))
    'added a tent to the cart'
    """

    def __init__(self, provenance: Mapping[str, Any], given: str | None = None) -> None:
        """``given`` is the caller's own verb for the target events."""
        if given is not None and not (
            isinstance(given, str) and 0 < len(given.strip()) <= _LONGEST_VERB
        ):
            raise UsageError("Give the verb as a few words in the past tense, such as 'watched'.")
        self._given, self._usual = given and given.strip(), _verb_of_log(provenance)

    def did(self, item: str, event: EventType = INTERACTION) -> str:
        if event.role == TARGET:
            verb = self._given or _first_match(_VERBS, event.name) or self._usual
        else:
            verb = _first_match(_VERBS, event.name) or "showed interest in"
        return (verb.replace("{}", item) if "{}" in verb else f"{verb} {item}").strip()


def event_with(history: Events, item: int) -> EventType:
    """What one user did with an item: a target event if there is one, else their last."""
    kinds = [history.event_types[kind] for kind in history.types[history.items == item][::-1]]
    return min(kinds, key=lambda kind: kind.role != TARGET, default=INTERACTION)


def _verb_of_log(provenance: Mapping[str, Any]) -> str:
    """A rating counts as liking only if the low ones were set apart."""
    described = provenance.get("log_format", {}).get("columns", [])
    columns = {c["role"]: c["name"] for c in described if c.get("role") in _TELLING_ROLES}
    if provenance.get("event_rules", provenance).get("min_rating"):
        return "liked"
    if re.search(_PURCHASE, " ".join(columns.values()).casefold()):
        return "bought"
    if "rating" in columns:
        return "rated"
    return _first_match(_VERBS, columns.get("weight", "")) or "chose"


def _first_match(verbs: Mapping[str, str], name: str) -> str | None:
    return next((verb for key, verb in verbs.items() if re.search(key, name.casefold())), None)


def spoken_title(title: str) -> str:
    """The title with its article in front.

    >>> spoken_title("Matrix, The (1999)")
    'The Matrix (1999)'
    """
    title = " ".join(title.split())
    moved = _MOVED_ARTICLE.fullmatch(title)
    return f"{moved[2]} {moved[1]}{moved[3] or ''}" if moved else title


def relation_words(relation: str) -> str:
    """A relation's name as words. Of Freebase's ``domain.type.property``, the telling part.

    >>> [*map(relation_words, ["film.film.directed_by", "film.director.film", "unitPrice"])]
    ['directed by', 'director', 'unit price']
    """
    *parents, name = (
        readable(relation).split(".") if relation.count(".") > 1 else [readable(relation)]
    )
    if parents and parents[0] != parents[-1] and name.startswith(parents[0]):
        name = parents[-1].removeprefix(f"{parents[0]}_")
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower().split()) or relation


def in_common(relation: str, value: str, is_range: bool = False) -> str:
    """What follows a past item's title, to say that the explained item has ``value`` too.

    >>> in_common("genres", "Adventure"), in_common("colour", "red")
    ('also in the Adventure genre', 'which has the same colour (red)')
    """
    words = relation_words(relation)
    if is_range:
        return f"which is similar in {'price' if 'price' in words else words}"
    for pattern, (phrase, noun) in _SHARED.items():
        if re.search(rf"\b({pattern})s?\b", words):
            return (
                f"which has {noun} in common with this one"
                if is_opaque(value)
                else phrase.format(value)
            )
    if is_opaque(words) or re.search(r"\d|same as", words):
        return "a closely related item"
    if value == "1":  # a column of yes and no
        return f"also marked as {words}"
    if words.endswith((" by", " in", " of", " for")):
        return f"also {words} {'the same one' if is_opaque(value) else value}"
    is_named = not is_opaque(value) or (value.isdigit() and "year" in words)
    return f"which has the same {words}" + f" ({value})" * is_named


def is_opaque(name: str) -> bool:
    return bool(_OPAQUE.fullmatch(name))


def percent(share: float) -> str:
    """Rounded, but never to 0% or 100% from between them.

    >>> [*map(percent, [0.001, 0.256, 0.999, 1])]
    ['under 1%', '26%', '99%', '100%']
    """
    return "under 1%" if share < 0.01 else f"{share if share == 1 else min(share, 0.99):.0%}"
