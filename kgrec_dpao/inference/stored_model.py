"""A trained model, built again from its stored weights. Only what needs its layers comes here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.cold_start import DepthChooser, InductiveScorer
from kgrec_dpao.inference.encoder import CachedEncoder
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.machine import find_device, seeded
from kgrec_dpao.models.base import Model, TrainedModel
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.scoring.embeddings import EmbeddingScorer


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model's specification and weights, with the data that it was fitted on."""

    spec: ModelSpec
    arrays: Arrays  # "depths", and the weights under "backbone." and "agents."
    data: TrainingGraph
    device: str = "cpu"

    @property
    def model_class(self) -> type[Model]:
        """The registered class; for a model from outside the package, the bare base class."""
        return MODELS.get(self.spec["backbone"], Model)

    @cached_property
    def model(self) -> TrainedModel:
        """The model in evaluation mode, without gradients."""
        if self.spec["backbone"] not in MODELS:
            raise UsageError(
                f"This needs the code of {self.spec['backbone']}, which is not one of the "
                "package's models. The run still evaluates, and recommends to the users that it "
                "was trained on."
            )
        kind: Any = self.model_class  # each subclass takes its own type of config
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
        return CachedEncoder(model, torch.tensor(self.arrays["depths"]), by_cosine)

    def scorer(self) -> Scorer:
        """The scorer of a model that is stored as its weights alone."""
        model: Any = self.model
        return model.scorer(torch.as_tensor(self.arrays["depths"], device=model.embeddings.device))

    def inductive(self, embeddings: EmbeddingScorer) -> InductiveScorer:
        """The model's ``embeddings``, extended to users whom it was not trained on."""
        state = self.spec["settings"].get("state", "embedding")  # run format 1 had no other
        chooser = DepthChooser(self.encoder, self._tensors("agents.user."), state)
        return InductiveScorer(
            embeddings.users, embeddings.items, self.encoder, chooser, priors=embeddings.priors
        )

    def _tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(x) for name, x in unprefixed(prefix, self.arrays).items()}
