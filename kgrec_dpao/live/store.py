"""The database that all workers and hosts of a server share: SQLite or PostgreSQL.

A writer numbers its rows from the one row of ``head``, which it holds until it commits. Rows thus
appear in the order of their numbers, as they would not with a sequence, and a reader who has seen
a number has seen all below it.
"""

import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import sqlalchemy as sa

from kgrec_dpao.data.io.urls import failure, is_database_url, parse_url, public_url
from kgrec_dpao.errors import DataError, UnavailableStore
from kgrec_dpao.graph.forgotten import Forgotten
from kgrec_dpao.storage import PathLike

DAY, LONGEST_ID = 86_400, 256
KEPT_DAYS, MOST_EVENTS = 90, 20_000_000
SHOWN_DAYS, MOST_SHOWN = 14, 2_000_000
LATEST_OF_A_USER = 1000  # of their events, or of their answers: all that one request reads
_VERSION, _AT_ONCE = 1, 10_000
_WAIT_SECONDS = 5  # for another writer, or for the network

_TABLES = sa.MetaData()
_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # where it is then the row's own id


def _table(name: str, key: Sequence[str], indexed: Sequence[str] = (), /, **types: Any) -> sa.Table:
    columns = (
        sa.Column(n, kind, primary_key=n in key, index=n in indexed, autoincrement=False)
        for n, kind in types.items()
    )
    return sa.Table(f"kgrec_{name}", _TABLES, *columns)


_TEXT, _FLOAT = sa.Text, sa.Double  # times are Unix seconds
HEAD = _table(
    "head", ["name"], name=_TEXT, version=sa.Integer, events=_NUMBER, items=_NUMBER, shown=_NUMBER
)
FORGOTTEN = _table("forgotten", ["number"], number=_NUMBER, users=_TEXT)
EVENTS = _table(
    *("events", ["number"], ["user_id"]),
    **{"number": _NUMBER, "user_id": _TEXT, "item": _TEXT, "type": _TEXT, "time": _FLOAT},
    **{"value": _FLOAT, "quantity": _FLOAT, "rating": _FLOAT, "arrived": _FLOAT},
    **{"role": _TEXT, "answer": _TEXT, "experiment": _TEXT},
)
ITEMS = _table(
    *("items", ["item", "relation"], ["number"]),
    **{"item": _TEXT, "relation": _TEXT, "value": sa.JSON, "number": _NUMBER, "arrived": _FLOAT},
)
SHOWN = _table(
    *("shown", ["number"], ["user_id"]),
    **{"number": _NUMBER, "answer": _TEXT, "user_id": _TEXT, "route": _TEXT, "items": sa.JSON},
    **{"arrived": _FLOAT, "run_id": _TEXT, "experiment": _TEXT, "arm": _TEXT},
)
# When each user got their first answer in an experiment.
ENTRANTS = _table(
    *("entrants", ["user_id", "experiment"], ["arrived"]),
    **{"user_id": _TEXT, "experiment": _TEXT, "arm": _TEXT, "arrived": _FLOAT},
)
EXPERIMENTS = _table("experiments", ["name"], name=_TEXT, arms=sa.JSON, started=_FLOAT)
_OF_USERS = EVENTS, SHOWN, ENTRANTS
Row = dict[str, Any]


class Event(NamedTuple):
    """An event as it was sent. Each run gives it a role by its own graph's rules."""

    user_id: str
    item: str
    type: str | None
    time: float
    value: float | None
    quantity: float | None
    rating: float | None
    arrived: float


_COLUMNS = [EVENTS.c[name] for name in Event._fields]
_RANKED = (
    sa.select(*_COLUMNS)
    .add_columns(
        sa.func.row_number()
        .over(partition_by=EVENTS.c.user_id, order_by=EVENTS.c.number.desc())
        .label("age")
    )
    .where(EVENTS.c.user_id.in_(sa.bindparam("users", expanding=True)))
    .where(EVENTS.c.number > sa.bindparam("after"))
    .subquery()
)
_LATEST = (
    sa.select(*(_RANKED.c[name] for name in Event._fields))
    .where(_RANKED.c.age <= LATEST_OF_A_USER)
    .order_by(_RANKED.c.age.desc())
)
_LIST_NUMBER = sa.select(FORGOTTEN.c.number)


