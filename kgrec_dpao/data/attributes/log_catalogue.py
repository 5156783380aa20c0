"""A log that is also the catalogue, as invoices with descriptions and prices are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data.attributes.relations import check_kinds
from kgrec_dpao.data.events.logs import Log
from kgrec_dpao.data.events.types import GUEST
from kgrec_dpao.data.guess.attributes import guess_attributes, kinds_of, with_title
from kgrec_dpao.data.guess.roles import DESCRIPTION, RATING, TIME, TITLE, USER, WEIGHT
from kgrec_dpao.data.ids import as_ids, as_text, codes_of, distinct_ids
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.sheet import Sheet, filled
from kgrec_dpao.data.io.spec import ATTRIBUTE_ROLES, TableSpec
from kgrec_dpao.data.io.table import Table
from kgrec_dpao.data.tables import Reading
from kgrec_dpao.errors import UsageError

_OF_THE_EVENT = (
    r"(order(?!item)|invoice|transaction|session|review|basket|cart|payment|ship|billing|user"
    r"|customer|visitor).*|comment|summary|id|index|unnamed\d+|.*(total|status)"
)
_LEAST_DEPENDENCE = 0.7
_LEAST_REPEATS = 10  # a smaller log shows dependence by chance


def attribute_columns(spec: TableSpec, kinds: Mapping[str, str], is_guessed: bool) -> list[str]:
    """The columns of a log that describe its items, or that may."""
    if not is_guessed:
        return spec.names_of(*ATTRIBUTE_ROLES)
    given = kinds_of(spec.names, kinds)
    return [
        name
        for name in spec.names_of("ignore")
        if (given[name] != "ignore" if name in given else not _is_of_the_event(name))
    ]


def catalogue_of(
    logs: Sequence[Log],
    rows: pd.DataFrame,
    kinds: Mapping[str, str],
    is_asked: bool,
    before: object,
    reading: Reading,
) -> Sheet | None:
    """The attributes in each item's earliest row. ``rows`` are those of all ``logs``.

    Returns, and rows from the moment ``before`` on, have no say: not in the values, not in the
    edges of bins, and not in the choice of columns.
    """
    check_kinds(
        kinds, [name for log in logs for name in log.spec.names], logs[0].table.name, "item"
    )
    for name, kind in kinds.items():
        if kind == "id" and name_key(name) != name_key(logs[0].spec.name_of("item")):
            raise UsageError(f"In a log, choose the column of ids with {option('item_col', name)}.")
    if not _may_describe(logs):
        return None
    table = _joined(logs)
    rows = rows.set_axis(table.cells.index)
    if "weight" in rows:
        rows = rows[~(rows["weight"] < 0)]
    if before is not None:
        rows = rows[rows["time"] < before]
    own, columns = kinds_of(table.cells, kinds), {}
    for name in table.cells:
        values = filled(cells_as_text(table.cells[name][rows.index]))
        owners = rows.loc[values.index]
        users, items = codes_of(owners["user"]), codes_of(owners["item"])
        is_chosen = reading.spec is not None or name in own
        named = (owners["user"] != GUEST).to_numpy()  # guests may pay other prices
        sample = values[named], users[named], items[named]
        if len(values) and (is_chosen or (named.any() and _describes_items(*sample, is_asked))):
            columns[name] = _at_end("min", values, items, owners.get("time"))
    if not columns:
        return None
    used = np.unique(np.concatenate([values.index for values in columns.values()]))
    known = {column.name: column for log in reversed(logs) for column in log.spec.columns}
    spec = logs[0].spec.but(columns=tuple(known.values()))
    sheet = Sheet(table, spec, as_text(rows["item"][used]), columns, own)
    every_id = distinct_ids([rows["item"]])
    if reading.spec is None:
        [sheet] = guess_attributes([with_title(sheet)], "item", every_id, reading.date_order)
        chosen = [column for column in sheet.spec.columns if column.name in columns]
        reading.used["interactions"] = [log.spec.with_columns(chosen) for log in logs]
    return sheet if any(column.role in ATTRIBUTE_ROLES for column in sheet.spec.columns) else None


def latest_of(sheet: Sheet, logs: Sequence[Log], rows: pd.DataFrame) -> Sheet:
    """The ``catalogue_of`` these logs, with each item's latest values in place of its earliest."""
    kinds = {c.name: c.role for c in sheet.spec.columns if c.role in ATTRIBUTE_ROLES}
    latest = later_catalogue(logs, rows.reset_index(drop=True), kinds)
    assert latest is not None
    return replace(latest, spec=sheet.spec)


