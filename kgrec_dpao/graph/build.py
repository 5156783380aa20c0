"""The whole way from a user's tables to a CKG: read, link, filter, split and assemble."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.demo import demo_tables
from kgrec_dpao.data.facts import ENDS
from kgrec_dpao.data.filters import filter_core, filter_rating
from kgrec_dpao.data.ids import distinct_ids, positions_in
from kgrec_dpao.data.inputs import ReadOptions, read_inputs
from kgrec_dpao.data.layouts import open_layout
from kgrec_dpao.data.readers import Column
from kgrec_dpao.data.splits import Split, keep_split, split_interactions, split_method
from kgrec_dpao.data.tables import TableSource
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.storage import PathLike

DEMO = "demo"


def build_ckg(
    interactions: TableSource | None = None,
    items: TableSource | None = None,
    triples: TableSource | None = None,
    links: TableSource | None = None,
    *,
    users: TableSource | None = None,
    valid: TableSource | None = None,
    test: TableSource | None = None,
    source: PathLike | None = None,
    user_col: Column = None,
    item_col: Column = None,
    rating_col: Column = None,
    time_col: Column = None,
    event_col: Column = None,
    weight_col: Column = None,
    date_order: str | None = None,
    encoding: str = "utf-8",
    item_attrs: Mapping[str, str] | None = None,
    user_attrs: Mapping[str, str] | None = None,
    min_rating: float | None = None,
    core: int | None = None,
    split: str | None = None,
    seed: int = 0,
    name: str | None = None,
) -> CKG:
    """Build a CKG from tables (DataFrames or paths), or from a ``source`` in a known layout.

    The arguments are the flags of ``kgrec build-ckg``. A table given beside ``source`` takes the
    place of the source's own. Each choice is logged, and kept in the result's ``provenance``.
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
    method = split_method(split or "random")
    with notes.recording() as noted, ExitStack() as stack:
        found = stack.enter_context(open_layout(Path(source).expanduser())) if source else {}
        if items is None:
            item_attrs = found.get("item_attrs", {}) | dict(item_attrs or {})
        tables = _present({role: found.get(role) for role in given}) | _present(given)
        flags = {"source": source, "split": split, "item-attr": item_attrs, "user-attr": user_attrs}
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
            needs_time={"temporal": True, "leave-one-out": None}.get(method, False),
            date_order=date_order,
            encoding=encoding,
        )
        inputs = read_inputs(tables, options)
        pairs, held_out, facts = inputs.interactions, inputs.held_out, inputs.triples
        listed = inputs.listed_items

        if min_rating is not None:
            pairs = filter_rating(pairs, min_rating)
            held_out = {part: _rated(rows, part, min_rating) for part, rows in held_out.items()}
        if core is not None:
            pairs = filter_core(pairs, core)
            facts, held_out = _within_core(pairs, facts, held_out)
            listed = listed[:0]
        parts = _split(pairs, held_out, method, seed)
        ckg = assemble(parts, facts, items=listed, labels=inputs.labels, name=name)
    settings = {
        "split": "given" if held_out else method,
        "seed": int(seed),  # NumPy's numbers cannot be stored as JSON
        "min_rating": None if min_rating is None else float(min_rating),
        "core": None if core is None else int(core),
    }
    return replace(ckg, provenance=settings | asdict(noted))


def demo_ckg(**options: Any) -> CKG:
    """A small synthetic graph of films and viewers. ``options`` are those of ``build_ckg``."""
    views, films = demo_tables()
    ckg = build_ckg(**{"interactions": views, "items": films, "name": DEMO} | options)
    return replace(ckg, provenance=ckg.provenance | {"synthetic": True})


def _present(tables: Mapping[str, TableSource | None]) -> dict[str, TableSource]:
    return {role: table for role, table in tables.items() if table is not None}


def _check_together(present: set[str]) -> None:
    if "interactions" not in present:
        raise UsageError("Nothing to build from; give --interactions FILE or --source FOLDER.")
    if {"split", "test"} <= present:
        raise UsageError("The data comes with its own split, which is kept; leave out --split.")
    needs = {"valid": "test", "item-attr": "items", "user-attr": "users"}
    if "source" not in present:  # a layout's links also list its items
        needs["links"] = "triples"
    for name, needed in needs.items():
        if name in present and needed not in present:
            raise UsageError(f"--{name} needs --{needed}; give both or neither.")


def _rated(rows: pd.DataFrame, part: str, minimum: float) -> pd.DataFrame:
    if "rating" in rows:
        return filter_rating(rows, minimum)
    notes.warn(f"The {part} table has no ratings, so --min-rating keeps all of it.")
    return rows


def _within_core(
    core: pd.DataFrame, facts: pd.DataFrame, held_out: Mapping[str, pd.DataFrame]
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The facts and held-out pairs that name no user or item outside ``core``."""
    held_out = dict(held_out)
    for kind in ("user", "item"):
        kept = distinct_ids([core[kind]])
        for end in ENDS:
            outside = (facts[f"{end}_type"] == kind) & (positions_in(kept, facts[end]) < 0)
            notes.dropped(outside.sum(), f"triples of {kind}s outside the core")
            facts = facts[~outside]
        for part, rows in held_out.items():
            held_out[part] = rows[positions_in(kept, rows[kind]) >= 0]
            notes.dropped(len(rows) - len(held_out[part]), f"{part} pairs outside the core")
    return facts, held_out


def _split(
    pairs: pd.DataFrame, held_out: Mapping[str, pd.DataFrame], method: str, seed: int
) -> Split:
    if held_out:
        return keep_split(pairs, held_out["test"], held_out.get("valid"), seed)
    if method == "leave-one-out" and "time" not in pairs:
        notes.chose("There is no time column, so leave-one-out holds out random pairs.")
    return split_interactions(pairs, method, seed)
