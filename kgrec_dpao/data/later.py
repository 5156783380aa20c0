"""Events that come after a graph is built, read as its own log was."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.log_catalogue import later_catalogue
from kgrec_dpao.data.attributes.sheet import Sheet
from kgrec_dpao.data.events.logs import NONE, LogOptions, Need, join_logs, read_logs
from kgrec_dpao.data.events.roles import EventRules
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.options import Column, TableOptions
from kgrec_dpao.data.spec import (
    ATTRIBUTE_ROLES,
    LOG_ROLES,
    BuildSpec,
    ColumnSpec,
    TableSpec,
    load_spec,
)
from kgrec_dpao.data.tables import Encoding, Reading, TableSources, report_columns
from kgrec_dpao.errors import EmptyTable, UsageError
from kgrec_dpao.storage import PathLike

_FORMAT = "log_format"  # in a graph's provenance


def log_format(spec: BuildSpec, options: TableOptions) -> dict[str, Any]:
    """What a graph's provenance keeps of how its log was read. It names no file or database."""
    logs = spec.tables["interactions"]
    columns = {column.name: column for log in logs for column in log.columns}
    value = logs[-1].value
    unread = [role for role, name in options.columns.items() if name == NONE]
    return {
        _FORMAT: {
            "columns": [_stored(column) for column in columns.values()],
            "value": value and _stored(value),
            "unread": unread + ["guest"] * (options.guest_id == NONE),
            "skip_bad_rows": spec.skip_bad_rows,
        }
    }


def _stored(column: ColumnSpec) -> dict[str, Any]:
    return column.model_dump(mode="json", exclude_defaults=True)


@dataclass(frozen=True)
class LaterOptions:
    """The flags of ``build-ckg`` that a later table needs where it differs from the graph's log."""

    user_col: Column = None
    item_col: Column = None
    rating_col: Column = None
    time_col: Column = None
    event_col: Column = None
    weight_col: Column = None
    basket_col: Column = None
    value_col: Column = None
    guest_id: str | None = None
    date_order: str | None = None
    encoding: Encoding = "utf-8"
    skip_bad_rows: bool = False
    spec: PathLike | None = None

    @property
    def columns(self) -> dict[str, Column]:
        """By role."""
        fields = vars(self).items()
        return {name.removesuffix("_col"): value for name, value in fields if "_col" in name}

    def reading(self, provenance: Mapping[str, Any]) -> Reading:
        """Bad rows are skipped here if they were when the graph was built."""
        skips = self.skip_bad_rows or provenance.get(_FORMAT, {}).get("skip_bad_rows", False)
        if self.spec is None:
            return Reading(self.encoding, self.date_order, skips)
        if any(self.columns.values()) or self.date_order or self.encoding != "utf-8":
            raise UsageError("--spec says how the tables are read; leave out the other such flags.")
        spec = load_spec(self.spec)
        return Reading(skip_bad_rows=skips or spec.skip_bad_rows, spec=spec)


class LaterLog(NamedTuple):
    rows: pd.DataFrame  # user and item as text, and any of time, weight, event and role
    catalogue: Sheet | None = None  # what the log says about its items, if the graph's own did

    @classmethod
    def empty(cls) -> "LaterLog":
        return cls(pd.DataFrame({"user": [], "item": []}, dtype="str"))


def read_later(
    sources: TableSources, provenance: Mapping[str, Any], has_times: bool, options: LaterOptions
) -> LaterLog:
    """The rows with the roles that the graph's rules give them. A table may have no rows."""
    rules, reading = EventRules.stored_in(provenance), options.reading(provenance)
    earlier = [ColumnSpec(**column) for column in provenance.get(_FORMAT, {}).get("columns", ())]
    kinds = {column.name: column.role for column in earlier if column.role in ATTRIBUTE_ROLES}
    needs: dict[str, Need] = {"event": "if present", "weight": "if present"}
    for role, is_used in {"time": has_times, "rating": rules.min_rating is not None}.items():
        if is_used:
            needs[role] = "if present"
        elif options.columns[role] is not None:
            raise UsageError(f"The graph was built without {role}s; leave out --{role}-col.")

    def attribute_columns(spec: TableSpec) -> list[str]:
        unused = (column.name for column in spec.columns if column.role not in LOG_ROLES)
        return [name for name in unused if name in kinds]

    how = LogOptions(
        options.columns,
        needs,
        other_columns=attribute_columns,
        earlier={column.role: column for column in earlier if column.role in LOG_ROLES},
    )
    try:
        logs = read_logs("interactions", sources, how, reading)
    except EmptyTable as error:
        notes.warn(str(error))
        return LaterLog.empty()
    for log in logs:
        described = (ColumnSpec(name=name, role=kinds[name]) for name in log.table.cells)
        report_columns(log.table.name, log.spec.with_columns(described), LOG_ROLES)
    rows = join_logs(logs)
    for role in (column.role for column in earlier):
        if role in needs.keys() - {"time", *rows}:
            notes.warn(
                f"Unlike the graph's log, this one has no {role}s; name them with --{role}-col."
            )
    rows = rules.apply(rows if has_times else rows.drop(columns="time", errors="ignore"))
    catalogue = later_catalogue(logs, rows, kinds)
    return LaterLog(rows.assign(user=as_text(rows["user"]), item=as_text(rows["item"])), catalogue)
