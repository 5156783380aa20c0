"""The DPAO paper's claim: a backbone at its paper's recipe, with and without the paper's DPAO.

    python benchmarks/paper.py --data FOLDER --out results DATASET BACKBONE --epochs N

Both arms take the same number of steps, DPAO's rounds included, and validation picks the epoch
whose weights are scored on the test part, once. A run counts as converged if the last fifth of its
epochs raised its best validation score by less than 1%. Finished runs are not repeated.
"""

import json
import math
import sys
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress, product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import Result, built_graph, make_parser, print_table, recall_and_ndcg
from scipy import stats

import kgrec_dpao as kg
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.dpao.config import DPAO_RECIPES
from kgrec_dpao.machine import reusing_memory
from kgrec_dpao.models.registry import MODELS

METRICS = ("recall@20", "ndcg@20")
LATE_GAIN = 0.01
FEWEST_TRIPLES = 10


def without_rare_entities(ckg: kg.CKG) -> kg.CKG:
    """As KGAT's paper prepares its graphs."""
    first, triples = len(ckg.users) + len(ckg.items), ckg.triples
    is_kept = np.bincount(triples[:, ::2].ravel(), minlength=first) >= FEWEST_TRIPLES
    is_kept[:first] = True
    triples = triples[is_kept[triples[:, ::2]].all(axis=1)]
    triples[:, ::2] = (is_kept.cumsum() - 1)[triples[:, ::2]]
    entities = Vocabulary(compress(ckg.entities, is_kept[first:]))
    return replace(ckg, entities=entities, triples=triples)


def stored(args: Namespace, seed: int, dpao: bool) -> Result:
    path = args.out / f"{args.dataset}-{args.backbone}-{'dpao' if dpao else 'fixed'}-{seed}.json"
    asked = {"epochs": args.epochs, "rounds": args.rounds, **dict(args.set)}
    if not path.exists():
        path.write_text(json.dumps(trained(args, seed, dpao) | {"asked": asked}))
    result = json.loads(path.read_text())
    if result["asked"] != asked:
        sys.exit(f"{path} is of a run with {result['asked']}; choose another --out.")
    return result


def trained(args: Namespace, seed: int, dpao: bool) -> Result:
    ckg = without_rare_entities(kg.load_ckg(built_graph(args.dataset, args.data)))
    settings = dict(args.set)
    given = {**MODELS[args.backbone].recipes["paper"], **settings}
    steps_per_epoch = math.ceil(len(ckg.train) / int(given["batch_size"]))
    rounds = dpao * args.rounds  # each is one step of the backbone
    epochs = args.epochs - round(rounds / steps_per_epoch)
    settings |= {"recipe": "paper", "epochs": epochs, "patience": epochs}
    settings |= {"rounds": rounds} if dpao else {}
    started = time.process_time()
    with reusing_memory():
        run = kg.train(
            ckg,
            args.backbone,
            dpao,
            seed=seed,
            threads=args.threads,
            device=args.device,
            **settings,
        )
    curve = [row["valid"] for row in run.record["history"]]
    return {
        "dpao": dpao,
        "seed": seed,
        "steps": rounds + sum(row["steps"] for row in run.record["history"]),
        "late_gain": max(curve) / max(curve[: math.ceil(0.8 * len(curve))]) - 1,
        "test": run.record["metrics"]["test"],
        "cpu_seconds": time.process_time() - started,
        "record": run.record,
    }


def row_of(run: Result) -> list[object]:
    record = run["record"]
    depths = [list(counts.values()) for counts in record.get("depths", {}).values()]
    return [
        *("DPAO" if run["dpao"] else "Fixed depth", run["seed"], f"{run['steps']:,}"),
        f"{record['best_epoch']} of {record['epochs']}",
        f"{'yes' if run['late_gain'] < LATE_GAIN else 'no'}, {run['late_gain']:+.1%}",
        *(recall_and_ndcg(run["test"]), "; ".join(map(str, depths)), round(run["cpu_seconds"])),
    ]


def gain_in(metric: str, runs: list[Result]) -> list[object]:
    """With Welch's 95% interval over the seeds."""
    fixed, dpao = (
        np.array([run["test"][metric] for run in runs if run["dpao"] == arm]) for arm in (0, 1)
    )
    low, high = stats.ttest_ind(dpao, fixed, equal_var=False).confidence_interval()
    gain = f"{dpao.mean() / fixed.mean() - 1:+.1%} ± {(high - low) / 2 / fixed.mean():.1%}"
    return [metric, f"{fixed.mean():.4f}", f"{dpao.mean():.4f}", gain]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("dataset")
    parser.add_argument("backbone", choices=["lightgcn", "kgat"])
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=DPAO_RECIPES["paper"]["rounds"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--set", action="append", default=[], type=lambda text: text.split("="), metavar="KEY=VALUE"
    )
    parser.add_argument("--out", type=Path, required=True, help="a folder for each run's record")
    args = parser.parse_args()
    built_graph(args.dataset, args.data)
    args.out.mkdir(parents=True, exist_ok=True)
    seeds, arms = zip(*product(range(args.seeds), (False, True)), strict=True)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        runs = list(pool.map(partial(stored, args), seeds, arms))
    header = ["Arm", "Seed", "Steps", "Kept epoch", "Converged", "Test"]
    print_table([*header, "Users; items by depth", "CPU seconds"], map(row_of, runs))
    print_table(["Test", "Fixed depth", "DPAO", "Gain"], (gain_in(name, runs) for name in METRICS))


if __name__ == "__main__":
    main()
