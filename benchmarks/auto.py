"""``auto`` against its targets and its own parts, and KG models on cold-start items.

python benchmarks/auto.py --data FOLDER [CASE ...] [--cold]

Each case trains with default settings within its budget, and scores the test part once. The parts
are the refitted ones inside the run, on a sample of the test users.
"""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import built_graph, make_parser, print_table, retail_graph

import kgrec_dpao as kg
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.builders import assemble, split_interactions
from kgrec_dpao.machine import reusing_memory, using_threads
from kgrec_dpao.studies.graph_study import item_slices

TEST_USERS = 20_000


class Case(NamedTuple):
    seconds: float
    k: int
    target: str  # Recall / nDCG at k
    metric: str = "ndcg"  # the one beside recall


CASES = {
    "ml-100k": Case(120, 20, "above EASE beyond noise"),
    "online-retail-repeats": Case(300, 10, "- / .38"),
    "online-retail": Case(300, 10, "- / .135"),
    "amazon-beauty": Case(600, 10, ".120 / .073"),
    "ml-1m-sequences": Case(900, 10, ".355 / .205"),
    "diginetica": Case(900, 10, "hit rate / MRR .425 / .190", "mrr"),
    "gowalla": Case(600, 20, ".197 / .164"),
    "amazon-book-itemkg": Case(900, 20, ".185 / .108"),
    "alibaba-fashion": Case(900, 20, ".150 / .096"),
}


def graph_of(name: str, data: Path) -> kg.CKG:
    if name.startswith("online-retail"):
        return retail_graph(data, repeats=name.endswith("repeats"))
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


def against_its_target(name: str, data: Path) -> list[object]:
    case, ckg = CASES[name], graph_of(name, data)
    recall, ndcg = f"recall@{case.k}", f"{case.metric}@{case.k}"
    run = kg.train(ckg, "auto", time_budget=case.seconds)
    logging.info("%s %s", run.record["selection"], run.record.get("second_stage"))
    test = held_out_part(ckg, "test")
    per_user = test.per_user(run.scorer, [case.k])
    sample = test.sample(TEST_USERS)
    own = per_user[ndcg][np.isin(test.users, sample.users)]
    is_reranked = run.record["selection"]["chosen"] == "second stage"
    blend = run.scorer.first_stage if is_reranked else run.scorer
    parts = [
        sample.scores(x, ndcg) for x in (blend.parts["closed_form"], blend.parts["graph"], blend)
    ]
    gains = [(estimate(own - part), part.mean()) for part in parts]
    return [
        *(f"{name} @{case.k}", f"{run.record['seconds']:.0f} of {case.seconds}"),
        *(f"{per_user[recall].mean():.4f} / {per_user[ndcg].mean():.4f}", case.target),
        *(run.record["settings"]["closed_form"], "kept" if is_reranked else "not kept"),
        *(f"{gain.mean / base:+.1%} ± {gain.margin / base:.1%}" for gain, base in gains),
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
    args = parser.parse_args()
    if not args.cold and (args.data is None or set(args.cases) - set(CASES)):
        parser.error(f"give --data, and cases among {', '.join(CASES)}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with using_threads(args.threads), reusing_memory():
        if args.cold:
            ckg = with_cold_items(kg.load_ckg(built_graph("ml-1m-dbpedia", args.data)))
            header = ["Model", "Cold items", "Recall@20 among them", "At random", "Ratio"]
            print_table(header, [among_cold_items(ckg, "kgin")])
            return
        header = ["Data", "Seconds", "Recall / nDCG", "Target", "Closed form", "Second stage"]
        gains = [f"nDCG over the {part}" for part in ("closed form", "graph model", "blend")]
        print_table(header + gains, (against_its_target(name, args.data) for name in args.cases))


if __name__ == "__main__":
    main()
