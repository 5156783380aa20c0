"""What is in a CKG, and what may be wrong with it."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kgrec_dpao.data.events.types import INTERACTION, NEGATIVE, EventType
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.graph.ckg import CKG

_POOR_COVERAGE = 0.5
_MANY_UNKNOWN = 0.2  # of the test part's users or pairs


def health_report(ckg: CKG) -> dict[str, Any]:
    """Counts, structure and warnings, ready for JSON. Degrees and components are of training."""
    n_users, n_items = len(ckg.users), len(ckg.items)
    n_nodes = n_users + n_items + len(ckg.entities)
    parts = {"train": len(ckg.train), "valid": len(ckg.valid), "test": len(ckg.test)}
    user_degrees = np.bincount(ckg.train[:, 0], minlength=n_users)
    item_degrees = np.bincount(ckg.train[:, 1], minlength=n_items)
    triple_degrees = np.bincount(ckg.triples[:, ::2].ravel(), minlength=n_nodes)
    n_covered = int(np.count_nonzero(triple_degrees[n_users : n_users + n_items]))
    per_relation = np.bincount(ckg.triples[:, 1], minlength=len(ckg.relations)).tolist()
    component_sizes = _component_sizes(ckg, n_nodes)
    counts = ckg.provenance.get("counts", {})
    per_type = _events_per_type(ckg)
    n_pairs = len(ckg.unsplit().train) if ckg.repeats else sum(parts.values())
    return {
        "dataset": ckg.name,
        "synthetic": ckg.provenance.get("synthetic", False),
        "fingerprint": ckg.fingerprint,
        "users": n_users,
        "items": n_items,
        "entities": len(ckg.entities),
        "relations": len(ckg.relations),
        "triples": len(ckg.triples),
        "interactions": parts,
        "events": sum(n for kind, n in per_type.items() if kind.role != NEGATIVE),
        "event_types": [kind._asdict() | {"events": n} for kind, n in per_type.items()],
        "guest_events": sum(map(len, ckg.guests or ())),
        "times": _time_spans(ckg),
        "repeats": ckg.repeats,
        "split": ckg.provenance.get("split"),
        "rows_read": counts.get("rows_read"),
        "distinct_pairs": n_pairs,
        "train_test_overlap": counts.get("train_test_overlap", 0),
        "density": n_pairs / (n_users * n_items),
        "degrees": {"user": _spread(user_degrees), "item": _spread(item_degrees)},
        "items_with_facts": n_covered,
        "coverage": n_covered / n_items,
        "triples_per_relation": dict(
            sorted(zip(ckg.relations, per_relation, strict=True), key=lambda entry: -entry[1])
        ),
        "components": {"count": len(component_sizes), "largest": int(component_sizes.max())},
        "dropped": ckg.provenance.get("dropped", {}),
        "choices": ckg.provenance.get("choices", []),
        "warnings": ckg.provenance.get("warnings", []) + _warnings(ckg, n_covered, user_degrees),
    }


def _events_per_type(ckg: CKG) -> dict[EventType, int]:
    if ckg.events is None:
        return {INTERACTION: len(ckg.train) + len(ckg.valid) + len(ckg.test)}
    kinds = ckg.events.train.event_types
    counts = np.sum([np.bincount(part.types, minlength=len(kinds)) for part in ckg.events], axis=0)
    return dict(zip(kinds, counts.tolist(), strict=True))


def _time_spans(ckg: CKG) -> dict[str, list[str]] | None:
    """The first and the last moment of each part, where the times are real dates."""
    if ckg.events is None or not ckg.events.train.is_dated:
        return None
    return {
        name: [str(moment.astype("M8[s]")) for moment in (part.times.min(), part.times.max())]
        for name, part in ckg.events._asdict().items()
        if len(part)
    }


def relation_examples(ckg: CKG, limit: int) -> dict[str, tuple[int, list[str]]]:
    """For the ``limit`` largest relations, the number of triples and the commonest tails."""
    nodes = np.array([*ckg.users, *ckg.items, *ckg.entities], dtype=object)
    sizes = np.bincount(ckg.triples[:, 1], minlength=len(ckg.relations))
    examples = {}
    for relation in np.argsort(-sizes, kind="stable")[:limit]:
        tails, counts = np.unique(ckg.triples[ckg.triples[:, 1] == relation, 2], return_counts=True)
        name, commonest = ckg.relations[relation], tails[np.argsort(-counts, kind="stable")[:4]]
        values = [tail.removeprefix(f"{name}=") for tail in nodes[commonest]]
        examples[name] = int(sizes[relation]), values
    return examples


def _spread(degrees: np.ndarray) -> dict[str, int]:
    points = np.quantile(degrees, [0, 0.5, 0.9, 1], method="lower").tolist()
    return dict(zip(("min", "median", "p90", "max"), points, strict=True))


def _component_sizes(ckg: CKG, n_nodes: int) -> np.ndarray:
    heads = np.concatenate([ckg.train[:, 0], ckg.triples[:, 0]])
    tails = np.concatenate([ckg.train[:, 1] + len(ckg.users), ckg.triples[:, 2]])
    edges = sparse.csr_array((np.ones(len(heads), dtype=bool), (heads, tails)), (n_nodes, n_nodes))
    return np.bincount(connected_components(edges, directed=False)[1])


def _warnings(ckg: CKG, n_covered: int, user_degrees: np.ndarray) -> list[str]:
    n_items, found = len(ckg.items), []
    if len(ckg.triples) and n_covered < _POOR_COVERAGE * n_items:
        found.append(
            f"Triples cover only {n_covered:,} of {n_items:,} items ({n_covered / n_items:.1%}); "
            "the others are known by their interactions alone."
        )
    spellings: dict[str, str] = {}
    for relation in ckg.relations:
        if (other := spellings.setdefault(name_key(relation), relation)) != relation:
            found.append(f"The relations {other!r} and {relation!r} look alike, but count as two.")
    split = ckg.provenance.get("split")
    for name, pairs in (("validation", ckg.valid), ("test", ckg.test)):
        is_meant = split == "none" or (name == "test" and split == "by date")
        if not len(pairs) and not is_meant:
            found.append(
                f"The {name} part is empty; scoring needs more events or baskets per user."
            )
    # A split by time has newcomers. In another, many of them suggest ids spelled in two ways.
    is_timed = ckg.events is not None and ckg.events.train.times is not None
    is_new = user_degrees[np.unique(ckg.test[:, 0])] == 0
    if not is_timed and is_new.sum() > _MANY_UNKNOWN * len(is_new):
        found.append(f"Test users with no training pair, whom evaluation skips: {is_new.sum():,}.")
    n_missed = np.count_nonzero(ckg.test[:, 1] >= n_items - ckg.test_only_items)
    if split == "given" and n_missed > _MANY_UNKNOWN * len(ckg.test):
        found.append(
            f"Items that only the test part names, which count as misses: {ckg.test_only_items:,}."
        )
    return found
