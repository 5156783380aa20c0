"""All the tables of one build, read and joined."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes import Attributes, read_attributes
from kgrec_dpao.data.facts import ids_of_type, join_facts, link_items
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.readers import Column, read_interactions, read_links, read_triples
from kgrec_dpao.data.tables import TableSource
from kgrec_dpao.data.times import as_dates
from kgrec_dpao.errors import DataError


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the tables, and what the later steps need from them."""

    columns: Mapping[str, Column] = field(default_factory=dict)  # by role, such as "user"
    kinds: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # of "item" and "user"
    needs_rating: bool = False
    needs_time: bool | None = False  # None: the column may be absent, but not unreadable
    date_order: str | None = None
    encoding: str = "utf-8"


class Inputs(NamedTuple):
    interactions: pd.DataFrame  # user, item, and where present rating, time, event and weight
    held_out: dict[str, pd.DataFrame]  # "valid" and "test", with the same columns
    triples: pd.DataFrame
    listed_items: pd.Index  # those that the items table or the links name
    labels: dict[str, str]
    texts: Mapping[str, pd.Series]  # by column, the text of each item


def read_inputs(tables: Mapping[str, TableSource], options: ReadOptions) -> Inputs:
    """Read ``tables``, whose keys are the flags of ``build-ckg``."""
    pairs = _read_log(tables["interactions"], options, is_main=True)
    held_out = {
        part: _read_log(tables[part], options, is_main=False)
        for part in ("valid", "test")
        if part in tables
    }
    notes.count("rows_read", len(pairs) + sum(map(len, held_out.values())))
    items, users = (
        _read_sheet(
            tables.get(f"{of}s"),
            of,
            options.kinds.get(of),
            pairs,
            options.date_order,
            options.encoding,
        )
        for of in ("item", "user")
    )
    linked, listed = _read_knowledge(tables, pairs, items.ids, options.encoding)
    triples = join_facts([linked, items.facts, users.facts])
    return Inputs(pairs, held_out, triples, listed, items.labels, {})


def _read_log(source: TableSource, options: ReadOptions, is_main: bool) -> pd.DataFrame:
    roles = options.columns if is_main else ("user", "item")
    rows = read_interactions(
        source,
        **{f"{role}_col": options.columns.get(role) for role in roles},
        with_rating=(is_main and options.needs_rating) or None,
        with_time=(is_main and options.needs_time) or None,
        with_event=None,
        with_weight=None,
        date_order=options.date_order,
        encoding=options.encoding,
    )
    return rows.assign(time=as_dates(rows["time"])) if "time" in rows else rows


def _read_sheet(
    table: TableSource | None,
    of: Literal["item", "user"],
    kinds: Mapping[str, str] | None,
    pairs: pd.DataFrame,
    date_order: str | None,
    encoding: str,
) -> Attributes:
    if table is None:
        return Attributes(join_facts([]), distinct_ids([]), {})
    known = distinct_ids([pairs[of]])
    sheet = read_attributes(
        table, of, kinds=kinds, known_ids=known, date_order=date_order, encoding=encoding
    )
    if known.intersection(sheet.ids).empty:
        raise DataError(
            f"No {of} of the interactions (such as {known[0]!r}) is in the {of}s table (whose ids "
            f"are like {list(sheet.ids[:2])}); spell them alike, or choose the column of ids with "
            f"--{of}-attr COLUMN=id."
        )
    return sheet


def _read_knowledge(
    tables: Mapping[str, TableSource], pairs: pd.DataFrame, listed: pd.Index, encoding: str
) -> tuple[pd.DataFrame, pd.Index]:
    """The facts among the triples, and ``listed`` with the items that the links name."""
    links = read_links(tables["links"], encoding=encoding) if "links" in tables else None
    if links is not None:
        listed = distinct_ids([listed, links["item"]])
    if "triples" not in tables:
        return join_facts([]), listed
    triples = read_triples(tables["triples"], encoding=encoding)
    in_use = distinct_ids([pairs["item"]])
    notes.count("triples_read", len(triples))
    facts = link_items(triples, in_use.union(listed), links)
    if in_use.intersection(ids_of_type(facts, "item")).empty:
        raise DataError(
            f"No item of the interactions (such as {in_use[0]!r}) occurs in the triples (whose "
            f"heads are like {triples['head'].iloc[0]!r}); give --links, a table with each item's "
            "id and then its entity's."
        )
    return facts, listed
