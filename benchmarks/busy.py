"""How much a busy machine slows the demo's training, by how long idle OpenMP threads spin.

python benchmarks/busy.py [SPINS ...]

Run it on an idle Linux machine. It confines itself to --threads cores, and trains alone and then
beside one busy process per core. A number of spins holds throughout: 300000 is OpenMP's own.
``default`` is what the program does, which depends on the load.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from common import kgrec, make_parser, print_table

from kgrec_dpao.machine import environment


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in others:
            process.kill()
            process.wait()


def seconds(spins: str, flags: list[str]) -> float:
    variables = {} if spins == "default" else {"GOMP_SPINCOUNT": spins, "OMP_WAIT_POLICY": "active"}
    with TemporaryDirectory() as folder, environment(variables):
        flags = ["--dataset", "demo", "--backbone", "kgin", "--dpao", *flags]
        return kgrec("train", *flags, "--out", f"{folder}/run")["seconds"]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("spins", nargs="*", default=["300000", "default", "0"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.epilog = "Other flags go to train; write them as --epochs=3."
    args, flags = parser.parse_known_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])

    def medians(others: int) -> list[float]:
        with busy_processes(others):
            turns = [[seconds(n, flags) for n in args.spins] for _ in range(args.repeats)]
        return [*map(median, zip(*turns, strict=True))]

    rows = zip(args.spins, medians(0), medians(args.threads), strict=True)
    print_table(
        ["Spins", "Idle, s", "Busy, s", "Ratio"],
        ([spins, f"{idle:.1f}", f"{busy:.1f}", f"{busy / idle:.1f}"] for spins, idle, busy in rows),
    )


if __name__ == "__main__":
    main()
