"""The whole way from a user's tables to a CKG: read, link, filter, split and assemble."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data import spec as specs
from kgrec_dpao.data.attributes.relations import open_sheets
from kgrec_dpao.data.datasets.demo import DEMO, demo_tables
from kgrec_dpao.data.datasets.layouts import open_layout
from kgrec_dpao.data.events.roles import RoleOptions
from kgrec_dpao.data.inputs import ReadOptions, read_inputs, spec_sources
from kgrec_dpao.data.later import log_format
from kgrec_dpao.data.preparation import SplitOptions, prepare
from kgrec_dpao.data.readers import Column
from kgrec_dpao.data.tables import Encoding, Reading, TableSources
from kgrec_dpao.errors import UsageError
from kgrec_dpao.features.encoder import Content
from kgrec_dpao.features.vectors import VectorSource, read_vectors
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.item_features import with_features
from kgrec_dpao.graph.item_numbers import numbers_of
from kgrec_dpao.storage import PathLike


def build_ckg(
    interactions: TableSources | None = None,
    items: TableSources | None = None,
    triples: TableSources | None = None,
    links: TableSources | None = None,
    *,
    users: TableSources | None = None,
    valid: TableSources | None = None,
    test: TableSources | None = None,
    source: PathLike | None = None,
    user_col: Column = None,
    item_col: Column = None,
    rating_col: Column = None,
    time_col: Column = None,
    event_col: Column = None,
    weight_col: Column = None,
    date_order: str | None = None,
    encoding: Encoding = "utf-8",
    item_sep: str | None = None,
    skip_bad_rows: bool = False,
    spec: PathLike | None = None,
    save_spec: PathLike | None = None,
    force: bool = False,
    item_attrs: Mapping[str, str] | None = None,
    user_attrs: Mapping[str, str] | None = None,
    text_encoder: str | None = None,
    titles_as_text: bool | None = None,
    item_vectors: VectorSource | None = None,
    min_rating: float | None = None,
    core: int | None = None,
    split: str | None = None,
    valid_from: object = None,
    test_from: object = None,
    repeats: bool = False,
    target_events: Iterable[str] | str | None = None,
    evidence_events: Iterable[str] | str | None = None,
    negative_events: Iterable[str] | str | None = None,
    ignored_events: Iterable[str] | str | None = None,
    seed: int = 0,
    name: str | None = None,
) -> CKG:
    """Build a CKG from tables, or from a ``source`` in a known layout.

    A table is a DataFrame, a path, a database as ``URL#TABLE``, or a list of these.

    The arguments are the flags of ``kgrec build-ckg``. A table given beside ``source`` takes the
    place of the source's own. Each choice is logged, and kept in the result's ``provenance``.

    >>> import pandas as pd
    >>> orders = pd.DataFrame({"customer": ["ann", "bo"], "sku": ["hat", "cap"]})
    >>> list(build_ckg(orders, items=pd.DataFrame({"sku": ["hat"], "colour": ["red"]})).entities)
    ['colour=red']
    """
    given = {
        "interactions": interactions,
        "valid": valid,
        "test": test,
        "items": items,
        "users": users,
        "triples": triples,
        "links": links,
    }
    named = {
        "target": target_events,
        "evidence": evidence_events,
        "negative": negative_events,
        "ignored": ignored_events,
    }
    splitting = SplitOptions(
        split, valid_from, test_from, bool(repeats), core, seed, RoleOptions(named, min_rating)
    )
    with notes.recording() as noted, ExitStack() as stack:
        found = stack.enter_context(open_layout(source)) if source else {}
        followed = None if spec is None else specs.load_spec(spec)
        if items is None and followed is None:
            item_attrs = found.get("item_attrs", {}) | dict(item_attrs or {})
        tables = _present({role: found.get(role) for role in given}) | _present(given)
        if followed is not None:
            tables |= spec_sources(followed, tables)
        flags = {"source": source, "split": split, "user-attr": user_attrs}
        _check_together({*tables, *filter(flags.get, flags)})

        options = ReadOptions(
            columns={
                "user": user_col,
                "item": item_col,
                "rating": rating_col,
                "time": time_col,
                "event": event_col,
                "weight": weight_col,
            },
            kinds={"item": item_attrs or {}, "user": user_attrs or {}},
            needs_rating=min_rating is not None,
            needs_time=splitting.needs_time,
            date_order=date_order,
            encoding=encoding,
            item_sep=item_sep,
            skip_bad_rows=skip_bad_rows,
            spec=followed,
            cutoff=("--valid-from", valid_from)
            if test_from is None
            else ("--test-from", test_from),
        )
        inputs = read_inputs(tables, options)
        if save_spec is not None:
            specs.save_spec(inputs.spec, save_spec, force)
        parts, typed, settings = prepare(
            inputs.interactions, inputs.held_out, inputs.triples, splitting
        )
        listed = inputs.listed_items if core is None else ()
        labels, content = inputs.labels, Content(inputs.texts, inputs.labels)
        if item_vectors is not None:
            row_ids = partial(_item_rows, tables, options, inputs.spec)
            content = content._replace(vectors=read_vectors(item_vectors, row_ids))
        numbers = inputs.numbers
        settings |= log_format(inputs.spec)
        del inputs  # a large log would be in memory twice
        ckg = assemble(parts, typed, items=listed, labels=labels, name=name, repeats=bool(repeats))
        ckg = replace(ckg, item_numbers=numbers_of(ckg.items, numbers))
        ckg = with_features(ckg, content, text_encoder, titles_as_text)
    return replace(ckg, provenance=settings | asdict(noted))


def demo_ckg(**options: Any) -> CKG:
    """A small synthetic graph of films and viewers. ``options`` are those of ``build_ckg``.

    >>> len(demo_ckg().items)
    400
    """
    views, films = demo_tables()
    ckg = build_ckg(**{"interactions": views, "items": films, "name": DEMO} | options)
    return replace(ckg, provenance=ckg.provenance | {"synthetic": True})


def _item_rows(
    tables: Mapping[str, TableSources], options: ReadOptions, spec: specs.BuildSpec
) -> pd.Series | None:
    """The id on each row of the items table, which is read again by the spec that it gave."""
    if "items" not in tables or "items" not in spec.tables:
        return None
    reading = Reading(options.encoding, spec=spec, skip_bad_rows=spec.skip_bad_rows)
    sheets = open_sheets(tables["items"], "item", None, pd.Index([]), reading)
    return pd.concat(sheet.ids for sheet in sheets)


def _present(tables: Mapping[str, TableSources | None]) -> dict[str, TableSources]:
    return {role: table for role, table in tables.items() if table is not None}


def _check_together(present: set[str]) -> None:
    if "interactions" not in present:
        raise UsageError("Nothing to build from; give --interactions FILE or --source FOLDER.")
    if {"split", "test"} <= present:
        raise UsageError("The data comes with its own split, which is kept; leave out --split.")
    needs = {"valid": "test", "user-attr": "users"}
    if "source" not in present:  # a layout's links also list its items
        needs["links"] = "triples"
    for name, needed in needs.items():
        if name in present and needed not in present:
            raise UsageError(f"--{name} needs --{needed}; give both or neither.")
