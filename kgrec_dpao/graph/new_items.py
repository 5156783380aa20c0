"""Items that arrive after a graph is built, joined to the nodes that it has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes import open_sheets
from kgrec_dpao.data.columns import name_key
from kgrec_dpao.data.ids import as_text, distinct_ids
from kgrec_dpao.data.known_values import match_sheets
from kgrec_dpao.data.readers import read_links, read_triples
from kgrec_dpao.data.sheet import Sheet
from kgrec_dpao.data.tables import Encoding, Reading, TableSources
from kgrec_dpao.data.triples import ENDS, NODE_TYPES, join_triples, link_items
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.features.encoder import Content
from kgrec_dpao.features.vectors import VectorSource, read_vectors
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts
from kgrec_dpao.graph.item_features import encode_new_items
from kgrec_dpao.graph.item_numbers import Numbers, numbers_of


class NewItems(NamedTuple):
    ids: pd.Index
    triples: pd.DataFrame  # each between a new item and a known node, under a known relation
    labels: Mapping[str, str]
    features: pd.DataFrame | None = None  # by id, for those that have any
    numbers: Numbers | None = None


def read_new_items(
    ckg: CKG,
    items: TableSources | None,
    triples: TableSources | None,
    links: TableSources | None,
    kinds: Mapping[str, str] | None,
    encoding: Encoding,
    vectors: VectorSource | None = None,
) -> NewItems:
    """New are the sheet's and the links' unknown items; given neither, the unknown heads.

    Given only vectors, their unknown ids are new.
    """
    if items is None and triples is None and vectors is None:
        raise UsageError("Nothing to add; give --items FILE or --triples FILE.")
    known = pd.Index(list(ckg.items)[: len(ckg.items) - ckg.test_only_items], dtype="str")
    tables, named, labels, numbers, sheets = [], [], {}, {}, []
    if items is not None:
        sheets = open_sheets(items, "item", kinds, known[:0], Reading(encoding))
        sheet = match_sheets(
            sheets,
            _tails_by_relation(ckg),
            dict.fromkeys(_item_relations(ckg), known),
            ckg.item_numbers,
        )
        tables, named, labels, numbers = [sheet.triples], [sheet.ids], sheet.labels, sheet.numbers
    if triples is not None:
        rows = read_triples(triples, encoding=encoding)
        linked = None if links is None else read_links(links, encoding=encoding)
        if linked is not None:
            named.append(distinct_ids([linked["item"]]))
        elif not named:
            heads = distinct_ids([rows["head"]])
            named.append(heads[ckg.entities.positions(heads) < 0])
        tables.append(link_items(rows, distinct_ids([known, *named]), linked))
    content = Content(_texts(ckg, sheets), labels)
    if vectors is not None:
        found = read_vectors(vectors, lambda: pd.concat(s.ids for s in sheets) if sheets else None)
        content, named = content._replace(vectors=found), named or [found.ids]
    ids = distinct_ids(named).difference(known)
    notes.dropped(len(distinct_ids(named)) - len(ids), "items that the run has already")
    if ids.empty:
        raise DataError("The run has all of these items already; give items with new ids.")

    features, similar = encode_new_items(ckg, content, ids)
    typed = join_triples([*tables, similar])
    is_new = [(typed[f"{end}_type"] == "item") & as_text(typed[end]).isin(ids) for end in ENDS]
    is_known = [_nodes(ckg, typed, end) >= 0 for end in ENDS]
    usable = (is_new[0] & is_known[1] & ~is_new[1]) | (is_new[1] & is_known[0] & ~is_new[0])
    usable &= ckg.relations.positions(as_text(typed["relation"])) >= 0
    notes.dropped((~usable).sum(), "triples that do not join a new item to what the model knows")
    joined = distinct_ids(typed[end][usable & new] for end, new in zip(ENDS, is_new, strict=True))
    joined = joined if features is None else joined.union(features.index)
    if len(lost := ids.difference(joined)):
        problem = f"{len(lost):,} of the new items, such as {lost[0]!r}, have no known triple"
        if joined.empty:
            raise DataError(f"{problem}; spell relations and values as in the graph's own data.")
        notes.warn(f"{problem}, and are left out.")
    return NewItems(
        joined, typed[usable], labels, features, numbers_of(Vocabulary(joined), numbers)
    )


def extended(ckg: CKG, new: NewItems) -> CKG:
    """The new items follow the known ones, so only the test part's own items and entities move."""
    old, n_known = pd.Index(list(ckg.items), dtype="str"), len(ckg.items) - ckg.test_only_items
    test_only = old[n_known:].difference(new.ids, sort=False)
    items = Vocabulary(old[:n_known].append([new.ids, test_only]))
    triples, test = ckg.triples.copy(), ckg.test.copy()
    nodes = triples[:, ::2]
    nodes[nodes >= len(ckg.users) + len(old)] += len(items) - len(old)
    test[:, 1] = items.positions(old)[test[:, 1]]
    same_users, n_users = np.arange(len(ckg.users)), len(ckg.users)
    events = ckg.events and EventParts(
        *(
            part.renumbered(same_users, items.positions(old), n_users, len(items))
            for part in ckg.events
        )
    )
    titles = dict(zip(old, ckg.item_labels or (), strict=False)) | {
        item: title for item, title in new.labels.items() if item in new.ids
    }
    features = None
    if ckg.item_features is not None:
        features = np.zeros((len(items), ckg.item_features.shape[1]), dtype=np.float32)
        features[items.positions(old)] = ckg.item_features
        if new.features is not None:
            features[items.positions(new.features.index)] = new.features.to_numpy()
    grown = replace(
        ckg,
        items=items,
        test=np.unique(test, axis=0),
        events=events,
        item_features=features,
        item_numbers=numbers_of(items, ckg.item_numbers, new.numbers or {}),
        test_only_items=len(test_only),
        item_labels=tuple(titles.get(item, "") for item in items) if titles else None,
        name=None,  # it is no longer the graph that is stored under that name
    )
    relations = ckg.relations.positions(as_text(new.triples["relation"]))
    added = np.column_stack(
        [_nodes(grown, new.triples, "head"), relations, _nodes(grown, new.triples, "tail")]
    )
    return replace(grown, triples=np.unique(np.vstack([triples, added]), axis=0).astype(np.int32))


