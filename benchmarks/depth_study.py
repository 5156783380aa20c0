"""Run ``kgrec depth-study`` on several data sets, and print the DPAO paper's tables from them.

    python benchmarks/depth_study.py --data FOLDER --out results [CASE ...]

A case is a data set followed by the command's flags, in quotes. Finished work is not repeated.
"""

from pathlib import Path

from common import Result, built_graph, kgrec, make_parser, print_table, recall_and_ndcg

CASES = [
    "ml-100k --backbone lightgcn",
    "ml-latest-small --backbone kgin --arms shared,shuffled,hop-cost",
    "yelp2018-part --backbone kgin --arms shared,shuffled",
]


def gap(difference: Result) -> str:
    base = difference["mean"] / difference["relative"] if difference["mean"] else 1
    return f"{difference['relative']:+.1%} ± {difference['margin'] / base:.1%}"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    accuracy, costs, variants = [], [], []
    for case in args.cases:
        dataset, *flags = case.split()
        places = "--dataset", built_graph(dataset, args.data), "--out"
        folder = args.out / f"{dataset}-{flags[1]}"
        study = kgrec("depth-study", *places, folder, "--threads", args.threads, *flags)
        arms, name = {arm["name"]: arm for arm in study["arms"]}, f"{dataset}, {flags[1]}"
        fixed, dpao = arms[study["best_fixed"]], arms["dpao"]
        accuracy.append(
            [
                *(name, fixed["name"], recall_and_ndcg(fixed["test"])),
                *(recall_and_ndcg(dpao["test"]), gap(fixed["dpao_ahead_by"])),
                *(
                    gap(arms["shuffled"]["dpao_ahead_by"]),
                    f"{study['fallbacks']} of {dpao['seeds']}",
                ),
            ]
        )
        every_depth = sum(arm["seconds"] for key, arm in arms.items() if key.startswith("depth-"))
        seconds = fixed["seconds"], every_depth, dpao["seconds"], dpao["policy_seconds"]
        costs.append([name, *map(round, seconds), f"{dpao['seconds'] / fixed['seconds']:.2f}"])
        variants += [
            [
                *(name, key, recall_and_ndcg(arm["test"])),
                gap(arm["to_best_fixed"]) if "to_best_fixed" in arm else "",
                f"{arm['sampled_edges'] / fixed['sampled_edges']:.0%}" if "valid" in arm else "",
            ]
            for key, arm in arms.items()
        ]
    header = ["Case", "Best fixed", "Its score", "DPAO", "Over it", "Over shuffled", "Fallbacks"]
    print_table(header, accuracy)
    print_table(["Case", "Best fixed, s", "All four", "DPAO", "Its policy", "Ratio"], costs)
    print_table(["Case", "Arm", "Score", "Over the best fixed", "Its sampled edges"], variants)


if __name__ == "__main__":
    main()
