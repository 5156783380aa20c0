"""Which columns of a log hold the user, the item, and what else is known of each event."""

from collections.abc import Callable, Mapping

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import is_data
from kgrec_dpao.data.guess.layout import Layout
from kgrec_dpao.data.guess.roles import (
    BASKET,
    CASE,
    HISTORY,
    ITEM,
    NEXT_ITEM,
    PRICE,
    ROW_TYPE,
    STATUS,
    TIME,
    Role,
    is_flag,
    is_label,
)
from kgrec_dpao.data.guess.values import LIKE_LISTS, guess_decimal, guess_time, parts_recur
from kgrec_dpao.data.guess.words import is_good_status, meaning_of
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, is_missing, is_true_or_false
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import is_clock, is_date
from kgrec_dpao.data.io.lists import is_printed, parse_lists
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import ColumnSpec, TableSpec
from kgrec_dpao.data.io.table import Table
from kgrec_dpao.errors import DataError, quoted

MOST_EVENT_TYPES = 100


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
        if name in ("basket", "value") and not role.given:
            role = _first_free(layout, role, found)
        column = layout.require(role) if needs[name] == "required" else layout.find(role)
        if column and (roles[name].given or column not in found.values()):
            found[name] = column
    value = found.pop("value", None)
    # An order's number may serve as the time, and then gives the basket too.
    basket, lacks_time = found.get("basket"), "time" in needs and "time" not in found
    if basket and basket == found.get("time") and BASKET.recognises(basket):
        del found["basket"]
    elif lacks_time and _is_running_number(layout, basket):
        found["time"] = found.pop("basket")
    if len(set(found.values())) < len(found):
        raise DataError(f"{layout.name}: one column has two roles in {found}; choose another.")
    free = [name for name in layout.spec.names if name not in found.values() and "event" in needs]
    outcomes = [name for name in free if STATUS.recognises(name) or ROW_TYPE.recognises(name)]
    known = {(column.name, column.role): column for column in layout.known}
    columns = [known.get((n, role)) or ColumnSpec(name=n, role=role) for role, n in found.items()]
    columns += [ColumnSpec(name=name, role="status") for name in outcomes]
    spec = layout.spec.with_columns(columns)
    if value is None:
        return spec
    if name_key(value).startswith("total") and "basket" in found and not roles["value"].given:
        return spec  # in a basket, a plain "total" is the whole order's
    kind = "price" if PRICE.recognises(value) else "total"
    return spec.but(value=ColumnSpec(name=value, role=kind, type="number"))


def guess_cases(layout: Layout, separator: str | None) -> TableSpec | None:
    """The roles in a table whose rows each have an id, a history and its next item, else None."""
    roles = CASE, NEXT_ITEM, HISTORY
    if not all(map(layout.has, roles)):
        return None
    user, item, history = (ColumnSpec(name=layout.require(x), role=x.name) for x in roles)
    cells = layout.values(history.name)
    marks = (mark for mark in "|;," if cells.str.contains(mark, regex=False).any())
    history = history.but(type="list", separator=separator or next(marks, " "))
    return layout.spec.with_columns([user, item, history])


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
    is_like_ratings = is_small and (has_gaps or (are_ratings and not is_sorted_log))
    if has_labels or (len(numbers) > 1 and is_like_ratings):
        raise DataError(
            f"{layout.name} looks like a matrix with a row per user and a column per item. Give a "
            "row per interaction instead, as frame.stack().reset_index() does. If it is that "
            f"already, say so with {option('user_col', 1)} and {option('item_col', 2)}."
        )


