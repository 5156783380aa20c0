"""``auto`` against its targets and its own parts, and KG models on cold-start items.

python benchmarks/auto.py --data FOLDER [CASE ...] [--cold]

Each case trains with default settings within its budget, and scores the test part once. The
comparisons are with refitted models, on a sample of the test users.
"""

import logging
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import built_graph, make_parser, print_table, retail_graph
from depth_study import build

import kgrec_dpao as kg
from kgrec_dpao.evaluation.groups import repeats_and_new_items
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.builders import assemble, split_interactions
from kgrec_dpao.machine import reusing_memory, using_threads
from kgrec_dpao.runs.baselines import baseline
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.studies.graph_study import item_slices

COMPARED_USERS = 4000


class Case(NamedTuple):
    seconds: float
    k: int
    target: str  # Recall / nDCG at k
    metric: str = "ndcg"  # the one beside recall


CASES = {
    "ml-100k": Case(120, 20, "above EASE beyond noise"),
    "online-retail-repeats": Case(300, 10, "- / .4064"),
    "online-retail": Case(300, 10, "- / .1643"),
    "ta-feng": Case(400, 10, ".165 / -"),
    "journey": Case(600, 10, "6% over buy-again; on new items, over trending"),
    "amazon-beauty": Case(600, 10, ".1352 / .0811"),
    "ml-1m-sequences": Case(900, 10, ".355 / .205"),
    "diginetica": Case(900, 10, "hit rate / MRR .425 / .190", "mrr"),
    "gowalla": Case(600, 20, ".200 / .166"),
    "amazon-book-itemkg": Case(900, 20, ".1906 / .1095"),
    "alibaba-fashion": Case(900, 20, ".150 / .096"),
}


def graph_of(name: str, data: Path) -> kg.CKG:
    if name.startswith("online-retail"):
        return retail_graph(data, repeats=name.endswith("repeats"))
    if name in ("ta-feng", "journey"):
        return build(name, data / name)
    if name == "amazon-beauty":
        tables = data / name / "events.csv", data / name / "items.csv"
        return kg.build_ckg(*tables, split="leave-one-out")
    if name == "ml-1m-sequences":
        tables = data / name / "events.csv.gz", data / name / "items.csv"
        return kg.build_ckg(*tables, split="leave-one-out")
    if name == "diginetica":
        log, cases = data / name / "train.csv.gz", data / name / "test.csv.gz"
        return kg.build_ckg(log, test=cases, time_col="position", repeats=True)
    return kg.load_ckg(built_graph(name, data))


def against_its_target(name: str, args: Namespace) -> list[object]:
    case, ckg = CASES[name], graph_of(name, args.data)
    recall, metric = f"recall@{case.k}", f"{case.metric}@{case.k}"
    run = kg.train(ckg, "auto", time_budget=args.seconds or case.seconds, seed=args.seed)
    logging.info("%s %s", run.record["selection"], run.record.get("second_stage"))
    if args.out:
        run.save(args.out / name, force=True)
    test = held_out_part(ckg, "test")
    scores = run.record["metrics"]["test"]
    if "sample" in run.record["evaluation"]:
        scores = test.evaluate(run.scorer, [case.k])

    def gain(task: HeldOut | None, rival: str | Scorer | None) -> str:
        if task is None or rival is None:
            return ""
        rival = baseline(rival, ckg, refit=True) if isinstance(rival, str) else rival
        own, base = (task.sample(COMPARED_USERS).scores(x, metric) for x in (run.scorer, rival))
        gap = estimate(own - base)
        return f"{gap.mean / base.mean():+.1%} ± {gap.margin / base.mean():.1%}"

    return [
        *(f"{name} @{case.k}", f"{run.record['seconds']:.0f} of {run.record['time_budget']:.0f}"),
        *(f"{scores[recall]:.4f} / {scores[metric]:.4f}", case.target),
        ", ".join(part["backbone"] for part in run.record["parts"].values()),
        run.record["selection"]["chosen"],
        gain(test, run.scorer.parts.get("closed_form")),
        gain(test, "buy-again" if ckg.repeats else None),
        gain(repeats_and_new_items(test).get("new_items"), "trending"),
    ]


def with_cold_items(ckg: kg.CKG) -> kg.CKG:
    """The same data under ``--split cold-item``."""
    pairs = np.concatenate([ckg.train, ckg.valid, ckg.test])
    table = pd.DataFrame({"user": ckg.users.ids(pairs[:, 0]), "item": ckg.items.ids(pairs[:, 1])})
    edges = [
        (*head, name, *tail) for head, tail, name in ckg.to_networkx().edges if head[0] != "user"
    ]
    triples = pd.DataFrame(edges, columns=["head_type", "head", "relation", "tail_type", "tail"])
    return assemble(split_interactions(table, "cold-item"), triples)


def among_cold_items(ckg: kg.CKG, backbone: str) -> list[object]:
    cold, run = item_slices(ckg)["cold"], kg.train(ckg, backbone, time_budget=60)
    recall, at_random = cold.scores(run.scorer, "recall@20").mean(), 20 / cold.allowed.sum()
    return [
        backbone,
        cold.allowed.sum(),
        f"{recall:.4f}",
        f"{at_random:.4f}",
        f"{recall / at_random:.1f}",
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    parser.add_argument("--cold", action="store_true", help="the cold items, in place of auto")
    parser.add_argument("--seconds", type=float, help="in place of each case's own budget")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for the runs")
    args = parser.parse_args()
    if not args.cold and (args.data is None or set(args.cases) - set(CASES)):
        parser.error(f"give --data, and cases among {', '.join(CASES)}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("kgrec_dpao.auto").setLevel(logging.DEBUG)
    with using_threads(args.threads), reusing_memory():
        if args.cold:
            ckg = with_cold_items(kg.load_ckg(built_graph("ml-1m-dbpedia", args.data)))
            header = ["Model", "Cold items", "Recall@20 among them", "At random", "Ratio"]
            print_table(header, [among_cold_items(ckg, "kgin")])
            return
        header = ["Data", "Seconds", "Recall / nDCG", "Target", "Parts", "Chosen"]
        gains = ["Over its closed form", "Over buy-again", "On new items, over trending"]
        print_table(header + gains, (against_its_target(name, args) for name in args.cases))


if __name__ == "__main__":
    main()
