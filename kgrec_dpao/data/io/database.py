"""Tables of a database, given as ``SQLALCHEMY_URL#TABLE``. No message holds the password."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.data.io.urls import failure, is_database_url, parse_url, public_name
from kgrec_dpao.errors import DataError, KgrecError, UsageError

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

_ROWS_PER_FETCH = 100_000
_T = TypeVar("_T")


def read_database(source: str) -> pd.DataFrame:
    """Every row of the table or view. Nothing but a SELECT is sent."""
    (url, table), name = parse_url(source), public_name(source)
    is_file = url.get_backend_name() == "sqlite" and not url.query.get("uri")
    if is_file and not Path(url.database or "").is_file():  # SQLite would create it
        raise DataError(f"{name}: the file does not exist; check the path.")
    return _in_transaction(url, name, lambda own: _select_all(own, table, name))


def write_database(tables: Iterable[pd.DataFrame], target: str, force: bool) -> str:
    """Make these the table's rows, and give its ``public_name``.

    Readers see all the old rows or all the new. The table keeps its indexes, grants and views.
    """
    if not (is_database_url(target) and parse_url(target)[1]):
        raise UsageError("Name a file, or a database's table as in sqlite:///shop.db#lists.")
    (url, table), name, parts = parse_url(target), public_name(target), iter(tables)
    rows = next(parts), parts  # a bad request fails here, before anything is opened
    _in_transaction(url, name, lambda own: _replace_rows(own, table, name, *rows, force))
    return name


def _in_transaction(url: "URL", name: str, work: Callable[["Connection"], _T]) -> _T:
    import sqlalchemy

    try:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
            return work(connection)
    except KgrecError:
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


def _schema_and_name(connection: "Connection", table: str) -> tuple[str, str]:
    """A dot may also be part of a table's name."""
    import sqlalchemy

    inspector, (schema, _, bare) = sqlalchemy.inspect(connection), table.rpartition(".")
    is_qualified = schema and not inspector.has_table(table) and inspector.has_schema(schema)
    return (schema, bare) if is_qualified else ("", table)


def _replace_rows(
    connection: "Connection",
    table: str,
    name: str,
    first: pd.DataFrame,
    others: Iterable[pd.DataFrame],
    force: bool,
) -> None:
    import sqlalchemy as sql

    if connection.dialect.name == "sqlite":  # whose driver would commit a CREATE by itself
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    types: Any = {"i": sql.Integer, "f": sql.Double, "b": sql.Boolean}
    columns = (sql.Column(key, types.get(x.dtype.kind, sql.Text)) for key, x in first.items())
    (schema, bare), inspector = _schema_and_name(connection, table), sql.inspect(connection)
    target = sql.Table(bare, sql.MetaData(), *columns, schema=schema or None, quote=True)
    if inspector.has_table(bare, schema or None):
        found = [column["name"] for column in inspector.get_columns(bare, schema or None)]
        if {*found} != {*first}:
            raise DataError(
                f"{name} has other columns than {', '.join(first)}; drop it, or name another table."
            )
        if connection.dialect.name == "postgresql":  # or two writers' rows would add up
            quoted = connection.dialect.identifier_preparer.format_table(target)
            connection.exec_driver_sql(f"LOCK TABLE {quoted} IN EXCLUSIVE MODE")
        if not force and connection.execute(target.select().limit(1)).first():
            raise DataError(f"{name} has rows; pass {option('force', True)} to replace them.")
        connection.execute(target.delete())
    else:
        target.create(connection)
    for part in chain([first], others):
        for start in range(0, len(part), _ROWS_PER_FETCH):
            connection.execute(target.insert(), part[start:][:_ROWS_PER_FETCH].to_dict("records"))


def _select_all(connection: "Connection", table: str, name: str) -> pd.DataFrame:
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schema, bare = _schema_and_name(connection, table)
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
