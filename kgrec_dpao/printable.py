"""Text to show on a terminal, on a page or in a picture. Users' own is made safe first."""

import re
from unicodedata import combining, east_asian_width

# Control characters, line separators, overrides of the writing direction, and what XML forbids.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)


def printable(text: str, keep: str = "") -> str:
    r"""The text with its control characters spelled out, except those in ``keep``.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def display_width(text: str) -> int:
    """The columns that the text takes on a terminal: two for a Chinese character, for example.

    >>> display_width("茶 tea")
    6
    """
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def counted(count: int, one: str, several: str = "") -> str:
    """A number with its noun.

    >>> counted(1, "user"), counted(2000, "user"), counted(2, "person", "people")
    ('1 user', '2,000 users', '2 people')
    """
    return f"{count:,} {one if count == 1 else several or one + 's'}"
