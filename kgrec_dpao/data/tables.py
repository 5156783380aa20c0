"""What all the tables of one build share: their options, and the specs that they follow."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias, get_args

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.layout import guess_encoding
from kgrec_dpao.data.guess.parts import group_parts
from kgrec_dpao.data.io.files import codec, marked_encoding
from kgrec_dpao.data.io.joins import joined
from kgrec_dpao.data.io.shapes import flattened
from kgrec_dpao.data.io.sources import (
    Source,
    TableSource,
    TableSources,
    as_list,
    is_same_source,
    open_source,
)
from kgrec_dpao.data.io.spec import SPEC_VERSION, TABLE_FLAGS, BuildSpec, DateOrder, TableSpec
from kgrec_dpao.errors import DataError, EmptyTable, UsageError, unknown_name

__all__ = ["Encoding", "Reading", "TableSource", "TableSources", "report_columns"]

# One for all tables, or one for each flag or file name, with the key "" for the rest.
Encoding: TypeAlias = str | Mapping[str, str]


@dataclass
class Reading:
    """Opens a build's sources. Given a ``spec``, nothing is guessed."""

    encoding: Encoding = "utf-8"
    date_order: str | None = None
    skip_bad_rows: bool = False
    spec: BuildSpec | None = None
    used: dict[str, list[TableSpec]] = field(default_factory=dict)  # by flag, once read
    # What is given for the spec's joined tables. The others are read from the files that it names.
    related: list[tuple[TableSpec, TableSource]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.date_order is not None and self.date_order not in get_args(DateOrder):
            raise UsageError(unknown_name("date order", self.date_order, get_args(DateOrder)))

    def each(
        self, flag: str, sources: TableSources
    ) -> Iterator[tuple[Source, TableSpec | None, str]]:
        """Each source of ``flag``, open, with its spec if there is one and its encoding."""
        listed = self.distinct(flag, sources)
        n_empty = 0
        for given, spec in zip(listed, self.specs(flag, len(listed)), strict=True):
            try:  # which covers the opening only, since the caller's errors do not come here
                with self.open(flag, given, spec) as (source, own):
                    yield source, own, self.encoding_of(flag, given)
            except EmptyTable as error:
                if (n_empty := n_empty + 1) == len(listed):
                    raise
                notes.chose(f"{str(error).partition(';')[0]}.")

    @contextmanager
    def open(
        self, flag: str, given: TableSource, spec: TableSpec | None = None
    ) -> Iterator[tuple[Source, TableSpec | None]]:
        """The source and its spec. Where the spec says so, the source is flat and joined."""
        with open_source(given, flag) as source:
            source.skip_bad_rows = self.skip_bad_rows
            if spec is not None and source.flat is None:
                spec = _for_source(spec, source)
                if source.parts or spec.records or spec.family or spec.joins:
                    source = flattened(source, spec)
                for join in spec.joins:
                    source = joined(source, join, self._related(join.table))
            yield source, spec

    def distinct(self, flag: str, sources: TableSources) -> list[TableSource]:
        """Each table once, with the parts of one table together."""
        listed = _without_repeats(as_list(sources), flag)
        return group_parts(listed, flag, partial(self.encoding_of, flag))

    def _related(self, spec: TableSpec) -> Source:
        given = [source for own, source in self.related if own == spec]
        try:
            with self.open("join", given[0] if given else stored_source(spec, "join")) as (own, _):
                return flattened(own, _for_source(spec, own))
        except EmptyTable as error:  # lines without their orders are no quiet night
            raise DataError(str(error)) from error

    def build_spec(self) -> BuildSpec:
        """The spec by which the tables were read."""
        tables = {flag: self.used[flag] for flag in TABLE_FLAGS if flag in self.used}
        return BuildSpec(
            format_version=SPEC_VERSION, skip_bad_rows=self.skip_bad_rows, tables=tables
        )

    def encoding_of(self, flag: str, source: TableSource) -> str:
        if isinstance(self.encoding, str):
            return self.encoding
        named = (name for key, name in self.encoding.items() if key and is_same_source(key, source))
        return next(named, self.encoding.get(flag) or self.encoding.get("") or "utf-8")

    def specs(self, flag: str, n_sources: int) -> list[TableSpec] | list[None]:
        """The spec of each of that many sources."""
        if self.spec is None:
            return [None] * n_sources
        specs = self.spec.tables.get(flag, [])
        if len(specs) == n_sources:
            return specs
        if specs and all(spec.but(source=None) == specs[0].but(source=None) for spec in specs):
            return specs[:1] * n_sources
        raise UsageError(
            f"The spec describes {len(specs)} tables for {option(flag)}, but {n_sources} are "
            f"given; give as many, or write a new spec with {option('save_spec')}."
        )


def stored_source(spec: TableSpec, flag: str) -> str:
    """The file or folder that a spec names. Of a database it lacks the password and settings."""
    if not spec.source or spec.format == "database":
        raise UsageError(f"The spec describes {option(flag)}, which is not a file; give it again.")
    is_plain_workbook = spec.sheet and spec.source.lower().endswith((".xlsx", ".xlsm"))
    return f"{spec.source}#{spec.sheet}" if is_plain_workbook else spec.source


def report_columns(name: str, spec: TableSpec, roles: tuple[str, ...]) -> None:
    """Say which column has each of ``roles``, and which columns are ignored."""
    used = [column for role in roles for column in spec.columns if column.role == role]
    used += [spec.value.but(role="value")] if spec.value else []
    unused = spec.names_of("ignore")
    ignored = [repr(name) for name in unused if not (spec.value and spec.value.name == name)]
    is_obvious = not ignored and all(c.name == c.role and c.type != "list" for c in used)
    if is_obvious and spec.format in ("dataframe", "rdf"):
        return
    chosen = ", ".join(
        f"{column.role.replace('_', ' ')} from {column.name!r}"
        + " (lists)" * (column.type == "list")
        for column in used
    )
    more = f" and {len(ignored) - 40:,} more" if len(ignored) > 40 else ""
    rest = f" Ignored: {', '.join(ignored[:40])}{more}." if ignored else ""
    notes.chose(f"{name}{'' if spec.header else ' has no header'}: {chosen}.{rest}")


def _without_repeats(sources: list[TableSource], flag: str) -> list[TableSource]:
    if not sources:
        raise UsageError(f"The list of {flag} is empty; give at least one table.")
    keys = [os.path.realpath(s) if isinstance(s, str | os.PathLike) else id(s) for s in sources]
    distinct = list(dict(zip(keys, sources, strict=True)).values())
    if len(distinct) < len(sources):
        notes.warn(f"{option(flag)} names the same table twice; it is read once.")
    return distinct


def _for_source(spec: TableSpec, source: Source) -> TableSpec:
    """A one-byte encoding decodes UTF-8 without an error, so that change is checked here."""
    if source.format == spec.format and spec.format in ("text", "json"):
        found = guess_encoding(source.path, spec.encoding)
        if found != codec(spec.encoding) and not marked_encoding(source.path):
            raise DataError(
                f"{source.name} differs from its spec: it is in UTF-8, not {spec.encoding}. "
                "Correct the export or the spec."
            )
    return spec.but(sheet=source.sheet) if source.sheet and spec.format == "excel" else spec
