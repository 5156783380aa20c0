"""Time and peak memory of ``build-ckg`` and of one epoch, on synthetic orders with text ids.

    python benchmarks/scaling.py 1000000 10000000
    python benchmarks/scaling.py 50000000 --dpao

Everything grows with the rows: a user per 20 rows, and per 100 an item with 20 triples.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from common import WORK, kgrec, print_table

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
    with (folder / "triples.csv").open("wb") as file:
        for block in range(17):  # a relation each, beside the sheet's three
            tags = (n_items * rng.random(n_items) ** 2).astype(int)
            triples = {
                "head": products["sku"],
                "relation": text_ids("relation-", np.full(n_items, block)),
                "tail": text_ids("tag-", tags),
            }
            options = pa.csv.WriteOptions(include_header=block == 0, quoting_style="none")
            pa.csv.write_csv(pa.table(triples), file, options)


def measure(n_rows: int, flags: list[str]) -> list[object]:
    name = f"synthetic-{n_rows}"
    with TemporaryDirectory() as scratch:
        write_tables(folder := Path(scratch), n_rows)
        tables = {"interactions": "orders", "items": "products", "triples": "triples"}
        paths = [f"--{flag}={folder / stem}.csv" for flag, stem in tables.items()]
        start = time.perf_counter()
        built = kgrec("build-ckg", "--dataset", name, *paths)
        seconds = time.perf_counter() - start
        trained = kgrec("train", "--dataset", name, "--epochs", 1, "--out", folder / "run", *flags)
    shutil.rmtree(WORK / f"{name}.ckg")
    return [
        *(f"{n_rows:,}", f"{built['triples']:,}", f"{seconds:.1f}", f"{built['peak_mb']:,.0f}"),
        *(f"{trained['seconds_per_epoch']:.1f}", f"{trained['seconds']:.0f}"),
        f"{trained['peak_mb']:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to train.")
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    args, flags = parser.parse_known_args()
    header = ["Interactions", "Triples", "Build, s", "Its MB", "Epoch, s", "Training, s", "Its MB"]
    print_table(header, (measure(n_rows, flags) for n_rows in args.rows))


if __name__ == "__main__":
    main()