def later_catalogue(
    logs: Sequence[Log], rows: pd.DataFrame, kinds: Mapping[str, str]
) -> Sheet | None:
    """The attributes in each item's latest row, returns aside, in the columns of ``kinds``.

    ``rows`` are some of those of ``join_logs``.
    """
    if rows.empty or not _may_describe(logs):
        return None
    table, columns = _joined(logs), {}
    rows = rows.set_axis(table.cells.index[rows.index])
    if "weight" in rows:
        rows = rows[~(rows["weight"] < 0)]
    is_named = rows["user"] != GUEST  # guests may pay other prices
    rows = rows[is_named | ~rows["item"].isin(rows["item"][is_named].unique())]
    for name in table.cells.columns.intersection([*kinds]):
        values = filled(cells_as_text(table.cells[name][rows.index]))
        owners = rows.loc[values.index]
        columns[name] = _at_end("max", values, codes_of(as_ids(owners["item"])), owners.get("time"))
    used = np.unique([row for values in columns.values() for row in values.index])
    return Sheet(table, logs[0].spec, as_text(rows["item"].loc[used]), columns, dict(kinds))


def _may_describe(logs: Sequence[Log]) -> bool:
    """Whether the logs have other columns, and one item on each row."""
    cells = [log.table.cells for log in logs]
    return any(own.shape[1] for own in cells) and all(
        len(log.rows) == len(log.table.cells) for log in logs
    )


def _joined(logs: Sequence[Log]) -> Table:
    if len(logs) == 1:
        return logs[0].table
    cells = pd.concat([log.table.cells for log in logs], ignore_index=True)
    name = " and ".join(log.table.name for log in logs[:3]) + " and more" * (len(logs) > 3)
    return replace(
        logs[0].table, name=name, unit="row of data", cells=cells.set_axis(cells.index + 1)
    )


def _at_end(end: str, values: pd.Series, items: np.ndarray, times: pd.Series | None) -> pd.Series:
    """Each item's value at its "min" or "max" time. Among ties the commonest wins."""
    rows = pd.DataFrame({"item": items, "value": values})
    if times is not None:
        rows = rows[times == times.groupby(items).transform(end)]
    rows["rarity"] = -rows.groupby(["item", "value"]).transform("size")
    rows = rows.drop_duplicates().sort_values(["rarity", "value"]).drop_duplicates("item")
    return rows["value"].sort_index().rename(values.name)


def _is_of_the_event(name: str) -> bool:
    """Whether a column's name shows that it is about the user or the event."""
    is_known = any(role.recognises(name) for role in (USER, RATING, WEIGHT, TIME))
    return is_known or re.fullmatch(_OF_THE_EVENT, name_key(name)) is not None


def _describes_items(
    values: pd.Series, users: np.ndarray, items: np.ndarray, is_asked: bool
) -> bool:
    """Whether the item predicts the value, and better than the user does.

    If the user ``is_asked`` for the log to be the catalogue, a column counts until shown not to.
    """
    codes = pd.factorize(values)[0]
    (by_item, n_repeats), (by_user, _) = _dependence(codes, items), _dependence(codes, users)
    is_named = any(role.recognises(str(values.name)) for role in (TITLE, DESCRIPTION))
    if n_repeats < _LEAST_REPEATS and not is_asked:
        return False
    if n_repeats == 0:
        return is_named or by_user < _LEAST_DEPENDENCE
    if codes.max() == 0:  # one value for all says nothing about any item
        return is_named and is_asked
    return by_item >= _LEAST_DEPENDENCE and (by_item > by_user or is_named)


def _dependence(codes: np.ndarray, groups: np.ndarray) -> tuple[float, int]:
    """Goodman and Kruskal's lambda, and the number of rows that it rests on.

    It is the share of wrong guesses that knowing the group saves. Each group's first row is
    left out, since it would always be guessed right.
    """
    counts = pd.DataFrame({"group": groups, "code": codes}).value_counts(sort=False)
    n_repeats = len(codes) - counts.index.get_level_values("group").nunique()
    if n_repeats == 0:
        return 0.0, 0
    errors_within = (len(codes) - counts.groupby("group").max().sum()) / n_repeats
    errors_overall = (len(codes) - np.bincount(codes).max()) / (len(codes) - 1)
    return (1 - errors_within / errors_overall if errors_overall else 0.0), n_repeats
