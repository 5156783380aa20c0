"""Time or train one of RecBole's models on our split, with RecBole's own trainer."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from harness import (
    MODEL_NAMES,
    WITH_KG,
    LearningCurve,
    Options,
    Result,
    StepClock,
    Stopwatch,
    epoch_estimate,
    kgat_widths,
    write_result,
)
from recbole.config import Config
from recbole.trainer import Trainer
from recbole.utils import KGDataLoaderState, get_model, get_trainer, init_seed
from recbole_split import DATASET, AtomicSplit

DEPTH_KEYS = {"lightgcn": "n_layers", "kgat": "layers", "kgin": "context_hops"}
REPORTED_KEYS = (
    "embedding_size",
    "kg_embedding_size",
    "learner",
    "learning_rate",
    "reg_weight",
    "aggregator_type",
    "mess_dropout",
    "node_dropout_rate",
    "mess_dropout_rate",
    "n_factors",
    "ind",
    "sim_regularity",
    "epochs",
    "stopping_step",
    "eval_batch_size",
)
KG_PHASE_SHARE = 0.2  # of the time budget; KGAT's KG steps propagate nothing, so they are short


def configure(options: Options, split: AtomicSplit) -> Config:
    overrides = split.config() | {
        "seed": options.seed,
        "gpu_id": "",
        "use_gpu": False,
        "metrics": ["Recall", "NDCG"],
        "topk": [10, 20],
        "valid_metric": "NDCG@10",
    }
    if options.model in ("fm", "nfm"):  # click models, which by default neither sample nor rank
        overrides["eval_args"] = {"mode": "full", "group_by": "user"}
        overrides["train_neg_sample_args"] = {"distribution": "uniform", "sample_num": 1}
    if options.batch_size:
        overrides["train_batch_size"] = options.batch_size
    if options.layers:
        depth = kgat_widths(options.layers) if options.model == "kgat" else options.layers
        overrides[DEPTH_KEYS[options.model]] = depth
    del sys.argv[1:]  # RecBole reads the command line too, and lets it win
    return Config(MODEL_NAMES[options.model], DATASET, config_dict=overrides)


def describe(model: str, config: Config) -> Result:
    depth = config[DEPTH_KEYS[model]] if model in DEPTH_KEYS else None
    settings = {"batch_size": config["train_batch_size"], "layers": depth, "loss": "bpr"}
    if model == "kgat":
        settings |= {"layers": len(depth), "widths": depth}
    if MODEL_NAMES[model] in WITH_KG:
        settings["kg_inverses"] = config["kg_reverse_r"]
    return settings | {key: config[key] for key in REPORTED_KEYS if config[key] is not None}


def restore_dgl_keyword() -> None:
    """RecBole's KGAT builds its graph with `preserve_nodes`, which DGL 1.0 renamed and negated."""
    os.environ["DGLBACKEND"] = "pytorch"
    import dgl  # only KGAT needs it

    edge_subgraph = dgl.edge_subgraph
    dgl.edge_subgraph = lambda graph, edges, preserve_nodes: edge_subgraph(
        graph, edges, relabel_nodes=not preserve_nodes
    )


class TimedLoader:
    """A training loader whose every pass lasts as long as its clock needs."""

    def __init__(self, loader: Any, budgets: dict[str, float]) -> None:
        self._loader = loader
        self._budgets = budgets
        self.clocks: dict[str, StepClock] = {}
        self.finished_at = 0.0

    def set_mode(self, state: KGDataLoaderState) -> None:
        self._loader.set_mode(state)

    def __iter__(self) -> Iterator[Any]:
        on_kg = getattr(self._loader, "state", None) == KGDataLoaderState.KG
        phase = "kg" if on_kg else "interactions"
        clock = self.clocks[phase] = StepClock(self._budgets[phase], len(self._loader))
        while True:
            for batch in self._loader:
                yield batch
                if clock.tick():
                    self.finished_at = perf_counter()
                    return


def time_steps(trainer: Trainer, train: Any, seconds: float) -> Result:
    attentive = hasattr(trainer.model, "update_attentive_A")
    kg_seconds = seconds * KG_PHASE_SHARE if attentive else 0.0
    if attentive:  # time the coalesced matrix that every epoch but the first multiplies by
        with torch.no_grad():
            trainer.model.update_attentive_A()
    loader = TimedLoader(train, {"interactions": seconds - kg_seconds, "kg": kg_seconds})
    trainer._train_epoch(loader, epoch_idx=0)
    after_steps = perf_counter() - loader.finished_at  # KGAT's epoch ends with the refresh
    return epoch_estimate(loader.clocks, after_steps if attentive else None)


class OutOfTimeError(Exception):
    """Leaves `Trainer.fit`, which has no time limit of its own."""


def converge(trainer: Trainer, train: Any, valid: Any, test: Any, max_seconds: float) -> Result:
    curve = LearningCurve(max_seconds)
    trainer._train_epoch = curve.training.running()(trainer._train_epoch)
    trainer._valid_epoch = curve.validation.running()(trainer._valid_epoch)

    def after_epoch(_epoch: int, ndcg: float) -> None:
        curve.record(float(ndcg))
        if curve.out_of_time:
            raise OutOfTimeError

    with suppress(OutOfTimeError):
        trainer.fit(train, valid, verbose=False, callback_fn=after_epoch)

    # The best checkpoint, written just now, pickles RecBole's config beside the weights.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    scores = {name: float(score) for name, score in trainer.evaluate(test).items()}
    steps = len(train)
    if hasattr(trainer.model, "update_attentive_A"):
        steps = len(train.general_dataloader) + len(train.kg_dataloader)
    return curve.summary(steps, trainer.cur_step > trainer.stopping_step, scores)


def run(options: Options, scratch: Path) -> None:
    torch.set_num_threads(options.threads)
    if options.model == "kgat":
        restore_dgl_keyword()

    setup, building = Stopwatch(), Stopwatch()
    with setup.running():
        split = AtomicSplit(options, scratch)
        config = configure(options, split)
        init_seed(config["seed"], config["reproducibility"])
        train, valid, test = split.loaders(config)
        build = get_model(config["model"])
        with building.running():  # where a closed-form model is solved
            model = build(config, train._dataset)
        trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)

    if options.converge is not None:
        measured = converge(trainer, train, valid, test, options.converge)
    else:
        measured = time_steps(trainer, train, options.time_steps)
    trainer.tensorboard.close()
    measured["building_seconds"] = building.seconds
    write_result("recbole", options, describe(options.model, config), setup, measured)


if __name__ == "__main__":
    parsed = Options.parse(__doc__)
    # RecBole writes logs and checkpoints under the working directory.
    with TemporaryDirectory() as folder, chdir(folder):
        run(parsed, Path(folder))
