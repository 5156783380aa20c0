"""Later tables of items: today's values for all, and a place in the graph for the new."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import readable
from kgrec_dpao.data.attributes.known_values import Today, later_values, nearest_known
from kgrec_dpao.data.attributes.relations import open_sheets
from kgrec_dpao.data.attributes.triples import (
    ENDS,
    NODE_TYPES,
    join_triples,
    link_items,
    make_triples,
)
from kgrec_dpao.data.guess.attributes import parse_kinds
from kgrec_dpao.data.ids import as_text, distinct_ids
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.sheet import Sheet
from kgrec_dpao.data.readers import links_of, triples_of
from kgrec_dpao.data.tables import Encoding, Reading, TableSources
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.features.encoder import Content
from kgrec_dpao.features.vectors import VectorSource, read_vectors
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.item_features import encode_new_items


class NewItems(NamedTuple):
    ids: pd.Index
    triples: pd.DataFrame  # each between a new item and a known node, under a known relation
    today: Today  # of every item in the tables
    features: pd.DataFrame | None = None  # by id, for those that have any

    @property
    def described(self) -> pd.Index:
        """Those that have a triple or features."""
        ends = [self.triples[end][self.triples[f"{end}_type"] == "item"] for end in ENDS]
        with_features = [] if self.features is None else [self.features.index]
        return self.ids.intersection(distinct_ids([*ends, *with_features]))

    def among(self, ids: pd.Index) -> "NewItems":
        """Those of ``ids``, with their own triples and features."""
        others = self.ids.difference(ids)
        is_other = [
            (self.triples[f"{end}_type"] == "item") & as_text(self.triples[end]).isin(others)
            for end in ENDS
        ]
        return self._replace(
            ids=self.ids.difference(others),
            triples=self.triples[~(is_other[0] | is_other[1])],
            features=None if self.features is None else self.features.drop(others, errors="ignore"),
        )


class ItemTables(NamedTuple):
    """What a caller gives about items, in the forms that ``build_ckg`` takes."""

    items: TableSources | None = None
    triples: TableSources | None = None
    links: TableSources | None = None
    kinds: Mapping[str, str] | None = None
    vectors: VectorSource | None = None

    @property
    def are_absent(self) -> bool:
        return self.items is None and self.triples is None and self.vectors is None


def read_new_items(ckg: CKG, tables: ItemTables, encoding: Encoding) -> NewItems:
    """The items that the graph lacks, less those that nothing joins to it."""
    if tables.are_absent:
        raise UsageError(f"Nothing to add; give {option('items')} or {option('triples')}.")
    new = read_descriptions(ckg, tables, Reading(encoding), _trained_items(ckg))
    if new.ids.empty:
        raise DataError("The run has all of these items already; give items with new ids.")
    if len(lost := new.ids.difference(new.described)):
        problem = f"{len(lost):,} of the new items, such as {lost[0]!r}, have no known triple"
        if new.described.empty:
            raise DataError(f"{problem}; spell relations and values as in the graph's own data.")
        notes.warn(f"{problem}, and are left out.")
    return new._replace(ids=new.described)


def read_descriptions(
    ckg: CKG, tables: ItemTables, reading: Reading, settled: pd.Index, in_log: Sheet | None = None
) -> NewItems:
    """What the tables say, with the items outside ``settled`` as the new ones.

    Those are the sheets' and the links' items; given neither, the unknown heads of the triples; and
    given only vectors, their ids. ``in_log`` is a sheet that the tables overrule.
    """
    if tables.links is not None and tables.triples is None:
        raise UsageError(f"{option('links')} needs {option('triples')}; give both or neither.")
    known, sheets, kinds = _trained_items(ckg), [], parse_kinds(tables.kinds)
    if tables.items is not None:
        sheets = open_sheets(tables.items, "item", kinds, known, reading)
        if reading.spec is not None:
            sheets = [replace(s, kinds={c.name: c.role for c in s.spec.columns}) for s in sheets]
            kinds = {name: role for sheet in sheets for name, role in sheet.kinds.items()}
    entities, to_items = _entities_by_relation(ckg), _item_relations(ckg)
    values = entities | {r: pd.concat([entities.get(r), known.to_series()]) for r in to_items}
    links = {relation: {"role": "items"} for relation in to_items}
    earlier = replace(ckg.catalogue, columns={**links, **ckg.catalogue.columns})
    today = later_values(sheets, earlier, values, kinds, reading.date_order)
    if in_log is not None:
        logged = later_values([in_log], earlier, values, in_log.kinds, reading.date_order)
        today = logged.overruled_by(today)
    every_sheet = [*sheets, *([] if in_log is None else [in_log])]
    named = [sheet.ids for sheet in every_sheet]
    parts = [*_known_triples(today, settled, entities, dict.fromkeys(to_items, known))]
    if tables.triples is not None:
        rows = triples_of(tables.triples, reading)
        linked = None if tables.links is None else links_of(tables.links, reading)
        if linked is not None:
            named.append(distinct_ids([linked["item"]]))
        elif tables.items is None:
            heads = distinct_ids([rows["head"]])
            named.append(heads[ckg.entities.positions(heads) < 0])
        parts.append(link_items(rows, distinct_ids([known, *named]), linked))
        today = Today(_values_in(parts[-1])).overruled_by(today)
    content = Content(_texts(ckg, [sheet.without(settled) for sheet in every_sheet]), today.titles)
    if tables.vectors is not None:
        row_ids = None if tables.items is None else pd.concat(sheet.ids for sheet in sheets)
        found = read_vectors(tables.vectors, row_ids)
        content, named = content._replace(vectors=found), named or [found.ids]
    ids = distinct_ids(named).difference(settled)
    if ids.empty:
        return NewItems(ids, join_triples([]), today)

    features, similar = encode_new_items(ckg, content, ids)
    typed = join_triples([*parts, similar])
    is_new = [(typed[f"{end}_type"] == "item") & as_text(typed[end]).isin(ids) for end in ENDS]
    is_known = [_nodes(ckg, typed, end) >= 0 for end in ENDS]
    usable = (is_new[0] & is_known[1] & ~is_new[1]) | (is_new[1] & is_known[0] & ~is_new[0])
    usable &= ckg.relations.positions(as_text(typed["relation"])) >= 0
    n_unusable = ((is_new[0] | is_new[1]) & ~usable).sum()
    notes.dropped(n_unusable, "triples that do not join a new item to what the model knows")
    return NewItems(ids, typed[usable], today, features)


def refreshed(ckg: CKG, today: Today) -> CKG:
    """The graph with today's values and titles for its items. What models learn from stays."""
    own = {name: x[ckg.items.positions(x.index) >= 0] for name, x in today.values.items()}
    labels = ckg.item_labels
    if today.titles:
        earlier = zip(ckg.items, labels or [""] * len(ckg.items), strict=True)
        labels = tuple(today.titles.get(item, title) for item, title in earlier)
    catalogue = replace(today, values=own).applied_to(ckg.catalogue)
    return replace(ckg, catalogue=catalogue, item_labels=labels)


