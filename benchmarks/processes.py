"""What a training step costs in one process and in two, and how many bytes the two exchange.

python benchmarks/processes.py [CASE ...]

The processor time and the bytes hold on a busy machine too; the clock's time needs an idle one.
"""

import json
import os
import sys
import time
from contextlib import suppress
from statistics import median
from unittest.mock import patch

import psutil
from common import built_graph, child, make_parser, print_table

from kgrec_dpao.machine import environment, reusing_memory

CASES = {
    "kgin": ("alibaba-fashion", "kgin", {}),
    "kgin, sampled": ("alibaba-fashion", "kgin", {"execution": "sampled"}),
    "kgcn": ("ml-1m-dbpedia", "kgcn", {}),
    "ripplenet": ("ml-1m-dbpedia", "ripplenet", {}),
}
WARM_UP, FEWEST_STEPS, SECONDS = 2, 5, 1.5


class Measured(BaseException):
    """Ends a training after the steps that are timed."""


def step_costs(graph: str, backbone: str, settings: dict[str, object]) -> list[float]:
    """The median step's seconds, its processor seconds, and the bytes that this process sent."""
    import kgrec_dpao as kg
    from kgrec_dpao import distributed
    from kgrec_dpao.training.trainer import Trainer

    def counts() -> tuple[float, ...]:
        return time.perf_counter(), time.process_time(), psutil.Process().io_counters().write_chars

    def timed(*arguments: object) -> object:
        before, terms = counts(), step(*arguments)
        costs.append([end - start for start, end in zip(before, counts(), strict=True)])
        spent = distributed.broadcast_value(sum(cost[1] for cost in costs[WARM_UP:]))
        if spent > SECONDS and len(costs) >= WARM_UP + FEWEST_STEPS:
            raise Measured
        return terms

    costs, step = [], Trainer.step
    with patch.object(Trainer, "step", timed), suppress(Measured):
        kg.train(kg.load_ckg(graph), backbone, pretrain="none", **settings)
    return [*map(median, zip(*costs[WARM_UP:], strict=True))]


def as_child(cases: list[list]) -> None:
    from kgrec_dpao import distributed

    with distributed.process_group("cpu"), reusing_memory():
        costs = [step_costs(*case) for case in cases]
        if distributed.is_first():
            print(json.dumps({"costs": costs}))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES], metavar="CASE")
    args = parser.parse_args()
    cases = [[str(built_graph(CASES[x][0], args.data)), *CASES[x][1:]] for x in args.cases]

    def costs(threads: int, *launcher: object) -> list[list[float]]:
        variables = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
        with environment(variables | {"CASES": json.dumps(cases)}):
            return child(*launcher, __file__)["costs"]

    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2
    ways = {"1 × 1": costs(1), "2 × 1": costs(1, *torchrun)}
    ways |= {f"1 × {args.threads}": costs(args.threads)} if args.threads > 1 else {}
    print_table(
        ["Model", "Processes × threads", "A step, ms", "Processor ms, each", "MB sent, each"],
        (
            [name, way, f"{1000 * clock:.1f}", f"{1000 * work:.1f}", f"{sent / 1e6:.1f}"]
            for place, name in enumerate(args.cases)
            for way, (clock, work, sent) in ((way, own[place]) for way, own in ways.items())
        ),
    )


if __name__ == "__main__":
    sys.exit(as_child(json.loads(os.environ["CASES"])) if "CASES" in os.environ else main())
