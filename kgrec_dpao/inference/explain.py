"""Why an item scores as it does for a user: real paths, weighted by the model."""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from kgrec_dpao.graph.messages import message_graph
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.frozen import Frozen
from kgrec_dpao.inference.names import Names
from kgrec_dpao.inference.paths import PathFinder, Paths
from kgrec_dpao.inference.pulls import Subject, pulls, slopes
from kgrec_dpao.inference.wording import Narrator
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.kg.kgin import KGIN
from kgrec_dpao.models.scorers import Scorer

NO_PATH = "There is no path of two or three training edges from this user to this item."
_PATHS_PER_NODE, _MOST_CONSIDERED = 2, 5000
_LEADING_RELATIONS = 3


class Part(NamedTuple):
    """A model, or one of a blend's two, with the edges that it follows."""

    scorer: Scorer
    finder: PathFinder


class Explainer:
    """A path starts with one of the user's edges, and has a share of what that edge adds.

    The shares follow the strengths of the paths' other edges. A fact that n nodes share says
    little about two of them, so its paths count 1 / log₂ n; nor is any node shown more than twice.
    """

    def __init__(
        self,
        names: Names,
        data: TrainingGraph,
        scorer: Scorer,
        frozen: Frozen | None,
        depths: np.ndarray | None,
        reads_facts: bool,
    ) -> None:
        self._ckg, self._narrator, self._data = names.ckg, Narrator(names), data
        self._scorer, self._frozen, self._depths = scorer, frozen, depths
        self._parts = []
        if frozen:
            finder = PathFinder(frozen.model.graph, frozen.model.edge_strengths().numpy(force=True))
            self._parts = [
                Part(scorer.graph if isinstance(scorer, BlendScorer) else scorer, finder)
            ]
        if isinstance(scorer, BlendScorer):
            self._parts.append(Part(scorer.linear, self._plain_finder(facts=False)))
        self._parts = self._parts or [Part(scorer, self._plain_finder(reads_facts))]
        self.main = self._parts[0]

    def known(self, user: int) -> Subject:
        name, edges = self._ckg.users[user], self.main.finder.edges
        if user >= self._data.n_users:
            return Subject(name, None, edges.src[:0], edges.etypes[:0])
        own = self.main.finder.edges_into(user)
        depth = None if self._depths is None else int(self._depths[user])
        embedding = self._frozen.layers[0][user : user + 1] if self._frozen else None
        return Subject(name, user, edges.src[own], edges.etypes[own], depth, embedding)

    def explain(self, user: Subject, item: int, k: int) -> dict[str, Any]:
        answer: dict[str, Any] = {"user": user.name, "item": self._ckg.items[item], "paths": []}
        if item >= self._data.n_items or len(user.sources) == 0:
            return answer | {"summary": NO_PATH}
        node, found, bases = self._data.n_users + item, [], []
        for part, slope in zip(self._parts, self._slopes(user, item), strict=True):
            paths, weights, basis = self.weighted_paths(part, user, item)
            found += self._best(part.finder, user, paths, slope * weights, k)
            bases += [basis] if len(weights) else []
        summary = f"The weights are {', and '.join(bases)}."
        if not found:
            paths = self._any_edge.between(user.node, user.sources, node)
            found = self._best(self._any_edge, user, paths, np.zeros(len(paths.flows)), k)
            summary = "These paths are in the graph, but the model does not follow them."
        found.sort(key=lambda path: -path["weight"])
        if found and found[0]["weight"] < 0:
            summary += " None of the paths speaks for the item."
        answer["paths"] = found[:k]
        answer["summary"] = summary if found else NO_PATH
        if node in user.sources:
            answer["summary"] += " The user has this item already."
        if self._depths is not None:
            answer["depths"] = {"user": user.depth, "item": int(self._depths[node])}
        if self._frozen and isinstance(self._frozen.model, KGIN) and user.embedding is not None:
            answer["intents"] = self._intents(self._frozen.model, user.embedding[0])
        return answer

    def weighted_paths(self, part: Part, user: Subject, item: int) -> tuple[Paths, np.ndarray, str]:
        """All paths that the model follows, their weights, and in words what those are."""
        paths = part.finder.between(user.node, user.sources, self._data.n_users + item)
        if len(paths.flows) == 0:
            return paths, np.zeros(0), ""
        added, basis = pulls(part.scorer, self._frozen, user, item, self._data.n_users)
        totals = np.bincount(paths.starts, paths.flows)[paths.starts]
        weights = added[paths.starts] * paths.flows / totals.clip(min=1e-30)
        bridges = part.finder.edges.src[paths.middles]
        sizes = np.where(
            (bridges < self._data.n_users) | (paths.ends < 0), 2, part.finder.degrees[bridges]
        )
        return paths, weights / np.log2(sizes.clip(min=2)), basis

    def _slopes(self, user: Subject, item: int) -> tuple[float, ...]:
        if not (isinstance(self._scorer, BlendScorer) and self._frozen):
            return (1.0,)
        by_linear, by_graph = slopes(self._scorer, self._frozen, user, item)
        return by_graph, by_linear

    def _best(
        self, finder: PathFinder, user: Subject, paths: Paths, weights: np.ndarray, k: int
    ) -> list[dict[str, Any]]:
        """The paths over other users from one start are told as one, by the strongest of them."""
        edges, by_flow = finder.edges, np.argsort(-paths.flows, kind="stable")
        over_users = edges.etypes[paths.middles] == 2 * self._data.n_relations + 1
        over_users &= edges.etypes[paths.ends] == 2 * self._data.n_relations
        keys = np.where(over_users, -1 - paths.starts, np.arange(len(weights)))[by_flow]
        _, firsts, groups, sizes = np.unique(keys, True, True, True)
        totals = np.bincount(groups, weights[by_flow], len(firsts))
        best: list[dict[str, Any]] = []
        uses = Counter[int]()
        for group in np.lexsort([firsts, -totals])[:_MOST_CONSIDERED]:
            if len(best) == k:
                break
            start, *steps = (int(column[by_flow[firsts[group]]]) for column in paths[:3])
            steps = [step for step in steps if step >= 0]
            nodes = np.array([user.sources[start], *edges.src[steps]])
            between = nodes[:-1].tolist()
            if all(uses[node] < _PATHS_PER_NODE for node in between):
                uses.update(between)
                etypes = [int(user.etypes[start]), *edges.etypes[steps].tolist()]
                told = self._narrator.tell(user.name, nodes, etypes, sizes[group])
                best.append(told | {"weight": float(totals[group])})
        return best

    def _intents(self, model: KGIN, embedding: Tensor) -> list[dict[str, Any]]:
        shares, relations = model.intents_of(embedding)
        intents = []
        for intent in shares.argsort(descending=True).tolist():
            weights, leading = relations[intent].topk(min(_LEADING_RELATIONS, relations.shape[1]))
            pairs = zip(leading.tolist(), weights.tolist(), strict=True)
            named = [{"name": self._ckg.relations[r], "weight": weight} for r, weight in pairs]
            intents.append(
                {"intent": intent + 1, "share": float(shares[intent]), "relations": named}
            )
        return intents

    @cached_property
    def _any_edge(self) -> PathFinder:
        return self._plain_finder(facts=True)

    def _plain_finder(self, facts: bool) -> PathFinder:
        graph = message_graph(self._data, facts=facts)
        return PathFinder(graph, (1 / graph.in_degrees()[graph.edges()[1]]).numpy())
