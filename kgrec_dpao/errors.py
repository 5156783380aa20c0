"""Errors that a user can act on. Each message is one line: what is wrong, then what to do."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

# libpq ends a value at a space unless it is quoted, and ODBC at a semicolon unless it is in braces.
_NAMED_PASSWORD = re.compile(
    r"""((?:password|passwd|\bpwd|\bsecret|\btoken) *= *)"""
    r"""(?:\\?'(?:\\.|[^'\n])*'|"[^"\n]*"|\{(?:\}\}|[^}\n])*\}|[^;\n]*;(?=\S)\S*|(?:\\ |\S)+)""",
    re.IGNORECASE,
)


class KgrecError(Exception):
    """The base class of every error that this package raises on purpose.

    >>> import kgrec_dpao as kg
    >>> try:
    ...     kg.train("demo", backbone="kgim")
    ... except kg.KgrecError as error:
    ...     print(error)
    Unknown backbone 'kgim'. Did you mean 'kgin'? ...
    """

    exit_code = 1


class DataError(KgrecError, ValueError):
    """A file, table, id or stored folder cannot be used as it is."""


class EmptyTable(DataError):
    """A table has a header, but no rows."""


class UnknownId(DataError):
    """A user, item or value is not in the graph."""


class UnavailableStore(DataError):
    """The database of live events cannot be reached or written."""


class UsageError(KgrecError, ValueError):
    """A name, flag or setting is wrong."""

    exit_code = 2


class TrainingError(KgrecError, RuntimeError):
    """Training cannot start or go on."""


class MissingPackage(KgrecError):
    """A package is not installed, as in an environment that is made for serving only."""


@contextmanager
def needing_packages(what: str) -> Iterator[None]:
    """Report a package that the block cannot import as something that ``what`` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in ("", __package__):
            raise
        raise MissingPackage(
            f"{what} needs {package}, which is not installed here; install kgrec-dpao with all "
            "its dependencies."
        ) from error
    except OSError as error:
        if not re.search(r"libg?omp\.(so|dylib)", str(error)):  # LightGBM's wheels leave it out
            raise
        raise MissingPackage(
            f"{what} needs the system's OpenMP library: apt install libgomp1, dnf install libgomp "
            "or brew install libomp."
        ) from error


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among ``known``, with the likeliest correction."""
    choices = sorted(known)
    close = get_close_matches(name.lower(), choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(choices)}."


def quoted(names: Iterable[str], most: int | None = 20) -> str:
    """The first of ``names`` for a message, as in ``'hat', 'cap'``."""
    return ", ".join(map(repr, islice(names, most)))


def hide_passwords(text: str) -> str:
    """``text`` without the passwords of URLs and connection strings, and without URLs' queries.

    >>> hide_passwords("postgresql://ann:secret@db/shop?sslmode=require#orders")
    'postgresql://ann:***@db/shop#orders'
    >>> hide_passwords("host=db password='top secret' dbname=shop")
    'host=db password=*** dbname=shop'
    """
    text = re.sub(r"(\w:/\S*?)\?\w+=\S*?(#[\w.$-]+)?(?=\s|$)", r"\1\2", text)
    text = _NAMED_PASSWORD.sub(r"\1***", text)
    # A password may hold spaces, but a port is none.
    return re.sub(r"(\w:/+[^\s:/]*):(?:\S*@|(?!\d+[/#\s]).*@)", r"\1:***@", text)
