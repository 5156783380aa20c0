"""Every model on a GPU: is it right, is it repeatable, and how fast is it beside the CPU?

python benchmarks/gpu.py --data FOLDER --threads 16 [PART ...]

``check`` trains each model briefly on the demo graph: on the CPU, on the GPU with the CPU's random
numbers, and twice with the GPU's own. ``times`` trains on a large graph on both devices. ``auto``
trains ``auto`` there within a budget. The exit status is 1 if a model fails.
"""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from common import built_graph, make_parser, print_table, recall_and_ndcg
from torch.overrides import TorchFunctionMode

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.machine import computing, find_device, reusing_memory, using_threads
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

Row = list[object]
Case = tuple[str, dict[str, Any]]
DPAO = {"dpao": True, "rounds": 2, "walks": 16, "q_updates": 4, "backbone_steps": 2}
VARIANTS: list[Case] = [
    *((name, {"sequential": True}) for name in ("kgin", "kgat")),
    *((name, {"recipe": "paper", "batch_size": 256}) for name in ("lightgcn", "kgat", "kgin")),
    *((name, DPAO) for name in ("kgin", "kgcn")),
    ("lightgcn", DPAO | {"recipe": "paper"}),
    ("kgat", {"execution": "sampled", "fanout": -1}),
    ("kgin", {"precision": "bfloat16"}),
    ("bpr", {"negative_candidates": 4, "pretrain": "als"}),
]
TIMED = ["kgin", "lightgcn", "kgat", "bpr", "ease", "sparse-ease", "gfcf", "chebycf"]
# Adam turns the rounding error of a gradient near zero into a whole step.
TOLERANCE = 0.02
TEST_USERS = 5000


class CpuRandomNumbers(TorchFunctionMode):
    """Draws every random number on the CPU, so that both devices take the same steps."""

    DRAWS = torch.rand, torch.randint, torch.randperm
    DRAWS_LIKE = torch.rand_like, torch.randint_like, torch.bernoulli, torch.multinomial, F.dropout

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in self.DRAWS and kwargs.get("device"):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if function in self.DRAWS_LIKE:
            return function(args[0].cpu(), *args[1:], **kwargs).to(args[0].device)
        return function(*args, **kwargs)


def fitted(ckg: kg.CKG, device: str, name: str, settings: dict[str, Any]) -> tuple[Any, Any]:
    """A scorer and its record, without the scoring that ends ``kg.train``."""
    settings, place = dict(settings), find_device(device)
    job = Job(place, Deadline.after(settings.pop("time_budget", None)))
    with computing(0, None, place):
        scorer, result = make_plan(name, settings.pop("dpao", False), settings).fit(ckg, job)
    return scorer, {**result.record, "seconds": job.deadline.elapsed}


def check(ckg: kg.CKG, device: str, name: str, settings: dict[str, Any]) -> Row:
    brief = {"epochs": 2, "dim": 16} if has_epochs(name) else {}
    brief |= {"pretrain_epochs": 0} if "pretrain_epochs" in MODELS[name].Config.model_fields else {}
    test = held_out_part(ckg, "test")

    def trained(device: str) -> Any:
        return fitted(ckg, device, name, brief | settings)[0]

    def gap(one: Any, other: Any) -> float:
        found, expected = one.score(test.users), other.score(test.users)
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    scorer, again = trained(device), trained(device)
    with CpuRandomNumbers():
        distance = gap(trained(device), trained("cpu"))
    with computing(0, 1, find_device(device)):
        lists = test.lists(scorer, 10)
    same_lists = (lists == test.lists(scorer, 10)).mean()
    repeats = gap(scorer, again) == 0
    passes = distance < TOLERANCE and same_lists > 1 - TOLERANCE and repeats
    return [f"{distance:.0e}", f"{same_lists:.1%}", "yes" if repeats else "no", verdict(passes)]


def times(ckg: kg.CKG, devices: list[str], name: str, settings: dict[str, Any]) -> Row:
    """For each device: seconds to solve or for an epoch, seconds to rank, and the test score."""
    test, columns = held_out_part(ckg, "test").sample(TEST_USERS), []
    is_trained = has_epochs(name)
    for device in devices:
        scorer, record = fitted(ckg, device, name, {"epochs": 3} if is_trained else {})
        with computing(0, None, find_device(device)):
            started = perf_counter()
            score = test.evaluate(scorer, [20])["ndcg@20"]
            ranking = perf_counter() - started
        seconds = record["seconds_per_epoch" if is_trained else "seconds"]
        columns += [f"{seconds:.2f}", f"{ranking:.2f}", f"{score:.4f}"]
    return columns


def auto(ckg: kg.CKG, device: str, name: str, settings: dict[str, Any]) -> Row:
    scorer, record = fitted(ckg, device, name, settings)
    trained = perf_counter()
    with computing(0, None, find_device(device)):
        scores = held_out_part(ckg, "test").evaluate(scorer, [20])
    return [
        f"{record['seconds']:.0f}",
        f"{perf_counter() - trained:.0f}",
        recall_and_ndcg(scores),
    ]


def has_epochs(name: str) -> bool:
    return not issubclass(MODELS[name], ClosedFormModel)


def verdict(passes: bool) -> str:
    return "ok" if passes else "FAILED"


def rows(measure: Callable[..., Row], cases: Iterable[Case], failed: list[str]) -> Iterator[Row]:
    """A row for each case. One that fails does not stop the others."""
    for name, settings in cases:
        shown = [f"{key}={x}" for key, x in settings.items() if key == "dpao" or key not in DPAO]
        try:
            row = measure(name, settings)
        except Exception:
            traceback.print_exc(limit=-6)
            row = [verdict(False)]
        failed += [name] * (verdict(False) in row)
        yield [" ".join([name, *shown]), *row]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["check", "times"], help="check, times, auto")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--skip-cpu", action="store_true", help="time only the GPU")
    parser.add_argument("--time-budget", type=float, default=90, help="of auto")
    args, failed = parser.parse_args(), list[str]()
    if (device := find_device(args.device)).type == "cuda":
        print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
        torch.eye(2, device=device).square().inverse()  # starting CUDA is no model's time
    print(f"{args.threads} threads of {os.cpu_count()} cores")
    warnings.filterwarnings("error", ".*deterministic.*")

    if "check" in args.parts:
        cases = [*((name, {}) for name in MODELS), *VARIANTS]
        cases = [case for case in cases if case[0] in (args.models or MODELS)]
        header = ["Model", "Scores' distance from the CPU's", "Same lists", "Repeats", ""]
        with using_threads(1):
            print_table(
                header, rows(partial(check, kg.load_ckg("demo"), args.device), cases, failed)
            )
    with using_threads(args.threads), reusing_memory():
        if {"times", "auto"} & set(args.parts):
            ckg = kg.load_ckg(built_graph(args.dataset, args.data))
        if "times" in args.parts:
            devices = [args.device, *["cpu"] * (not args.skip_cpu)]
            header = [f"{d}: {x}" for d in devices for x in ("seconds", "ranking", "nDCG@20")]
            cases = [(name, {}) for name in args.models or TIMED]
            print_table(["Model", *header], rows(partial(times, ckg, devices), cases, failed))
        if "auto" in args.parts:
            cases = [("auto", {"time_budget": args.time_budget})]
            header = ["Model", "Seconds", "Seconds to score", "Recall / nDCG"]
            print_table(header, rows(partial(auto, ckg, args.device), cases, failed))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
