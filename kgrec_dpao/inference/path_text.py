"""Describing an explanation's path by ids, labels and a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgrec_dpao.data.events.types import EventType
from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS, Schema
from kgrec_dpao.inference.explanation import Path
from kgrec_dpao.inference.ids import IdResolver
from kgrec_dpao.inference.reasons import event_with
from kgrec_dpao.inference.wording import Verbs, counted, relation_words, spoken_title

OTHER_USERS = "(other users)"  # in place of their ids
_LIKENESS = {SIMILAR_TEXT: "reads like", SIMILAR_VECTOR: "resembles"}  # in either direction


class _Step(NamedTuple):
    edge_type: str
    clause: str  # joins the two nodes' labels
    label: str  # in a picture


@dataclass(frozen=True)
class PathDescriber:
    """Turns one user's paths, as node numbers and edge types, into their JSON form."""

    ids: IdResolver
    schema: Schema
    user: str
    history: Events
    verbs: Verbs
    others_event: EventType | None  # what other users did; None if their edges are of several types
    name_users: bool

    def describe(
        self, nodes: Sequence[int], etypes: Sequence[int], count: int, weight: float
    ) -> Path:
        """``nodes`` come after the user. ``count`` paths differ from it only in the other user."""
        described = [("user", self.user, "You"), *(self._node(node, count) for node in nodes)]
        types, ids, labels = map(list, zip(*described, strict=True))
        steps = [*map(self._step, etypes)]
        opening = f"Your profile has {labels[1]} ({steps[0].label})"
        if steps[0].edge_type == INTERACTS:
            event = event_with(self.history, nodes[0] - self.schema.n_users)
            opening = f"You {self.verbs.did(labels[1], event)}"
            steps[0] = steps[0]._replace(label=" ".join(self.verbs.did("", event).split()))
        return Path(
            nodes=ids,
            relations=[step.edge_type for step in steps],
            weight=weight,
            text=f"{opening}{self._rest(types[2:], labels[2:], steps[1:]).removesuffix('.')}.",
            types=types,
            labels=labels,
            relation_labels=[step.label for step in steps],
        )

    def _node(self, node: int, count: int) -> tuple[str, str, str]:
        kind, id_, label = self.ids.model_node(node)
        if kind != "user":
            return kind, id_, spoken_title(label) if kind == "item" else label
        if not self.name_users:
            return kind, OTHER_USERS, counted(count, "other person", "other people")
        return (
            kind,
            id_,
            f"user {label}" + f" and {counted(count - 1, 'other', 'others')}" * (count > 1),
        )

    def _others_did(self, item: str) -> str:
        if self.others_event is None:
            return f"showed interest in {item}".strip()
        return self.verbs.did(item, self.others_event)

    def _step(self, etype: int) -> _Step:
        """A path runs from the user to the item, against the messages on an edge of this type."""
        relation = self.schema.relation_of(etype)
        if relation is None:
            verb = " ".join(self._others_did("").split())
            if etype == self.schema.edge_type_ids[INTERACTED_BY]:
                return _Step(INTERACTS, verb, f"also {verb}")
            return _Step(INTERACTED_BY, "is in the history of", "as did")
        number, starts_at_tail = relation
        edge_type = self.schema.relation_edge_types[number][starts_at_tail]
        if likeness := _LIKENESS.get(self.schema.relations[number]):
            return _Step(edge_type, likeness, likeness)
        words = relation_words(self.schema.relations[number])
        if starts_at_tail:
            return _Step(edge_type, f"is the {words} of", f"{words} of")
        return _Step(edge_type, f"has the {words}", words)

    def _rest(self, types: list[str], labels: list[str], steps: list[_Step]) -> str:
        """What follows the user's own edge in the sentence."""
        if [step.edge_type for step in steps] == [INTERACTED_BY, INTERACTS]:
            had_it, had_this = map(self._others_did, ("it", labels[1]))
            return f", and {labels[0]} who {had_it} also {had_this}"
        words = {step.label.removesuffix(" of") for step in steps}
        if types[0] == "entity" and len(words) == 1:
            return f", which has {labels[0]} ({words.pop()}) in common with {labels[1]}"
        clauses = zip(steps, labels, strict=True)
        return "".join(f", which {step.clause} {label}" for step, label in clauses)