def _texts(ckg: CKG, sheets: list[Sheet]) -> dict[str, pd.Series]:
    """The cells of the columns that were text when the graph was built, by id."""
    texts = {}
    for wanted in ckg.item_encoder.text_columns if ckg.item_encoder else ():
        parts = [
            cells.set_axis(sheet.ids[cells.index])
            for sheet in sheets
            for name, cells in sheet.columns.items()
            if name_key(name) == name_key(wanted) and sheet.kinds.get(name) != "ignore"
        ]
        if parts:
            texts[wanted] = pd.concat(parts).groupby(level=0).min()
    return texts


def _nodes(ckg: CKG, typed: pd.DataFrame, end: str) -> np.ndarray:
    """The number of that end of each triple, or -1 for one that no model of the graph has seen."""
    numbers, first = np.full(len(typed), -1), 0
    vocabularies = ckg.users, ckg.items, ckg.entities
    unseen = ckg.test_only_users, ckg.test_only_items, 0
    for kind, ids, n_unseen in zip(NODE_TYPES, vocabularies, unseen, strict=True):
        places = ids.positions(as_text(typed[end]))
        found = (
            (typed[f"{end}_type"] == kind).to_numpy()
            & (places >= 0)
            & (places < len(ids) - n_unseen)
        )
        numbers[found], first = first + places[found], first + len(ids)
    return numbers


def _item_relations(ckg: CKG) -> list[str]:
    """The relations that lead to items."""
    tails = ckg.triples[:, 2] - len(ckg.users)
    to_items = (tails >= 0) & (tails < len(ckg.items))
    return list(ckg.relations.ids(np.unique(ckg.triples[to_items, 1])))


def _tails_by_relation(ckg: CKG) -> dict[str, pd.Series]:
    rows = pd.DataFrame(ckg.triples[:, 1:] - [0, len(ckg.users) + len(ckg.items)]).drop_duplicates()
    groups = rows[rows[1] >= 0].groupby(0)[1]
    return {ckg.relations[r]: pd.Series(ckg.entities.ids(tails.to_numpy())) for r, tails in groups}
