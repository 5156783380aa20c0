"""Plain reasons for a recommendation, each of which the model's own attribution supports."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import INTERACTION, TARGET, EventType
from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY
from kgrec_dpao.inference.attributes import BIN, ItemAttributes
from kgrec_dpao.inference.explained_model import ExplainedModel
from kgrec_dpao.inference.explanation import Cooccurrence, Reason, SharedValue
from kgrec_dpao.inference.ids import IdResolver, item_name, row_of
from kgrec_dpao.inference.wording import (
    Verbs,
    event_with,
    in_common,
    percent,
    relation_words,
    spoken_title,
)
from kgrec_dpao.scoring.base import Attribution, Query, ScoresHistories
from kgrec_dpao.scoring.candidates import BLEND
from kgrec_dpao.scoring.embeddings import HasEmbeddings

FEWEST_USERS = 5  # a share of fewer is chance, and tells too much about each of them
_LEAST_LIFT = 1.2
_MOST_REASONS, _EDGES_CONSIDERED = 3, 8
_LEAST_WEIGHT = 0.25  # of the strongest edge's
_LEAST_SHARE = 0.1  # for a blend's part, or a second stage's signal, to count as a cause
_COMMON_SHARE = 0.5  # a value that more of the items have says nothing
_LEAST_AFFINITY = 0.1  # in standard deviations of the user's scores
_POPULAR_SHARE = 0.1
_GAP_TOLERANCE = np.log(1.5)
_PERIODS = {"day": 1, "few days": 3, "week": 7, "ten days": 10, "two weeks": 14, "three weeks": 21}
_PERIODS |= {"month": 30, "two months": 61, "three months": 91, "six months": 182, "year": 365}
_THIS = "this one"


class Case(NamedTuple):
    """One score to explain, with what the model says about it."""

    query: Query
    item: int
    attributions: list[Attribution]
    signals: Mapping[str, float]  # of a second stage
    verbs: Verbs
    today: ItemAttributes
    user: int | None  # the position of whoever asks, even where a visit makes the query a new one's

    def is_raised_by(self, *signals: str) -> bool:
        """Whether these signals make a fair part of what the second stage adds to the blend."""
        gains = sum(x for name, x in self.signals.items() if x > 0 and name != BLEND)
        return sum(self.signals.get(name, 0) for name in signals) > _LEAST_SHARE * gains


class _Values(NamedTuple):
    """The values that the model learned from: each a node at the other end of an item's triple."""

    of_items: sparse.csr_array  # item × value
    holders: sparse.csr_array  # value × item
    relations: np.ndarray
    nodes: np.ndarray

    @classmethod
    def of(cls, ckg: CKG) -> "_Values":
        triples = ckg.triples.astype(np.int64)
        items = np.concatenate([triples[:, 2], triples[:, 0]]) - len(ckg.users)
        sides = np.concatenate([2 * triples[:, 1], 2 * triples[:, 1] + 1])
        keys = sides << 32 | np.concatenate([triples[:, 0], triples[:, 2]])
        is_item = (items >= 0) & (items < len(ckg.items))
        keys, columns = np.unique(keys[is_item], return_inverse=True)
        entries = np.ones(len(columns), dtype=bool), (items[is_item], columns)
        of_items = sparse.csr_array(entries, shape=(len(ckg.items), len(keys)))
        return cls(of_items, of_items.T.tocsr(), keys >> 33, keys & 0xFFFFFFFF)


class _Cooccurrences:
    """Counts over the histories that the model was fitted on."""

    def __init__(self, histories: Events) -> None:
        self._histories, self._is_active = histories, histories.sizes > 0
        self._targets = histories.with_role(TARGET).binary.T.tocsr()
        self._users_by_item = cache(self._find_users_by_item)
        self.counts = np.diff(self._targets.indptr)  # each item's users with a target event

    def between(
        self, past: int, event: EventType, item: int, user: int | None
    ) -> Cooccurrence | None:
        """Among all but ``user``, how many with that event on ``past`` had ``item``, if notably."""
        before, after = (
            users[users != user]
            for users in (row_of(self._users_by_item(event), past), row_of(self._targets, item))
        )
        both = len(np.intersect1d(before, after, assume_unique=True))
        if both < FEWEST_USERS:
            return None
        everyone = int(self._is_active.sum()) - (user is not None and bool(self._is_active[user]))
        share, overall = both / len(before), len(after) / everyone
        if share < _LEAST_LIFT * overall:
            return None
        return Cooccurrence(users=both, share=share, overall_share=overall, lift=share / overall)

    def _find_users_by_item(self, event: EventType) -> sparse.csr_array:
        if event.role == TARGET:
            return self._targets
        is_type = np.array([kind == event for kind in self._histories.event_types])
        return self._histories.where(is_type[self._histories.types]).binary.T.tocsr()


