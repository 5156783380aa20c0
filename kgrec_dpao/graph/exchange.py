"""Graphs from and for other tools."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.triples import NODE_TYPES, make_triples
from kgrec_dpao.data.ids import cell_text
from kgrec_dpao.data.splits.parts import split_interactions
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.storage import PathLike, staged

if TYPE_CHECKING:
    import networkx as nx

# What pandas.read_csv takes for a gap, and RecBole's own padding.
_NO_RECBOLE_IDS = {
    *("#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN"),
    *("<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null", "[PAD]"),
}


def from_networkx(graph: nx.Graph, *, split: str = "random", seed: int = 0) -> CKG:
    """Build a CKG from a graph whose users and items have the ``type`` ``user`` and ``item``.

    Other nodes are entities. A node's id is its attribute ``id``, else the node itself. An edge
    between a user and an item is an interaction; any other is a triple, named by its
    ``relation``.

    >>> import networkx as nx
    >>> graph = nx.Graph([("ann", "hat")])
    >>> nx.set_node_attributes(graph, {"ann": "user", "hat": "item"}, "type")
    >>> list(from_networkx(graph).items)
    ['hat']
    """
    nodes, labels = {}, {}
    for node, data in graph.nodes(data=True):
        kind = str(data.get("type")).lower()
        id_ = cell_text(data["id"]) if "id" in data else str(node)
        nodes[node] = (kind if kind in NODE_TYPES else "entity", id_.strip())
        if kind == "item" and "label" in data:
            labels[id_.strip()] = data["label"]
    if len(set(nodes.values())) < len(nodes):
        raise DataError("Two nodes of one type have the same id; give each an 'id' of its own.")

    pairs, rows = [], []
    for head, tail, relation in graph.edges(data="relation", default="related_to"):
        ends = [nodes[head], nodes[tail]]
        if {kind for kind, _ in ends} == {"user", "item"}:
            pairs.append(dict(ends))
            continue
        if not graph.is_directed():  # so that a relation always runs the same way
            ends.sort(key=lambda end: (NODE_TYPES.index(end[0]), end[1]))
        start, end = ((NODE_TYPES.index(kind), id_) for kind, id_ in ends)
        rows.append((*start, str(relation), *end))
    if not pairs:
        raise DataError("No edge joins a user and an item; set the nodes' 'type' to user or item.")
    typed = [make_triples(*map(np.array, zip(*rows, strict=True)))] if rows else []
    parts = split_interactions(pd.DataFrame(pairs), split, seed)
    items = [id_ for kind, id_ in nodes.values() if kind == "item"]
    return assemble(parts, *typed, items=items, labels=labels)


def write_kgat(ckg: CKG, folder: PathLike) -> None:
    """Write the split and the triples to a new folder, in the layout of KGAT, KGIN and LightGCN.

    >>> from tempfile import TemporaryDirectory
    >>> from kgrec_dpao.graph.builders import demo_ckg
    >>> with TemporaryDirectory() as scratch:
    ...     write_kgat(demo_ckg(), Path(scratch, "demo"))
    ...     Path(scratch, "demo", "kg_final.txt").exists()
    True
    """
    lists: dict[str, Iterable[str]] = {
        "user": ckg.users,
        "item": ckg.items,
        "entity": _node_names(ckg),
        "relation": ckg.relations,
    }
    with _new_folder(folder) as draft:
        for part, pairs in _parts(ckg):
            users, starts = np.unique(pairs[:, 0], return_index=True)
            rows = zip(users, np.split(pairs[:, 1], starts[1:]), strict=True)
            _write_lines(
                draft / f"{part}.txt", (" ".join(map(str, [user, *items])) for user, items in rows)
            )
        for kind, ids in lists.items():
            lines = (f"{id_} {number}" for number, id_ in enumerate(ids))
            _write_lines(draft / f"{kind}_list.txt", chain(["org_id remap_id"], lines))
        if len(triples := _item_triples(ckg)):
            np.savetxt(draft / "kg_final.txt", triples, fmt="%d")


def write_recbole(ckg: CKG, folder: PathLike) -> None:
    """Write the split and the triples to a new folder, as RecBole's atomic files named after it.

    >>> from tempfile import TemporaryDirectory
    >>> from kgrec_dpao.graph.builders import demo_ckg
    >>> with TemporaryDirectory() as scratch:
    ...     write_recbole(demo_ckg(), Path(scratch, "demo"))
    ...     Path(scratch, "demo", "demo.kg").exists()
    True
    """
    nodes, triples = pd.Index(_node_names(ckg)), _item_triples(ckg)
    tables = {
        f"{part}.inter": {
            "user_id": ckg.users.ids(pairs[:, 0]),
            "item_id": ckg.items.ids(pairs[:, 1]),
        }
        for part, pairs in _parts(ckg)
    }
    if len(triples):
        tables["link"] = {"item_id": list(ckg.items), "entity_id": nodes[: len(ckg.items)]}
        tables["kg"] = {
            "head_id": nodes[triples[:, 0]],
            "relation_id": ckg.relations.ids(triples[:, 1]),
            "tail_id": nodes[triples[:, 2]],
        }
    frames = {ending: pd.DataFrame(columns) for ending, columns in tables.items()}
    renamed = _readable_by_pandas([ckg.users, ckg.items, nodes, ckg.relations])
    with _new_folder(folder) as draft:
        for ending, frame in frames.items():
            table = frame.replace(renamed).add_suffix(":token")
            table.to_csv(draft / f"{draft.name}.{ending}", sep="\t", index=False)


def _readable_by_pandas(ids: Iterable[Iterable[str]]) -> dict[str, str]:
    """New names for ids such as ``NA`` and ``null``, whose rows RecBole would drop as empty."""
    taken = set(chain(*ids))
    renamed = {}
    for name in sorted(taken & _NO_RECBOLE_IDS):
        renamed[name] = next(new for n in count(1) if (new := name + "_" * n) not in taken)
        notes.chose(f"The id {name!r} is written as {renamed[name]!r}, which RecBole can read.")
    return renamed


@contextmanager
def _new_folder(folder: PathLike) -> Iterator[Path]:
    folder = Path(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not empty; choose a new folder.")
    with staged(folder) as draft:
        draft.mkdir()
        yield draft


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _parts(ckg: CKG) -> list[tuple[str, np.ndarray]]:
    parts = {"train": ckg.train, "valid": ckg.valid, "test": ckg.test}
    return [(name, pairs) for name, pairs in parts.items() if len(pairs)]


def _node_names(ckg: CKG) -> list[str]:
    """Names for the items and then the entities, which these layouts keep in one list."""
    prefix = "item:"
    while any(entity.startswith(prefix) for entity in ckg.entities):
        prefix = f"_{prefix}"
    return [*(prefix + item for item in ckg.items), *ckg.entities]


def _item_triples(ckg: CKG) -> np.ndarray:
    """The triples with nodes counted from the first item."""
    of_users = (ckg.triples[:, ::2] < len(ckg.users)).any(axis=1)
    notes.dropped(of_users.sum(), "triples of users, which the layout cannot hold", logging.WARNING)
    return ckg.triples[~of_users] - [len(ckg.users), 0, len(ckg.users)]
