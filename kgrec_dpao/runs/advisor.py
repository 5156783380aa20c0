"""A run at work. Python, the commands and the server all get their answers here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.explain import Explainer
from kgrec_dpao.inference.frozen import Frozen
from kgrec_dpao.inference.histories import NEW_USER, Histories, history_matrix
from kgrec_dpao.inference.names import Ids, Names, as_id_list
from kgrec_dpao.inference.new_users import DepthChooser, FoldIn, history_scores
from kgrec_dpao.inference.pulls import Subject
from kgrec_dpao.inference.recommend import Columns, Recommender
from kgrec_dpao.inference.similar import similarities
from kgrec_dpao.models.base import Model, TrainedModel
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.pairwise import PairScorer
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.models.scorers import Arrays, EmbeddingScorer, Scorer
from kgrec_dpao.runs.restoring import restore_model, stored_plan, tensors_under, trained_part


@dataclass(frozen=True, eq=False)
class Advisor:
    """What an answer needs is worked out when the first such answer is asked for."""

    ckg: CKG
    scorer: Scorer
    record: Mapping[str, Any]
    arrays: Arrays
    seen: sparse.csr_array

    def recommend(
        self, users: Ids | None, history: Histories | None, k: int, allowed: np.ndarray | None
    ) -> Iterator[Columns]:
        if history is None:
            return self._recommender.for_users(self.names.users(users), k, allowed)
        if users is not None:
            raise UsageError("Give either users or a history, not both.")
        self.check_takes("users")
        ids, rows = history_matrix(self.ckg, history)
        score = history_scores(self.scorer, lambda: self._fold_in)
        return self._recommender.for_histories(ids, rows, score, k, allowed)

    def similar(self, item: str, k: int) -> Columns:
        position = self.names.item(item, among=self.data.n_items)
        return self._recommender.best(similarities(self.scorer, position), position, k)

    def explain(self, user: str, item: str, k: int) -> dict[str, Any]:
        subject = self.explainer.known(int(self.names.users(user)[0]))
        return self.explainer.explain(subject, self.names.item(item), k)

    def explain_for_history(self, history: Ids, item: str, k: int) -> dict[str, Any]:
        self.check_takes("users")
        row = history_matrix(self.ckg, as_id_list(history))[1][:, : self.data.n_items]
        etypes = np.full(row.nnz, 2 * self.data.n_relations)
        subject = Subject(NEW_USER, None, row.indices + self.data.n_users, etypes)
        if self.vectors and row.nnz:
            layers, depths = self._fold_in.layers_and_depths(row)
            subject = subject._replace(depth=int(depths[0]), embedding=layers[0])
        return self.explainer.explain(subject, self.names.item(item), k)

    def embeddings(self) -> pd.DataFrame:
        if self.vectors is None:
            raise UsageError(
                f"The scores of {self.record['backbone']} are no dot products, so it has no "
                "embeddings to export; train a model such as kgin or lightgcn."
            )
        users, items = (side.numpy(force=True) for side in (self.vectors.users, self.vectors.items))
        ids = [*list(self.ckg.users)[: len(users)], *list(self.ckg.items)[: len(items)]]
        types = ["user"] * len(users) + ["item"] * len(items)
        return pd.DataFrame({"type": types, "id": ids, "vector": [*users, *items]})

    def takes(self, new: Literal["users", "items"]) -> bool:
        return getattr(self.kind, f"takes_new_{new}")

    def check_takes(self, new: Literal["users", "items"]) -> None:
        if not self.takes(new):
            able = [name for name, model in MODELS.items() if getattr(model, f"takes_new_{new}")]
            raise UsageError(
                f"{self.record['backbone']} cannot take new {new} without retraining; "
                f"{', '.join(able)} and auto can."
            )

    @property
    def kind(self) -> type[Model]:
        return MODELS.get(trained_part(self.record)["backbone"], Model)

    @property
    def vectors(self) -> EmbeddingScorer | None:
        scorer = self.scorer.graph if isinstance(self.scorer, BlendScorer) else self.scorer
        return scorer if isinstance(scorer, EmbeddingScorer) else None

    @cached_property
    def names(self) -> Names:
        return Names(self.ckg)

    @cached_property
    def data(self) -> TrainingGraph:
        return self.ckg.training_graph(with_validation=self.record["refit"])

    @cached_property
    def model(self) -> TrainedModel:
        if isinstance(self.scorer, PairScorer):
            return self.scorer.model
        device = self.vectors.items.device if self.vectors else torch.device("cpu")
        return restore_model(stored_plan(self.record), self.data, self.arrays, device)

    @cached_property
    def frozen(self) -> Frozen:
        model: Any = self.model
        by_cosine = trained_part(self.record)["settings"]["loss"] == "softmax"
        return Frozen(model, torch.tensor(self.arrays["depths"]), by_cosine)

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self.ckg, self.scorer, self.seen)

    @cached_property
    def _fold_in(self) -> FoldIn:
        assert self.vectors
        policy = stored_plan(self.record).dpao
        agent = tensors_under("agents.user.", self.arrays)
        chooser = DepthChooser(self.frozen, agent, policy.state if policy else "embedding")
        return FoldIn(self.frozen, self.vectors.items, chooser)

    @cached_property
    def explainer(self) -> Explainer:
        frozen = self.frozen if self.vectors and self.takes("users") else None
        depths = self.arrays["depths"] if self.kind.depth_sides or self.record["dpao"] else None
        reads_facts = self.kind.needs_triples or self.kind.uses_triples
        return Explainer(self.names, self.data, self.scorer, frozen, depths, reads_facts)
