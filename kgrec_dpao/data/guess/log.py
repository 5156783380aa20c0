"""Which columns of a log hold the user, the item, and what else is known of each event."""

import re
from collections.abc import Callable, Mapping

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import is_data
from kgrec_dpao.data.guess.layout import Layout
from kgrec_dpao.data.guess.roles import BINARY_LABEL, ITEM, TIME, Role
from kgrec_dpao.data.guess.values import guess_decimal, guess_time, parts_recur
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, is_missing
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import is_clock, is_date
from kgrec_dpao.data.io.lists import is_printed, parse_lists
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.table import Table
from kgrec_dpao.data.spec import ColumnSpec, TableSpec
from kgrec_dpao.errors import DataError

MOST_EVENT_TYPES = 100

_OUTCOME_NAME = r".*(status|state|type|amount|total|revenue)|(is)?(return|refund|cancel+)(ed)?"
_UNDONE = r"(?i).*(?:return|refund|cancel|dislike|reject).*"


def guess_roles(
    layout: Layout,
    roles: Mapping[str, Role],
    needs: Mapping[str, str],
    catalogue: Callable[[], pd.Index] | None = None,
) -> TableSpec:
    """Give a column to the user, the item, and each role of ``needs`` that has one.

    ``catalogue`` gives the cells of the items table, which decide between two item columns.
    """
    roles = dict(roles)
    if not layout.spec.header and roles["user"].given is None and roles["item"].given is None:
        roles = _in_usual_order(layout, roles)
    candidates = roles["item"].candidates(layout.spec.names)
    if len(candidates) > 1 and roles["item"].given is None and catalogue:
        roles["item"] = ITEM.named(_best_joined(layout, candidates, catalogue()))
    found = {role: layout.require(roles[role]) for role in ("user", "item")}
    if "time" in needs and (parted := _date_and_clock(layout, roles["time"])):
        roles["time"], found["time_of_day"] = TIME.named(parted[0]), parted[1]
    # What the user named comes first, so that no guess takes its column.
    for name in sorted(needs, key=lambda name: (not roles[name].given, needs[name] != "required")):
        role = roles[name]
        try:
            column = layout.require(role) if needs[name] == "required" else layout.find(role)
        except DataError as error:
            if needs[name] != "if readable" or role.given:
                raise
            notes.warn(f"No {name} is read. {error}")
            continue
        if column and (role.given or column not in found.values()):
            found[name] = column
    if len(set(found.values())) < len(found):
        raise DataError(f"{layout.name}: one column has two roles in {found}; choose another.")
    return layout.spec.with_columns(
        ColumnSpec(name=name, role=role) for role, name in found.items()
    )


def refuse_matrix(source: Source, layout: Layout) -> None:
    """Numbered columns may be items, with a row of ratings for each user."""
    if not layout.is_numbered:
        return
    columns = layout.spec.names[1:]
    numbers = [pd.to_numeric(layout.values(name), errors="coerce") for name in columns]
    users = layout.values(layout.spec.names[0])
    if not numbers or any(column.isna().any() for column in numbers):
        return
    index = source.frame.index if source.frame is not None else pd.RangeIndex(0)
    has_labels = index.name is not None or index.dtype.kind not in "iu"
    has_gaps = min(len(users), len(numbers[0])) < len(layout.sample)
    is_small = all(column.between(-1, 10).all() for column in numbers)
    is_sorted_log = users.is_monotonic_increasing and numbers[0].gt(0).all() and not users.is_unique
    are_ratings = pd.to_numeric(users, errors="coerce").between(-1, 10).all() or not layout.is_typed
    if has_labels or (
        len(numbers) > 1 and is_small and (has_gaps or (are_ratings and not is_sorted_log))
    ):
        raise DataError(
            f"{layout.name} looks like a matrix with a row per user and a column per item. Give a "
            "row per interaction instead, as frame.stack().reset_index() does. If it is that "
            "already, say so with --user-col 1 --item-col 2."
        )


def guess_user(column: ColumnSpec, table: Table) -> ColumnSpec:
    """Among numbered users, NULL on several rows most likely stands for guests."""
    counts = table.sample(column.name).value_counts()
    if counts.index.str.match(r"""\[.*,.*\]$|\{["']""").all():
        raise DataError(
            f"{table.name}: {column.name!r} holds lists, not users; give a row for each user or "
            "each interaction."
        )
    ids = counts.index.astype("str").to_series().drop("", errors="ignore")
    marks = ids[is_missing(ids) | (ids.str.lower() == "guest") | (ids.str.lower() == "anonymous")]
    others = ids.drop(marks.index)
    if counts[marks].sum() < 2 or others.empty or not others.str.contains(r"[\d@]").all():
        return column
    if table.skip_bad_rows:
        return column.but(missing=tuple(sorted(marks)))
    notes.warn(
        f"{table.name}: {marks.iloc[0]!r} in {column.name!r} is read as one user. If it stands for "
        "no user, pass --skip-bad-rows to skip and count its rows."
    )
    return column


