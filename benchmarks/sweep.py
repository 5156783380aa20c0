"""Compare settings on validation. The test part is never scored here.

    python benchmarks/sweep.py --data FOLDER --cases ml-100k:kgin gowalla:lightgcn \\
        --settings "temperature=0.1" "temperature=0.2 epochs=20" "dpao=1 reward=paper"
"""

from pathlib import Path

from common import built_graph, make_parser, print_table

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.machine import reusing_memory


def score(case: str, settings: str, data: Path | None, threads: int) -> str:
    """The best monitored score, with its epoch and the seconds that it took."""
    dataset, backbone = case.split(":")
    values = dict(pair.split("=") for pair in settings.split())
    dpao, seed = bool(int(values.pop("dpao", 0))), int(values.pop("seed", 0))
    run = kg.train(built_graph(dataset, data), backbone, dpao, seed=seed, threads=threads, **values)
    if "history" not in run.record:  # a closed-form model has no epochs
        valid = held_out_part(run.ckg, "valid").scores(run.scorer, "ndcg@20").mean()
        return f"{valid:.4f} ({run.record['seconds']:.0f} s)"
    best = run.record["history"][run.record["best_epoch"] - 1]
    return "{valid:.4f} (epoch {epoch}, {seconds:.0f} s)".format(**best)


@reusing_memory()
def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", metavar="DATASET:BACKBONE", required=True)
    parser.add_argument("--settings", nargs="+", metavar="'KEY=VALUE ...'", default=[""])
    args = parser.parse_args()
    rows = (
        [case, *(score(case, settings, args.data, args.threads) for settings in args.settings)]
        for case in args.cases
    )
    print_table(["Case", *(settings or "defaults" for settings in args.settings)], rows)


if __name__ == "__main__":
    main()
