"""How tables are read. ``data.guess`` proposes a spec, and ``data.io`` obeys one."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self, TypeAlias

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kgrec_dpao.caller import option
from kgrec_dpao.data.io.files import read_text
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage import PathLike, new_file

SPEC_VERSION = 2  # version 1 is a subset of it

Format: TypeAlias = Literal[
    "text", "excel", "json", "xml", "parquet", "rdf", "database", "dataframe"
]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]

LOG_ROLES = ("user", "item", "rating", "time", "time_of_day", "event", "weight", "basket", "status")
HELD_OUT_ROLES = (*LOG_ROLES, "history")
ATTRIBUTE_ROLES = ("label", "text", "category", "bins", "flag", "items")
# For each flag of build-ckg, the roles that its tables must have and those that they may have.
ROLES = {
    "interactions": (("user", "item"), (*LOG_ROLES, *ATTRIBUTE_ROLES)),
    "valid": (("user", "item"), HELD_OUT_ROLES),
    "test": (("user", "item"), HELD_OUT_ROLES),
    "items": (("id",), ("property", "value", *ATTRIBUTE_ROLES)),
    "users": (("id",), ("property", "value", "category", "bins", "flag")),
    "triples": (("head", "relation", "tail"), ()),
    "links": (("item", "entity"), ()),
}
TABLE_FLAGS = tuple(ROLES)
_TYPES = {
    "user": ("text",),
    "time": ("number", "date", "unix", "serial"),
    "history": ("list",),
    "rating": ("number",),
    "weight": ("number",),
    "bins": ("number", "date", "unix", "serial"),
    **dict.fromkeys(("item", "category", "items"), ("text", "list")),
}


class _Strict(BaseModel):
    """The docstring beneath a field is its description in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    def but(self, **changes: object) -> Self:
        """A copy with other values for some fields."""
        return self.model_copy(update=changes)


class ColumnSpec(_Strict):
    """What one column is used for, and how its cells are spelled.

    >>> ColumnSpec(name="Preis", role="bins", type="number", decimal=",").decimal
    ','
    """

    name: str
    """As in the header. Without one, ``column 1`` and so on."""
    role: str
    """What it is used for; see the roles below."""
    type: Literal["text", "number", "date", "unix", "serial", "list"] = "text"
    """How its cells are spelled; ``serial`` is a spreadsheet's day numbers."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""
    date_order: DateOrder | None = None
    """Of dates such as 01/02/2024."""
    date_format: str | None = None
    """For ``strptime``. Without one, the usual spellings are read."""
    separator: str | None = Field(default=None, min_length=1)
    """Between the values of a list that has no brackets."""
    bins: int | None = Field(default=None, ge=1)
    """Their number. By default it follows from the table's size."""
    ignore_case: bool = False
    """Whether "Shoes", "shoes" and "SHOES." are one value."""
    missing: tuple[str, ...] = ()
    """Ids that stand for no id, such as NULL."""
    prefix: str = ""
    """Text to put before each id, to keep two numberings apart."""
    note: str = ""
    """Why the column is ignored. It has no effect."""

    def ignored(self, note: str = "") -> "ColumnSpec":
        return ColumnSpec(name=self.name, role="ignore", note=note)


class RecordsSpec(_Strict):
    """A column of arrays, each of whose records becomes a row."""

    column: str
    """The column that holds the arrays."""
    fields: dict[str, str] = {}
    """The column that each field becomes."""


class FamilySpec(_Strict):
    """Rows that take cells from another row: an order's further lines, or a product's variants."""

    parent: str
    """The column that names that row."""
    names: dict[str, str] = Field(min_length=1)
    """The columns that name a row, each with a prefix."""
    inherited: tuple[str, ...]
    """The columns whose cells are taken."""
    references: tuple[str, ...] = ()
    """Columns that list other rows by those names."""


