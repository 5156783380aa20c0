"""Events that come after a graph is built, read as its own log was."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.log_catalogue import later_catalogue
from kgrec_dpao.data.events.identity import digest_of, rows_seen
from kgrec_dpao.data.events.logs import DETAILS, NONE, Log, LogOptions, Need, join_logs, read_logs
from kgrec_dpao.data.events.roles import EventRules, has_role
from kgrec_dpao.data.events.types import GUEST, RETURN, TARGET
from kgrec_dpao.data.events.undoing import after_returns, with_last_opinions
from kgrec_dpao.data.guess.roles import is_label
from kgrec_dpao.data.ids import as_ids, as_text, codes_of
from kgrec_dpao.data.io.cells import key_text
from kgrec_dpao.data.io.sheet import Sheet
from kgrec_dpao.data.io.spec import (
    ATTRIBUTE_ROLES,
    LOG_ROLES,
    BuildSpec,
    ColumnSpec,
    TableSpec,
    load_spec,
)
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.data.preparation import TABLES_READ
from kgrec_dpao.data.splits.sessions import BY_SESSION, with_visitors
from kgrec_dpao.data.tables import Reading, TableSources, report_columns
from kgrec_dpao.errors import DataError, EmptyTable, UsageError, quoted

_FORMAT = "log_format"  # in a graph's provenance
_FLOAT = r"\d+\.0"
_CLEAR_LEAD = 0.4  # in the share of known users plus that of known items, which is at most 2
_MANY_IDS = 20  # if not one of so many is known, they are ids of another kind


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


def earlier_ids(provenance: Mapping[str, Any]) -> dict[str, str]:
    """The names of the "user" and the "item" column in a graph's own log, if it recorded them."""
    columns = provenance.get(_FORMAT, {}).get("columns", ())
    return {c["role"]: c["name"] for c in columns if c["role"] in ("user", "item")}


def later_reading(options: TableOptions, provenance: Mapping[str, Any]) -> Reading:
    """Bad rows are skipped here if they were when the graph was built."""
    skips = options.skip_bad_rows or provenance.get(_FORMAT, {}).get("skip_bad_rows", False)
    if options.spec is None:
        return Reading(options.encoding, options.date_order, skips)
    options.refuse_beside_spec()
    spec = load_spec(options.spec)
    return Reading(skip_bad_rows=skips or spec.skip_bad_rows, spec=spec)


class EarlierLog(NamedTuple):
    """What a graph knows of its own log."""

    provenance: Mapping[str, Any]
    details: Collection[str]  # which of time, weight, basket and value its events have
    users: pd.Index
    items: pd.Index


class LaterLog(NamedTuple):
    rows: pd.DataFrame  # user and item as text, with the roles of ``EventRules.with_roles``
    catalogue: Sheet | None = None  # what the log says about its items, if the graph's own did
    digests: Sequence[list[int]] = ()  # of its tables without times

    @classmethod
    def empty(cls) -> "LaterLog":
        return cls(pd.DataFrame({"user": [], "item": []}, dtype="str"))

    @property
    def targets(self) -> pd.DataFrame:
        """The users' target events that the table itself does not undo."""
        rows = after_returns(self.rows)[0]
        return rows[has_role(rows, TARGET) & (rows["user"] != GUEST)]


def read_later(sources: TableSources, graph: EarlierLog, options: TableOptions) -> LaterLog:
    """The rows with the roles that the graph's rules give them. A table may have no rows."""
    rules, stored = EventRules.stored_in(graph.provenance), graph.provenance.get(_FORMAT, {})
    earlier = [ColumnSpec(**column) for column in stored.get("columns", ())]
    kinds = {column.name: column.role for column in earlier if column.role in ATTRIBUTE_ROLES}
    unused = {"time", "basket", "value"}.difference(graph.details)
    for role in sorted(unused | ({"rating"} if rules.min_rating is None else set())):
        if options.columns[role] not in (None, NONE):
            raise UsageError(
                f"The graph was built without {role}s; leave out {option(f'{role}_col')}."
            )
    needs: dict[str, Need] = {role: "if present" for role in DETAILS if role not in unused}
    by_role = {column.role: column for column in earlier if column.role in LOG_ROLES}
    by_role |= {"value": ColumnSpec(**stored["value"])} if stored.get("value") else {}
    given = {role: name for role, name in options.columns.items() if name is not None}
    named = dict.fromkeys(stored.get("unread", ()), NONE) | given

    def attribute_columns(spec: TableSpec) -> list[str]:
        others = (column.name for column in spec.columns if column.role not in LOG_ROLES)
        return [name for name in others if name in kinds]

    guest_id = named.get("guest") if options.guest_id is None else options.guest_id
    how = LogOptions(named, needs, None, guest_id, other_columns=attribute_columns, earlier=by_role)
    try:
        logs = read_logs("interactions", sources, how, later_reading(options, graph.provenance))
    except EmptyTable as error:
        notes.warn(str(error))
        return LaterLog.empty()
    for log in logs:
        described = (ColumnSpec(name=name, role=kinds[name]) for name in log.table.cells)
        report_columns(log.table.name, log.spec.with_columns(described), LOG_ROLES)
        if options.spec is None:
            _check_columns(log, earlier, needs.keys() - named.keys(), rules)
    logs = [_with_known_ids(log, graph, is_named={"user", "item"} <= given.keys()) for log in logs]
    logs = [log._replace(rows=log.rows.drop(columns=[*unused], errors="ignore")) for log in logs]
    logs, digests = _without_tables_read(logs, graph.provenance.get(TABLES_READ, ()))
    rows = join_logs(logs)
    rows = with_visitors(rows) if graph.provenance.get(BY_SESSION) else rows
    rows = with_last_opinions(rules.with_roles(rows))
    catalogue = later_catalogue(logs, rows[~has_role(rows, RETURN)], kinds)
    rows = rows.assign(user=as_text(rows["user"]), item=as_text(rows["item"]))
    return LaterLog(rows, catalogue, digests)


