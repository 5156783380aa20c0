"""Tables of a database, given as ``SQLALCHEMY_URL#TABLE``. No message holds the password."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.errors import DataError

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

_ROWS_PER_FETCH = 100_000


def is_database_url(text: str) -> bool:
    return re.match(r"(?!https?:|ftp:|file:|s3:|gs:)[a-z][\w+]+://", text) is not None


def public_name(source: str) -> str:
    """The URL and table without the password and the query string, which may hold one too.

    >>> public_name("postgresql://ann:secret@db/shop?sslmode=require#orders")
    'postgresql://ann@db/shop#orders'
    """
    url, table = _parse(source)
    user, port = f"{url.username}@" if url.username else "", f":{url.port}" if url.port else ""
    return f"{url.drivername}://{user}{url.host or ''}{port}/{url.database or ''}#{table}"


def read_database(source: str) -> pd.DataFrame:
    """Every row of the table or view. Nothing but a SELECT is sent."""
    import sqlalchemy

    (url, table), name = _parse(source), public_name(source)
    is_file = url.get_backend_name() == "sqlite" and not url.query.get("uri")
    if is_file and not Path(url.database or "").is_file():  # SQLite would create it
        raise DataError(f"{name}: the file does not exist; check the path.")
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            return _select_all(connection, table, name)
    except DataError:
        raise
    except ImportError as error:
        package = "'kgrec-dpao[postgres]'" if error.name == "psycopg" else error.name
        problem = f"the driver is missing; run pip install {package}"
    except Exception as error:  # each driver has errors of its own
        cause = _without_secrets(str(getattr(error, "orig", error)), url).partition("\n")[0]
        problem = f"cannot be read ({cause}); check the URL, and that the database is running"
    # Raised out here, so that no traceback shows the driver's own error, which may quote the URL.
    raise DataError(f"{name}: {problem}.")


def _parse(source: str) -> tuple["URL", str]:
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


def _read_dates_as_text(connection: "Connection") -> None:
    """psycopg stops at a date that Python cannot hold, such as infinity, in any column."""
    from psycopg.types.string import TextLoader

    driver: Any = connection.connection.driver_connection
    for name in ("date", "timestamp", "timestamptz"):
        driver.adapters.register_loader(name, TextLoader)


def _select_all(connection: "Connection", table: str, name: str) -> pd.DataFrame:
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schema, _, bare = table.rpartition(".")
    if not table or inspector.has_table(table):
        schema, bare = "", table
    if not table or not inspector.has_table(bare, schema or None):
        known = sorted([*inspector.get_table_names(), *inspector.get_view_names()])
        raise DataError(
            f"{name} names none of the tables ({', '.join(map(repr, known[:40]))}); "
            "end the URL with #TABLE or #SCHEMA.TABLE."
        )
    if connection.dialect.driver == "psycopg":
        _read_dates_as_text(connection)
    quoted = sqlalchemy.table(sqlalchemy.quoted_name(bare, True), schema=schema or None)
    query = sqlalchemy.select(sqlalchemy.text("*")).select_from(quoted)
    result = connection.execution_options(stream_results=True).execute(query)
    columns, parts, n_rows = list(result.keys()), [], 0
    for rows in result.partitions(_ROWS_PER_FETCH):
        n_rows += len(rows)
        limits.check_limit(name, n_rows, limits.MAX_ROWS, "rows")
        # As objects, or a NULL would turn a column of integers into floats.
        parts.append(pd.DataFrame(rows, columns=columns, dtype=object).apply(cells_as_text))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