class JoinSpec(_Strict):
    """Another table, whose ``key`` is what a ``column`` of this one holds."""

    column: str
    """The column of this table."""
    key: str
    """The column of the other table."""
    adds: dict[str, str] = {}
    """What each of its columns is called here."""
    fills: tuple[str, ...] = ()
    """The columns of both, whose gaps here it fills."""
    entity: str | None = None
    """The column that stands for its rows in the graph."""
    required: bool = False
    """Whether a row that it lacks is a bad row."""
    table: "TableSpec"
    """How the other table is read."""


class TableSpec(_Strict):
    """Where a table's cells are, and what each column holds.

    >>> spec = TableSpec(format="text", columns=[ColumnSpec(name="sku", role="id")])
    >>> spec.column("id").name
    'sku'
    """

    source: str | None = None
    """Its path from the working folder, which is read unless the table is given again."""
    format: Format
    """The kind of source."""
    encoding: str = "utf-8"
    """Of a text file. A byte-order mark overrules it."""
    separator: str = Field(default=",", min_length=1, pattern=r'^[^"\r\n]+$')
    """Between the cells of a text file."""
    quotes: Literal["double", "backslash", "none"] = "double"
    """How a quote inside a cell is written."""
    sheet: str | None = None
    """Of a workbook."""
    first_row: int = Field(default=1, ge=1)
    """The header's row, or without one the first row of data."""
    header: bool = True
    """Whether it has a header."""
    skip_totals: bool = True
    """Whether rows of totals and closing remarks are left out."""
    partitions: tuple[str, ...] = ()
    """The columns that come from folders such as ``dt=2024-01-31``."""
    records: RecordsSpec | None = None
    """A column of arrays, whose records are the rows."""
    family: FamilySpec | None = None
    """Rows that take cells from another row."""
    columns: tuple[ColumnSpec, ...]
    """Every column in order, and then those that partitions, records and joins add."""
    properties: tuple[ColumnSpec, ...] = ()
    """In long form, an entry like a column's for each property."""
    value: ColumnSpec | None = None
    """A log's money, with the role ``price`` (of one unit) or ``total`` (of the row).

    It stands apart from ``columns`` because a price may describe the item too.
    """
    joins: tuple[JoinSpec, ...] = ()
    """The tables that are joined to it, in order."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def title(self) -> str:
        """The letters in the name of its sheet, database table, file or folder."""
        name = self.sheet or Path((self.source or "").rpartition("#")[2]).stem
        return re.sub(r"[\W\d_]", "", name).casefold()

    def as_stored(self) -> "TableSpec":
        """The table as its file has it, without roles."""
        added = {*self.partitions, *(self.records.fields.values() if self.records else ())}
        added.update(*(join.adds.values() for join in self.joins))
        columns = tuple(column.ignored() for column in self.columns if column.name not in added)
        return self.but(columns=columns, partitions=(), records=None, family=None, joins=())

    def names_of(self, *roles: str) -> list[str]:
        """The names of the columns that have any of ``roles``."""
        return [column.name for column in self.columns if column.role in roles]

    def column(self, role: str) -> ColumnSpec | None:
        """The column that has ``role``, if there is one."""
        return next((column for column in self.columns if column.role == role), None)

    def required(self, role: str) -> ColumnSpec:
        """The column with a role that the table must have."""
        return next(column for column in self.columns if column.role == role)

    def name_of(self, role: str) -> str:
        return self.required(role).name

    def with_columns(self, columns: Iterable[ColumnSpec]) -> "TableSpec":
        """A copy in which ``columns`` replace those of the same names."""
        new = {column.name: column for column in columns}
        return self.but(columns=tuple(new.get(column.name, column) for column in self.columns))


class BuildSpec(_Strict):
    """The specs of a build's tables, by flag: one for all files of a flag, or one for each."""

    format_version: int
    """The version of this format."""
    skip_bad_rows: bool = False
    """Whether rows that cannot be read are skipped."""
    tables: dict[str, list[TableSpec]]
    """A list of tables for each flag, such as ``interactions``."""

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        for flag, tables in self.tables.items():
            if flag not in ROLES or not tables:
                raise ValueError(f"{flag!r} must be one of {', '.join(ROLES)}, with a table")
            for table in tables:
                _check_table(flag, table)
        return self


