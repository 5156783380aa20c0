"""Interactions, triples and links, from files, databases or DataFrames."""

from collections.abc import Iterable

import pandas as pd
from pandas.api.types import union_categoricals

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.logs import LogOptions, Need, join_logs, read_logs
from kgrec_dpao.data.guess.triples import guess_links, guess_triples, warn_of_order
from kgrec_dpao.data.io.spec import LOG_ROLES
from kgrec_dpao.data.io.table import read_table
from kgrec_dpao.data.options import Column
from kgrec_dpao.data.tables import Encoding, Reading, TableSources, report_columns


def read_interactions(
    source: TableSources,
    *,
    user_col: Column = None,
    item_col: Column = None,
    rating_col: Column = None,
    time_col: Column = None,
    event_col: Column = None,
    weight_col: Column = None,
    with_rating: bool | None = False,
    with_time: bool | None = False,
    with_event: bool | None = False,
    with_weight: bool | None = False,
    date_order: str | None = None,
    encoding: Encoding = "utf-8",
    skip_bad_rows: bool = False,
) -> pd.DataFrame:
    """The columns ``user`` and ``item``, and any of ``rating``, ``time``, ``event`` and ``weight``.

    Columns are recognised by name unless given. A ``with_`` argument is ``True`` to require that
    column, and ``None`` to read it if it is there. Times that are numbers stay numbers.

    >>> orders = pd.DataFrame({"Customer ID": ["ann"], "SKU": ["hat"], "Qty": [2]})
    >>> read_interactions(orders, with_weight=True).to_dict("records")
    [{'user': 'ann', 'item': 'hat', 'weight': 2.0}]
    """
    columns = {"user": user_col, "item": item_col, "rating": rating_col, "time": time_col}
    columns |= {"event": event_col, "weight": weight_col}
    wanted = {
        "rating": with_rating,
        "time": with_time,
        "event": event_col is not None or with_event,
        "weight": weight_col is not None or with_weight,
    }
    needs: dict[str, Need] = {
        role: "required" if want else "if present"
        for role, want in wanted.items()
        if want is not False
    }
    options = LogOptions(columns, needs, numbers_as_dates=False)
    logs = read_logs("interactions", source, options, Reading(encoding, date_order, skip_bad_rows))
    for log in logs:
        report_columns(log.table.name, log.spec, LOG_ROLES)
    return join_logs(logs)


def read_triples(source: TableSources, *, encoding: Encoding = "utf-8") -> pd.DataFrame:
    """A table with the columns ``head``, ``relation`` and ``tail``, from tables or from RDF.

    >>> read_triples(pd.DataFrame([["hat", "made_in", "Peru"]])).to_dict("records")
    [{'head': 'hat', 'relation': 'made_in', 'tail': 'Peru'}]
    """
    return triples_of(source, Reading(encoding))


def read_links(source: TableSources, *, encoding: Encoding = "utf-8") -> pd.DataFrame:
    """A table with the columns ``item`` and ``entity``: the name of each item among the triples.

    >>> read_links(pd.DataFrame({"qid": ["Q1"], "sku": ["hat"]})).to_dict("records")
    [{'item': 'hat', 'entity': 'Q1'}]
    """
    return links_of(source, Reading(encoding))


def triples_of(sources: TableSources, reading: Reading) -> pd.DataFrame:
    """``read_triples`` within a build, whose ``reading`` may follow a spec."""
    roles, tables = ("head", "relation", "tail"), []
    for source, given, encoding in reading.each("triples", sources):
        spec = given or guess_triples(source, encoding)
        table = read_table(source, spec, list(map(spec.name_of, roles)), reading.skip_bad_rows)
        report_columns(source.name, spec, roles)
        tables.append(table.ids(*map(spec.required, roles)))
        if given is None:
            warn_of_order(spec, tables[-1], source.name)
        reading.used.setdefault("triples", []).append(spec)
    return _joined(tables, roles)


def links_of(sources: TableSources, reading: Reading) -> pd.DataFrame:
    """``read_links`` within a build, whose ``reading`` may follow a spec."""
    roles, tables = ("item", "entity"), []
    for source, spec, encoding in reading.each("links", sources):
        spec = spec or guess_links(source, encoding)
        table = read_table(source, spec, list(map(spec.name_of, roles)), reading.skip_bad_rows)
        report_columns(source.name, spec, roles)
        unlinked = table.text(spec.name_of("entity")) == ""
        notes.dropped(unlinked.sum(), "links without an entity")
        table.cells = table.cells[~unlinked]
        tables.append(table.ids(*map(spec.required, roles)))
        reading.used.setdefault("links", []).append(spec)
    return _joined(tables, roles)


def _joined(tables: list[pd.DataFrame], roles: Iterable[str]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0].reset_index(drop=True)
    return pd.DataFrame(
        {
            role: union_categoricals([table[role] for table in tables], sort_categories=True)
            for role in roles
        }
    )
