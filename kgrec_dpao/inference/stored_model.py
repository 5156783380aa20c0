"""A trained model, built again from its stored weights. Only what needs its layers comes here."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.cold_start import CachedEncoder, InductiveScorer, depth_chooser
from kgrec_dpao.inference.explained_model import ExplainedModel
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.inference.paths import Edges, PathFinder, mean_edges
from kgrec_dpao.machine import find_device, seeded
from kgrec_dpao.models.base import Model, TrainedModel
from kgrec_dpao.models.lookup import NamedModel, needs_code
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.scoring.depths import DepthChooser
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.fold_in import FoldIn


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model's specification and weights, with the data that it was fitted on."""

    spec: ModelSpec
    arrays: Arrays  # as a run holds them
    data: TrainingGraph
    device: str = "cpu"
    own_class: type[Model] | None = None  # of a model from outside the package, if it was named

    @property
    def model_class(self) -> type[Model]:
        """For a model from outside the package that nobody has named, the bare base class."""
        return self.own_class or MODELS.get(self.spec["backbone"], Model)

    @property
    def source(self) -> NamedModel:
        """What ``make_plan`` takes to train this model again."""
        if self.model_class is Model:
            raise UsageError(needs_code(self.spec["backbone"]))
        return NamedModel(self.spec["backbone"], self.model_class)

    @cached_property
    def model(self) -> TrainedModel:
        """The model in evaluation mode, without gradients."""
        kind: Any = self.source.model  # each subclass takes its own type of config
        config, device = kind.Config.pick(self.spec["settings"]), find_device(self.device)
        with seeded(0, device):  # building draws weights, which must not move the caller's state
            model = kind(kind.learns_from(self.data, config), config).to(device)
            try:
                model.load_state_dict(self._tensors("backbone."))
            except RuntimeError as error:
                raise DataError(f"The run's weights do not fit its model: {error}") from error
            model.refresh()
        return model.eval().requires_grad_(False)

    @cached_property
    def encoder(self) -> CachedEncoder:
        """For a layered backbone only."""
        model: Any = self.model
        by_cosine = self.spec["settings"]["loss"] == "softmax"
        stored = self.arrays.get("layer_weights")
        weights = None if stored is None else torch.tensor(stored)
        return CachedEncoder(model, torch.tensor(self.arrays["depths"]), by_cosine, weights)

    def scorer(self) -> Scorer:
        """The scorer of a model that is stored as its weights alone."""
        model: Any = self.model
        return model.scorer(torch.as_tensor(self.arrays["depths"], device=model.embeddings.device))

    def inductive(self, embeddings: EmbeddingScorer) -> InductiveScorer:
        """The model's ``embeddings``, extended to users whom it was not trained on."""
        parts = embeddings.users, embeddings.items, self.encoder, self._depth_chooser
        return InductiveScorer(*parts, priors=embeddings.priors)

    def fold_in(self, embeddings: EmbeddingScorer) -> FoldIn | None:
        """``inductive`` as arrays, if the model declares that it has that form."""
        if not self.model_class.folds_in_without_torch():
            return None
        return self.inductive(embeddings).as_arrays()

    @cached_property
    def _depth_chooser(self) -> DepthChooser:
        state = self.spec["settings"].get("state", "embedding")  # run format 1 had no other
        return depth_chooser(self.encoder, self.arrays, state)

    def _tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(x) for name, x in unprefixed(prefix, self.arrays).items()}


@runtime_checkable
class HasIntents(Protocol):
    """A model that describes users as mixtures of intents, as KGIN does."""

    def intents_of(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """The user's attention on each intent, and each intent's attention on each relation."""


def from_layers(stored: StoredModel, scorer: Scorer) -> ExplainedModel:
    kind, data = stored.model_class, stored.data
    triples = kind.needs_triples or kind.uses_triples
    depths = stored.arrays["depths"] if kind.depth_sides or stored.spec["dpao"] else None
    plain = ExplainedModel(
        data, scorer, PathFinder(mean_edges(data, triples), data.n_nodes), triples, depths
    )
    if plain.user_encoder is None:
        return plain
    model = stored.encoder.model
    columns = *model.graph.edges(), model.graph.edata[dgl.ETYPE], model.edge_strengths()
    edges = Edges(*(column.numpy(force=True) for column in columns))
    triples = bool((edges.etypes < len(data.schema.triple_edge_types)).any())
    layered = replace(plain, finder=PathFinder(edges, data.n_nodes), reads_triples=triples)
    if not isinstance(model, HasIntents):
        return layered

    def intents_of(user: Any) -> tuple[np.ndarray, np.ndarray]:
        shares, relations = model.intents_of(torch.as_tensor(user))
        return shares.numpy(force=True), relations.numpy(force=True)

    return replace(layered, intents_of=intents_of)
