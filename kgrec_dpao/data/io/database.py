"""Tables of a database, given as ``SQLALCHEMY_URL#TABLE``. No message holds the password."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.data.io.urls import failure, parse_url, public_name
from kgrec_dpao.errors import DataError

if TYPE_CHECKING:
    from sqlalchemy import Connection

_ROWS_PER_FETCH = 100_000


def read_database(source: str) -> pd.DataFrame:
    """Every row of the table or view. Nothing but a SELECT is sent."""
    import sqlalchemy

    (url, table), name = parse_url(source), public_name(source)
    is_file = url.get_backend_name() == "sqlite" and not url.query.get("uri")
    if is_file and not Path(url.database or "").is_file():  # SQLite would create it
        raise DataError(f"{name}: the file does not exist; check the path.")
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            return _select_all(connection, table, name)
    except DataError:
        raise
    except Exception as error:  # each driver has errors of its own
        problem = failure(error, url)
    # Raised out here, so that no traceback shows the driver's own error, which may quote the URL.
    raise DataError(f"{name}: {problem}.")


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
