"""CPU time and peak memory of ``build-ckg`` on synthetic orders, in one checkout or in several.

    python benchmarks/building.py 10000000 --checkout . --checkout ../older-release

The tables are those of ``scaling.py``, with a rating and a timestamp on every row.
"""

import argparse
import os
import resource
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from common import HERE, WORK, child, print_table
from scaling import write_tables


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(checkout: Path, folder: Path) -> list[object]:
    tables = {"interactions": "orders", "items": "products", "triples": "triples"}
    paths = [f"--{flag}={folder / stem}.csv" for flag, stem in tables.items()]
    os.environ["PYTHONPATH"] = str(checkout.resolve())
    before = cpu_seconds_of_children()
    built = child(checkout / "cli.py", "build-ckg", "--dataset", "building", *paths, "--json")
    shutil.rmtree(WORK / "building.ckg")
    return [checkout, f"{cpu_seconds_of_children() - before:.1f}", f"{built['peak_mb']:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=10_000_000)
    parser.add_argument("--checkout", type=Path, action="append", help="default: this one")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        write_tables(Path(scratch), args.rows)
        rows = (measure(checkout, Path(scratch)) for checkout in args.checkout or [HERE.parent])
        print_table(["Checkout", "CPU seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