def _stored(column: ColumnSpec) -> dict[str, Any]:
    return column.model_dump(mode="json", exclude_defaults=True)


def _check_columns(
    log: Log, earlier: list[ColumnSpec], roles: Collection[str], rules: EventRules
) -> None:
    """Refuse a table that lacks a column without which its rows would be misread."""
    familiar = {column.name for column in earlier}
    unknown = [c.name for c in log.spec.columns if c.role == "ignore" and c.name not in familiar]
    is_vital = {
        "event": bool({*rules.roles.values()} - {TARGET}),
        "status": True,
        "rating": rules.lowest_rating is None and (rules.min_rating or 0) > 0,
        "weight": rules.is_label and any(c.role == "weight" and is_label(c.name) for c in earlier),
    }
    for column in earlier:
        role = "event" if column.role == "status" else column.role
        is_read = log.spec.column(column.role) or (role == "event" and "event" in log.rows)
        if role not in roles or is_read or (role == "rating" and not rules.min_rating):
            continue
        lacks = (
            f"{log.table.name} lacks the {column.role} column {column.name!r} of the graph's log"
        )
        keyword = f"{role}_col"
        if unknown or is_vital.get(column.role):
            others = f", and has the unknown {quoted(unknown, 10)}" * bool(unknown)
            raise DataError(
                f"{lacks}{others}. Add it, name the column that holds it with {option(keyword)}, "
                f"or pass {option(keyword, NONE)} to do without."
            )
        effect = "they follow the graph's last" if role == "time" else "they are ordinary targets"
        (notes.chose if role in ("rating", "basket") else notes.warn)(f"{lacks}, so {effect}.")


def _with_known_ids(log: Log, graph: EarlierLog, is_named: bool) -> Log:
    """The log with its ids spelled as the graph's. Unless ``is_named``, its columns are doubted."""
    known = {"user": graph.users, "item": graph.items}
    rows = log.rows.assign(**{of: _respelled(log.rows[of], ids) for of, ids in known.items()})
    users, items = (rows[of].cat.categories.drop(GUEST, errors="ignore") for of in known)
    if is_named or users.empty:
        return log._replace(rows=rows)
    straight = users.isin(graph.users).mean() + items.isin(graph.items).mean()
    swapped = users.isin(graph.items).mean() + items.isin(graph.users).mean()
    remedy = f"name the right columns with {option('user_col')} and {option('item_col')}"
    if swapped > straight + _CLEAR_LEAD and (len(rows) > 1 or swapped == 2):
        raise DataError(
            f"{log.table.name}: the users and the items seem to be swapped, as "
            f"{log.spec.name_of('user')!r} holds the graph's items; {remedy}."
        )
    if straight == 0 and min(len(users), len(items)) >= _MANY_IDS:
        raise DataError(
            f"{log.table.name}: the graph knows none of its users and none of its items, such as "
            f"{items[0]!r} beside the graph's {graph.items[0]!r}; spell the ids alike, or {remedy}."
        )
    return log._replace(rows=rows)


def _respelled(ids: pd.Series, known: pd.Index) -> pd.Series:
    """Undo what another export does to ids: 17850.0 for 17850, 123 for 00123, or capitals."""
    ids = as_ids(ids)
    own = ids.cat.categories
    if (is_new := ~own.isin(known) & (own != GUEST)).any():
        bare = key_text(own)
        if not known.str.fullmatch(_FLOAT).any():
            own = bare
        elif not known.str.fullmatch(r"\d+").any():
            own = own.where(~bare.str.fullmatch(r"\d+"), bare + ".0")
        if known.str.fullmatch(rf"\d{{{len(known[0])}}}").all() and known.str.startswith("0").any():
            own = own.where(~own.str.fullmatch(r"\d+"), own.str.zfill(len(known[0])))
        for cased in (own.str.upper(), own.str.lower()):
            is_match = is_new & cased.isin(known) & ~own.isin(known)
            if is_match.sum() > own.isin(known).sum():
                own = own.where(~is_new, cased)
    if n_changed := (own != ids.cat.categories).sum():
        notes.chose(f"Ids that are read as the graph spells them: {n_changed:,}.")
    return as_ids(pd.Series(own.take(codes_of(ids)), ids.index))


def _without_tables_read(
    logs: list[Log], known: Sequence[list[int]]
) -> tuple[list[Log], list[list[int]]]:
    """Events without a time or a basket can only be known again by the table that they came in."""
    kept, digests = [], []
    for log in logs:
        if "time" not in log.rows and "basket" not in log.rows:
            n_seen = rows_seen(log.rows, known)
            notes.dropped(n_seen, "rows of a table that the run has read already")
            digests += [digest_of(log.rows)] * (n_seen < len(log.rows))
            log = log.without(np.arange(len(log.rows)) < n_seen)
        kept.append(log)
    return kept, digests
