"""What each column of a table of items or users is used for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle

import pandas as pd

from kgrec_dpao.caller import option, spelled
from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.roles import DESCRIPTION, ITEM, TIME, TITLE, USER
from kgrec_dpao.data.guess.values import (
    LIKE_LISTS,
    MOSTLY,
    guess_quantity,
    guess_separator,
    names_a_date,
    parts_recur,
)
from kgrec_dpao.data.io.cells import is_true_or_false, sampled
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import is_date
from kgrec_dpao.data.io.lists import is_printed, parse_lists
from kgrec_dpao.data.io.numbers import parse_numbers
from kgrec_dpao.data.io.sheet import Sheet, same_columns
from kgrec_dpao.data.io.spec import ATTRIBUTE_ROLES, ColumnSpec
from kgrec_dpao.errors import DataError, UsageError

KINDS = (
    "id, label, text, category, list, list:SEPARATOR, bins, bins:COUNT, flag, items, property, "
    "value or ignore"
)

_HALF = 0.5
_KIND = (
    r"id|label|text|category|flag|property|value|ignore|(list|items)(:.+)?|bins(:[1-9][0-9]{0,3})?"
)
_CODE_ENDING = r".*((?<!pa)id|code|zip|ean|upc|gtin|isbn|phone)\d*"
_ID_ENDING = r".*(id|key|ref|hash|token)"
_CODE_WORD = r"no|nr|num|number|key|ref|sku|category|department|group|class|type|brand|store"
_ITEM_LINK_NAME = r".*(also|related|similar|together|parent|sequel|prequel|recommend|cites|sell).*"


def kind_option(of: str, column: str = "COLUMN", kind: str = "KIND") -> str:
    """How the caller gives a column its kind.

    >>> kind_option("item", "sku", "id")
    "item_attrs={'sku': 'id'}"
    """
    return spelled(
        python=f"{of}_attrs={ {column: kind} }", shell=option(f"{of}_attrs", f"{column}={kind}")
    )


def parse_kinds(kinds: Mapping[str, str] | None) -> dict[str, str]:
    """The kinds that a user gave, in their proper spelling."""
    parsed = {}
    for name, kind in (kinds or {}).items():
        method, colon, argument = kind.partition(":")
        parsed[str(name)] = kind = method.strip().lower() + colon + argument
        if not re.fullmatch(_KIND, kind):
            raise UsageError(f"Unknown kind {kind!r} for the column {name!r}. Choose {KINDS}.")
    return parsed


def kinds_of(names: Iterable[str], kinds: Mapping[str, str]) -> dict[str, str]:
    """The kind of each of ``names`` that has one, however the user spelled the name."""
    by_key = {name_key(name): kind for name, kind in kinds.items()}
    return {name: by_key[name_key(name)] for name in names if name_key(name) in by_key}


def guess_attributes(
    sheets: Sequence[Sheet], of: str, known: pd.Index, date_order: str | None
) -> list[Sheet]:
    """The sheets with a role for each column. Columns of one name are judged together."""
    chosen: list[list[ColumnSpec]] = [[] for _ in sheets]
    flags = [_flag_columns(sheet) for sheet in sheets]
    for names in same_columns(sheets):
        parts = [(sheets[n], name) for n, name in names.items()]
        is_flag = all(name in flags[n] for n, name in names.items())
        specs = _guess_column(parts, of, known, date_order, is_flag)
        for (n, name), spec in zip(names.items(), cycle(specs)):
            chosen[n].append(spec.but(name=name))
    return [sheet.with_roles(columns) for sheet, columns in zip(sheets, chosen, strict=True)]


def with_title(sheet: Sheet) -> Sheet:
    """Choose the label: a column named like a title, else short phrases that no two items share."""
    if "label" in sheet.kinds.values():
        return sheet
    entities = [join.entity for join in sheet.spec.joins]
    free = [name for name in sheet.columns if name not in (*sheet.kinds, *entities)]
    titles = TITLE.candidates(free) or [
        name
        for name in free
        if not DESCRIPTION.recognises(name)
        and _is_unshared(values := sheet.columns[name], sheet.ids[values.index])
        and values.str.len().mean() < 80
        and values.str.contains(r"[^0-9] ").mean() > 0.5
        and not _is_prose(values, sentences_only=True)
        and not (is_date(values) | is_printed(values) | values.str.contains("|", regex=False)).any()
    ]
    return replace(sheet, kinds=sheet.kinds | dict.fromkeys(sorted(titles)[:1], "label"))


def _guess_column(
    parts: list[tuple[Sheet, str]], of: str, known: pd.Index, date_order: str | None, is_flag: bool
) -> list[ColumnSpec]:
    """One spec for all parts; for numbers and dates, which files spell differently, one each."""
    sheet, name = parts[0]
    kind = next((part.kinds[own] for part, own in parts if own in part.kinds), "")
    method, _, argument = kind.partition(":")
    values = pd.concat([part.columns[own] for part, own in parts], ignore_index=True)
    owners = pd.concat(
        [part.ids[part.columns[own].index] for part, own in parts], ignore_index=True
    )
    column, settled = ColumnSpec(name=name, role="category"), sheet.role_of(name)
    if not kind and settled and settled.role in ATTRIBUTE_ROLES:
        return [settled if len(values) else column.ignored("empty")]
    if of == "user" and method in ("label", "text", "items"):
        raise UsageError(f"The kind {method!r} is for columns of items; give {name!r} another.")
    if method in ("label", "text", "category", "flag"):
        return [column.but(role=method)]
    if method in ("ignore", "id", "property", "value"):
        return [column.ignored()]
    if method == "bins":
        column = column.but(role="bins", bins=int(argument or 10))
        if specs := _as_quantities(column, parts, date_order, _HALF):
            return specs
        if values.empty:
            return [column.ignored("empty")]
        raise DataError(f"{sheet.table.name}: {name!r} holds no numbers or dates to put in bins.")
    if not method:
        if note := _reason_to_ignore(sheet, name, of, values, owners):
            return [column.ignored(note)]
        if is_flag:
            return [column.but(role="flag")]
        if of == "item" and (links := _as_item_links(column, values, owners, known)):
            return [links]
    if not (method or _is_code(name, values)):
        if specs := _as_quantities(column.but(role="bins"), parts, date_order, MOSTLY):
            return specs
        if parse_numbers(sampled(values), ".").notna().mean() > _HALF:
            notes.warn(
                f"{sheet.table.name}: {name!r} has numbers among other text, and is read as "
                f"categories. Settle it with {kind_option(of, name, 'bins')}, or category."
            )
    column = ColumnSpec(name=name, role=method if method == "items" else "category")
    column = _as_names(column, values, owners, method, argument)
    if column.role == "text" and of == "user":
        column = column.ignored("free text")
    if column.role == "category" and not (method or column.separator):
        _warn_of_lists(values, sheet.table.name, name, of)
    return [column]


def _as_quantities(
    column: ColumnSpec, parts: list[tuple[Sheet, str]], date_order: str | None, share: float
) -> list[ColumnSpec]:
    """A spec for each part if all hold numbers, or all dates; otherwise none."""
    specs = {
        n: guess_quantity(column, sheet.columns[name], sheet.table, date_order, share)
        for n, (sheet, name) in enumerate(parts)
        if len(sheet.columns[name])
    }
    found = [spec for spec in specs.values() if spec]
    if len(found) < len(specs) or len({spec.type == "number" for spec in found}) != 1:
        return []
    return [specs.get(n) or found[0] for n in range(len(parts))]


def _reason_to_ignore(
    sheet: Sheet, name: str, of: str, values: pd.Series, owners: pd.Series
) -> str:
    if values.empty:
        return "empty"
    if sheet.spec.column("property") and name in sheet.spec.names and TIME.recognises(name):
        return "it dates the rows of a table in long form"
    if of == "user" and USER.recognises(name) and _is_unshared(values, owners, 1):
        return "it identifies the user"
    return ""


def _as_names(
    column: ColumnSpec, values: pd.Series, owners: pd.Series, method: str, mark: str
) -> ColumnSpec:
    """Text, a list, or a plain category."""
    printed = is_printed(values)
    has_printed = printed.mean() >= 0.2 or (printed & values.str.contains("[\"']")).any()
    if not (method or has_printed) and (DESCRIPTION.recognises(column.name) or _is_prose(values)):
        return column.but(role="text")
    separator = mark or guess_separator(values[~printed])
    if method and not has_printed:
        separator = separator or ","
    if separator or has_printed:
        column = column.but(type="list", separator=separator)
        values = parse_lists(values, separator)
    if not method and _is_unshared(values, owners[values.index]):
        return column.ignored("hardly any value is shared")
    # Generated ids such as a0Xb and a0xB differ in case alone. Words never mean that.
    is_generated = re.fullmatch(_ID_ENDING, name_key(column.name)) and (
        values.str.contains(r"\d|[a-z][A-Z]").mean() > _HALF
    )
    return column.but(ignore_case=not is_generated and column.role == "category")


def _warn_of_lists(values: pd.Series, source: str, name: str, of: str) -> None:
    cells = sampled(values.drop_duplicates()).reset_index(drop=True)
    fewest = 0.02 * len(cells)  # a stray LG/XLG among a thousand sizes makes no list
    cells = cells[~cells.str.contains(r"^\W?\d|[/,] ?\d")]  # measures, such as 8 IN/22 OZ
    plain = cells[~is_printed(cells)]
    for mark in (",", ";", "/", " and ", " & ", " > "):
        several = plain[plain.str.contains(mark, regex=False)]
        is_common = len(several) >= 0.3 * len(cells) and mark in ",;"
        if len(several) > fewest and (is_common or parts_recur(cells, mark) >= LIKE_LISTS):
            notes.warn(
                f"{source}: {several.iloc[0][:60]!r} in {name!r} is read as one value. If it lists "
                f"several, pass {kind_option(of, name, f'list:{mark}')}; if not, the kind category."
            )
            return


def _flag_columns(sheet: Sheet) -> list[str]:
    """One-hot columns come in groups. A lone column of 0 and 1 may be two categories."""
    binary = [
        name
        for name, values in sheet.columns.items()
        if name in sheet.spec.names
        and len(values)
        and is_true_or_false(values.drop_duplicates()).all()
    ]
    return binary if len(binary) > 1 else [n for n in binary if re.match("(?i)(is|has)[_ ]", n)]


def _as_item_links(
    column: ColumnSpec, values: pd.Series, owners: pd.Series, known: pd.Index
) -> ColumnSpec | None:
    """A column that names other items, as ``also_buy`` does."""
    sample = sampled(values)
    words = {word for cell in sample for word in re.split(r"""[][(){}'"|;, ]+""", cell)}
    if (known.get_indexer([*words, *sample]) < 0).all():
        return None
    plain = sample[~is_printed(sample)]
    is_named = re.fullmatch(_ITEM_LINK_NAME, name_key(column.name)) or ITEM.recognises(column.name)
    for separator in ("|", ";", ",", " ", None):
        if separator and not plain.str.contains(separator, regex=False).any():
            continue
        parts = parse_lists(sample, separator)
        others = parts[parts.to_numpy() != owners[parts.index].to_numpy()].drop_duplicates()
        if len(others) < 0.5 * parts.nunique() or others.empty:
            continue
        share = (known.get_indexer(others) >= 0).mean()
        # Small numbers and words match ids by chance.
        is_telling = len(others) > 1 and others.str.contains(r"\d\D|\D\d").all()
        is_list = separator is not None or is_printed(sample).any()
        # A single id under an item's own name, as an ISBN beside a SKU, is no link.
        by_name = is_named and (is_list or not ITEM.recognises(column.name))
        if (by_name and share >= 0.1) or (is_telling and share >= _HALF):
            return column.but(role="items", type="list" if is_list else "text", separator=separator)
    return None


def _is_code(name: str, values: pd.Series) -> bool:
    """Whether numbers in this column name things rather than measure them."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    last_word = "".join(words[-1:]).lower()
    if re.fullmatch(_CODE_ENDING, name_key(name)) or re.fullmatch(_CODE_WORD, last_word):
        return True
    is_barcode = values.str.fullmatch(r"\d{11,14}").all() and not names_a_date(name)
    return bool(is_barcode or values.str.fullmatch(r"0\d+").any())


def _is_prose(values: pd.Series, sentences_only: bool = False) -> bool:
    """Whether the cells are sentences, or runs of many words, rather than names or lists."""
    sample = sampled(values)
    n_words = sample.str.count(" ") + 1
    is_sentence = (n_words >= 5) & sample.str.contains(r"[a-z][.!?]$") | sample.str.contains("。")
    words_per_part = n_words / (sample.str.count("[|;,>]") + 1)
    is_long = (n_words >= 10) & (words_per_part >= 4) & (not sentences_only)
    return bool((is_sentence | is_long).mean() > 0.5)


def _is_unshared(values: pd.Series, owners: pd.Series, fewest: int = 20) -> bool:
    """Whether hardly any value joins two ids. A short table cannot tell."""
    pairs = pd.DataFrame({"id": owners.array, "value": values.array}).drop_duplicates()
    return len(pairs) >= fewest and pairs["value"].nunique() >= 0.98 * len(pairs)