def guess_user(column: ColumnSpec, table: Table) -> ColumnSpec:
    """A column of lists or records holds no users."""
    if table.sample(column.name).str.match(r"""\[.*,.*\]$|\{["']""").all():
        raise DataError(
            f"{table.name}: {column.name!r} holds lists, not users; give a row for each user or "
            "each interaction."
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
        recurs = parts_recur(cells, mark) >= LIKE_LISTS
        # Each part of a compound key such as "shop-1 sku-2" keeps its place.
        moves = (parts.groupby(level=0).cumcount().groupby(parts.array).nunique() > 1).any()
        if are_ids and moves and len(parts) > 2 * len(several):
            return column.but(type="list", separator=mark)
        if are_codes or (recurs and mark != " "):
            notes.warn(
                f"{table.name}: {several.iloc[0][:60]!r} in {column.name!r} is read as one item. "
                f"If it lists several, pass {option('item_sep', mark)}; if not, "
                f"{option('item_sep', 'none')}."
            )
            break
    return column


def guess_detail(
    column: ColumnSpec, table: Table, is_given: bool, date_order: str | None, numbers_as_dates: bool
) -> ColumnSpec:
    """How a rating, weight, event type or time is spelled. Its cells may show that it is none."""
    key, cells = name_key(column.name), table.sample(column.name)
    cells = cells[~is_missing(cells)]
    if cells.empty and not is_given and is_missing(table.distinct(column.name)).all():
        return column.ignored("empty")
    is_binary = cells.str.lower().isin(["-1", "-1.0", *TRUE_MARKS, *FALSE_MARKS]).mean() > 0.5
    if column.role == "time":
        if key == "day" and not is_given and {"month", "year"} & set(map(name_key, table.names)):
            raise DataError(
                f"{table.name}: {column.name!r} is only a part of the date; write each date in one "
                f"column, and name it with {option('time_col')}."
            )
        return guess_time(column, table, date_order, numbers_as_dates)
    values = table.distinct(column.name)
    if column.role == "event":
        is_genre = key == "action" and is_binary and len(values) <= 2
        if is_given or (len(values) <= MOST_EVENT_TYPES and not is_genre):
            return column.but(ignore_case=True)
        return column.ignored("no event types")
    if column.role == "weight" and is_label(column.name) and not (is_given or is_binary):
        return column.ignored("not 0 and 1")
    return column.but(type="number", decimal=guess_decimal(values, table))


def guess_value(column: ColumnSpec, table: Table, is_given: bool) -> ColumnSpec | None:
    """The column of money with its decimal mark, unless it holds words."""
    cells = table.sample(column.name)
    cells = cells[~is_missing(cells)]
    if not is_given and not cells.str.contains(r"\d").mean() > 0.5:
        return None
    return column.but(decimal=guess_decimal(table.distinct(column.name), table))


def with_outcomes(spec: TableSpec, table: Table, earlier: ColumnSpec | None) -> TableSpec:
    """Keep the candidates for a status whose cells tell purchases from failures and returns."""
    for column in spec.columns:
        if column.role == "status" and column != earlier:
            role = _outcome_role(column.name, table, has_types=bool(spec.column("event")))
            spec = spec.with_columns([column.but(role=role)])
    return spec


def _outcome_role(name: str, table: Table, has_types: bool) -> str:
    words, sample = table.distinct(name), table.sample(name)
    words, sample = words[~is_missing(words)], sample[~is_missing(sample)]
    if is_flag(name):
        is_moment = name_key(name).endswith(("at", "on"))  # as in "cancelled at"
        return "status" if is_moment or is_true_or_false(words).all() else "ignore"
    if words.empty or len(words) > MOST_EVENT_TYPES:
        return "ignore"
    undoing = [word for word in words if meaning_of(word) in ("return", "failure")]
    if ROW_TYPE.recognises(name):
        acts = [word for word in words if meaning_of(word) in ("purchase", "glance")]
        is_types = undoing or (len(acts) > 1 and sample.isin(acts).mean() > 0.5)
        return "event" if is_types and not has_types else "ignore"
    known = sample.isin([*undoing, *filter(is_good_status, words)])
    if sample.empty or known.mean() > 0.5:
        return "status"
    if not undoing and (len(words) == 1 or name_key(name) not in ("orderstatus", "paymentstatus")):
        return "ignore"
    problem = (
        f"{table.name}: {name!r} may tell purchases from failed orders, but its words "
        f"({quoted(words)}) are not all known"
    )
    if has_types:
        raise DataError(f"{problem}. Export only the orders that stand, without that column.")
    raise DataError(
        f"{problem}. Pass {option('event_col', name)} and name the purchases with "
        f"{option('target_events')}, or pass {option('event_col', 'none')}."
    )


def _first_free(layout: Layout, role: Role, found: Mapping[str, str]) -> Role:
    """Of several baskets or amounts any will do, so that none is asked for."""
    free = role.candidates([name for name in layout.spec.names if name not in found.values()])
    return role.named(free[0]) if len(free) > 1 else role


def _is_running_number(layout: Layout, basket: str | None) -> bool:
    """Whether the basket's id is a number such as ``order_number``, which also gives an order."""
    if not basket or not name_key(basket).endswith("number") or not BASKET.recognises(basket):
        return False
    return bool(layout.values(basket).str.fullmatch(r"\d{1,7}").all())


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
