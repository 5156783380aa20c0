"""Related tables find their places: orders join the log, aisles the items, customers the users."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.joins import Key, Related, is_lookup_of
from kgrec_dpao.data.guess.layout import Layout, guess_shape, stored_layout
from kgrec_dpao.data.guess.parts import ANY_TABLE, as_file, as_one, peek
from kgrec_dpao.data.guess.roles import BASKET, ITEM, USER, Role
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.joins import joined, keyed_rows, match, whole
from kgrec_dpao.data.io.shapes import flattened
from kgrec_dpao.data.io.sources import Source, TableSource, TableSources, as_list, is_same_source
from kgrec_dpao.data.io.spec import BuildSpec, JoinSpec, TableSpec
from kgrec_dpao.data.later import earlier_ids, later_reading
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.data.tables import Reading
from kgrec_dpao.errors import DataError, EmptyTable, UsageError, quoted

Tables = dict[str, list[TableSource]]  # by flag

_LOGS = ("interactions", "valid", "test")
_HOSTS = ("items", "users", *_LOGS)  # of two that join a table as well, the first takes it


def with_related(
    given: Mapping[str, TableSources],
    options: TableOptions,
    reading: Reading,
    earlier: Mapping[str, str] | None = None,
) -> Tables:
    """The tables by flag, once those under "join" have joined the others or taken their flag.

    Under a spec this only tells the tables apart, and ``reading`` joins them as it opens them.
    ``earlier`` has the columns that gave a graph its users and its items.
    """
    tables = {flag: as_list(sources) for flag, sources in given.items()}
    if reading.spec is not None:
        return _as_specified(tables, reading.spec, reading)
    roles = {role.name: role.named(options.columns[role.name]) for role in (USER, ITEM)}
    _move_misplaced(tables, roles, reading)
    if "join" not in tables:
        if options.join_on:
            raise UsageError(f"{option('join_on')} needs {option('join')}; give both or neither.")
        return tables
    return _Joining(tables, roles, options.join_on or {}, earlier or {}, reading).run()


def related_later(
    log: TableSources | None,
    items: TableSources | None,
    options: TableOptions,
    provenance: Mapping[str, Any],
) -> tuple[TableSources | None, TableSources | None]:
    """A later log and later items, each with its related tables joined."""
    given = {"interactions": log, "items": items, "join": options.join}
    present = {flag: table for flag, table in given.items() if table is not None}
    reading = later_reading(options, provenance)
    tables = with_related(present, options, reading, earlier_ids(provenance))
    if tables.pop("users", None):
        notes.chose("The attributes of users stay as they were when the graph was built.")
    joining = []
    for flag in list(tables) if reading.related else ():
        sources = reading.distinct(flag, tables[flag])
        for n, spec in enumerate(reading.specs(flag, len(sources))):
            if spec and spec.joins:
                joining += [join.table for join in spec.joins]
                with suppress(EmptyTable), reading.open(flag, sources[n], spec) as (source, _):
                    sources[n] = source
        tables[flag] = sources
    for table, _ in reading.related:
        if table not in joining:
            raise UsageError(f"The spec joins {table.source} to a table that is not given; add it.")
    return tables.get("interactions"), tables.get("items")


def _move_misplaced(tables: Tables, roles: Mapping[str, Role], reading: Reading) -> None:
    """Orders beside their lines, and a look-up table beside the items, are tables to join."""

    def columns(flag: str) -> list[tuple[TableSource, Layout]]:
        found = ((s, peek(s, flag, reading.encoding_of(flag, s))) for s in tables.get(flag, ()))
        return [(source, layout) for source, layout in found if layout and layout.spec.header]

    def move(sources: Iterable[TableSource], origin: str, target: str) -> None:
        for source in list(sources):
            tables[origin] = [other for other in tables[origin] if other is not source]
            tables.setdefault(target, []).append(source)

    def are_lines(layout: Layout) -> bool:
        return layout.has(roles["item"]) and not layout.has(roles["user"])

    if len(tables.get("interactions", ())) > (0 if "join" in tables else 1):
        logs = columns("interactions")
        orders = [source for source, layout in logs if not layout.has(roles["item"])]
        if any(are_lines(layout) for _, layout in logs):
            move(orders, "interactions", "join")
        elif orders and len(orders) == len(logs):
            lines = [s for s, own in columns("join") if are_lines(own) and own.has(BASKET)]
            move(lines, "join", "interactions")
            move(orders if lines else (), "interactions", "join")
    for flag in ("items", "users"):
        sheets = columns(flag) if len(tables.get(flag, ())) > 1 else []
        lookups = (s for s, own in sheets if any(is_lookup_of(own, other) for _, other in sheets))
        move(lookups, flag, "join")


class _Joining:
    """Joins the table with the best key, again and again, so that chains need no order."""

    def __init__(
        self,
        tables: Tables,
        roles: Mapping[str, Role],
        keys: Mapping[str, str],
        earlier: Mapping[str, str],
        reading: Reading,
    ) -> None:
        self._roles, self._keys, self._earlier, self._reading = roles, keys, earlier, reading
        pool = self._by_columns(tables.pop("join"))
        self._pool = [Related(self._flat("join", source)) for source in pool]
        self._tables, logs = tables, tables.get("interactions", [])
        self._is_own_catalogue = bool(tables.get("items")) and all(
            any(is_same_source(table, log) for log in logs) for table in tables["items"]
        )
        if self._is_own_catalogue:
            del tables["items"]
        for flag in filter(tables.get, _HOSTS):
            tables[flag] = [self._host(flag, s) for s in reading.distinct(flag, tables[flag])]

    def run(self) -> Tables:
        used = set()
        while self._pool:
            found = [
                (key, related, flag, host)
                for related in self._pool
                for flag in _HOSTS
                for host in self._hosts(flag)
                if (key := related.best_key(host, self._keys))
            ]
            if not found:
                raise self._unjoined(self._pool[0])
            key, related, flag, host = max(found, key=lambda choice: self._urgency(*choice))
            self._pool.remove(related)
            used.add((name_key(key.column), name_key(key.key)))
            if flag in _LOGS:
                self._join_log(related, key, host)
            else:
                self._apply([flag], related.lookup_join(key, host, is_log=False), related)
        for column, name in self._keys.items():
            if (name_key(column), name_key(name)) not in used:
                raise UsageError(
                    f"No join is by {column!r} = {name!r}; correct {option('join_on')}."
                )
        if self._is_own_catalogue:
            self._tables.setdefault("items", self._tables["interactions"])
        return self._tables

    def _urgency(self, key: Key, related: Related, flag: str, host: Source) -> tuple[bool, float]:
        """A look-up table waits to join the log, since a table of items may yet come to take it."""
        waits = flag in _LOGS and self._subject(related, key, host) is None
        return key.merit >= 1 and not waits, key.merit

    def _subject(self, related: Related, key: Key, log: Source) -> str | None:
        """What a row of a table that joins the log is about: a user, an item or an order."""
        names, theirs = list(whole(log).names), related.spec.names
        if BASKET.recognises(key.column):
            return "order"
        for role in (USER, ITEM):
            if key.column in (self._roles[role.name].candidates(names) or role.candidates(names)):
                return role.name
        lacking = [role for role in self._roles.values() if not role.candidates(names)]
        return "order" if any(role.candidates(theirs) for role in lacking) else None

    def _join_log(self, related: Related, key: Key, log: Source) -> None:
        """A table of users or items describes them, and gives the log at most a better id."""
        names, of = list(whole(log).names), self._subject(related, key, log)
        if of is None:
            self._apply(_LOGS, related.lookup_join(key, log, is_log=True), related)
        elif of == "order":
            self._apply(_LOGS, related.order_join(key, names), related)
        elif better := {name: name for name in self._better_ids(of, related, key, names)}:
            self._apply(_LOGS, related.join(key, better, names, required=True), related)
            if of == "user":
                self._tables.setdefault("users", []).append(related.source)
        else:
            keys, _ = keyed_rows(related.source, key.key, related.spec.names)
            match(whole(log), key.column, keys, related.source.name, key.key, may_be_few=True)
            self._tables.setdefault(f"{of}s", []).append(related.source)

    def _better_ids(self, of: str, related: Related, key: Key, log: list[str]) -> list[str]:
        """The person behind a customer number, or the product whose variant the log names."""
        names = [name for name in related.spec.names if name not in (key.key, *log)]
        role = self._roles[of]
        if role.given:
            return [] if role.candidates(log) else role.candidates(names)
        if of in self._earlier:
            return [name for name in names if name == self._earlier[of]]
        if of == "user":
            ranked = [] if "mail" in name_key(key.column) else USER.candidates([key.column, *names])
            return [] if key.column in ranked else ranked
        listed = [name for host in self._hosts("items") for name in whole(host).names]
        if not listed or name_key(key.column) in map(name_key, listed):
            return []
        codes = replace(ITEM, patterns=ITEM.patterns[:-1]).candidates(names)
        return [
            name
            for name in codes
            for host in self._hosts("items")[:1]
            if (found := Related(host).best_key(related.source, {}))
            and found.column == name
            and found.merit >= 1
        ]

    def _apply(self, flags: Iterable[str], join: JoinSpec, related: Related) -> None:
        """Join each table of these flags that has the key, and lacks what the join adds."""
        for flag in flags:
            for host in self._hosts(flag):
                names = {*whole(host).names}
                if names >= {join.column, *join.fills} and names.isdisjoint(join.adds.values()):
                    sources = self._tables[flag]
                    new = joined(host, join, related.source)
                    sources[:] = [new if source is host else source for source in sources]

    def _hosts(self, flag: str) -> list[Source]:
        return [source for source in self._tables.get(flag, ()) if isinstance(source, Source)]

    def _host(self, flag: str, given: TableSource) -> TableSource:
        """A table without a header or without rows joins nothing, and is read as ever."""
        layout = self._peek(flag, given)
        if layout and not (layout.spec.header and layout.sample):
            return given
        return self._flat(flag, given)

    def _flat(self, flag: str, given: TableSource) -> Source:
        expected = Expected([*ANY_TABLE.roles, *self._roles.values()], needed=1)
        with self._reading.open(flag, given) as (source, _):
            layout = stored_layout(source, expected, self._reading.encoding_of(flag, given))
            if flag == "join" and not (layout.spec.header or layout.is_typed):
                layout = layout.with_header()
            spec = guess_shape(layout, expected if flag in _LOGS else Expected([], needed=1))
            return flattened(source, spec)

    def _by_columns(self, sources: list[TableSource]) -> list[TableSource]:
        """Files with the same columns, such as two years' orders, are one table."""
        groups: dict[object, list[TableSource]] = defaultdict(list)
        for source in self._reading.distinct("join", sources):
            layout = self._peek("join", source)
            names = layout.spec.names if layout else []
            # Two look-up tables may both be of ids and names.
            is_telling = any(role.candidates(names) for role in (USER, ITEM, BASKET))
            groups[frozenset(names) if is_telling else id(source)].append(source)
        return [as_one(group) for group in groups.values()]

    def _peek(self, flag: str, given: TableSource) -> Layout | None:
        return peek(given, flag, self._reading.encoding_of(flag, given)) if as_file(given) else None

    def _unjoined(self, related: Related) -> DataError:
        return DataError(
            f"{related.source.name} shares no key with the others. Its columns are "
            f"{quoted(related.spec.names)}; give the table that links it, or "
            f"name the key with {option('join_on', 'COLUMN=KEY')}."
        )


