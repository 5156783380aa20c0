"""Depth studies on real data: where DPAO wins, and where it ties.

    python benchmarks/depth_study.py --data FOLDER --out results [CASE ...] [--seeds=5]

FOLDER has a subfolder per data set; see ``joins.py`` for ``journey``. Finished work is not
repeated, so a later call can add seeds. The time ratio is of CPU seconds.

Targets: above the best fixed depth and shared weights by 12% on ta-feng, and by 3% on online-retail
and journey; never below on ml-100k and citeulike-a, in at most 1.4 times the time.
"""

from pathlib import Path

import pandas as pd
from common import WORK, Result, kgrec, make_parser, print_table, retail_graph

import kgrec_dpao as kg

BACKBONES = {
    "ta-feng": "lightgcn",
    "online-retail": "kgin",
    "journey": "kgin",
    "ml-100k": "lightgcn",
    "citeulike-a": "kgin",
    "diginetica": "lightgcn",
    "retailrocket-part": "lightgcn",
}
# For all but ml-100k, so that two cores can run them.
_SHORTER = ("--set=depth=2", "--set=patience=3", "--set=validation_users=3000")
_PRODUCT_COLUMNS = ["product_id", "department", "product_category", "product_type"]
_LATEST_SESSIONS = 30_000


def build(name: str, folder: Path) -> kg.CKG:
    if name == "ta-feng":
        return kg.build_ckg(folder / "train.csv.gz", test=folder / "test.csv.gz", repeats=True)
    if name == "online-retail":
        return retail_graph(folder.parent, repeats=True)
    if name == "journey":  # items with ten buyers, and the year's last two weeks as the test
        columns = {"household_id": "user", "product_id": "item", "transaction_timestamp": "time"}
        lines = pd.read_parquet(folder / "transactions.parquet", columns=[*columns])
        lines = lines[lines.groupby("product_id")["household_id"].transform("nunique") >= 10]
        goods = pd.read_parquet(folder / "products.parquet", columns=_PRODUCT_COLUMNS)
        goods = goods[goods["product_id"].isin(lines["product_id"])].rename(columns=columns)
        dates = {"valid_from": "2017-12-04", "test_from": "2017-12-18"}
        return kg.build_ckg(lines.rename(columns=columns), goods, repeats=True, **dates)
    if name == "citeulike-a":
        parts = {part: folder / f"{part}.csv" for part in ("valid", "test", "items", "triples")}
        return kg.build_ckg(folder / "train.csv", **parts)
    if name == "diginetica":  # its own test has unseen sessions, which a study does not score
        clicks = pd.read_csv(folder / "train.csv.gz").set_axis(["user", "item", "time"], axis=1)
        clicks = clicks[clicks["user"] > clicks["user"].max() - _LATEST_SESSIONS]
        return kg.build_ckg(clicks, split="leave-one-out", repeats=True)
    if name == "retailrocket-part":
        return kg.build_ckg(folder / "events.csv", test=folder / "test.csv")
    return kg.build_ckg(source=folder)


def graph_folder(name: str, data: Path) -> Path:
    if not (folder := WORK / f"depths-{name}.ckg").exists():
        build(name, data / name).save(folder)
    return folder


def row(name: str, study: Result) -> list[str]:
    def gap(arm: Result) -> str:
        ahead = arm["dpao_ahead_by"]
        margin = f" ± {ahead['margin'] / ahead['base']:.1%}" if ahead["margin"] else ""
        return f"{ahead['relative']:+.1%}{margin}"

    arms = {arm["name"]: arm for arm in study["arms"]}
    fixed, dpao = arms[study["best_fixed"]], arms["dpao"]
    kept = [fit.get("readout_check", {}).get("kept", "plain") for fit in dpao["by_seed"]]
    return [
        f"{name}, {study['backbone']}",
        dpao["seeds"],
        f"{fixed['name']}: {fixed['score']:.4f}",
        f"{dpao['score']:.4f}",
        *(gap(arm) for arm in (fixed, arms["shared"], arms["shuffled"])),
        ", ".join(f"{kept.count(kind)} {kind}" for kind in sorted(set(kept))),
        f"{dpao['cpu_seconds'] / fixed['cpu_seconds']:.2f}",
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=[*BACKBONES])
    parser.add_argument("--out", type=Path, required=True)
    args, flags = parser.parse_known_args()  # the rest are the study's, such as --device=cuda

    def study(name: str) -> list[str]:
        model = "--backbone", BACKBONES[name], "--arms", "shared,shuffled"
        places = "--dataset", graph_folder(name, args.data), "--out", args.out / name
        settings = *(() if name == "ml-100k" else _SHORTER), "--threads", args.threads, *flags
        return row(name, kgrec("depth-study", *model, *places, *settings))

    header = ["Case", "Seeds", "Best fixed", "DPAO", "Over it", "Over shared", "Over shuffled"]
    print_table([*header, "Kept", "Time ratio"], map(study, args.cases))


if __name__ == "__main__":
    main()
