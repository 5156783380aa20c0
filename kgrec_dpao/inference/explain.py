"""Explanations: plain reasons, and the paths in the graph that carry the model's attribution."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS
from kgrec_dpao.inference.attributes import ItemAttributes
from kgrec_dpao.inference.explained_model import ExplainedModel
from kgrec_dpao.inference.explanation import (
    Depths,
    Details,
    Explanation,
    Intent,
    IntentRelation,
    Path,
    Signal,
)
from kgrec_dpao.inference.ids import IdResolver, item_name
from kgrec_dpao.inference.paths import PathDescriber, PathFinder, Paths, mean_edges
from kgrec_dpao.inference.reasons import FEWEST_USERS, Case, Reasons
from kgrec_dpao.inference.wording import Verbs
from kgrec_dpao.scoring.base import Attributes, Attribution, Query
from kgrec_dpao.scoring.reranking import WeighsSignals

NO_REASON = "Nothing in your history points to this item."
NO_PATH = (
    "There is no path of two or three training edges from this user to this item, but for any "
    "that would single out other people."
)
_RERANKED = " The paths explain the first stage's blend, and the signals explain the final order."
_NOT_RERANKED = " The item is not among the second stage's candidates, so it ranks below them."
_LATER_MEANING = "the cosines of the items that the user had after the model was fitted"
_PATHS_PER_NODE, _MOST_CONSIDERED = 2, 5000
_LEADING_RELATIONS = 3


class Reader(NamedTuple):
    """Whom an explanation is about, and how it is to be worded."""

    name: str
    position: int | None  # None for a new user
    today: ItemAttributes
    verb: str | None = None
    name_users: bool = False


class Explainer:
    """Explains a score by ``Reasons``, and by the paths that contribute most to it.

    The scorer attributes the score to the user's edges. The paths that start with an edge share
    its attribution in proportion to the strengths of their other edges. An entity with n
    neighbours says little about two of them, so its paths are weighted by 1 / log₂ n. No node is
    shown more than twice.
    """

    def __init__(self, ids: IdResolver, model: ExplainedModel) -> None:
        self._ids, self._ckg, self._model = ids, ids.ckg, model
        self._data, self._scorer, self.finder = model.data, model.scorer, model.finder
        self._edge_types = model.data.schema.edge_type_ids
        self._reasons = Reasons(ids, model)
        is_all_targets = self._data.histories.has_role(TARGET).all()
        self._others_event = self._reasons.target if is_all_targets else None

    def known_user(self, user: int | None) -> Query:
        """The query for the user at that position. One who only occurs in the test has no edges."""
        data, edges = self._data, self.finder.edges
        if user is None or user >= data.n_users:
            return self.new_user(Events.single(np.zeros(0), data.n_items))
        own, history = self.finder.edges_into(user), data.histories.of_users(np.array([user]))
        return Query(user, history, edges.src[own] - data.n_users, edges.etypes[own])

    def new_user(self, history: Events) -> Query:
        """The query for a user with that history."""
        history = history.limited_to(self._data.n_items)
        items = history.binary.indices
        return Query(None, history, items, np.full(len(items), self._edge_types[INTERACTED_BY]))

    def caught_up(
        self, user: int, history: Events, later: np.ndarray, gains: np.ndarray
    ) -> tuple[Query, Attribution]:
        """A known user with an edge from each ``later`` item, and ``gains`` as an attribution."""
        own, etype = self.known_user(user), self._edge_types[INTERACTED_BY]
        sources = np.append(own.sources, np.setdiff1d(later, own.sources))
        etypes = np.append(own.etypes, np.full(len(sources) - len(own.sources), etype))
        values = pd.Series(gains, later).reindex(sources, fill_value=0).to_numpy()
        attribution = Attribution(values * (etypes == etype), _LATER_MEANING, "interactions")
        return Query(own.user, history, sources, etypes), attribution

    def explain(
        self, reader: Reader, query: Query, item: int, k: int, later: Attribution | None = None
    ) -> Explanation:
        """The JSON answer, with up to ``k`` paths. ``later`` is that of ``caught_up``."""
        verbs, scorer = Verbs(self._ckg.provenance, reader.verb), self._scorer
        case = Case(query, item, [], {}, verbs, reader.today, reader.position)
        paths, summary, details = list[Path](), NO_PATH, Details()
        if item < self._data.n_items and len(query.sources):
            own = query if later is None else self.known_user(reader.position)
            parts = self.attributions(own, item) if len(own.sources) else []
            padding = 0, len(query.sources) - len(own.sources)
            parts = [part._replace(values=np.pad(part.values, padding)) for part in parts]
            case = case._replace(attributions=parts if later is None else [*parts, later])
            paths, summary = self._described_paths(reader, case, k) if k else (paths, summary)
            if item in query.sources:
                summary += " The user has this item already."
            if isinstance(scorer, WeighsSignals) and len(own.sources):
                case = case._replace(signals=scorer.signals(own, item))
                by_size = sorted(case.signals.items(), key=lambda signal: -abs(signal[1]))
                details["signals"] = [Signal(signal=name, weight=x) for name, x in by_size]
                summary += _RERANKED if by_size else _NOT_RERANKED
            details |= self._depths_and_intents(own, item) if len(own.sources) else Details()
        reasons = self._reasons.of(case)
        return {
            "user": reader.name,
            "item": self._ckg.items[item],
            "label": item_name(self._ckg, item),
            "sentence": reasons[0]["text"] if reasons else NO_REASON,
            "reasons": reasons,
            "paths": paths,
            "summary": summary,
            **details,
        }

    def _described_paths(self, reader: Reader, case: Case, k: int) -> tuple[list[Path], str]:
        """The best paths, and a summary of what their weights mean."""
        query, item = case.query, case.item
        about = reader.name, query.history, case.verbs, self._others_event, reader.name_users
        describer, by_model, meanings = PathDescriber(self._ids, self._data.schema, *about), [], []
        asker = query._replace(user=reader.position)  # who must not count among the other users
        for attribution in case.attributions:
            is_own = attribution.edges == "model" or not self._model.reads_triples
            finder = self.finder if is_own else self._over_interactions
            paths = self.paths(finder, asker, item)
            weights = self._weights(finder, paths, attribution.values)
            by_model.append(self._best(finder, describer, query, paths, weights, k))
            meanings += [attribution.meaning] if len(weights) else []
        # The models of a blend take turns: one's few merged paths would hide the other's many.
        found = _merged(path for path in chain(*zip_longest(*by_model)) if path)
        found = sorted(found, key=lambda path: path["weight"] <= 0)[:k]
        summary = f"The weights are {', and '.join(meanings)}."
        if not found:
            finder = self._over_all_edges
            paths = self.paths(finder, asker, item)
            found = self._best(finder, describer, query, paths, np.zeros(len(paths.flows)), k)
            summary = "These paths are in the graph, but the model does not follow them."
        found.sort(key=lambda path: -path["weight"])
        if found and found[0]["weight"] < 0:
            summary += " None of the paths raises the item's score."
        return found, summary if found else NO_PATH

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

    def _depths_and_intents(self, query: Query, item: int) -> Details:
        depths, encoder = self._model.depths, self._model.user_encoder
        if depths is None:
            return {}
        of_item = int(depths[self._data.n_users + item])
        if encoder is None:
            return {"depths": Depths(user=int(depths[query.user]), item=of_item)}
        embedding, depth = encoder.embedding_and_depth(query)
        details = Details(depths=Depths(user=int(depth[0]), item=of_item))
        if self._model.intents_of:
            details["intents"] = self._intents(*self._model.intents_of(embedding[0]))
        return details

    def _best(
        self,
        finder: PathFinder,
        describer: PathDescriber,
        query: Query,
        paths: Paths,
        weights: np.ndarray,
        k: int,
    ) -> list[Path]:
        """The top ``k`` paths. Those that differ only in other users are merged into one.

        Unless users may be named, none stands for one other person, and one that tells of their
        profile or their ties stands for ``FEWEST_USERS``.
        """
        edges, by_flow = finder.edges, np.argsort(-paths.flows, kind="stable")
        starts, middles, ends = (column[by_flow] for column in paths[:3])
        stops = np.column_stack([query.sources[starts] + self._data.n_users, edges.src[middles]])
        kinds = np.column_stack([query.etypes[starts], edges.etypes[middles], edges.etypes[ends]])
        kinds[ends < 0, 2] = -1
        is_user = stops < self._data.n_users
        keys = np.hstack([np.where(is_user, -1, stops), kinds])
        _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        people = pd.DataFrame(stops).where(is_user).groupby(groups).nunique()
        sizes = people.where(people > 0).min(axis=1).to_numpy()  # NaN without users
        co_purchase = [self._edge_types[name] for name in (INTERACTED_BY, INTERACTS, INTERACTED_BY)]
        fewest = np.where((kinds[firsts] == co_purchase).all(axis=1), 2, FEWEST_USERS)
        is_private = (sizes < fewest) & (not describer.name_users)
        totals = np.bincount(groups, weights[by_flow], len(firsts))
        best: list[Path] = []
        uses = Counter[int]()
        order = np.lexsort([firsts, -totals])
        for group in order[~is_private[order]][:_MOST_CONSIDERED]:
            if len(best) == k:
                break
            start, *steps = (int(column[by_flow[firsts[group]]]) for column in paths[:3])
            steps = [step for step in steps if step >= 0]
            nodes = np.array([query.sources[start] + self._data.n_users, *edges.src[steps]])
            between = nodes[:-1].tolist()
            if all(uses[node] < _PATHS_PER_NODE for node in between):
                etypes = [int(query.etypes[start]), *edges.etypes[steps].tolist()]
                count, weight = int(np.nan_to_num(sizes[group])), float(totals[group])
                path = describer.describe(nodes.tolist(), etypes, count, weight)
                # Freebase states each fact twice, once from either end.
                if not any(_reads_the_same(path, other) for other in best):
                    uses.update(between)
                    best.append(path)
        return best

    def _intents(self, shares: np.ndarray, attention: np.ndarray) -> list[Intent]:
        intents = []
        for intent in np.argsort(-shares, kind="stable").tolist():
            leading = np.argsort(-attention[intent], kind="stable")[:_LEADING_RELATIONS]
            relations = [
                IntentRelation(name=self._ckg.relations[r], weight=float(attention[intent, r]))
                for r in leading
            ]
            intents.append(
                Intent(intent=intent + 1, share=float(shares[intent]), relations=relations)
            )
        return intents

    @cached_property
    def _over_all_edges(self) -> PathFinder:
        return PathFinder(mean_edges(self._data, triples=True), self._data.n_nodes)

    @cached_property
    def _over_interactions(self) -> PathFinder:
        return PathFinder(mean_edges(self._data, triples=False), self._data.n_nodes)


def _reads_the_same(path: Path, other: Path) -> bool:
    return (path["nodes"], path["text"]) == (other["nodes"], other["text"])


def _merged(paths: Iterable[Path]) -> list[Path]:
    """A path that two models follow is shown once, with both weights."""
    merged: dict[tuple[str, ...], Path] = {}
    for path in paths:
        first = merged.setdefault((*path["nodes"], *path["relations"]), {**path, "weight": 0.0})
        first["weight"] += path["weight"]
    return [*merged.values()]
