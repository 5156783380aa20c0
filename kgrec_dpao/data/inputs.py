"""All the tables of one build, read and joined."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.known_values import Today, values_at_build
from kgrec_dpao.data.attributes.log_catalogue import attribute_columns, catalogue_of, latest_of
from kgrec_dpao.data.attributes.relations import (
    Attributes,
    attributes_of,
    to_attributes,
)
from kgrec_dpao.data.attributes.triples import ids_of_type, join_triples, link_items
from kgrec_dpao.data.events.logs import DETAILS, LogOptions, Need, join_logs, read_logs
from kgrec_dpao.data.events.times import parse_cutoff, report_span
from kgrec_dpao.data.events.types import GUEST
from kgrec_dpao.data.guess import roles
from kgrec_dpao.data.guess.attributes import kind_option, parse_kinds
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import guess_layout
from kgrec_dpao.data.guess.roles import ITEM, ROW_ID, TITLE
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.io.joins import FEW
from kgrec_dpao.data.io.sheet import Sheet
from kgrec_dpao.data.io.sources import as_list, is_same_source
from kgrec_dpao.data.io.spec import HELD_OUT_ROLES, LOG_ROLES, BuildSpec, load_spec
from kgrec_dpao.data.io.table import read_table
from kgrec_dpao.data.options import BuildOptions
from kgrec_dpao.data.readers import links_of, triples_of
from kgrec_dpao.data.related import with_related
from kgrec_dpao.data.splits.parts import split_method
from kgrec_dpao.data.splits.sessions import SESSION
from kgrec_dpao.data.tables import Reading, TableSource, TableSources, report_columns, stored_source
from kgrec_dpao.errors import DataError, UsageError


class Inputs(NamedTuple):
    interactions: pd.DataFrame  # user, item, and where present rating, time, event and weight
    held_out: dict[str, pd.DataFrame]  # "valid" and "test", with the same columns
    triples: pd.DataFrame
    listed_items: pd.Index  # those that the items table or the links name
    labels: dict[str, str]
    texts: Mapping[str, pd.Series]  # by column, the text of each item
    today: Today  # what filters and labels read, where the triples and ``labels`` differ
    item_rows: pd.Series | None  # the id on each row of the items table
    spec: BuildSpec  # by which all this was read

    @property
    def users_are_sessions(self) -> bool:
        """Whether the log's column of users is one of sessions."""
        logs = self.spec.tables["interactions"]
        return all(roles.SESSION.recognises(log.name_of("user")) for log in logs)


def read_inputs(options: BuildOptions, needs_time: bool = False) -> Inputs:
    """Read the tables."""
    spec = None if options.spec is None else load_spec(options.spec)
    _check_options(options)
    skips = options.skip_bad_rows or bool(spec and spec.skip_bad_rows)
    reading = Reading(options.encoding, options.date_order, skips, spec)
    tables = with_related(options.tables, options, reading)
    for flag, specs in spec.tables.items() if spec else ():
        if flag not in tables:
            tables[flag] = [stored_source(table, flag) for table in specs]
    _check_together(tables, options)
    logs = as_list(tables["interactions"])
    item_tables = [
        table
        for table in as_list(tables.get("items", []))
        if not any(is_same_source(table, log) for log in logs)
    ]
    is_asked = len(item_tables) < len(as_list(tables.get("items", [])))
    if is_asked and item_tables:
        raise UsageError(
            f"{option('items')} names the log and another table; give one or the other."
        )
    pairs, items = _read_main_log(logs, item_tables, is_asked, needs_time, options, reading)
    held_out: dict[str, pd.DataFrame] = {
        part: _read_held_out(part, tables[part], options, reading)
        for part in ("valid", "test")
        if part in tables
    }
    listed = distinct_ids([])
    if item_tables:
        items = _read_sheet(item_tables, "item", options, pairs, reading)
        listed = items.ids
    users = (
        _read_sheet(tables["users"], "user", options, pairs, reading) if "users" in tables else None
    )
    linked, listed = _read_knowledge(tables, pairs, listed, reading)
    triples = join_triples([linked, *(sheet.triples for sheet in (items, users) if sheet)])
    described = (items.labels, items.texts) if items else ({}, {})
    today = values_at_build(items.sheets if items else ())
    rows = pd.concat(sheet.ids for sheet in items.sheets) if items and item_tables else None
    return Inputs(pairs, held_out, triples, listed, *described, today, rows, reading.build_spec())


