"""Fit EASE on a large synthetic catalogue, and check its weights against their equations.

    python benchmarks/large_ease.py [--items 50000] [--threads N]

There are more users than items, so the item × item matrix is inverted. At 50,000 items it has over
2³¹ entries and takes 10 GB. Column i of the weights B solves the ridge regression of item i on the
others: (XᵀX + λI) B[:, i] equals XᵀX[:, i] in every row but i. That is checked in float64.
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd
from common import print_table

import kgrec_dpao as kg
from kgrec_dpao.machine import find_device, peak_megabytes, using_threads
from kgrec_dpao.models.linear.ease import EASE, EASEConfig

TOLERANCE = 1e-4


def synthetic_log(n_items: int, rng: np.random.Generator) -> pd.DataFrame:
    """Twice as many users as items, with 15 items each and a long tail of popularity."""
    users = np.repeat(np.arange(2 * n_items), 15)
    items = rng.permutation(n_items)[(n_items * rng.random(len(users)) ** 2).astype(int)]
    items[::15] = np.arange(2 * n_items) % n_items
    return pd.DataFrame({"user": users, "item": items})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--threads", type=int, help="default: every core")
    args, rng, config = parser.parse_args(), np.random.default_rng(0), EASEConfig()
    data = kg.build_ckg(synthetic_log(args.items, rng)).training_graph()
    start = time.perf_counter(), time.process_time()
    with using_threads(args.threads):
        weights = np.asarray(EASE(config).fit(data, find_device("cpu")).weights)
    seconds = time.perf_counter() - start[0], time.process_time() - start[1]

    columns = np.linspace(0, data.n_items - 1, 64).astype(int)
    x, some = data.interactions.astype(np.float64), weights[:, columns].astype(np.float64)
    targets = (x.T @ x[:, columns]).toarray()
    residuals = x.T @ (x @ some) + config.l2 * some - targets
    for matrix in (targets, residuals):
        matrix[columns, np.arange(len(columns))] = 0
    worst = (np.linalg.norm(residuals, axis=0) / np.linalg.norm(targets, axis=0).clip(min=1)).max()
    sizes = data.n_items, data.n_users, *seconds, peak_megabytes()
    print_table(
        ["Items", "Users", "Seconds", "CPU seconds", "Peak MB", "Largest relative residual"],
        [[*(f"{size:,.0f}" for size in sizes), f"{worst:.1e}"]],
    )
    if not worst < TOLERANCE:
        sys.exit(f"The residual is above {TOLERANCE}.")


if __name__ == "__main__":
    main()