def unused_columns(names: Iterable[str]) -> tuple[ColumnSpec, ...]:
    """Columns that have no roles yet."""
    return tuple(ColumnSpec(name=name, role="ignore") for name in names)


def _check_table(flag: str, table: TableSpec) -> None:
    needed, optional = ROLES[flag]
    roles = [column.role for column in table.columns]
    if len(set(table.names)) < len(roles):
        raise ValueError(f"two columns of {flag} have the same name")
    for column in (*table.columns, *table.properties):
        allowed = dict.fromkeys((*needed, *optional, "ignore"))
        if column.role not in allowed:
            raise ValueError(f"the role of {column.name!r} must be one of {', '.join(allowed)}")
        types = _TYPES.get(column.role, ("text",))
        if column.role != "ignore" and column.type not in types:
            raise ValueError(f"the type of {column.name!r} must be {' or '.join(types)}")
    for role in {*needed, *roles} - {"ignore", "status", *ATTRIBUTE_ROLES}:
        if roles.count(role) != 1:
            raise ValueError(f"{flag} must have exactly one column with the role {role}")
    value = table.value
    if value and not (value.role in ("price", "total") and value.name in table.names):
        raise ValueError("value must name one of the columns, with the role price or total")
    _check_shape(table)
    if ("property" in roles) != ("value" in roles):
        raise ValueError("the roles property and value go together")


def _check_shape(table: TableSpec) -> None:
    named = [table.records.column] if table.records else []
    if family := table.family:
        named += [family.parent, *family.names, *family.inherited, *family.references]
    for join in table.joins:
        named += [join.column, *join.adds.values(), *join.fills]
        _check_shape(join.table)
        if absent := {join.key, *join.adds, *join.fills}.difference(join.table.names):
            raise ValueError(f"{min(absent)!r} must be a column of the joined table")
    if absent := set(named).difference(table.names):
        raise ValueError(f"{min(absent)!r} must be one of the table's columns")


def load_spec(path: PathLike) -> BuildSpec:
    """Read the YAML file that ``save_spec`` wrote, and that a user may have edited."""
    try:
        content = yaml.safe_load(read_text(Path(path).expanduser()))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(f"{path} is not valid YAML ({error}); correct it.") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version not in range(1, SPEC_VERSION + 1):
        raise DataError(
            f"{path} is not a spec of format_version {SPEC_VERSION}; write one with "
            f"{option('save_spec')}{', or upgrade kgrec-dpao' if version else ''}."
        )
    try:
        return BuildSpec.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = f", {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        problem = first["msg"].removeprefix("Value error, ")
        raise DataError(f"{path}{place}: {problem}; correct the spec.") from error


def save_spec(spec: BuildSpec, path: PathLike, force: bool = False) -> None:
    """Write ``spec`` as YAML, with a line per column. Replacing another spec needs ``force``."""
    path = Path(path).expanduser()
    if path.is_file() and not _is_spec(path):
        raise DataError(f"{path} exists and is not a spec; choose another name.")
    content = spec.model_dump(mode="json", exclude_defaults=True)
    for flag, tables in spec.tables.items():
        for table, written in zip(tables, content["tables"][flag], strict=True):
            # Defaults that a user is likely to edit are spelled out.
            shown = {
                "text": {"encoding", "separator", "quotes", "first_row", "header"},
                "excel": {"first_row", "header"},
            }.get(table.format, set())
            written |= table.model_dump(include=shown)
            for key in TableSpec.model_fields:
                if key in written:
                    written[key] = written.pop(key)
    text = yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=200
    )
    with new_file(path, force) as draft:
        draft.write_text(text, encoding="utf-8")


def _is_spec(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**16)
    return all(
        re.search(rb"(?m)^(\xef\xbb\xbf)?%s:" % key, start)
        for key in (b"format_version", b"tables")
    )
