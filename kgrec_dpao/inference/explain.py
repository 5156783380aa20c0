"""Explanations: paths in the graph from a user to an item, weighted by the model's attribution."""

from collections import Counter
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.inference.ids import IdResolver
from kgrec_dpao.inference.path_text import PathDescriber
from kgrec_dpao.inference.paths import PathFinder, Paths
from kgrec_dpao.inference.stored_model import StoredModel
from kgrec_dpao.scoring.base import Attributes, Attribution, Query, Scorer
from kgrec_dpao.scoring.embeddings import HasEmbeddings
from kgrec_dpao.scoring.histories import scores_histories
from kgrec_dpao.scoring.reranking import WeighsSignals

NO_PATH = "There is no path of two or three training edges from this user to this item."
_RERANKED = " The paths explain the first stage's blend, and the signals explain the final order."
_NOT_RERANKED = " The item is not among the second stage's candidates, so it ranks below them."
_PATHS_PER_NODE, _MOST_CONSIDERED = 2, 5000
_LEADING_RELATIONS = 3


@runtime_checkable
class HasIntents(Protocol):
    """A model that describes users as mixtures of intents, as KGIN does."""

    def intents_of(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """The user's attention on each intent, and each intent's attention on each relation."""


@runtime_checkable
class EncodesUsers(Protocol):
    """Embeddings that come with the model's layers."""

    def embedding_and_depth(self, query: Query) -> tuple[Any, Any]:
        """The user's layer 0 and depth, as arrays or tensors of one row."""


class Explainer:
    """Finds the paths that contribute most to a score.

    The scorer attributes the score to the user's edges. The paths that start with an edge share
    its attribution in proportion to the strengths of their other edges. An entity with n
    neighbours says little about two of them, so its paths are weighted by 1 / log₂ n. No node is
    shown more than twice.
    """

    def __init__(self, ids: IdResolver, stored: StoredModel, scorer: Scorer) -> None:
        self._ckg, self._data, schema = ids.ckg, stored.data, stored.data.schema
        self._describer, self._edge_types = PathDescriber(ids, schema), schema.edge_type_ids
        self._stored, self._scorer, kind = stored, scorer, stored.model_class
        embeddings = scorer.embeddings() if isinstance(scorer, HasEmbeddings) else None
        self._user_encoder = embeddings if isinstance(embeddings, EncodesUsers) else None
        self._depths = stored.arrays["depths"] if kind.depth_sides or stored.spec["dpao"] else None
        self.finder: PathFinder  # over the edges that the model follows
        if self._user_encoder:
            strengths = stored.encoder.model.edge_strengths().numpy(force=True)
            self.finder = PathFinder(stored.encoder.model.graph, strengths)
        else:
            uses_triples = kind.needs_triples or kind.uses_triples
            self.finder = self._over_all_edges if uses_triples else self._over_interactions

    def known_user(self, user: int) -> Query:
        """The query for the user at that position. One who only occurs in the test has no edges."""
        data, edges = self._data, self.finder.edges
        if user >= data.n_users:
            return self.new_user(Events.single(np.zeros(0), data.n_items))
        own, history = self.finder.edges_into(user), data.histories.of_users(np.array([user]))
        return Query(user, history, edges.src[own] - data.n_users, edges.etypes[own])

    def new_user(self, history: Events) -> Query:
        """The query for a user with that history."""
        history = history.limited_to(self._data.n_items)
        items = history.binary.indices
        return Query(None, history, items, np.full(len(items), self._edge_types[INTERACTED_BY]))

    def explain(self, name: str, query: Query, item: int, k: int) -> dict[str, Any]:
        """The JSON answer, with up to ``k`` paths from the user called ``name``."""
        answer: dict[str, Any] = {"user": name, "item": self._ckg.items[item], "paths": []}
        if item >= self._data.n_items or len(query.sources) == 0:
            return answer | {"summary": NO_PATH}
        found, meanings = [], []
        for attribution in self.attributions(query, item):
            finder = self.finder if attribution.edges == "model" else self._over_interactions
            paths = self.paths(finder, query, item)
            weights = self._weights(finder, paths, attribution.values)
            found += self._best(finder, name, query, paths, weights, k)
            meanings += [attribution.meaning] if len(weights) else []
        summary = f"The weights are {', and '.join(meanings)}."
        if not found:
            finder = self._over_all_edges
            paths = self.paths(finder, query, item)
            found = self._best(finder, name, query, paths, np.zeros(len(paths.flows)), k)
            summary = "These paths are in the graph, but the model does not follow them."
        found.sort(key=lambda path: -path["weight"])
        if found and found[0]["weight"] < 0:
            summary += " None of the paths raises the item's score."
        answer["paths"] = found[:k]
        answer["summary"] = summary if found else NO_PATH
        if item in query.sources:
            answer["summary"] += " The user has this item already."
        if isinstance(self._scorer, WeighsSignals):
            by_size = sorted(self._scorer.signals(query, item).items(), key=lambda s: -abs(s[1]))
            answer["signals"] = [{"signal": name, "weight": weight} for name, weight in by_size]
            answer["summary"] += _RERANKED if by_size else _NOT_RERANKED
        return answer | self._depths_and_intents(query, item)

    def attributions(self, query: Query, item: int) -> list[Attribution]:
        return self._scorer.attribute(query, item) if isinstance(self._scorer, Attributes) else []

    def paths(self, finder: PathFinder, query: Query, item: int) -> Paths:
        """All paths of two or three of ``finder``'s edges from the user to ``item``."""
        first_item = self._data.n_users
        return finder.between(query.user, query.sources + first_item, item + first_item)

    def _weights(self, finder: PathFinder, paths: Paths, by_edge: np.ndarray) -> np.ndarray:
        totals = np.bincount(paths.starts, paths.flows)[paths.starts]
        weights = by_edge[paths.starts] * paths.flows / totals.clip(min=1e-30)
        bridges = finder.edges.src[paths.middles]
        is_exempt = (bridges < self._data.n_users) | (paths.ends < 0)
        return weights / np.log2(np.where(is_exempt, 2, finder.degrees[bridges]).clip(min=2))

    def _depths_and_intents(self, query: Query, item: int) -> dict[str, Any]:
        if self._depths is None:
            return {}
        of_item = {"item": int(self._depths[self._data.n_users + item])}
        if self._user_encoder is None:
            return {"depths": {"user": int(self._depths[query.user])} | of_item}
        embedding, depth = self._user_encoder.embedding_and_depth(query)
        details: dict[str, Any] = {"depths": {"user": int(depth[0])} | of_item}
        if isinstance(model := self._stored.model, HasIntents):
            details["intents"] = self._intents(model, torch.as_tensor(embedding[0]))
        return details

    def _best(
        self, finder: PathFinder, name: str, query: Query, paths: Paths, weights: np.ndarray, k: int
    ) -> list[dict[str, Any]]:
        """The top ``k`` paths. Those that differ only in the other user are merged into one."""
        edges, by_flow = finder.edges, np.argsort(-paths.flows, kind="stable")
        over_users = edges.etypes[paths.middles] == self._edge_types[INTERACTS]
        over_users &= edges.etypes[paths.ends] == self._edge_types[INTERACTED_BY]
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
            nodes = np.array([query.sources[start] + self._data.n_users, *edges.src[steps]])
            between = nodes[:-1].tolist()
            if all(uses[node] < _PATHS_PER_NODE for node in between):
                uses.update(between)
                etypes = [int(query.etypes[start]), *edges.etypes[steps].tolist()]
                path = self._describer.describe(name, nodes, etypes, sizes[group])
                best.append(path | {"weight": float(totals[group])})
        return best

    def _intents(self, model: HasIntents, embedding: Tensor) -> list[dict[str, Any]]:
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
    def _over_all_edges(self) -> PathFinder:
        return self._plain_finder(triples=True)

    @cached_property
    def _over_interactions(self) -> PathFinder:
        return self._plain_finder(triples=False)

    def _plain_finder(self, triples: bool) -> PathFinder:
        data = self._data.with_evidence_as_pairs() if scores_histories(self._scorer) else self._data
        graph = message_graph(data, triples=triples)
        return PathFinder(graph, (1 / graph.in_degrees()[graph.edges()[1]]).numpy())
