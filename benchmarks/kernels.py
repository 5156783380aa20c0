"""A training step on DGL's kernels and on the fused ones, in CPU seconds.

python benchmarks/kernels.py --data FOLDER [--models NAME ...]
"""

from collections.abc import Callable
from functools import partial
from time import process_time
from timeit import timeit

import torch
from common import built_graph, make_parser, print_table

import kgrec_dpao as kg
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import reusing_memory, using_threads
from kgrec_dpao.pipeline.plan import make_plan

TURNS = 5  # in the first ones the heap still grows, and a step also pays for new pages


def step_of(data: TrainingGraph, backbone: str, kernels: str) -> Callable[[], object]:
    plan = make_plan(backbone, dpao=False, settings={"kernels": kernels}).sized_for(data)
    trainer = plan.trainer(data, torch.device("cpu"))
    return partial(trainer.step, trainer.batches()[0], trainer.model.constant_depths())


def both_kernels(data: TrainingGraph, backbone: str) -> list[object]:
    """They take turns, so that a change in the machine's speed reaches both."""
    steps = [step_of(data, backbone, kernels) for kernels in ("dgl", "fused")]
    turns = [[timeit(step, timer=process_time, number=1) for step in steps] for _ in range(TURNS)]
    on_dgl, fused = map(min, zip(*turns, strict=True))
    return [backbone, f"{1e3 * on_dgl:.0f}", f"{1e3 * fused:.0f}", f"{on_dgl / fused:.2f}"]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--models", nargs="+", default=["lightgcn", "kgin", "kgat"])
    args = parser.parse_args()
    data = kg.load_ckg(built_graph(args.dataset, args.data)).training_graph()
    with using_threads(args.threads), reusing_memory():
        rows = (both_kernels(data, name) for name in args.models)
        print_table(["Step of", "DGL, ms", "Fused, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