def extended(ckg: CKG, new: NewItems) -> CKG:
    """The new items follow the known ones, so only the test part's own items and entities move."""
    old, n_known = ckg.items.index, len(ckg.items) - ckg.test_only_items
    test_only = old[n_known:].difference(new.ids, sort=False)
    items = Vocabulary(old[:n_known].append([new.ids.difference(old[:n_known]), test_only]))
    triples, test = ckg.triples.copy(), ckg.test.copy()
    nodes = triples[:, ::2]
    nodes[nodes >= len(ckg.users) + len(old)] += len(items) - len(old)
    moves = items.positions(old)
    test[:, 1] = moves[test[:, 1]]
    events, guests = (
        parts and parts.with_items(moves, len(items)) for parts in (ckg.events, ckg.guests)
    )
    titles = dict(zip(old, ckg.item_labels or (), strict=False))
    features = None
    if ckg.item_features is not None:
        features = np.zeros((len(items), ckg.item_features.shape[1]), dtype=np.float32)
        features[moves] = ckg.item_features
        if new.features is not None:
            features[items.positions(new.features.index)] = new.features.to_numpy()
    grown = replace(
        ckg,
        items=items,
        test=np.unique(test, axis=0),
        events=events,
        guests=guests,
        item_features=features,
        catalogue=replace(ckg.catalogue, arrivals=ckg.catalogue.arrivals.union(new.ids)),
        test_only_items=len(test_only),
        item_labels=tuple(titles.get(item, "") for item in items) if titles else None,
        name=None,  # it is no longer the graph that is stored under that name
    )
    relations = ckg.relations.positions(as_text(new.triples["relation"]))
    added = np.column_stack(
        [_nodes(grown, new.triples, "head"), relations, _nodes(grown, new.triples, "tail")]
    )
    triples = np.unique(np.vstack([triples, added]), axis=0).astype(np.int32)
    return refreshed(replace(grown, triples=triples), new.today)


