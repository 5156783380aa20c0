"""The public ways to build a CKG: in one call, or by steps that each return new data."""

from kgrec_dpao.data.attributes.relations import read_attributes
from kgrec_dpao.data.attributes.triples import link_items
from kgrec_dpao.data.events.filters import filter_core, filter_rating
from kgrec_dpao.data.readers import read_interactions, read_links, read_triples
from kgrec_dpao.data.splits.parts import Split, keep_split, split_events, split_interactions
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.build import build_ckg, demo_ckg
from kgrec_dpao.graph.exchange import from_networkx, write_kgat, write_recbole

__all__ = [
    "Split",
    "assemble",
    "build_ckg",
    "demo_ckg",
    "filter_core",
    "filter_rating",
    "from_networkx",
    "keep_split",
    "link_items",
    "read_attributes",
    "read_interactions",
    "read_links",
    "read_triples",
    "split_events",
    "split_interactions",
    "write_kgat",
    "write_recbole",
]
