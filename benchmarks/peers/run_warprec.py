"""Time or train one of WarpRec's models on our split, under Lightning as WarpRec does."""

from copy import deepcopy
from time import perf_counter
from typing import Any

import lightning
import torch
from harness import (
    MODEL_NAMES,
    LearningCurve,
    Options,
    Result,
    StepClock,
    Stopwatch,
    epoch_estimate,
    kgat_widths,
    write_result,
)
from torch import Tensor
from torch.utils.data import DataLoader
from warprec.data import Dataset
from warprec.evaluation import Evaluator
from warprec.recommenders.base_recommender import IterativeRecommender
from warprec.recommenders.callbacks import WarpRecLightningIntegrationCallback
from warprec.utils.config.model_configuration import EarlyStopping
from warprec.utils.helpers import resolve_num_workers
from warprec.utils.registry import model_registry
from warprec_split import load

# WarpRec's hyperparameters have no defaults. These are the examples in its documentation, but for
# KGAT's depth: the example has two layers, and the paper three.
LAYERS = 3
COMMON = {"embedding_size": 64, "batch_size": 2048, "epochs": 200, "learning_rate": 1e-3}
EXAMPLES: dict[str, dict[str, Any]] = {
    "lightgcn": {"reg_weight": 1e-3},
    "kgat": {"kg_embedding_size": 64, "dropout": 0.1, "reg_weight": 1e-5},
    "kgin": {
        "n_factors": 4,
        "node_dropout": 0.5,
        "mess_dropout": 0.1,
        "independence": "distance",
        "ind_weight": 0.01,
        "reg_weight": 1e-5,
    },
}
EARLY_STOPPING = EarlyStopping(monitor="score", patience=10, grace_period=5)
DEPTH_KEYS = {"lightgcn": "n_layers", "kgat": "layers", "kgin": "n_hops"}
ATTENTION_CHUNK = 512  # edges; their projection matrices take 8 MB


def hyperparameters(options: Options) -> tuple[dict[str, Any], Result]:
    """The parameters as WarpRec names them, and the settings as we report them."""
    layers = options.layers or LAYERS
    params = COMMON | EXAMPLES[options.model]
    params["batch_size"] = options.batch_size or params["batch_size"]
    settings = params | {"layers": layers, "loss": "bpr", "learner": "adam"}
    settings |= EARLY_STOPPING.model_dump(include={"patience", "grace_period"})
    if options.model == "kgat":
        settings |= {"widths": kgat_widths(layers), "attention_chunk": ATTENTION_CHUNK}
    if options.model != "lightgcn":
        settings["kg_inverses"] = True  # both models add them
    params[DEPTH_KEYS[options.model]] = settings.get("widths", layers)
    return params, settings


def chunk_attention(model: IterativeRecommender) -> None:
    """Make KGAT's attention refresh project the edges a few at a time, with the same result.

    As released it gathers a 64 x 64 matrix for every edge at once: 50 GB on alibaba-fashion.
    """
    project = model._project

    def project_in_chunks(relation: Tensor, entity: Tensor) -> Tensor:
        if torch.is_grad_enabled():  # a training step: leave it as it is
            return project(relation, entity)
        projected = entity.new_empty(len(entity), model.kg_embedding_size)
        for start in range(0, len(entity), ATTENTION_CHUNK):
            chunk = slice(start, start + ATTENTION_CHUNK)
            projected[chunk] = project(relation[chunk], entity[chunk])
        return projected

    model._project = project_in_chunks


def make_trainer(epochs: int, callback: lightning.Callback) -> lightning.Trainer:
    """The trainer of WarpRec's training pipeline, less Ray."""
    return lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        callbacks=[callback],
        num_sanity_val_steps=0,
        limit_val_batches=1,  # WarpRec's callback ranks all users itself
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


class StopWhenTimed(lightning.Callback):
    def __init__(self, clock: StepClock) -> None:
        self.clock = clock

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        trainer.should_stop = self.clock.tick()


