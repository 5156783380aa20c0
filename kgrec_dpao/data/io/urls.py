"""A database's URL, and how to speak of it without its password."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from kgrec_dpao.errors import DataError

if TYPE_CHECKING:
    from sqlalchemy import URL


def is_database_url(text: str) -> bool:
    return re.match(r"(?!https?:|ftp:|file:|s3:|gs:)[a-z][\w+]+://", text) is not None


def parse_url(source: str) -> tuple["URL", str]:
    """The URL, and the table after any ``#``."""
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    address, _, table = source.rpartition("#")
    if not address or re.search("[@/]", table):  # a # inside the password
        address, table = source, ""
    try:
        url = make_url(re.sub("^postgres:", "postgresql:", address))
    except (ArgumentError, ValueError):
        url = None
    if url is None or (url.host and "@" in f"{url.host}{url.database}"):
        raise DataError(
            "A database URL is malformed. Write it as postgresql://USER:PASSWORD@HOST/NAME#TABLE, "
            "with %40 for an @ in the password."
        )
    return url, table


def public_url(url: "URL") -> str:
    """Without the password and the query string, which may hold one too."""
    user, port = f"{url.username}@" if url.username else "", f":{url.port}" if url.port else ""
    return f"{url.drivername}://{user}{url.host or ''}{port}/{url.database or ''}"


def public_name(source: str) -> str:
    """``public_url`` with its table.

    >>> public_name("postgresql://ann:secret@db/shop?sslmode=require#orders")
    'postgresql://ann@db/shop#orders'
    """
    url, table = parse_url(source)
    return f"{public_url(url)}#{table}"


def failure(error: Exception, url: "URL") -> str:
    """What a driver's error says, in its first line. Later ones may quote a row."""
    if isinstance(error, ImportError):
        package = "'kgrec-dpao[postgres]'" if error.name == "psycopg" else error.name
        return f"the driver is missing; run pip install {package}"
    cause = _without_secrets(str(getattr(error, "orig", error)), url).partition("\n")[0]
    return f"cannot be used ({cause}); check the URL, and that the database is running"


def _without_secrets(text: str, url: "URL") -> str:
    in_query = (
        value
        for key, values in url.normalized_query.items()
        if re.search("(?i)pass|pwd|secret|token|key|odbc", key)
        for value in values
    )
    for secret in filter(None, (url.password, *in_query)):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text
