"""The one entry point of inference, shared by ``Run``, the commands and the server.

Most requests need no torch. Whatever does is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.errors import UsageError, needing_packages
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.diversity import LONGEST_DIVERSE_LIST, Diversifier, ItemSimilarity
from kgrec_dpao.inference.explain import Explainer, Reader
from kgrec_dpao.inference.explained_model import from_arrays
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.filters import allowed_items
from kgrec_dpao.inference.histories import NEW_USER, HistorySource, read_histories, read_history
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id, as_id_list, positions_of
from kgrec_dpao.inference.item_attributes import ItemAttributes
from kgrec_dpao.inference.lists import Columns, ListBuilder, ListRules
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.inference.past_events import PastEvent, past_events
from kgrec_dpao.inference.search import Search
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import Arrays, FindsSimilar, Query, Scorer, ScoresHistories
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, HasEmbeddings
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.scoring.histories import scores_histories

if TYPE_CHECKING:
    from kgrec_dpao.inference.stored_model import StoredModel
    from kgrec_dpao.models.base import Model


@dataclass(frozen=True, eq=False)
class Recommender:
    """Answers requests in the data's own ids. Each kind prepares what it needs on first use."""

    name: str  # of the run's backbone, for messages
    ckg: CKG
    scorer: Scorer
    spec: ModelSpec  # of the model whose weights are in ``arrays``
    arrays: Arrays
    refit: bool
    past: HeldOut  # the test part's task: each user's history, and what their list leaves out
    stored_fold_in: FoldIn | None = None
    own_class: type[Model] | None = None  # see StoredModel

    def recommend(
        self,
        users: Ids | None,
        history: HistorySource | None,
        k: int,
        controls: ListControls | None = None,
    ) -> Iterator[Columns]:
        """Lists for known ``users``, by default all, or for the users of ``history``.

        Given both, ``history`` has the items of one user's current visit.
        """
        rules = self._rules(controls, k)
        if users is not None and history is not None:
            history = self._visit(users, history)
        if history is None:
            return self._lists.for_users(self.ids.users(users), k, rules)
        self.check_takes("users")
        names, histories = read_histories(self.ckg, history, lambda: self._known_events)
        return self._lists.for_histories(names, histories, self.inductive_scorer, k, rules)

    def build_index(self) -> ItemIndex:
        """From now on, known users' unfiltered lists come from an approximate index."""
        self._lists.index = index = ItemIndex.of(self.scorer)
        return index

    def similar(
        self, item: str, k: int, controls: ListControls | None = None, user: str | None = None
    ) -> Columns:
        """A ``user`` changes no similarity; their own items and their filters are applied."""
        position, rules = self.ids.item(item, among=self.data.n_items), self._rules(controls, k)
        if not isinstance(self.scorer, FindsSimilar):
            raise UsageError(
                f"{self.name} does not compare items; train another model, such as ease."
            )
        if user is None and rules.allowed and rules.allowed.is_by_user:
            raise UsageError("These filters are by user, so name the user who sees the list.")
        if user is None and rules.include_seen is not None:
            notes.warn("No user is named, so no item counts as seen.")
        viewer = None if user is None else int(self.ids.users([user])[0])
        return self._lists.similar(position, self.scorer.similarities(position), viewer, k, rules)

    def score(self, users: Ids, items: Ids) -> Columns:
        """The user, item and score of each pair. An unknown id gives NaN, and a warning."""
        ids = {"user": as_id_list(users), "item": as_id_list(items)}
        positions = (
            positions_of(self.ckg.users, ids["user"]),
            positions_of(self.ckg.items, ids["item"]),
        )
        for (kind, own), found in zip(ids.items(), positions, strict=True):
            if count := (found < 0).sum():
                first = own[found.argmin()]
                notes.warn(f"{count:,} pairs have no score, as their {kind} is unknown: {first!r}.")
        is_known = np.minimum(*positions) >= 0
        scores = np.full(len(is_known), np.nan, dtype=np.float32)
        scores[is_known] = self._lists.scores(*(found[is_known] for found in positions))
        return {kind: pd.array(own, dtype="str") for kind, own in ids.items()} | {"score": scores}

    def history(self, user: str, k: int) -> list[PastEvent]:
        """The last ``k`` distinct events of a known user that the run holds, the latest first."""
        return past_events(self.ckg, self._known_events.of_users(self.ids.users([user])), k)

    def explain(
        self,
        user: str | None,
        item: str,
        k: int,
        history: Ids | None = None,
        name_users: bool = False,
        verb: str | None = None,
    ) -> Explanation:
        """Why ``item`` scores as it does in the list for that user, that history, or both."""
        if user is None and history is None:
            raise UsageError("Give a user, a history, or both.")
        target, name, position = self.ids.item(item), NEW_USER, -1
        if user is not None:
            name, position = as_id(user), int(positions_of(self.ckg.users, [as_id(user)])[0])
            name = self.ckg.users[position] if position >= 0 else name
        query = self._query(user, history)
        in_model = position if 0 <= position < self.data.n_users else None
        return self.explainer.explain(Reader(name, in_model, verb, name_users), query, target, k)

    def embeddings(self) -> pd.DataFrame:
        if not isinstance(self.scorer, HasEmbeddings):
            raise UsageError(
                f"The scores of {self.name} are not dot products, so it has no embeddings to "
                "export; train a model such as kgin or lightgcn."
            )
        users, items = self.scorer.embeddings().vectors()
        ids = [*list(self.ckg.users)[: len(users)], *list(self.ckg.items)[: len(items)]]
        types = ["user"] * len(users) + ["item"] * len(items)
        return pd.DataFrame({"type": types, "id": ids, "vector": [*users, *items]})

    def takes(self, new: Literal["users", "items"]) -> bool:
        """Whether the model can score new users, or new items, without retraining."""
        if new == "users" and (self.stored_fold_in or scores_histories(self.scorer)):
            return True
        return getattr(self.stored.model_class, f"takes_new_{new}")

    def check_takes(self, new: Literal["users", "items"]) -> None:
        """Raise unless the model can score new users, or new items, without retraining."""
        if self.takes(new):
            return
        from kgrec_dpao.models.lookup import needs_code
        from kgrec_dpao.models.registry import MODELS

        if not self.own_class and self.spec["backbone"] not in MODELS:
            raise UsageError(f"{self.name} cannot take new {new} as it is. {needs_code(self.name)}")
        able = [name for name, model in MODELS.items() if getattr(model, f"takes_new_{new}")]
        raise UsageError(
            f"{self.name} cannot take new {new} without retraining; {', '.join(able)} and auto can."
        )

    @cached_property
    def ids(self) -> IdResolver:
        return IdResolver(self.ckg)

    @cached_property
    def attributes(self) -> ItemAttributes:
        return ItemAttributes(self.ids)

    @property
    def search(self) -> Search:
        return self.ids.search

    @cached_property
    def data(self) -> TrainingGraph:
        """What the model was fitted on."""
        return self.ckg.training_graph(with_validation=self.refit)

    @cached_property
    def stored(self) -> StoredModel:
        with needing_packages(f"Running the layers of {self.spec['backbone']}"):
            from kgrec_dpao.inference.stored_model import StoredModel

        return StoredModel(self.spec, self.arrays, self.data, own_class=self.own_class)

    @cached_property
    def fold_in(self) -> FoldIn | None:
        """What scores new users in NumPy, where the embeddings need it and the model has it."""
        if self.stored_fold_in or not self._needs_layers:
            return self.stored_fold_in
        return self.stored.fold_in(self._embeddings) if self.arrays else None

    @cached_property
    def inductive_scorer(self) -> Scorer:
        """The scorer, extended to new users if the model takes them."""
        if self.fold_in is None:
            return self.layered_scorer
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.with_embeddings(self.fold_in.behind(self._embeddings))

    @cached_property
    def layered_scorer(self) -> Scorer:
        """The same on the model's own layers in torch, whose gradients explain a score."""
        if not (self._needs_layers and self.stored.model_class.takes_new_users):
            return self.scorer
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.with_embeddings(self.stored.inductive(self._embeddings))

    @cached_property
    def explainer(self) -> Explainer:
        model = from_arrays(self.data, self.scorer, self.arrays, self.fold_in)
        if model is None:
            with needing_packages(f"Explaining {self.spec['backbone']}"):
                from kgrec_dpao.inference.explained_layers import from_layers

            model = from_layers(self.stored, self.layered_scorer)
        return Explainer(self.ids, self.attributes, model)

    @property
    def _embeddings(self) -> EmbeddingScorer:
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.embeddings()

    def _rules(self, controls: ListControls | None, k: int) -> ListRules:
        if controls is None or controls.is_plain:
            return ListRules()
        if controls.diversity and min(k, len(self.ckg.items)) > LONGEST_DIVERSE_LIST:
            raise UsageError(f"With diversity, k is at most {LONGEST_DIVERSE_LIST:,}.")
        allowed, diversifier = allowed_items(controls, self.ckg.items, self.attributes), None
        if controls.caps or controls.diversity:
            caps = self.attributes.caps(controls.caps) if controls.caps else None
            values = self.attributes.values
            diversifier = Diversifier(values, caps, controls.diversity, self._similarity)
        return ListRules(allowed, controls.include_seen, diversifier)

    def _visit(self, users: Ids, items: Any) -> HistorySource | None:
        """One user's further items, as ``read_histories`` takes them; None if they add nothing."""
        ids, is_mapping = as_id_list(users), isinstance(items, Mapping)
        if len(ids) != 1 or isinstance(items, pd.DataFrame | os.PathLike):
            raise UsageError(
                "A visit is one user with a list of items. For several users, give only a history "
                "that names them; each one's past is added to it."
            )
        items = items if is_mapping else as_id_list(items)
        if positions_of(self.ckg.users, ids)[0] < 0:
            notes.warn(f"The user {ids[0]!r} is unknown, so only the given items count.")
        elif not items:
            return None
        return {ids[0]: items}

    def _query(self, user: str | None, history: Ids | None) -> Query:
        """The user as the list saw them."""
        visit = None if user is None or history is None else self._visit(user, history)
        if user is None or visit is not None:
            self.check_takes("users")
            if visit is None:
                events = read_history(self.ckg, () if history is None else history)
            else:
                events = read_histories(self.ckg, visit, lambda: self._known_events)[1]
            return self.explainer.new_user(events.positive())
        [position] = self.ids.users([user]).tolist()
        if self.ckg.events is not None and scores_histories(self.scorer):
            histories = self.past.histories or self.data.histories
            if position < histories.n_users:
                query = self.explainer.new_user(histories.of_users(np.array([position])))
                return query._replace(user=position if position < self.data.n_users else None)
        return self.explainer.known_user(position)

    @cached_property
    def _known_events(self) -> Events:
        return self.ckg.known_events(with_validation=True)

    @cached_property
    def _similarity(self) -> ItemSimilarity:
        return ItemSimilarity(self.ckg, self.past.known)

    @cached_property
    def _needs_layers(self) -> bool:
        """Whether the scorer has embeddings that cannot, by themselves, score a new user."""
        scorer = self.scorer
        return isinstance(scorer, HasEmbeddings) and not isinstance(
            scorer.embeddings(), ScoresHistories
        )

    @cached_property
    def _lists(self) -> ListBuilder:
        settings = self.spec["settings"]
        cold_start = bool(settings.get("cold_start")) and not settings.get("sequential")
        return ListBuilder(self.ckg, self.scorer, self.past, cold_start)
