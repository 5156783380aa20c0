"""Final runs and daily updates on real logs, each beside its target.

    python benchmarks/updates.py --data FOLDER
    python benchmarks/updates.py --data FOLDER week --models ease kgin --epochs 8

week   A final run on online-retail takes in a week, a day at a time. It is scored on the next week,
       beside the run without updates and beside a final run that is trained on everything before.
speed  The seconds of ``kgrec update`` with one day's file, from the start of the process.
"""

import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd
import torch
from common import WORK, kgrec, make_parser, print_table

import kgrec_dpao as kg

Rows = Iterator[list[object]]
START, DAY = pd.Timestamp("2011-11-10"), pd.Timedelta(days=1)
TASKS = {"new items": False, "all purchases": True}  # whether the graph counts repeats


def train(ckg: kg.CKG, model: str, args: Namespace) -> kg.Run:
    options: dict[str, Any] = {"epochs": args.epochs} if args.epochs and model != "ease" else {}
    return kg.train(ckg, model, final=True, **options)


def invoices(args: Namespace) -> tuple[pd.DataFrame, pd.Series]:
    """The rows, and each one's day, counted from the first update."""
    rows = pd.read_csv(args.data / "online-retail/invoices.csv.gz", dtype=str)
    return rows, (pd.to_datetime(rows["InvoiceDate"]) - START) // DAY


def retail(rows: pd.DataFrame, repeats: bool) -> kg.CKG:
    return kg.build_ckg(rows, split="none", repeats=repeats, skip_bad_rows=True)


def week(args: Namespace) -> Rows:
    yield ["Task", "Model", "Not updated", "Updated", "Retrained", "Share (target 97%)"]
    rows, days = invoices(args)
    for task, model in product(args.retail_tasks, args.models):
        stale = updated = train(retail(rows[days < 0], TASKS[task]), model, args)
        for day in range(7):
            updated = updated.update(rows[days == day])
        retrained = train(retail(rows[days < 7], TASKS[task]), model, args)
        runs = kg.evaluate([retrained, updated, stale], rows[days.between(7, 13)], k=20)["runs"]
        scores, gap = [run["test"]["ndcg@20"] for run in runs], runs[1]["difference"]
        share = f"{scores[1] / scores[0]:.1%} ± {gap['margin'] / scores[0]:.1%}"
        yield [task, model, *(f"{score:.4f}" for score in reversed(scores)), share]


def speed(args: Namespace) -> Rows:
    yield ["Model", "Events", "Seconds (target 5)", "Peak MB"]
    rows, days = invoices(args)
    folder, ckg = WORK / "updates", retail(rows[days < 0], repeats=True)
    folder.mkdir(parents=True, exist_ok=True)
    rows[days == 0].to_csv(folder / "day.csv", index=False)
    for model in args.models:
        train(ckg, model, args).save(folder / model, force=True)
        flags = "--out", folder / "next", "--force", "--threads", args.threads
        start = time.perf_counter()
        result = kgrec("update", folder / model, "--interactions", folder / "day.csv", *flags)
        seconds = time.perf_counter() - start
        yield [model, f"{result['events']:,}", f"{seconds:.1f}", f"{result['peak_mb']:.0f}"]


def main() -> None:
    tables = {table.__name__: table for table in (week, speed)}
    parser = make_parser(__doc__)
    parser.add_argument("tables", nargs="*", help=f"out of {', '.join(tables)}; default: all")
    parser.add_argument("--models", nargs="+", default=["ease", "kgin", "auto"])
    parser.add_argument("--retail-tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--epochs", type=int, help="the most that a graph model trains")
    args = parser.parse_args()
    if args.data is None or not set(args.tables) <= set(tables):
        parser.error(f"give --data FOLDER, and tables out of {', '.join(tables)}")
    torch.set_num_threads(args.threads)
    logging.getLogger("kgrec_dpao").setLevel(logging.ERROR)
    for name in args.tables or tables:
        rows = tables[name](args)
        print_table([*map(str, next(rows))], rows)


if __name__ == "__main__":
    main()