def guess_item(column: ColumnSpec, table: Table, separator: str | None) -> ColumnSpec:
    """A cell may hold a whole basket or history."""
    if separator is not None:
        return column if separator == "none" else column.but(type="list", separator=separator)
    cells = table.sample(column.name).drop_duplicates().reset_index(drop=True)
    if is_printed(cells).mean() > 0.5 and cells.str.contains(r"^\[|,").any():  # no GUID in braces
        return column.but(type="list")
    for mark in "|;, ":
        several = cells[cells.str.contains(mark, regex=False)]
        if len(several) < max(2, 0.1 * len(cells)):
            continue
        parts = parse_lists(several, mark)
        shapes = parts.str.replace(r"\d+", "0", regex=True)
        are_ids = shapes.nunique() == 1 and "0" in shapes.iloc[0]
        are_codes = len(parts) and parts.str.contains(r"\d").all()
        recurs = parts_recur(cells, mark) >= 0.25
        # Each part of a compound key such as "shop-1 sku-2" keeps its place.
        moves = (parts.groupby(level=0).cumcount().groupby(parts.array).nunique() > 1).any()
        if are_ids and moves and len(parts) > 2 * len(several):
            return column.but(type="list", separator=mark)
        if are_codes or (recurs and mark != " "):
            notes.warn(
                f"{table.name}: {several.iloc[0][:60]!r} in {column.name!r} is read as one item. "
                f"If it lists several, pass --item-sep {mark!r}; if not, --item-sep none."
            )
            break
    return column


def guess_detail(
    column: ColumnSpec, table: Table, is_given: bool, date_order: str | None, numbers_as_dates: bool
) -> ColumnSpec:
    """How a rating, weight, event type or time is spelled. Its cells may show that it is none."""
    key = name_key(column.name)
    if column.role == "time":
        if key == "day" and not is_given and {"month", "year"} & set(map(name_key, table.names)):
            raise DataError(
                f"{table.name}: {column.name!r} is only a part of the date; write each date in one "
                "column, and name it with --time-col."
            )
        return guess_time(column, table, date_order, numbers_as_dates)
    values = table.distinct(column.name)
    if column.role == "event":
        if is_given or len(values) <= MOST_EVENT_TYPES:
            return column.but(ignore_case=True)
        return column.ignored("too many values for event types")
    is_binary = values.str.lower().isin(["", "-1", "-1.0", *TRUE_MARKS, *FALSE_MARKS]).all()
    if column.role == "weight" and re.fullmatch(BINARY_LABEL, key) and not (is_given or is_binary):
        return column.ignored("not 0 and 1")
    return column.but(type="number", decimal=guess_decimal(values, table))


def outcome_columns(spec: TableSpec) -> list[str]:
    """The unused columns whose names suggest that they tell purchases from returns."""
    unused = (column.name for column in spec.columns if column.role == "ignore")
    return [name for name in unused if re.fullmatch(_OUTCOME_NAME, name_key(name))]


def warn_of_returns(spec: TableSpec, table: Table) -> None:
    for name in outcome_columns(spec):
        values = table.distinct(name) if name in table.cells else pd.Series([], dtype="str")
        signs, flag = values[values.str.fullmatch(_UNDONE)], f"--event-col {name!r}"
        if re.fullmatch(_UNDONE, name):
            signs, flag = values[values.str.lower().isin(TRUE_MARKS)], flag + " --negative-event"
        elif signs.empty and not spec.column("weight"):
            signs, flag = values[values.str.match(r"\D?-\D?\d")], f"--weight-col {name!r}"
        if len(signs):
            notes.warn(
                f"{table.place(signs.index[0])}: {signs.iloc[0][:40]!r} in the ignored column "
                f"{name!r} suggests a return, but counts as a purchase; to change that, pass "
                f"{flag}."
            )


def _best_joined(layout: Layout, candidates: list[str], known: pd.Index) -> str | None:
    shares = {name: layout.values(name).isin(known).mean() for name in candidates}
    best, second, *_ = sorted(shares, key=shares.__getitem__, reverse=True)
    return best if shares[best] > 2 * shares[second] else None


def _in_usual_order(layout: Layout, roles: dict[str, Role]) -> dict[str, Role]:
    """Take the columns as user, item, and then a rating and a time, if the first row is data."""
    if layout.is_typed:
        first = layout.sample[0] if layout.sample else []
    elif is_data(layout.first_row, layout.sample):
        first = layout.first_row
    else:
        return roles
    cells = pd.Series(first, range(1, len(first) + 1), dtype="str")
    cells = cells[cells != ""]
    rest = cells.iloc[2:]
    is_time = is_date(rest) | rest.str.fullmatch(r"\d{9,}(\.\d+)?")
    ratings, times = list(rest.index[~is_time]), list(rest.index[is_time])
    if len(ratings) == 2 and not times:
        times = [ratings.pop()]
    are_numbers = rest[~is_time].str.fullmatch(r"[-+]?\d+([.,]\d+)?").all()
    are_ids = len(cells) > 1 and not is_date(cells.iloc[:2]).any()
    if not are_ids or len(ratings) > 1 or len(times) > 1 or not are_numbers:
        return roles
    places = {"user": cells.index[:1], "item": cells.index[1:2], "rating": ratings, "time": times}
    taken = {role.given for role in roles.values()}
    for name, positions in places.items():
        if len(positions) and not roles[name].given and str(positions[0]) not in taken:
            roles[name] = roles[name].at(positions[0])
    return roles


def _date_and_clock(layout: Layout, role: Role) -> tuple[str, str] | None:
    """Columns such as ``Order Date`` and ``Order Time``, which hold one moment between them."""
    names = layout.spec.names
    by_key = {name_key(name): name for name in names}
    for clock in names:
        date = by_key.get(name_key(clock).replace("time", "date"), clock)
        is_chosen = date != clock and date in role.candidates(names)
        if is_chosen and is_clock(layout.values(clock)).mean() > 0.5:
            return date, clock
    return None
