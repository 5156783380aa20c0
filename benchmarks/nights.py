"""Ten nights of the manual's nightly job on online-retail, with what goes wrong in a shop.

    python benchmarks/nights.py --data FOLDER [flags of kgrec train]

The script is taken from docs/production.md as it stands. After each night, every customer's list is
checked against the database by plain SQL. The exit status is 1 if any list is wrong.
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from common import HERE, make_parser, print_table

import kgrec_dpao as kg

NIGHTS = pd.date_range("2011-11-10", periods=10)
REFUND, NEW_PRICE, WRONG_YEAR, ERASURE, DOUBLED = INCIDENTS = (
    "a refund",
    "a price change",
    "a mistyped year",
    "an erasure",
    "a doubled job",
)
# The third night follows a Saturday without any order.
SCHEDULE = dict(zip((1, 2, 3, 5, 7), INCIDENTS, strict=True))
ERASED = "erased-customer-7f3a"  # an id that no other bytes of a file can spell
CHEAP = 5
# A customer has whatever they bought more of than they returned.
HAVE = """SELECT CustomerID AS user, StockCode AS item FROM orders WHERE CustomerID NOT NULL
    GROUP BY 1, 2 HAVING sum(Quantity) > 0"""


class Shop:
    """The database, and the job that reads it."""

    def __init__(self, invoices: pd.DataFrame, flags: list[str]) -> None:
        self.invoices, self.flags = invoices, flags
        self.db = sqlite3.connect("shop.db")
        self.changed: dict[str, tuple[str, float]] = {}
        self.refunded: tuple[str, str] | None = None
        self.is_erased = False
        self.add(invoices[invoices["InvoiceDate"] < str(NIGHTS[0].date())])
        manual = (HERE.parent / "docs" / "production.md").read_text(encoding="utf-8")
        Path("nightly.sh").write_text(re.findall(r"```sh\n(#!/bin/sh.*?)```", manual, re.DOTALL)[0])
        Path("kgrec").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE.parent}/cli.py" "$@"')
        Path("kgrec").chmod(0o755)

    def add(self, rows: pd.DataFrame) -> None:
        rows.drop(columns=["Description", "Country"]).to_sql(
            "orders", self.db, index=False, if_exists="append"
        )

    def close_day(self, day: pd.Timestamp) -> None:
        date = str(day.date())
        self.add(self.invoices[self.invoices["InvoiceDate"].str.startswith(date)])
        sold = self.invoices[self.invoices["InvoiceDate"] < f"{date}~"].query("UnitPrice > 0")
        self.products = sold.groupby("StockCode").agg(
            title=("Description", "last"), price=("UnitPrice", "median")
        )
        self.products["title"] = self.products["title"].str.strip()
        for item, values in self.changed.items():
            self.products.loc[item] = values
        self.products.to_sql("products", self.db, if_exists="replace")
        self.db.executescript(
            "DROP VIEW IF EXISTS settled_orders;"
            f"CREATE VIEW settled_orders AS SELECT * FROM orders WHERE InvoiceDate < '{date}'"
        )

    def meet(self, incident: str | None, day: pd.Timestamp) -> None:
        noon = f"{day.date()} 12:00:00"
        if incident == REFUND:
            known = self.invoices.dropna().query(f"InvoiceDate < '{NIGHTS[0].date()}'")
            once = known.drop_duplicates(["CustomerID", "StockCode"], keep=False)
            row = once[once["Quantity"] > 0].tail(1)
            self.refunded = row["CustomerID"].item(), row["StockCode"].item()
            self.add(row.assign(InvoiceNo="C1", Quantity=-row["Quantity"], InvoiceDate=noon))
        elif incident == NEW_PRICE:
            listed = kg.load_run("runs/live").recommend(where=[f"price<{CHEAP}"])
            self.changed[listed["item"].mode()[0]] = "A DEARER THING", 499.0
        elif incident == WRONG_YEAR:
            row = self.invoices.dropna().head(1)
            self.add(row.assign(InvoiceNo="2", InvoiceDate=noon.replace("2011", "2101")))
        elif incident == ERASURE:
            command = ["./kgrec", "forget", "runs/live", "--user", ERASED]
            subprocess.run(command, check=True, stdout=sys.stderr)
            self.is_erased = True

    def run_jobs(self, count: int) -> list[int]:
        environment = os.environ | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}
        command = ["sh", "nightly.sh", "sqlite:///shop.db", *self.flags]
        jobs = [subprocess.Popen(command, env=environment, stdout=sys.stderr) for _ in range(count)]
        return sorted(job.wait() for job in jobs)

    def faults(self, run: kg.Run, lists: pd.DataFrame) -> Iterator[str]:
        have = pd.read_sql(HAVE, self.db)
        expected = set(have["user"]) - ({ERASED} if self.is_erased else set())
        if missing := expected - set(lists["user"]):
            yield f"{len(missing)} customers have no list"
        if count := len(lists.merge(have)):
            yield f"{count} listed items were bought already"
        cheap = run.recommend(where=[f"price<{CHEAP}"]).join(self.products, on="item")
        if not (cheap["price"] < CHEAP).all():
            yield "a filter passed an item that is dearer today"
        titled = lists.join(self.products, on="item", how="inner")
        if (titled["label"].str.split() != titled["title"].str.split()).any():
            yield "a label is not today's"
        if self.refunded and run.recommend(self.refunded[0], only=self.refunded[1]).empty:
            yield "the refunded purchase still counts"
        if self.is_erased:
            ours = [*Path("runs").rglob("*"), *Path("datasets").rglob("*")]
            if ERASED in run.ckg.users or any(
                ERASED.encode() in path.read_bytes() for path in ours if path.is_file()
            ):
                yield "the erased customer is back"


def nights(shop: Shop, faults: list[str]) -> Iterator[list[object]]:
    yesterday = None
    for number, day in enumerate(NIGHTS):
        incident, started = SCHEDULE.get(number), time.perf_counter()
        shop.meet(incident, day)
        shop.close_day(day)
        statuses = shop.run_jobs(2 if incident == DOUBLED else 1)
        seconds = time.perf_counter() - started
        run = kg.load_run("runs/live")
        lists = run.recommend()
        found = [*shop.faults(run, lists), *["no job succeeded"] * (statuses[0] != 0)]
        # A "now" that has moved by years would wipe out the trends, and so change most lists.
        kept = 1 if yesterday is None else len(lists.merge(yesterday)) / len(yesterday)
        found += ["most of yesterday's items are gone"] * (kept < 0.5)
        yesterday = lists[["user", "item"]]
        faults += found
        counts = f"{seconds:.0f}", lists["user"].nunique(), f"{kept:.0%}"
        yield [day.date(), incident or "", statuses, *counts, "; ".join(found) or "none"]


def main() -> None:
    args, flags = make_parser(__doc__).parse_known_args()
    invoices = pd.read_csv(
        args.data / "online-retail/invoices.csv.gz", dtype={"InvoiceNo": str, "CustomerID": str}
    )
    invoices["CustomerID"] = invoices["CustomerID"].replace("14911", ERASED)  # buys most days
    faults: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["KGREC_DATA_DIR"] = str(Path(folder, "datasets"))
        shop = Shop(invoices, flags or ["--backbone", "ease"])
        header = ["Night", "Incident", "Exit", "Seconds", "Lists", "As yesterday", "Faults"]
        print_table(header, nights(shop, faults))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