def _as_specified(tables: Tables, spec: BuildSpec, reading: Reading) -> Tables:
    """Each table takes the place of the spec's table that has its columns."""
    places = [(flag, table) for flag in _HOSTS for table in spec.tables.get(flag, ())]
    joins = [("join", join.table) for _, table in places for join in table.joins]
    if not (joins or "join" in tables):
        return tables
    places += joins
    found: dict[int, list[TableSource]] = {}
    for flag in filter(tables.get, (*_HOSTS, "join")):
        open_to = ("interactions", "items", "users", "join") if flag == "join" else (flag, "join")
        for source in reading.distinct(flag, tables.pop(flag)):
            layout = peek(source, flag, "latin-1")  # it decodes any header, and UTF-8 is recognised
            fits = {
                n: _fit(layout, table) for n, (own, table) in enumerate(places) if own in open_to
            }
            best = max(fits.values(), default=(0.0, False))
            if not best[0] and flag != "join":
                tables.setdefault(flag, []).append(source)  # reading it will say what is wrong
                continue
            if not best[0]:
                name = layout.name if layout else f"A table of {option(flag)}"
                raise DataError(f"{name} is unreadable, or like no table of the spec; check it.")
            # Customers may both join the log and describe the users, but a flag takes a table once.
            fitting = sorted((n for n in fits if fits[n] == best), key=lambda n: n not in found)
            for n in {n if places[n][0] == "join" else places[n][0]: n for n in fitting}.values():
                found.setdefault(n, []).append(source)
    for n, sources in sorted(found.items()):
        flag, table = places[n]
        if flag == "join":
            reading.related.append((table, as_one(sources)))
        else:
            tables.setdefault(flag, []).extend(sources)
    return tables


def _fit(layout: Layout | None, table: TableSpec) -> tuple[float, bool]:
    """The share of columns in common; then, as for two tables of ids and names, the file's name."""
    if layout is None:
        return 0.0, False
    names = {*layout.spec.names} if layout.spec.header or not table.header else {*layout.first_row}
    theirs = {*table.as_stored().names}
    return len(names & theirs) / len(names | theirs), layout.spec.title == table.title
