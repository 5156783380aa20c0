"""The manual's nightly job, from a database to a swapped server."""

import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pandas as pd

import kgrec_dpao as kg
from tests.support import drifting_log

ROOT = Path(__file__).resolve().parents[2]
TODAY = pd.Timestamp("2024-02-10")


def nightly(*arguments):
    """Run the script of docs/production.md as it stands there."""
    manual = (ROOT / "docs" / "production.md").read_text(encoding="utf-8")
    Path("nightly.sh").write_text(re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1])
    program = Path("bin", "kgrec").absolute()
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT / "cli.py"}" "$@"\n')
    program.chmod(0o755)
    environment = os.environ | {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["sh", "nightly.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_poor_candidate_is_refused_and_the_server_gets_todays_orders(serving):
    newcomer = pd.DataFrame({"user": "ann", "item": ["item-1", "novel"], "time": TODAY})
    orders = pd.concat([drifting_log(per_user=12), newcomer])
    products = pd.DataFrame({"item": [*(f"item-{n}" for n in range(40)), "novel"], "shelf": "a"})
    with closing(sqlite3.connect("shop.db")) as database:
        orders.to_sql("orders", database, index=False)
        products.to_sql("products", database, index=False)
        database.execute(
            f"CREATE VIEW settled_orders AS SELECT * FROM orders WHERE time < '{TODAY}'"
        )
    yesterday = kg.build_ckg("sqlite:///shop.db#settled_orders", products[:-1], split="none")
    kg.train(yesterday, "ease", final=True).save("runs/live")

    with serving("runs/live", "--check-every", 0.05) as client:
        before = client.get("/health").json()["run_id"]
        unknown = client.get("/recommend", params={"user": "ann"}).json()["recommendations"]
        assert {row["source"] for row in unknown} == {"popular"}
        job = nightly("sqlite:///shop.db", "--backbone", "pop")
        assert job.returncode == 0, job.stderr
        assert "worse. Refused." in job.stdout

        give_up = time.monotonic() + 60
        while client.get("/health").json()["run_id"] == before:
            assert time.monotonic() < give_up
            time.sleep(0.05)
        listed = client.get("/recommend", params={"user": "ann", "k": 50}).json()["recommendations"]
    assert {row["item"] for row in listed} == {*products["item"]} - {"item-1", "novel"}
    assert kg.load_run("runs/live").record["backbone"] == "ease"
