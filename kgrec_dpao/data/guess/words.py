"""What the usual names of event types and of order statuses mean."""

import re
import unicodedata
from typing import Literal, TypeAlias

from kgrec_dpao.data.io.columns import name_key

Meaning: TypeAlias = Literal[
    "purchase", "choice", "glance", "dislike", "skip", "return", "failure", "status"
]

_THING = "(wc|order|purchase|payment|product|item|page|detail|video|track|song|post|content)*"
_LIST = "(cart|basket|bag|wish(list)?)"
_STATUSES = (
    "(partially|partly)?(paid|shipped|delivered|fulfilled)|partial(lyrefunded|lyreturned)?"
    "|completed?|finished|done|closed|resolved|process(ing|ed)|inpro(gress|cess)|pending.*|onhold"
    "|awaiting.*|readyfor.*|un(fulfilled|shipped)|packed|dispatched|sent|intransit|outfordelivery"
    "|received|invoiced|created|new|open|placed|accepted|approved|confirmed|authori[sz]ed|captured"
    "|settled|succe(eded|ss|ssful)|ok|valid"
)
# Patterns of a name without case and punctuation. The first that fits decides.
_PATTERNS: dict[Meaning, str] = {
    "purchase": (
        "(purchased?|buy|bought|order(ed)?|transaction|sale|sold|paid|pay(ment)?|conversion"
        "|book(ed|ing)|rent(al|ed)?)s?(completed?|placed)?|(completed?|placed)(order|purchase)"
        "|checkout(completed?)?"
    ),
    "dislike": (
        "disliked?|thumbs?down|downvoted?|notinterested|hide|hidden|blocked?|negative"
        "|un(liked?|fav.*|follow(ed)?|subscribed?)"
    ),
    "skip": "skip(ped)?|dismiss(ed)?",
    "return": (
        "(return(ed)?|refund(ed)?|cancel+(ed|ation)?|chargeback|reversed|creditnote|restocked)s?"
        f"|(removed?|deleted?)(from)?{_LIST}?|{_LIST}(removed?|deleted?)"
    ),
    "failure": (
        "fail(ed|ure)?|declined|denied|rejected|void(ed)?|expired|unavailable|unpaid|abandoned"
        "|fraud|trash(ed)?|(checkout)?draft|error|disputed|undeliver(ed|able)"
    ),
    "choice": (
        f"(add(ed)?(to)?)?({_LIST}|fav(ou?rited?)?|playlist)(add(ed)?)?|added|begincheckout"
        "|(like|love|share|save|rate|subscribe|upvote)d?|thumbsup|rating|streams?|read|apply"
        "|(play|listen|watch|download|install|follow|bookmark|comment|review|collect)(ed|s)?"
        "|checkin|interaction"
    ),
    "glance": "(view(ed)?|click(ed)?|select|impression|visit|pv|detail)s?(item(list)?)?",
    "status": _STATUSES,
}


def meaning_of(name: str) -> Meaning | None:
    """What an event type or a status says happened, if it is a known word.

    >>> [meaning_of(name) for name in ("view_item", "Order Refunded", "wc-failed", "ping")]
    ['glance', 'return', 'failure', None]
    """
    return next((meaning for meaning, words in _PATTERNS.items() if _fits(name, words)), None)


def is_good_status(name: str) -> bool:
    """Whether ``name`` is the status of an order that stands."""
    return _fits(name, _STATUSES)


def is_about_a_list(name: str) -> bool:
    """Whether the type puts an item on a cart or a wish list, or takes it off one."""
    return re.search(f"{_LIST}|added$|removed?$", name_key(name)) is not None


def _fits(name: str, words: str) -> bool:
    key = name_key(unicodedata.normalize("NFKC", name))  # which makes wide letters plain
    return re.fullmatch(f"{_THING}({words}){_THING}", key) is not None