def _trained_items(ckg: CKG) -> pd.Index:
    return ckg.items.index[: len(ckg.items) - ckg.test_only_items]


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
        is_seen = (places >= 0) & (places < len(ids) - n_unseen)
        found = is_seen & (typed[f"{end}_type"] == kind).to_numpy()
        numbers[found], first = first + places[found], first + len(ids)
    return numbers


def _item_relations(ckg: CKG) -> list[str]:
    """The relations that lead to items."""
    tails = ckg.triples[:, 2] - len(ckg.users)
    to_items = (tails >= 0) & (tails < len(ckg.items))
    return list(ckg.relations.ids(np.unique(ckg.triples[to_items, 1])))


def _entities_by_relation(ckg: CKG) -> dict[str, pd.Series]:
    """The values of the items' relations, by their entities' ids."""
    first_item, first_entity = len(ckg.users), len(ckg.users) + len(ckg.items)
    heads, _, tails = ckg.triples.T
    of_items = ckg.triples[(heads >= first_item) & (heads < first_entity) & (tails >= first_entity)]
    found = {}
    for number, nodes in pd.Series(of_items[:, 2]).groupby(of_items[:, 1]):
        relation, ids = ckg.relations[number], ckg.entities.ids(nodes.unique() - first_entity)
        found[relation] = pd.Series(ids.str.removeprefix(f"{relation}="), ids)
    return found


def _known_triples(
    today: Today,
    settled: pd.Index,
    entities: Mapping[str, pd.Series],
    items: Mapping[str, pd.Index],
) -> Iterator[pd.DataFrame]:
    """The new items' values that the model knows. Filters alone read the others."""
    for relation, values in today.values.items():
        values = values[~values.index.isin(settled)]
        is_item = values.isin(items.get(relation, ()))
        yield make_triples("item", values.index[is_item], relation, "item", values[is_item].array)
        if relation in entities:
            rest = values[~is_item]
            found = nearest_known(rest.reset_index(drop=True), entities[relation]).astype("str")
            yield make_triples("item", rest.index[found.index], relation, "entity", found.array)


def _values_in(typed: pd.DataFrame) -> dict[str, pd.Series]:
    """What triples say of their items. A triple between two items describes its head."""
    is_head = (typed["head_type"] == "item").to_numpy()
    heads, tails = (as_text(typed[end]) for end in ENDS)
    values = tails.where(is_head, heads)
    names = values.map({name: readable(name) for name in values.unique()})
    values = values.where((typed["tail_type"] == "item") & is_head, names)
    rows = is_head | (typed["tail_type"] == "item").to_numpy()
    by_item = values.set_axis(heads.where(is_head, tails))[rows]
    return dict([*by_item.groupby(as_text(typed["relation"]).to_numpy()[rows])])
