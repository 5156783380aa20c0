"""Messages name an option as their reader would type it: ``force=True``, or ``--force``.

Library code builds such words with the functions here when it raises or logs, never at import.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Caller = Literal["python", "shell", "http"]

_caller: ContextVar[Caller] = ContextVar("caller", default="python")
# A keyword that takes several values is a flag that is repeated.
_FLAGS = {
    "item_attrs": "item-attr",
    "user_attrs": "user-attr",
    "target_events": "target-event",
    "evidence_events": "evidence-event",
    "negative_events": "negative-event",
    "ignored_events": "ignored-event",
}


def caller() -> Caller:
    return _caller.get()


@contextmanager
def called_from(where: Caller) -> Iterator[None]:
    token = _caller.set(where)
    try:
        yield
    finally:
        _caller.reset(token)


def spelled(*, python: str, shell: str) -> str:
    """The words for this caller, where ``option`` and ``setting`` do not fit."""
    return shell if caller() == "shell" else python


def option(keyword: str, value: object = None) -> str:
    """A keyword argument, or the flag or the query parameter of the same meaning.

    >>> def examples():
    ...     return option("time_col"), option("force", True), option("split", "temporal")
    >>> examples()
    ('time_col=', 'force=True', "split='temporal'")
    >>> with called_from("shell"):
    ...     examples()
    ('--time-col', '--force', '--split temporal')
    """
    if caller() == "shell":
        flag = _FLAGS.get(keyword, keyword.replace("_", "-"))
        if isinstance(value, bool):
            return f"--{flag}" if value else f"--no-{flag}"
        return f"--{flag}" if value is None else f"--{flag} {_shell_word(value)}"
    return f"{keyword}=" if value is None else f"{keyword}={_literal(value)}"


def setting(name: str, value: object) -> str:
    """A model's setting: a keyword argument, or ``--set``.

    >>> with called_from("shell"):
    ...     setting("sequential", False)
    '--set sequential=false'
    """
    return spelled(python=option(name, value), shell=f"--set {name}={_shell_word(value)}")


def _literal(value: object) -> str:
    if caller() == "http":
        return _plain(value)
    is_placeholder = isinstance(value, str) and value.isalpha() and value.isupper()
    return str(value) if is_placeholder else repr(value)


def _plain(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shell_word(value: object) -> str:
    return shlex.quote(_plain(value))
