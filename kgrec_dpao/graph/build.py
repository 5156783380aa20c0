"""The whole way from a user's tables to a CKG: read, link, filter, split and assemble."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes import Attributes, read_attributes
from kgrec_dpao.data.demo import demo_tables
from kgrec_dpao.data.facts import ENDS, ids_of_type, join_facts, link_items
from kgrec_dpao.data.filters import filter_core, filter_rating
from kgrec_dpao.data.ids import distinct_ids, positions_in
from kgrec_dpao.data.layouts import open_layout
from kgrec_dpao.data.readers import Column, read_interactions, read_links, read_triples
from kgrec_dpao.data.splits import Split, keep_split, split_interactions, split_method
from kgrec_dpao.data.tables import TableSource
from kgrec_dpao.errors import DataError, UsageError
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

        read = partial(read_interactions, user_col=user_col, item_col=item_col, encoding=encoding)
        pairs = read(
            tables["interactions"],
            rating_col=rating_col,
            time_col=time_col,
            date_order=date_order,
            with_rating=min_rating is not None,
            with_time={"temporal": True, "leave-one-out": None}.get(method, False),
        )
        if min_rating is not None:
            read = partial(read, rating_col=rating_col, with_rating=None)
        held_out: dict[str, pd.DataFrame] = {
            part: read(tables[part]) for part in ("valid", "test") if part in tables
        }
        notes.count("rows_read", len(pairs) + sum(map(len, held_out.values())))

        read_sheet = partial(_read_sheet, pairs=pairs, date_order=date_order, encoding=encoding)
        sheets = {
            "item": read_sheet(tables.get("items"), "item", item_attrs),
            "user": read_sheet(tables.get("users"), "user", user_attrs),
        }
        linked, listed = _read_knowledge(tables, pairs, sheets["item"].ids, encoding)
        facts = join_facts([linked, *(sheet.facts for sheet in sheets.values())])

        if min_rating is not None:
            pairs = filter_rating(pairs, min_rating)
            held_out = {part: _rated(rows, part, min_rating) for part, rows in held_out.items()}
        if core is not None:
            pairs = filter_core(pairs, core)
            facts, held_out = _within_core(pairs, facts, held_out)
            listed = listed[:0]
        parts = _split(pairs, held_out, method, seed)
        ckg = assemble(parts, facts, items=listed, labels=sheets["item"].labels, name=name)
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
