"""From tables of ids to the arrays of a CKG."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.facts import ENDS, NODE_TYPES, ids_of_type, join_facts
from kgrec_dpao.data.ids import as_text, distinct_ids, positions_in
from kgrec_dpao.data.splits import Split
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG


def assemble(
    split: Split,
    *facts: pd.DataFrame,
    items: Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    name: str | None = None,
) -> CKG:
    """The CKG of a split and any number of tables of facts.

    ``items`` adds items that may have neither interactions nor facts; ``labels`` gives items
    titles. Ids are numbered in the order of their text, those of the test part alone last.
    """
    if split.train.empty:
        raise DataError("There are no interactions to train on; give at least one.")
    all_facts = join_facts(facts)
    listed = {"user": pd.Series([]), "item": pd.Series(items)}
    ids, test_only = {}, {}
    for kind in listed:
        known = distinct_ids(
            [split.train[kind], split.valid[kind], ids_of_type(all_facts, kind), listed[kind]]
        )
        test_only[kind] = distinct_ids([split.test[kind]]).difference(known)
        ids[kind] = known.append(test_only[kind])
    ids["entity"] = ids_of_type(all_facts, "entity")
    relations = distinct_ids([all_facts["relation"]])
    limits.check_limit(
        "The middle column of the triples", len(relations), limits.MAX_RELATIONS, "relations"
    )
    triples = _number_facts(all_facts, ids, relations)
    notes.dropped(len(all_facts) - len(triples), "repeats of a triple")
    train, valid, test = (_number_pairs(part, ids) for part in split)
    return CKG(
        users=Vocabulary(ids["user"]),
        items=Vocabulary(ids["item"]),
        entities=Vocabulary(ids["entity"]),
        relations=Vocabulary(relations),
        train=train,
        valid=valid,
        test=test,
        triples=triples,
        test_only_users=len(test_only["user"]),
        test_only_items=len(test_only["item"]),
        name=name,
        item_labels=tuple(as_text(pd.Series(labels).reindex(ids["item"]))) if labels else None,
    )


def _number_pairs(pairs: pd.DataFrame, ids: Mapping[str, pd.Index]) -> np.ndarray:
    users, items = (positions_in(ids[kind], pairs[kind]) for kind in ("user", "item"))
    keys = np.sort(users << 32 | items)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1, dtype=np.int32)


def _number_facts(
    facts: pd.DataFrame, ids: Mapping[str, pd.Index], relations: pd.Index
) -> np.ndarray:
    rows = np.empty((len(facts), 3), dtype=np.int32)
    rows[:, 1] = positions_in(relations, facts["relation"])
    first_node = 0
    for kind in NODE_TYPES:
        for column, end in zip((0, 2), ENDS, strict=True):
            of_kind = (facts[f"{end}_type"] == kind).to_numpy()
            rows[of_kind, column] = first_node + positions_in(ids[kind], facts[end][of_kind])
        first_node += len(ids[kind])
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)]