class Store:
    """``address`` is a file or a URL. No message holds a password or a row."""

    def __init__(self, address: PathLike, create: bool = False) -> None:
        url = _url(address)
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.address = public_address(address)
        self.is_writable = self.file is None or _is_writable(self.file)
        if self.file and not self.file.is_file() and not (create and self.is_writable):
            cause = "cannot be written" if create else "does not exist"
            raise UnavailableStore(f"The store {self.file} {cause}; check the path.")
        self._url, self._engine = url, self._connected(url)
        self._forgotten_as_of = lru_cache(1)(lambda _: self.forgotten())
        self.name: str = self._opened(create and self.is_writable)

    def close(self) -> None:
        """Further use connects anew, so this also prepares for a fork."""
        self._engine.dispose()

    @contextmanager
    def connection(self, **options: Any) -> Iterator[sa.Connection]:
        """A transaction that commits at the end of the block."""
        try:
            with self._engine.connect() as connection:
                yield connection.execution_options(**options) if options else connection
                connection.commit()
            return
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            problem = failure(error, self._url)
        raise UnavailableStore(f"The store {self.address}: {problem}.")

    def rows(self, query: sa.Executable, **values: Any) -> Sequence[Any]:
        with self.connection() as connection:
            return connection.execute(query, values).all()

    def last(self, kind: str) -> int:
        """The number of the latest of the "events", "items" or "shown"."""
        return int(self.rows(sa.select(HEAD.c[kind]))[0][0])

    def add_events(self, rows: list[Row]) -> list[bool]:
        """Marks those that are on the disk, which are all but those of forgotten users."""
        with self._numbering("events", rows) as (connection, kept):
            if kept:
                connection.execute(EVENTS.insert(), kept)
        return ["number" in row for row in rows]

    def add_shown(self, rows: list[Row]) -> None:
        with self._numbering("shown", rows) as (connection, kept):
            if kept:
                connection.execute(SHOWN.insert(), kept)
            if entrants := [row for row in kept if row["experiment"] and row["user_id"]]:
                connection.execute(self._insert(ENTRANTS).on_conflict_do_nothing(), entrants)

    def set_items(self, rows: list[Row]) -> None:
        """Only the latest value of each item and relation is kept."""
        with self._numbering("items", rows) as (connection, kept):
            connection.execute(self._upsert(ITEMS), kept)

    def start_experiment(self, name: str, arms: Mapping[str, float]) -> None:
        row = {"name": name, "arms": [*arms.items()], "started": time.time()}
        with self.connection() as connection:
            connection.execute(self._upsert(EXPERIMENTS), row)

    def events_of(self, users: list[str], after: int) -> list[Event]:
        """Each user's latest, oldest first."""
        return [*map(Event._make, self.rows(_LATEST, users=users, after=after))]

    def users_with(self, items: list[str], after: int) -> list[str]:
        """Those who have a later event with any of these items."""
        query = sa.select(EVENTS.c.user_id).where(EVENTS.c.item.in_(items), EVENTS.c.number > after)
        return [user for (user,) in self.rows(query.distinct())]

    def events(self, *conditions: Any) -> Sequence[Any]:
        """Their numbers, and then the fields of ``Event``."""
        query = sa.select(EVENTS.c.number, *_COLUMNS).where(*conditions)
        return self.rows(query.order_by(EVENTS.c.number))

    def items(self, after: int = 0) -> Sequence[Any]:
        return self.rows(ITEMS.select().where(ITEMS.c.number > after).order_by(ITEMS.c.number))

    def shown_to(self, user: str) -> Counter[str]:
        """In how many of the user's latest answers each item was."""
        query = sa.select(SHOWN.c["items"]).where(SHOWN.c.user_id == user)
        lists = self.rows(query.order_by(SHOWN.c.number.desc()).limit(LATEST_OF_A_USER))
        return Counter(item for (items,) in lists for item in items)

    def users(self) -> list[str]:
        query = sa.union(*(sa.select(table.c.user_id) for table in _OF_USERS))
        return [user for (user,) in self.rows(query) if user is not None]

    def forgotten(self) -> Forgotten:
        [(users,)] = self.rows(sa.select(FORGOTTEN.c.users))
        return Forgotten.from_json(json.loads(users))

    def keep_out(self, forgotten: Forgotten) -> bool:
        """Store no more of these users, and delete what there is. Says whether there was any."""
        with self._numbering("events", []) as (connection, _):
            users = json.dumps((both := self.forgotten() | forgotten).decisions)
            connection.execute(
                FORGOTTEN.update().values(number=FORGOTTEN.c.number + 1, users=users)
            )
        known = self.users()
        gone = [user for user, is_out in zip(known, both.covers(known), strict=True) if is_out]
        for table in _OF_USERS if gone else ():
            with self.connection() as connection:
                query = table.delete().where(table.c.user_id == sa.bindparam("user"))
                connection.execute(query, [{"user": user} for user in gone])
        return bool(gone)

    def rewrite(self) -> None:
        """Write the files anew, since both databases leave deleted rows in them."""
        with self.connection(isolation_level="AUTOCOMMIT") as connection:
            if not self.file:
                names = ", ".join(table.name for table in _OF_USERS)
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {names}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise UnavailableStore(f"Another program is reading {self.file}; try again later.")

    def prune(self, taken: int) -> None:
        """Delete some of what is old. An event stays until ``taken``, the runs' last, covers it."""
        now, last = time.time(), self.last("events")

        def oldest(table: sa.Table, days: int, below: int) -> sa.Delete:
            end = sa.select(sa.func.min(table.c.number) + _AT_ONCE).scalar_subquery()
            is_old = (table.c.arrived < now - days * DAY) | (table.c.number <= below)
            return table.delete().where(table.c.number < end, is_old)

        for query in (
            oldest(EVENTS, KEPT_DAYS, last - MOST_EVENTS).where(EVENTS.c.number <= taken),
            oldest(SHOWN, SHOWN_DAYS, self.last("shown") - MOST_SHOWN),
            ENTRANTS.delete().where(ENTRANTS.c.arrived < now - KEPT_DAYS * DAY),
        ):
            with self.connection() as connection:
                connection.execute(query)

    @contextmanager
    def _numbering(self, kind: str, rows: list[Row]) -> Iterator[tuple[sa.Connection, list[Row]]]:
        """Hold the head, and number the rows that are of no forgotten user."""
        with self.connection() as connection:
            last = connection.execute(_counting(kind), {"count": len(rows)}).scalar_one()
            # A statement of its own, which PostgreSQL starts after any wait for the head.
            forgotten = self._forgotten_as_of(connection.scalar(_LIST_NUMBER))
            if forgotten.decisions and rows:
                are_out = forgotten.covers([row.get("user_id") or "" for row in rows])
                rows = [row for row, is_out in zip(rows, are_out, strict=True) if not is_out]
            for number, row in enumerate(rows, last - len(rows) + 1):
                row["number"] = number
            yield connection, rows

    def _insert(self, table: sa.Table) -> Any:
        return import_module(f"sqlalchemy.dialects.{self._engine.name}").insert(table)

    def _upsert(self, table: sa.Table) -> Any:
        insert = self._insert(table)
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=insert.excluded)

    def _connected(self, url: sa.URL) -> sa.Engine:
        options: dict[str, Any] = {"hide_parameters": True, "pool_timeout": _WAIT_SECONDS}
        if self.file is None:
            waits = {"connect_timeout": _WAIT_SECONDS, "tcp_user_timeout": 1000 * _WAIT_SECONDS}
            waits["options"] = f"-c lock_timeout={_WAIT_SECONDS}s"  # type: ignore[assignment]
            waits = {key: value for key, value in waits.items() if key not in url.query}
            try:
                return sa.create_engine(url, connect_args=waits, **options)
            except ImportError as error:
                raise DataError(f"The store {self.address}: {failure(error, url)}.") from error
        if not self.is_writable:  # without a log beside it, SQLite would want to make one
            mode = {"mode": "ro"} if Path(f"{self.file}-wal").exists() else {"immutable": "1"}
            url = url.set(database=f"file:{quote(str(self.file))}", query=mode | {"uri": "true"})
        engine = sa.create_engine(url, connect_args={"timeout": _WAIT_SECONDS}, **options)
        sa.event.listen(engine, "connect", lambda own, _: own.execute("PRAGMA synchronous=FULL"))
        return engine

    def _opened(self, create: bool) -> str:
        """The random name by which a run tells this store from another."""
        with self.connection() as connection:
            if create and self.file:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            if create:  # servers that start together take turns
                turn = (
                    "BEGIN IMMEDIATE"
                    if self.file
                    else "SELECT pg_advisory_xact_lock(hashtext('kgrec'))"
                )
                connection.exec_driver_sql(turn)
            if not sa.inspect(connection).has_table(HEAD.name):
                if not create:
                    raise DataError(f"{self.address} is no store; give the one that serve wrote.")
                _TABLES.create_all(connection)
                connection.execute(HEAD.insert().values((secrets.token_hex(8), _VERSION, 0, 0, 0)))
                connection.execute(FORGOTTEN.insert().values((0, "{}")))
            name, version = connection.execute(sa.select(HEAD.c.name, HEAD.c.version)).one()
        if version > _VERSION:
            raise DataError(f"{self.address} is from a later release; upgrade kgrec-dpao.")
        return str(name)


def is_storable(id_: str) -> bool:
    """PostgreSQL takes no NUL in text, and no long key in an index."""
    return 0 < len(id_) <= LONGEST_ID and "\0" not in id_


def public_address(address: PathLike) -> str:
    """An absolute path, or the URL without its password."""
    url = _url(address)
    return str(url.database) if url.get_backend_name() == "sqlite" else public_url(url)


@cache
def _counting(kind: str) -> sa.Executable:
    column = HEAD.c[kind]
    return HEAD.update().values({kind: column + sa.bindparam("count")}).returning(column)


def _url(address: PathLike) -> sa.URL:
    if not is_database_url(text := os.fspath(address)):
        return sa.URL.create("sqlite", database=str(Path(text).resolve()))
    url, table = parse_url(text)
    if table or url.get_backend_name() not in ("sqlite", "postgresql"):
        raise DataError("A store is a file for SQLite, or postgresql://USER@HOST/DATABASE.")
    return _url(url.database or "") if url.get_backend_name() == "sqlite" else url


def _is_writable(file: Path) -> bool:
    return os.access(file.parent, os.W_OK) and (not file.exists() or os.access(file, os.W_OK))
