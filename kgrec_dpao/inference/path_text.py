"""Describing an explanation's path by ids, labels and a sentence."""

from typing import Any, NamedTuple

import numpy as np

from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS, Schema
from kgrec_dpao.inference.ids import IdResolver, readable

_LIKENESS = {SIMILAR_TEXT: "reads like", SIMILAR_VECTOR: "resembles"}  # in either direction


class _Step(NamedTuple):
    edge_type: str
    verb: str
    words: str


class PathDescriber:
    """Turns node numbers and edge types into the JSON form of a path."""

    def __init__(self, ids: IdResolver, schema: Schema) -> None:
        self._ids, self._schema = ids, schema
        self._had, self._had_by = (schema.edge_type_ids[e] for e in (INTERACTED_BY, INTERACTS))

    def describe(
        self, user: str, nodes: np.ndarray, etypes: list[int], count: int
    ) -> dict[str, Any]:
        """``nodes`` come after the user. ``count`` paths differ from it only in the other user."""
        ckg = self._ids.ckg
        # The test part's own users and items have no numbers among a model's nodes.
        nodes = nodes + ckg.test_only_users * (nodes >= len(ckg.users) - ckg.test_only_users)
        nodes += ckg.test_only_items * (
            nodes >= len(ckg.users) + len(ckg.items) - ckg.test_only_items
        )
        described = [("user", user, user), *map(self._ids.node, nodes.tolist())]
        types, ids, labels = map(list, zip(*described, strict=True))
        steps = [*map(self._step, etypes)]
        return {
            "nodes": ids,
            "relations": [step.edge_type for step in steps],
            "text": self._sentence(labels, etypes, count),
            "types": types,
            "labels": labels,
            "relation_labels": [step.words for step in steps],
        }

    def _step(self, etype: int) -> _Step:
        """A path runs from the user to the item, against the messages on an edge of this type."""
        relation = self._schema.relation_of(etype)
        if relation is None:
            if etype == self._had:
                return _Step(INTERACTS, "", "had")
            return _Step(INTERACTED_BY, "", "was had by")
        number, starts_at_tail = relation
        forward, inverse = self._schema.relation_edge_types[number]
        if likeness := _LIKENESS.get(self._schema.relations[number]):
            return _Step(inverse if starts_at_tail else forward, "", likeness)
        words = readable(self._schema.relations[number])
        if starts_at_tail:
            return _Step(inverse, "is the ", f"{words} of")
        return _Step(forward, "has the ", words)

    def _sentence(self, labels: list[str], etypes: list[int], count: int) -> str:
        steps = [*map(self._step, etypes)]
        if etypes[0] == self._had and all(step.words in _LIKENESS.values() for step in steps[1:]):
            chain = (f"{step.words} {label}" for step, label in zip(steps, labels[1:], strict=True))
            return f"{labels[0]} {', which '.join(chain)}."
        if len(etypes) == 3 and etypes[0] == self._had:
            user, own, bridge, item = labels
            if etypes[1:] == [self._had_by, self._had]:
                others = "1 other user" if count == 1 else f"{count:,} other users"
                return f"{user} had {own}, and {others} who had it also had {item}."
            there, back = map(self._schema.relation_of, etypes[1:])
            if there and not there[1] and back == (there[0], True):
                return (
                    f"{user} had {own}, which shares its {steps[1].words}, {bridge}, with {item}."
                )
        clauses = zip(labels, steps, labels[1:], strict=False)
        return "; ".join(f"{a} {step.verb}{step.words} {b}" for a, step, b in clauses) + "."
