"""The whole way from a user's tables to a CKG: read, link, filter, split and assemble."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from kgrec_dpao.data import notes
from kgrec_dpao.data.datasets.demo import DEMO, demo_tables
from kgrec_dpao.data.datasets.demo_shop import shop_tables
from kgrec_dpao.data.datasets.layouts import open_layout
from kgrec_dpao.data.inputs import read_inputs
from kgrec_dpao.data.io.spec import TABLE_FLAGS, save_spec
from kgrec_dpao.data.later import log_format
from kgrec_dpao.data.options import BuildOptions
from kgrec_dpao.data.preparation import needs_time, prepare
from kgrec_dpao.data.tables import TableSources
from kgrec_dpao.features.encoder import Content
from kgrec_dpao.features.sentences import encoding_on
from kgrec_dpao.features.vectors import read_vectors
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.item_features import with_features
from kgrec_dpao.graph.new_items import refreshed


def build_ckg(
    interactions: TableSources | None = None,
    items: TableSources | None = None,
    triples: TableSources | None = None,
    links: TableSources | None = None,
    **keywords: Any,
) -> CKG:
    """Build a CKG from tables, or from a ``source`` in a known layout.

    A table is a DataFrame, a path, a database as ``URL#TABLE``, or a list of these.

    The keywords, which ``BuildOptions`` lists, are the flags of ``kgrec build-ckg``. A table given
    beside ``source`` takes the place of the source's own. Each choice is logged, and kept in the
    result's ``provenance``.

    >>> import pandas as pd
    >>> orders = pd.DataFrame({"customer": ["ann", "bo"], "sku": ["hat", "cap"]})
    >>> list(build_ckg(orders, items=pd.DataFrame({"sku": ["hat"], "colour": ["red"]})).entities)
    ['colour=red']
    """
    options = BuildOptions.of(
        interactions=interactions, items=items, triples=triples, links=links, **keywords
    )
    with notes.recording() as noted, _with_source(options) as options:
        ckg = _build(options)
    return replace(ckg, provenance=ckg.provenance | asdict(noted)).keeping_out()


def demo_ckg(kind: str = DEMO, /, **options: Any) -> CKG:
    """A small synthetic graph: films, or ``demo-shop``. ``options`` are those of ``build_ckg``.

    >>> len(demo_ckg().items)
    400
    """
    log, sheet = demo_tables() if kind == DEMO else shop_tables()
    own = {} if kind == DEMO else {"repeats": True, "titles_as_text": False}
    ckg = build_ckg(**{"interactions": log, "items": sheet, "name": kind} | own | options)
    return replace(ckg, provenance=ckg.provenance | {"synthetic": True})


def _build(options: BuildOptions) -> CKG:
    inputs = read_inputs(options, needs_time(options))
    if options.save_spec is not None:
        save_spec(inputs.spec, options.save_spec, options.force)
    prepared = prepare(
        inputs.interactions, inputs.held_out, inputs.triples, options, inputs.users_are_sessions
    )
    listed = inputs.listed_items if options.core is None else ()
    labels, content = inputs.labels, Content(inputs.texts, inputs.labels)
    if options.item_vectors is not None:
        content = content._replace(vectors=read_vectors(options.item_vectors, inputs.item_rows))
    today = inputs.today
    settings = prepared.settings | log_format(inputs.spec, options)
    del inputs  # a large log would be in memory twice
    ckg = assemble(
        prepared.split,
        prepared.triples,
        items=listed,
        labels=labels,
        name=options.name,
        repeats=bool(options.repeats),
        guests=prepared.guests,
    )
    with encoding_on(options.device):
        ckg = with_features(ckg, content, options.text_encoder, options.titles_as_text)
    return replace(refreshed(ckg, today), provenance=settings, receipts=prepared.receipts)


@contextmanager
def _with_source(options: BuildOptions) -> Iterator[BuildOptions]:
    """The options, with the tables of their ``source`` in place of those that are not given."""
    if not options.source:
        yield options
        return
    with open_layout(options.source) as found:
        tables: dict[str, Any] = {flag: found.get(flag) for flag in TABLE_FLAGS} | options.tables
        if options.items is None and options.spec is None:
            tables["item_attrs"] = found.get("item_attrs", {}) | dict(options.item_attrs or {})
        yield replace(options, **tables)
