"""A run's models on a graph that has gained events or lost users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.renumbering import NEW, Renumbering
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.models.base import ClosedFormModel, TrainedModel
from kgrec_dpao.pipeline.plan import Plan, stored_plan
from kgrec_dpao.runs.record import trained_part
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.runs.weights import folded_in, moved_weights
from kgrec_dpao.scoring.attention import AttentionScorer
from kgrec_dpao.scoring.base import HasParts, Scorer, prefixed, unprefixed
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.reranking import ReadsContent
from kgrec_dpao.scoring.updated import Updatable
from kgrec_dpao.training.epochs import fit
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.priors import with_priors
from kgrec_dpao.training.trained import Fitted
from kgrec_dpao.training.trainers import make_trainer

# Nothing is held out to stop on, so training on is kept short and gentle.
_EPOCHS, _LEARNING_RATE_SCALE = 2, 0.25
_ITEM_MATRICES = ("ease", "sparse-ease", "itemknn", "rp3beta")
_SMALL_CATALOGUE, _FEW_WALKS = 5000, 3e8  # up to which those take a second or two to solve


def carried_over(run: RunState, ckg: CKG, job: Job, trains: bool = False) -> tuple[RunState, int]:
    """The run on ``ckg``, and for how many epochs it was trained on. Its record stays as it is.

    With ``trains``, closed-form models are solved again and the others train on until the deadline.
    """
    carrier, scorer = _Carrier(run, ckg, job, trains), run.scorer
    if isinstance(scorer, HasParts):
        specs = run.record["parts"]
        parts = {name: carrier.part(specs[name], part) for name, part in scorer.parts.items()}
        scorer = scorer.with_parts(parts, carrier.data.histories)
    else:
        scorer = carrier.part(run.record, scorer)
    if isinstance(scorer, ReadsContent):
        scorer = scorer.with_content(item_content(carrier.data))
    return replace(run, ckg=ckg, scorer=scorer, arrays=carrier.arrays), carrier.epochs


@dataclass(eq=False)
class _Carrier:
    run: RunState
    ckg: CKG
    job: Job
    trains: bool
    epochs: int = 0

    def __post_init__(self) -> None:
        self.moves = Renumbering.between(self.run.ckg, self.ckg)
        self.data: TrainingGraph = self.ckg.training_graph(self.run.record["refit"])
        self.arrays = {**self.run.arrays, **self.moves.policy(self.run.arrays)}

    def part(self, spec: ModelSpec, scorer: Scorer) -> Scorer:
        if isinstance(scorer, Updatable) and not (self.trains or self._solves_again(spec)):
            return scorer.updated(self.data.histories, self._unchanged)
        plan = stored_plan(spec, self.run.own_classes)
        is_main = spec is trained_part(self.run.record)
        chosen = self.run.record.get("chosen_settings", {}) if is_main else {}
        if issubclass(plan.model, ClosedFormModel):
            return plan.refit(self.data, Fitted({"chosen_settings": chosen}), self.job)[0]
        scorer = self._trained(plan.sized_for(self.data), scorer)
        return with_priors(scorer, plan.training, self.data, chosen, self.arrays if is_main else {})

    def _solves_again(self, spec: ModelSpec) -> bool:
        """A stored item × item matrix knows no new item, so a small one follows new pairs."""
        if spec["backbone"] not in _ITEM_MATRICES or (self._unchanged != NEW).all():
            return False
        walks = np.square(self.data.histories.sizes, dtype=float).sum()
        return self.data.n_items <= _SMALL_CATALOGUE and walks <= _FEW_WALKS

    def _trained(self, plan: Plan, earlier: Scorer) -> Scorer:
        assert plan.training is not None
        rate = plan.training.learning_rate * _LEARNING_RATE_SCALE
        config = plan.training.model_copy(update={"learning_rate": rate})
        trainer = make_trainer(self._model(plan, earlier), config)
        depths = torch.as_tensor(self.arrays["depths"], device=self.job.device)
        if self.trains:
            result = fit(trainer, depths, None, _EPOCHS, self.job)
            if result.problem:
                raise TrainingError(f"{result.problem} Or update without a time budget.")
            scorer, weights, self.epochs = result.scorer, result.weights, len(result.history)
        else:
            scorer, weights = trainer.scorer(depths), trainer.weights()
        rest = {name: x for name, x in self.arrays.items() if not name.startswith("backbone.")}
        self.arrays = rest | prefixed("backbone.", _as_arrays(weights))
        if "layer_weights" not in self.arrays:
            return scorer
        trainer.settle_on(weights)  # a run of format 3, whose layers have stored weights
        rows = torch.as_tensor(self.arrays["layer_weights"], device=depths.device)
        readout: Any = trainer.readout(int(depths.max()))
        return readout.weighted(rows).scorer(depths)

    def _model(self, plan: Plan, earlier: Scorer) -> TrainedModel:
        model, old = plan.build(self.data, self.job.device), unprefixed("backbone.", self.arrays)
        fresh = _as_arrays(model.state_dict())
        weights = moved_weights(old, fresh, self.moves, self._unchanged)
        if len(weights["embeddings"]) in (self.data.n_nodes, self.data.item_nodes.stop):
            before, after = self._earlier_pairs, self.data.histories.binary
            if isinstance(earlier, AttentionScorer):  # its blocks read the known items as they are
                after = (before + after * (before.sum(axis=0) == 0)).tocsr()
            vectors = self._vectors(earlier)
            weights["embeddings"] = folded_in(weights["embeddings"], before, after, vectors)
        model.load_state_dict({name: torch.from_numpy(table) for name, table in weights.items()})
        model.epoch = plan.settings()["epochs"]  # past any warm-up
        model.eval().refresh()
        return model

    def _vectors(self, scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
        """The users' and the items' pooled vectors; without columns if the model has none."""
        if isinstance(scorer, EmbeddingScorer):
            return self.moves.moved(scorer.users, "user"), self.moves.moved(scorer.items, "item")
        return np.zeros((self.data.n_users, 0)), np.zeros((self.data.n_items, 0))

    @cached_property
    def _earlier_pairs(self) -> sparse.csr_array:
        """The earlier histories as a user × item matrix of the later graph."""
        users, items = self.run.recommender.data.histories.binary.nonzero()
        pairs = np.column_stack([self.moves.destinations("user")[users], items])
        return pair_matrix(pairs[pairs[:, 0] != NEW], self.data.n_users, self.data.n_items)

    @cached_property
    def _unchanged(self) -> np.ndarray:
        differs = abs(self.data.histories.binary - self._earlier_pairs).sum(axis=1) > 0
        return np.where(differs, NEW, self.moves.origins["user"])


def _as_arrays(weights: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in weights.items()}
