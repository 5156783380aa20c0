"""What order, repeats and event types gain on real logs, each beside its target.

    python benchmarks/events.py --data FOLDER
    python benchmarks/events.py --data FOLDER recency repeats

Every model has its default settings, chooses on validation, and is refitted before the test.
scaling.py measures the cost of building ten million events.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from common import make_parser, print_table, retail_graph

import kgrec_dpao as kg

Rows = Iterator[list[str]]


def row(task: str, ckg: kg.CKG, backbone: str, k: int, target: str = "") -> list[str]:
    start = time.perf_counter()
    run = kg.train(ckg, backbone, refit=True)
    seconds, test = time.perf_counter() - start, run.evaluate(k)["test"]
    chosen = " ".join(f"{key}={x}" for key, x in run.record.get("chosen_settings", {}).items())
    scores = f"{test[f'recall@{k}']:.4f} / {test[f'ndcg@{k}']:.4f}"
    return [task, backbone, str(k), scores, f"{seconds:.0f}", target, chosen]


def recency(data: Path) -> Rows:
    for name in ("ml-100k", "ml-latest-small"):
        ckg = kg.build_ckg(source=data / name, split="user-temporal")
        yield row(f"{name}, without times", replace(ckg, events=None), "ease", 20)
        yield row(f"{name}, with times", ckg, "ease", 20, "nDCG 20% above")


def repeats(data: Path) -> Rows:
    ckg = retail_graph(data, repeats=True)
    for backbone, target in (("buy-again", "nDCG .32"), ("trending", ""), ("ease", "")):
        yield row("online-retail, all purchases", ckg, backbone, 10, target)


def trends(data: Path) -> Rows:
    ckg = retail_graph(data, repeats=False)
    yield row("online-retail, new items", ckg, "trending", 10)
    yield row("online-retail, new items", ckg, "ease", 10, "above trending")


def types(data: Path) -> Rows:
    log, test = data / "retailrocket-part/events.csv", data / "retailrocket-part/test.csv"
    alike = kg.build_ckg(pd.read_csv(log).drop(columns="event"), test=test)
    yield row("retailrocket-part, all events alike", alike, "ease", 10)
    yield row("retailrocket-part, typed", kg.build_ckg(log, test=test), "ease", 10, "not below")


def order(data: Path) -> Rows:
    folder = data / "amazon-beauty"
    ckg = kg.build_ckg(folder / "events.csv", folder / "items.csv", split="leave-one-out")
    yield row("amazon-beauty, leave-one-out", ckg, "kgin", 10, ".098 / .056 in 180 s")


def main() -> None:
    tasks = {task.__name__: task for task in (recency, repeats, trends, types, order)}
    parser = make_parser(__doc__)
    parser.add_argument("tasks", nargs="*", help=f"out of {', '.join(tasks)}; default: all")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.data is None or not set(args.tasks) <= set(tasks):
        parser.error(f"give --data FOLDER, and tasks out of {', '.join(tasks)}")
    header = ["Task", "Model", "k", "Recall / nDCG", "Seconds", "Target", "Chosen on validation"]
    print_table(header, (line for name in args.tasks or tasks for line in tasks[name](args.data)))


if __name__ == "__main__":
    main()
