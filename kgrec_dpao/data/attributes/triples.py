"""Tables of triples whose two ends are known to be users, items or entities."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_ids, codes_of, distinct_ids

NODE_TYPES = ("user", "item", "entity")
ENDS = ("head", "tail")
SHARED_LINK = "same_as"


def make_triples(
    head_type: str | np.ndarray,
    head: Iterable[str],
    relation: str | Iterable[str],
    tail_type: str | np.ndarray,
    tail: Iterable[str],
) -> pd.DataFrame:
    """A table of triples. A type is one name for all rows, or positions in ``NODE_TYPES``."""
    typed = pd.DataFrame({"head": head, "relation": relation, "tail": tail})
    for column, types in (("head_type", head_type), ("tail_type", tail_type)):
        codes = np.full(len(typed), NODE_TYPES.index(types)) if isinstance(types, str) else types
        typed[column] = pd.Categorical.from_codes(codes, NODE_TYPES)
    return typed


def join_triples(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    if not filled:
        nothing = pd.Series([], dtype="str")
        return make_triples("item", nothing, nothing, "entity", nothing)
    return pd.concat(filled, ignore_index=True)


def ids_of_type(typed: pd.DataFrame, node_type: str) -> pd.Index:
    return distinct_ids(typed[end][typed[f"{end}_type"] == node_type] for end in ENDS)


def link_items(
    triples: pd.DataFrame, items: Iterable[str], links: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Give ``head``, ``relation``, ``tail`` rows their node types, by finding the items in them.

    An end is an item if ``links`` (``item``, ``entity``) says so, or if it is one of ``items``.
    An entity that several items link to stays an entity, joined to each by ``same_as``.

    >>> rows = pd.DataFrame({"head": ["hat"], "relation": ["made_in"], "tail": ["Peru"]})
    >>> link_items(rows, ["hat"])[["head_type", "tail_type"]].to_numpy().tolist()
    [['item', 'entity']]
    """
    ends = {end: as_ids(triples[end]) for end in ENDS}
    nodes = distinct_ids(ends.values())
    own_ids = distinct_ids([pd.Series(items)])
    if links is None:
        links = pd.DataFrame({"item": [], "entity": []})
    links = pd.DataFrame({end: as_ids(links[end]).astype("str") for end in ("item", "entity")})
    # An IRI may be copied from an RDF file with its brackets, which the parser takes off.
    bare = links["entity"].str.removeprefix("<").str.removesuffix(">")
    links["entity"] = links["entity"].where(nodes.get_indexer(links["entity"]) >= 0, bare)
    links = links.drop_duplicates()
    if (nodes.get_indexer(links["item"][links["item"] != links["entity"]]) >= 0).any():
        # Both files number from 0, say: that two ids are equal then means nothing.
        own_ids = own_ids[:0]
    own_ids = own_ids.difference(distinct_ids([links["item"], links["entity"]]))
    links = pd.concat([links, pd.DataFrame({"item": own_ids, "entity": own_ids})])
    links = links[nodes.get_indexer(links["entity"]) >= 0]

    is_shared = links["entity"].duplicated(keep=False)
    shared, item_of = links[is_shared], links[~is_shared].set_index("entity")["item"]
    if len(shared):
        notes.chose(
            f"{len(shared):,} items share an entity, and are joined to it by {SHARED_LINK}."
        )
    (head_types, heads), (tail_types, tails) = (_resolve(ids, item_of) for ids in ends.values())
    return join_triples(
        [
            make_triples(head_types, heads, as_ids(triples["relation"]).array, tail_types, tails),
            make_triples(
                "item", shared["item"].array, SHARED_LINK, "entity", shared["entity"].array
            ),
        ]
    )


def _resolve(ids: pd.Series, item_of: pd.Series) -> tuple[np.ndarray, pd.Categorical]:
    """The type and the id of each node, with linked entities replaced by their items."""
    entities = ids.cat.categories
    items = item_of.reindex(entities)
    types = np.where(items.notna(), NODE_TYPES.index("item"), NODE_TYPES.index("entity"))
    renamed = as_ids(items.fillna(entities.to_series()))
    return types[codes_of(ids)], renamed.array[codes_of(ids)]
