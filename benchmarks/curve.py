"""Test nDCG@20 against training seconds, beside the libraries that a practitioner would pick.

    python benchmarks/curve.py --data FOLDER --out results [DATASET ...]

Our seconds cover all of ``train`` under a time budget: validation, tuning and the refit. A peer's
cover one fit, with settings that were tuned beforehand. Finished points in --out are not repeated,
and the picture is drawn there as curve.png.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from auto import graph_of
from common import HERE, Result, make_parser, print_table
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from peers.environments import python_for

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.machine import reusing_memory, using_threads

DATASETS = ["alibaba-fashion", "gowalla", "amazon-beauty"]
BUDGETS = {"auto": [3, 6, 12, 25, 60], "kgin": [12, 30], "lightgcn": [12, 30]}
PEERS = ["ALS", "RP3beta", "SANSA", "LightFM"]
METRIC, TEST_USERS, VALIDATION_USERS = "ndcg@20", 10_000, 3000


def ours(ckg: kg.CKG, test: HeldOut, backbone: str) -> list[Result]:
    points = []
    for budget in BUDGETS[backbone]:
        run = kg.train(ckg, backbone, time_budget=budget, refit=backbone != "auto")
        score = float(test.scores(run.scorer, METRIC).mean())
        settings = {"budget": budget, "run": run.record["backbone"]}
        points.append({"seconds": run.record["seconds"], "settings": settings, "score": score})
    return points


def theirs(ckg: kg.CKG, test: HeldOut, peer: str, out: Path, threads: int) -> list[Result]:
    split, users = out / "split.npz", held_out_part(ckg, "valid").sample(VALIDATION_USERS).users
    parts = {"train": ckg.train, "valid": ckg.valid, "shape": (len(ckg.users), len(ckg.items))}
    np.savez(split, **parts, valid_users=users, test_users=test.users)
    command = [python_for("practitioners"), HERE / "peers/run_practitioners.py", split, peer]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads))
    output = subprocess.check_output([*command, str(threads)], env=os.environ | limits)
    points = json.loads(output.splitlines()[-1])
    for point in points:
        point["score"] = float(test.metrics(np.array(point.pop("lists")), [20])[METRIC].mean())
    return points


def curves(dataset: str, data: Path, out: Path, threads: int) -> Iterator[tuple[str, list[Result]]]:
    ckg = graph_of(dataset, data)
    test = held_out_part(ckg, "test").sample(TEST_USERS)
    for name in [*BUDGETS, *PEERS]:
        if name == "kgin" and not len(ckg.triples):
            continue
        if not (path := out / f"{dataset}-{name}.json").exists():
            is_ours = name in BUDGETS
            points = ours(ckg, test, name) if is_ours else theirs(ckg, test, name, out, threads)
            path.write_text(json.dumps(points))
        yield name, json.loads(path.read_text())


def draw(found: dict[str, dict[str, list[Result]]], path: Path) -> None:
    figure = Figure(figsize=(3.7 * len(found), 3.7), layout="constrained")
    panels = figure.subplots(1, len(found), squeeze=False)[0]
    for panel, (dataset, by_name) in zip(panels, found.items(), strict=True):
        for name, points in by_name.items():
            number = [*BUDGETS, *PEERS].index(name)
            style = {"marker": "o"} if name in BUDGETS else {"marker": "s", "linestyle": ":"}
            seconds, scores = ([point[key] for point in points] for key in ("seconds", "score"))
            width = 2.5 if name == "auto" else 1.2
            panel.plot(seconds, scores, f"C{number}", label=name, linewidth=width, ms=4, **style)
        panel.set(title=dataset, xscale="log", xlabel="Training seconds")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Test nDCG@20")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("datasets", nargs="*", metavar="DATASET", default=DATASETS)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with using_threads(args.threads), reusing_memory():
        for backbone in ("auto", "als"):  # the peers' imports are not timed either
            kg.train("demo", backbone, **({"epochs": 1} if backbone == "auto" else {}))
        found = {
            name: dict(curves(name, args.data, args.out, args.threads)) for name in args.datasets
        }
    rows = (
        [dataset, name, f"{point['seconds']:.1f}", f"{point['score']:.4f}", point["settings"]]
        for dataset, by_name in found.items()
        for name, points in by_name.items()
        for point in points
    )
    print_table(["Data", "Model", "Seconds", "nDCG@20", "Settings"], rows)
    draw(found, args.out / "curve.png")


if __name__ == "__main__":
    main()