def time_steps(model: IterativeRecommender, train: DataLoader, seconds: float) -> Result:
    attention = Stopwatch()
    if hasattr(model, "refresh_attention"):
        model.refresh_attention = attention.running()(model.refresh_attention)
    clock = StepClock(seconds, len(train), now=lambda: perf_counter() - attention.seconds)
    make_trainer(epochs=-1, callback=StopWhenTimed(clock)).fit(model, train)
    return epoch_estimate({"interactions": clock}, attention.mean if attention.laps else None)


class RecordCurve(WarpRecLightningIntegrationCallback):
    """WarpRec's validation and early stopping, with a clock, a time limit and the best weights."""

    def __init__(self, dataset: Dataset, curve: LearningCurve) -> None:
        evaluator = Evaluator(["nDCG"], [10], dataset.train_set.get_sparse())
        super().__init__(evaluator, dataset, early_stopping_config=EARLY_STOPPING)
        self.curve = curve
        self.best_weights: dict[str, Tensor] = {}
        self._epoch_start = 0.0

    def on_train_epoch_start(self, trainer: lightning.Trainer, model: IterativeRecommender) -> None:
        super().on_train_epoch_start(trainer, model)
        self._epoch_start = perf_counter()

    def on_validation_epoch_end(
        self, trainer: lightning.Trainer, model: IterativeRecommender
    ) -> None:
        self.curve.training.seconds += perf_counter() - self._epoch_start
        with self.curve.validation.running():
            super().on_validation_epoch_end(trainer, model)
        self.curve.record(mean_scores(self.evaluator)["ndcg@10"])
        if self.curve.best is self.curve.history[-1]:
            self.best_weights = deepcopy(model.state_dict())
        trainer.should_stop |= self.curve.out_of_time


def mean_scores(evaluator: Evaluator) -> dict[str, float]:
    return {
        f"{name.lower()}@{k}": torch.as_tensor(per_user).nanmean().item()
        for k, metrics in evaluator.compute_results().items()
        for name, per_user in metrics.items()
    }


def converge(
    options: Options, model: IterativeRecommender, train: DataLoader, dataset: Dataset
) -> Result:
    recorder = RecordCurve(dataset, LearningCurve(options.converge))
    make_trainer(model.epochs, recorder).fit(model, train, dataset.get_evaluation_dataloader())

    model.load_state_dict(recorder.best_weights)
    test = load(options, ["train", "valid"], "test", with_kg=False)
    evaluator = Evaluator(["Recall", "nDCG"], [10, 20], test.train_set.get_sparse())
    evaluator.evaluate(model, test.get_evaluation_dataloader(), "full", test)
    converged = recorder.wait >= recorder.patience
    return recorder.curve.summary(len(train), converged, mean_scores(evaluator))


def run(options: Options) -> None:
    torch.set_num_threads(options.threads)
    params, settings = hyperparameters(options)
    workers = settings["loader_workers"] = resolve_num_workers(None, options.threads)

    setup = Stopwatch()
    with setup.running():
        held_out = "valid" if options.converge is not None else None
        dataset = load(options, ["train"], held_out, with_kg=options.model != "lightgcn")
        model = model_registry.get(
            name=MODEL_NAMES[options.model],
            params=params,
            info=dataset.info(),
            interactions=dataset.train_set,
            knowledge=dataset.knowledge,
            seed=options.seed,
        )
        if options.model == "kgat":
            chunk_attention(model)
        train = model.get_dataloader(
            dataset.train_set,
            dataset.train_session,
            num_workers=workers,
            persistent_workers=True,
            seed=options.seed,
        )

    if options.converge is not None:
        measured = converge(options, model, train, dataset)
    else:
        measured = time_steps(model, train, options.time_steps)
    write_result("warprec", options, settings, setup, measured)


if __name__ == "__main__":
    run(Options.parse(__doc__))
