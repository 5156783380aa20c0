"""``auto`` against its own tuned and refitted parts, and KG models on items that nobody has had.

python benchmarks/auto.py --data FOLDER [DATASET:SECONDS[:KEY=VALUE] ...] [--cold]
"""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from common import built_graph, make_parser, print_table

import kgrec_dpao as kg
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.experiments.graph_study import item_slices
from kgrec_dpao.graph.builders import assemble, split_interactions
from kgrec_dpao.machine import reusing_memory, using_threads

CASES = [
    "ml-100k:120",
    "ml-1m-dbpedia:240",
    "yelp2018-part:700",
    "alibaba-fashion:1800:temperature=0.15",
]
TEST_USERS = 20_000


def against_its_parts(case: str, data: Path | None) -> list[object]:
    dataset, seconds, *pairs = case.split(":")
    settings = dict(pair.split("=") for pair in pairs) | {"closed_form": "ease"}
    run = kg.train(built_graph(dataset, data), "auto", time_budget=float(seconds), **settings)
    test = held_out_part(run.ckg, "test").sample(TEST_USERS)
    scorers = run.scorer.linear, run.scorer.graph, run.scorer
    linear, graph, blend = (test.scores(scorer, "ndcg@20") for scorer in scorers)
    gains = [(estimate(blend - part), part.mean()) for part in (linear, graph)]
    logging.info("%s", run.record["blend"])
    return [
        *(dataset, f"{run.record['seconds']:.0f}"),
        ", ".join(f"{t['l2']:g}" for t in run.record["blend"]["trials"] if "l2" in t),
        *(f"{scores.mean():.4f}" for scores in (linear, graph, blend)),
        *(f"{gain.mean / base:+.1%} ± {gain.margin / base:.1%}" for gain, base in gains),
    ]


def with_cold_items(ckg: kg.CKG) -> kg.CKG:
    """The same data under ``--split cold-item``."""
    pairs = np.concatenate([ckg.train, ckg.valid, ckg.test])
    table = pd.DataFrame({"user": ckg.users.ids(pairs[:, 0]), "item": ckg.items.ids(pairs[:, 1])})
    edges = [
        (*head, name, *tail) for head, tail, name in ckg.to_networkx().edges if head[0] != "user"
    ]
    facts = pd.DataFrame(edges, columns=["head_type", "head", "relation", "tail_type", "tail"])
    return assemble(split_interactions(table, "cold-item"), facts)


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
    parser.add_argument("cases", nargs="*", metavar="DATASET:SECONDS", default=CASES)
    parser.add_argument("--cold", action="store_true", help="the cold items, in place of auto")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with using_threads(args.threads), reusing_memory():
        if args.cold:
            ckg = with_cold_items(kg.load_ckg(built_graph("ml-1m-dbpedia", args.data)))
            header = ["Model", "Cold items", "Recall@20 among them", "At random", "Ratio"]
            print_table(header, [among_cold_items(ckg, "kgin")])
            return
        header = ["Data", "Seconds", "λ tried", "EASE", "KGIN with DPAO", "auto"]
        rows = (against_its_parts(case, args.data) for case in args.cases)
        print_table([*header, "Over EASE", "Over KGIN"], rows)


if __name__ == "__main__":
    main()