def how_often(history: Events, item: int, event: EventType) -> str:
    """One user's events with an item, as in "twice before"."""
    rows = (history.items == item) & history.has_role(event.role)
    rows &= (history.types == history.event_types.index(event)) | (event.role == TARGET)
    moments = np.flatnonzero(rows) if history.times is None else np.unique(history.times[rows])
    count = len(moments)
    often = {1: "before", 2: "twice before"}.get(count, f"{count:,} times before")
    return often + (_rhythm(moments) if history.is_dated else "")


def _rhythm(moments: np.ndarray) -> str:
    """How often something was done, if most of the gaps between its days are alike.

    >>> _rhythm(np.datetime64("2024-01-01") + np.array([0, 13, 28, 42]))
    ', about every two weeks'
    >>> _rhythm(np.datetime64("2024-01-01") + np.array([0, 1, 90]))
    ''
    """
    gaps = np.diff(np.unique(moments.astype("datetime64[D]"))).astype(int)
    if len(gaps) < 2 or (np.abs(np.log(gaps / np.median(gaps))) < _GAP_TOLERANCE).mean() <= 0.5:
        return ""
    return (
        f", about every {min(_PERIODS, key=lambda x: abs(np.log(_PERIODS[x] / np.median(gaps))))}"
    )


class Reasons:
    """Names the past items that add most to a score, and says what ties each to the item.

    A tie from the knowledge graph is given only if the model draws on it; see ``_shared``.
    """

    def __init__(self, ids: IdResolver, model: ExplainedModel) -> None:
        self._ids, self._ckg, self._model = ids, ids.ckg, model
        self._data, self._cooccurrences = model.data, _Cooccurrences(model.data.histories)
        targets = [kind for kind in model.data.histories.event_types if kind.role == TARGET]
        self.target = targets[0] if len(targets) == 1 else INTERACTION

    def of(self, case: Case) -> list[Reason]:
        """The best first. Of the strongest edges, those that have a tie to show come first."""
        weights = sum(
            (part.values for part in case.attributions), np.zeros(len(case.query.sources))
        )
        weights = np.where(case.query.sources == case.item, 0, weights)
        strongest = np.argsort(-weights, kind="stable")[:_EDGES_CONSIDERED]
        strongest = strongest[weights[strongest] > _LEAST_WEIGHT * weights.max(initial=0)]
        affinities = self._affinities(case) if len(strongest) else None
        found = [self._of_edge(case, edge, weights[edge], affinities) for edge in strongest]
        found.sort(key=lambda reason: not {"shared", "cooccurrence"} & reason.keys())
        # The last place goes to a reason from the knowledge graph, if the others have none.
        leading, rest = found[: _MOST_REASONS - 1], found[_MOST_REASONS - 1 :]
        if not any("shared" in reason for reason in leading):
            rest.sort(key=lambda reason: "shared" not in reason)
        reasons = [*self._repeat(case, weights.max(initial=0)), *leading, *rest[:1]]
        if not reasons or case.is_raised_by("popularity", "trend", "trending"):
            reasons += self._popular(case)
        return reasons

    def _of_edge(
        self, case: Case, edge: int, weight: float, affinities: np.ndarray | None
    ) -> Reason:
        past, schema = int(case.query.sources[edge]), self._data.schema
        if case.query.etypes[edge] != schema.edge_type_ids[INTERACTED_BY]:
            return self._profile(past, int(case.query.etypes[edge]), weight)
        event, label = event_with(case.query.history, past), item_name(self._ckg, past)
        text = f"Because you {case.verbs.did(spoken_title(label), event)}"
        reason = Reason(
            kind="item", text="", item=self._ckg.items[past], label=label, weight=float(weight)
        )
        if shared := self._shared(case, edge, weight, affinities):
            reason["shared"], phrase = shared
            text += f", {phrase}"
        if together := self._cooccurrences.between(past, event, case.item, case.user):
            reason["cooccurrence"] = together
            text += (
                f"{';' if shared else ':'} {percent(together['share'])} of the people who "
                f"{case.verbs.did('it', event)} also {case.verbs.did(_THIS, self.target)}, against "
                f"{percent(together['overall_share'])} of everyone"
            )
        reason["text"] = f"{text.removesuffix('.')}."
        return reason

    def _shared(
        self, case: Case, edge: int, weight: float, affinities: np.ndarray | None
    ) -> tuple[SharedValue, str] | None:
        """A triple between the two items, or the value of both that the user is keenest on.

        Either a model that reads triples gives this edge a fair part of its weight, or a second
        stage raises the item for its likeness to the history. Any other tie would be a coincidence.
        """
        by_graph = sum(part.values[edge] for part in case.attributions if part.edges == "model")
        is_read = self._model.reads_triples and by_graph > _LEAST_SHARE * weight
        by_attributes, by_text = case.is_raised_by("attributes"), case.is_raised_by("text")
        if not (is_read or by_attributes or by_text):
            return None
        values, past = self._values, int(case.query.sources[edge])
        own, first_item = row_of(values.of_items, case.item), len(self._ckg.users)
        links = own[values.nodes[own] == first_item + past]
        links = self._current(case, links, past, either=True)
        relations = sorted(
            self._ckg.relations.ids(values.relations[links]), key=self._likeness.__contains__
        )
        if relations and (is_read or by_attributes or relations[0] in self._likeness):
            phrase = self._likeness.get(relations[0], "a related item")
            return SharedValue(relation=relations[0], value=None), phrase
        if affinities is None or not (is_read or by_attributes):
            return None
        both = np.intersect1d(own, row_of(values.of_items, past))
        both = both[values.nodes[both] >= first_item + len(self._ckg.items)]
        both = both[
            np.diff(values.holders.indptr)[both] <= max(_COMMON_SHARE * self._data.n_items, 2)
        ]
        both = self._current(case, both, past)
        means = [self._mean_without(affinities, column, case.item) for column in both]
        if max(means, default=0) <= _LEAST_AFFINITY:
            return None
        best = both[np.argmax(means)]
        relation = self._ckg.relations[values.relations[best]]
        value = self._ids.node(int(values.nodes[best]))[2]
        phrase = in_common(relation, value, bool(re.fullmatch(BIN, value)))
        return SharedValue(relation=relation, value=value), phrase

    def _current(
        self, case: Case, columns: np.ndarray, past: int, either: bool = False
    ) -> np.ndarray:
        """The values that both items still have today; for a link, ``either`` of them."""
        values, kept = self._values, []
        for column in columns.tolist():
            relation = self._ckg.relations[values.relations[column]]
            names = [self._ids.node(int(values.nodes[column]))[2]] * 2
            if either:
                names = [self._ckg.items[item] for item in (past, case.item)]
            holds = map(case.today.still_has, (case.item, past), [relation] * 2, names)
            kept.append((any if either else all)(holds))
        return columns[np.array(kept, dtype=bool)]

    def _affinities(self, case: Case) -> np.ndarray | None:
        """How far above this user's mean the graph model scores each item."""
        scorer = self._model.scorer
        if not (self._model.reads_triples or case.signals):
            return None
        part = scorer.embeddings() if isinstance(scorer, HasEmbeddings) else scorer
        if case.query.user is None and not isinstance(part, ScoresHistories):
            return None
        scores = case.query.scores_by(part)[0]
        return (scores - scores.mean()) / max(scores.std(), 1e-9)

    def _mean_without(self, affinities: np.ndarray, column: int, item: int) -> float:
        holders = row_of(self._values.holders, column)
        return float(affinities[holders[holders != item]].mean())

    def _repeat(self, case: Case, strongest: float) -> Iterator[Reason]:
        """The user's own events with the item, if the model counts them."""
        history, is_own = case.query.history, case.query.sources == case.item
        if not (history.items == case.item).any():
            return
        event = event_with(history, case.item)
        weight = float(sum(part.values[is_own].sum() for part in case.attributions))
        is_counted = self._model.favours_own(event) or case.is_raised_by("own_events", "buy_again")
        if not is_counted and weight <= _LEAST_WEIGHT * strongest:
            return
        text = f"Because you {case.verbs.did(_THIS, event)} {how_often(history, case.item, event)}."
        ids = self._ckg.items[case.item], item_name(self._ckg, case.item)
        yield Reason(kind="repeat", text=text, item=ids[0], label=ids[1], weight=weight)

    def _profile(self, source: int, etype: int, weight: float) -> Reason:
        """A triple about the user. Another user at its far end stays unnamed."""
        relation = self._data.schema.relation_of(etype)
        assert relation is not None
        words = relation_words(self._data.schema.relations[relation[0]])
        kind, _, label = self._ids.model_node(source + self._data.n_users)
        text = "people you are connected to" if kind == "user" else f"your {words} ({label})"
        return Reason(kind="profile", text=f"Because of {text}.", weight=float(weight))

    def _popular(self, case: Case) -> Iterator[Reason]:
        """Only for an item in the top tenth, by its users of late or of all time."""
        for start, counts, end in (
            ("Popular right now", self._recent_counts, " in two weeks"),
            ("A popular choice", self._cooccurrences.counts, ""),
        ):
            count = counts[case.item] if case.item < len(counts) else 0
            if count >= FEWEST_USERS and (counts > count).mean() < _POPULAR_SHARE:
                text = f"{start}: {count:,} people {case.verbs.did(_THIS, self.target)}{end}."
                yield Reason(kind="popular", text=text)
                return

    @cached_property
    def _values(self) -> _Values:
        return _Values.of(self._ckg)

    @cached_property
    def _recent_counts(self) -> np.ndarray:
        """Each item's users in the last two weeks of a dated log."""
        targets = self._data.histories.with_role(TARGET)
        if not targets.is_dated or targets.times is None:
            return np.zeros(0, dtype=int)
        recent = targets.where(targets.times > targets.times.max() - np.timedelta64(2, "W"))
        return np.bincount(recent.binary.indices, minlength=targets.n_items)

    @cached_property
    def _likeness(self) -> dict[str, str]:
        """The phrases for the relations that the items' features gave the graph."""
        encoder = self._ckg.item_encoder
        text = "description" if encoder and encoder.text_columns else "title"
        return {SIMILAR_TEXT: f"which has a similar {text}", SIMILAR_VECTOR: "a similar item"}
