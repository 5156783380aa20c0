"""What the benchmarks share: their data, their child processes and their tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
Result = dict[str, Any]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help="a folder with a subfolder per data set; default: download"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--cpu-clock",
        action=_CountCpuSeconds,
        nargs=0,
        help="train on one thread and count this process's CPU seconds, for a busy machine",
    )
    return parser


class _CountCpuSeconds(argparse.Action):
    def __call__(self, parser: object, args: argparse.Namespace, *_: object) -> None:
        from kgrec_dpao.training import clock

        args.threads, args.cpu_clock, clock.now = 1, True, time.process_time


def kgrec(*args: object) -> Result:
    """Run a command in a process of its own: its JSON, with its peak memory as ``peak_mb``."""
    return child(HERE.parent / "cli.py", *args, "--json")


def child(script: Path | str, *args: object) -> Result:
    command = [sys.executable, *map(str, (script, *args))]
    environment = os.environ | {"KGREC_DATA_DIR": str(WORK)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command[1:])}")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return json.loads(output) | {"peak_mb": kilobytes / 1024}


def built_graph(dataset: str, data: Path | None) -> Path:
    """The folder of a data set's graph, built on first use."""
    folder = WORK / f"{dataset}.ckg"
    if not folder.exists():
        kgrec("build-ckg", "--dataset", dataset, *(["--source", data / dataset] if data else []))
    return folder


def retail_graph(data: Path, repeats: bool) -> Any:
    """online-retail as its published figures have it: customers' sales, with no return applied."""
    import pandas as pd

    import kgrec_dpao as kg

    rows = pd.read_csv(data / "online-retail/invoices.csv.gz", dtype=str)
    sales = rows[rows["CustomerID"].notna() & ~rows["Quantity"].str.startswith("-")]
    return kg.build_ckg(sales, repeats=repeats, test_from="2011-11-10", value_col="none")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, a row at a time as the rows come."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def recall_and_ndcg(metrics: dict[str, float]) -> str:
    return f"{metrics['recall@20']:.4f} / {metrics['ndcg@20']:.4f}"
