"""Time and peak memory of ``build-ckg`` on synthetic orders with text ids.

    python benchmarks/build_scaling.py 1000000 10000000

Users and items grow with the rows: a user per 20 rows, and an item per 100 with three attributes.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

CLI = Path(__file__).resolve().parents[1] / "cli.py"
ROWS_PER_BLOCK = 500_000


def text_ids(prefix: str, numbers: np.ndarray) -> pd.Series:
    return prefix + pd.Series(numbers).astype("str")


def write_tables(folder: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    n_users, n_items = max(1, n_rows // 20), max(1, n_rows // 100)
    # In blocks, since Linux counts the peak memory of this process in that of its child.
    with (folder / "orders.csv").open("wb") as file:
        for start in range(0, n_rows, ROWS_PER_BLOCK):
            size = min(ROWS_PER_BLOCK, n_rows - start)
            orders = {
                "customer_id": text_ids("customer-", rng.integers(n_users, size=size)),
                "sku": text_ids("sku-", (n_items * rng.random(size) ** 2).astype(int)),
                "rating": rng.integers(1, 6, size=size),
                "timestamp": rng.integers(1_600_000_000, 1_700_000_000, size=size),
            }
            options = pa.csv.WriteOptions(include_header=start == 0, quoting_style="none")
            pa.csv.write_csv(pa.table(orders), file, options)
    products = {
        "sku": text_ids("sku-", np.arange(n_items)),
        "brand": text_ids("brand-", rng.integers(1 + n_items // 50, size=n_items)),
        "category": text_ids("category-", rng.integers(200, size=n_items)),
        "price": rng.lognormal(3, 1, size=n_items).round(2),
    }
    pd.DataFrame(products).to_csv(folder / "products.csv", index=False)


def measure(n_rows: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU and peak megabytes of one build."""
    with TemporaryDirectory() as scratch:
        write_tables(Path(scratch), n_rows)
        flags = ["--dataset", "scale", "--interactions", "orders.csv", "--items", "products.csv"]
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, CLI, "build-ckg", *flags],
            cwd=scratch,
            env=os.environ | {"KGREC_DATA_DIR": scratch},
            stdout=subprocess.DEVNULL,
        ) as build:
            _, status, usage = os.wait4(build.pid, 0)
        if status:
            sys.exit(f"The build of {n_rows:,} rows failed.")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    results = {n_rows: measure(n_rows) for n_rows in parser.parse_args().rows}
    print("| Interactions | Seconds | CPU seconds | Peak MB |\n|--:|--:|--:|--:|")
    for n_rows, (seconds, cpu_seconds, peak) in results.items():
        print(f"| {n_rows:,} | {seconds:.1f} | {cpu_seconds:.1f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()
