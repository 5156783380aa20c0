"""The one entry point of inference, shared by ``Run``, the commands and the server.

Lists and similar items need no torch. Whatever does is imported on first use.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from kgrec_dpao.errors import UsageError, needing_packages
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.filters import Allowed, ItemFilter
from kgrec_dpao.inference.histories import NEW_USER, HistorySource, read_histories, read_history
from kgrec_dpao.inference.ids import IdResolver, Ids
from kgrec_dpao.inference.lists import Columns, ListBuilder
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.scoring.base import Arrays, FindsSimilar, Scorer, ScoresHistories
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, HasEmbeddings
from kgrec_dpao.scoring.fold_in import DEGREE_POWERS, FoldIn
from kgrec_dpao.scoring.histories import scores_histories

if TYPE_CHECKING:
    from kgrec_dpao.inference.explain import Explainer
    from kgrec_dpao.inference.stored_model import StoredModel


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

    def recommend(
        self, users: Ids | None, history: HistorySource | None, k: int, allowed: Allowed | None
    ) -> Iterator[Columns]:
        """Lists for known ``users``, by default all, or for the new users of ``history``."""
        allowed = allowed or Allowed()
        if history is None:
            return self._lists.for_users(self.ids.users(users), k, allowed)
        if users is not None:
            raise UsageError("Give either users or a history, not both.")
        self.check_takes("users")
        names, histories = read_histories(self.ckg, history)
        scorer = self.inductive_scorer
        assert isinstance(scorer, ScoresHistories)
        return self._lists.for_histories(names, histories, scorer, k, allowed)

    def similar(self, item: str, k: int) -> Columns:
        position = self.ids.item(item, among=self.data.n_items)
        if not isinstance(self.scorer, FindsSimilar):
            raise UsageError(
                f"{self.name} does not compare items; train another model, such as ease."
            )
        return self._lists.best(self.scorer.similarities(position), position, k)

    def explain(self, user: str, item: str, k: int) -> dict[str, Any]:
        position = int(self.ids.users([user])[0])
        query = self.explainer.known_user(position)
        if self.ckg.events is not None and scores_histories(self.scorer):
            histories = self.past.histories or self.data.histories
            if position < histories.n_users:  # explain the history that the list came from
                history = histories.of_users(np.array([position]))
                query = self.explainer.new_user(history)
                query = query._replace(user=position if position < self.data.n_users else None)
        return self.explainer.explain(self.ckg.users[position], query, self.ids.item(item), k)

    def explain_for_history(self, history: Ids, item: str, k: int) -> dict[str, Any]:
        self.check_takes("users")
        events = read_history(self.ckg, history)
        query = self.explainer.new_user(events.positive())
        return self.explainer.explain(NEW_USER, query, self.ids.item(item), k)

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
        from kgrec_dpao.models.registry import MODELS

        able = [name for name, model in MODELS.items() if getattr(model, f"takes_new_{new}")]
        raise UsageError(
            f"{self.name} cannot take new {new} without retraining; {', '.join(able)} and auto can."
        )

    @cached_property
    def ids(self) -> IdResolver:
        return IdResolver(self.ckg)

    @cached_property
    def filters(self) -> ItemFilter:
        return ItemFilter(self.ids)

    @cached_property
    def data(self) -> TrainingGraph:
        """What the model was fitted on."""
        return self.ckg.training_graph(with_validation=self.refit)

    @cached_property
    def stored(self) -> StoredModel:
        with needing_packages(f"Running the layers of {self.spec['backbone']}"):
            from kgrec_dpao.inference.stored_model import StoredModel

        return StoredModel(self.spec, self.arrays, self.data)

    @cached_property
    def fold_in(self) -> FoldIn | None:
        """What scores new users in NumPy, where the embeddings need it and the model has it."""
        if self.stored_fold_in or not self._needs_layers:
            return self.stored_fold_in
        has_one = self.spec["backbone"] in DEGREE_POWERS and self.arrays
        return self.stored.fold_in(self._embeddings) if has_one else None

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
        with needing_packages("An explanation"):
            from kgrec_dpao.inference.explain import Explainer

        return Explainer(self.ids, self.stored, self.layered_scorer)

    @property
    def _embeddings(self) -> EmbeddingScorer:
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.embeddings()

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