def _check_together(tables: Mapping[str, TableSources], options: BuildOptions) -> None:
    if "interactions" not in tables:
        raise UsageError(
            f"Nothing to build from; give {option('interactions', 'FILE')} or "
            f"{option('source', 'FOLDER')}."
        )
    if options.split and "test" in tables and split_method(options.split) != SESSION:
        raise UsageError(
            f"The data comes with its own split, which is kept; leave out {option('split')}."
        )
    present = {*tables, *(["user_attrs"] if options.user_attrs else [])}
    needs = {"valid": "test", "user_attrs": "users"}
    if not options.source:  # a layout's links also list its items
        needs["links"] = "triples"
    for name, needed in needs.items():
        if name in present and needed not in present:
            raise UsageError(f"{option(name)} needs {option(needed)}; give both or neither.")


def _check_options(options: BuildOptions) -> None:
    tables = options.tables
    if not isinstance(options.encoding, str):
        sources = [source for given in tables.values() for source in as_list(given)]
        for key in options.encoding.keys() - {"", *tables}:
            if not any(is_same_source(key, source) for source in sources):
                raise UsageError(
                    f"{option('encoding')} names {key!r}, which is no table of this build; use a "
                    f"file's path or one of {', '.join(tables)}."
                )
    if options.item_sep == "":
        raise UsageError(f"{option('item_sep')} is empty; give a separator such as ' ', or none.")
    if options.spec:
        options.refuse_beside_spec("item_sep", "item_attrs", "user_attrs")


def _read_main_log(
    sources: TableSources,
    item_tables: list[TableSource],
    is_asked: bool,
    needs_time: bool,
    options: BuildOptions,
    reading: Reading,
) -> tuple[pd.DataFrame, Attributes | None]:
    """The interactions, and without a table of items the attributes that they hold."""
    needs: dict[str, Need] = dict.fromkeys(DETAILS, "if present")
    if options.min_rating is not None:
        needs["rating"] = "required"
    if needs_time:
        needs["time"] = "required"
    how = LogOptions(options.columns, needs, options.item_sep, options.guest_id)
    kinds = parse_kinds(options.kinds.get("item"))
    if item_tables:
        how = replace(how, catalogue=partial(_all_cells, item_tables, reading))
    else:
        describing = partial(attribute_columns, kinds=kinds, is_guessed=reading.spec is None)
        how = replace(how, other_columns=describing)
    logs = read_logs("interactions", sources, how, reading)
    pairs, items, before = join_logs(logs), None, None
    notes.count("rows_read", sum(log.n_read for log in logs))
    cutoff = "valid_from" if options.test_from is None else "test_from"
    if "time" in pairs and (moment := getattr(options, cutoff)) is not None:
        before = parse_cutoff(moment, pairs["time"], option(cutoff))
    sheet = None if item_tables else catalogue_of(logs, pairs, kinds, is_asked, before, reading)
    for log, spec in zip(logs, reading.used["interactions"], strict=True):
        report_columns(log.table.name, spec, LOG_ROLES)
    if sheet is not None:
        items = to_attributes([sheet], "item", distinct_ids([sheet.ids]))
        items.sheets = [latest_of(sheet, logs, pairs)]
    elif is_asked:
        notes.warn(
            f"No column of the log depends on the item; name one with {kind_option('item')}."
        )
    if "time" in pairs:
        report_span(pairs["time"])
    return pairs, items


