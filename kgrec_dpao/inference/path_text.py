"""Describing an explanation's path by ids, labels and a sentence."""

from typing import Any

import numpy as np

from kgrec_dpao.graph.heterograph import edge_type_names
from kgrec_dpao.inference.ids import IdResolver, readable


class PathDescriber:
    """Turns node numbers and edge types into the JSON form of a path."""

    def __init__(self, ids: IdResolver) -> None:
        self._ids, relations = ids, ids.ckg.relations
        self._had, self._had_by = 2 * len(relations), 2 * len(relations) + 1
        pairs, words = edge_type_names(relations), [*map(readable, relations)]
        # By the type of the edge that carries a message from a path's next node to this one.
        self._relations = [pair[way] for way in (0, 1) for pair in pairs]
        self._relations += ["interacts", "interacted_by"]
        self._words = [*words, *(f"{word} of" for word in words), "had", "was had by"]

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
        return {
            "nodes": ids,
            "relations": [self._relations[etype] for etype in etypes],
            "text": self._sentence(labels, etypes, count),
            "types": types,
            "labels": labels,
            "relation_labels": [self._words[etype] for etype in etypes],
        }

    def _sentence(self, labels: list[str], etypes: list[int], count: int) -> str:
        had, n_relations = self._had, self._had // 2
        if len(etypes) == 3 and etypes[0] == had:
            user, own, bridge, item = labels
            if etypes[1:] == [self._had_by, had]:
                others = "1 other user" if count == 1 else f"{count:,} other users"
                return f"{user} had {own}, and {others} who had it also had {item}."
            if etypes[2] == etypes[1] + n_relations < had:
                relation = self._words[etypes[1]]
                return f"{user} had {own}, which shares its {relation}, {bridge}, with {item}."
        verbs = ("has the " if t < n_relations else "is the " if t < had else "" for t in etypes)
        steps = zip(labels, verbs, etypes, labels[1:], strict=False)
        return "; ".join(f"{a} {verb}{self._words[t]} {b}" for a, verb, t, b in steps) + "."