def _read_held_out(
    part: str, sources: TableSources, options: BuildOptions, reading: Reading
) -> pd.DataFrame:
    needs: dict[str, Need] = dict.fromkeys(DETAILS, "if present")
    how = LogOptions(options.columns, needs, options.item_sep, options.guest_id, is_held_out=True)
    logs = read_logs(part, sources, how, reading)
    for log in logs:
        report_columns(log.table.name, log.spec, HELD_OUT_ROLES)
        notes.count("rows_read", log.n_read)
    return join_logs(logs)


def _all_cells(sources: TableSources, reading: Reading) -> pd.Index:
    cells: list[pd.Series] = []
    for source, _, encoding in reading.each("items", sources):
        spec = guess_layout(source, Expected([ITEM, ROW_ID, TITLE], needed=1), encoding).spec
        table = read_table(source, spec, spec.names, reading.skip_bad_rows)
        cells += map(table.distinct, spec.names)
    return distinct_ids(cells)


def _read_sheet(
    sources: TableSources, of: str, options: BuildOptions, pairs: pd.DataFrame, reading: Reading
) -> Attributes:
    known = distinct_ids([pairs[of]]).drop(GUEST, errors="ignore")
    attributes = attributes_of(sources, of, options.kinds.get(of), known, reading)
    remedy = f"spell them alike, or choose the column of ids with {kind_option(of, kind='id')}"
    if known.intersection(attributes.ids).empty:
        raise DataError(
            f"No {of} of the interactions (such as {known[0]!r}) is in the {of}s table (whose ids "
            f"are like {list(attributes.ids[:2])}); {remedy}."
        )
    for sheet in attributes.sheets:
        if known.intersection(distinct_ids([sheet.ids])).empty:
            notes.warn(f"No id in {_id_column(sheet)} is in the log; {remedy}.")
    where = " or ".join(map(_id_column, attributes.sheets[:3]))
    _report_join(known, attributes.ids, of, where, remedy)
    return attributes


def _report_join(known: pd.Index, ids: pd.Index, of: str, where: str, remedy: str | None) -> None:
    """How many of the log's ids a table has. With a ``remedy``, too few give a warning."""
    absent, n_unused = known.difference(ids), len(ids.difference(known))
    share = 1 - len(absent) / len(known)
    text = f"{len(known) - len(absent):,} of the {len(known):,} {of}s of the log ({share:.1%})"
    text += f" are in {where}"
    if n_unused:
        text += f"; {n_unused:,} other {of}s there have no interactions"
    is_sample = of == "user" and n_unused <= FEW * len(ids)  # few shops know much of every customer
    if remedy and share < FEW and not is_sample:
        notes.warn(f"Only {text}. If {absent[0]!r} should be there, {remedy}.")
    else:
        notes.chose(f"{text}.")


def _read_knowledge(
    tables: Mapping[str, TableSources], pairs: pd.DataFrame, listed: pd.Index, reading: Reading
) -> tuple[pd.DataFrame, pd.Index]:
    """The triples with their items found, and ``listed`` with the items that the links name."""
    links = links_of(tables["links"], reading) if "links" in tables else None
    if links is not None:
        listed = distinct_ids([listed, links["item"]])
    if "triples" not in tables:
        return join_triples([]), listed
    triples = triples_of(tables["triples"], reading)
    in_use = distinct_ids([pairs["item"]])
    notes.count("triples_read", len(triples))
    linked = link_items(triples, in_use.union(listed), links)
    found = ids_of_type(linked, "item")
    if in_use.intersection(found).empty:
        raise DataError(
            f"No item of the interactions (such as {in_use[0]!r}) occurs in the triples (whose "
            f"heads are like {triples['head'].iloc[0]!r}); give {option('links')}, a table with "
            "each item's id and then its entity's."
        )
    _report_join(in_use, found, "item", "the triples", None)  # the health report warns of this
    return linked, listed


def _id_column(sheet: Sheet) -> str:
    """For the middle of a sentence, where a DataFrame is "the items table"."""
    return f"{sheet.id_column!r} of {re.sub(r'^The (?=.+ table$)', 'the ', sheet.table.name)}"
