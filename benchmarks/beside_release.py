"""This checkout beside an earlier one: the same model, graph, seed and number of epochs.

    git worktree add ../earlier COMMIT
    python benchmarks/beside_release.py --data FOLDER ../earlier [CASE ...]

A case is the flags of ``kgrec train``, in quotes. The earlier checkout builds the graph. The
two take turns, since a shared machine's speed can halve from one minute to the next.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from common import HERE, WORK, Result, child, make_parser, print_table, recall_and_ndcg

CASES = ["--backbone kgin --epochs 6", "--backbone kgat --epochs 4"]


def kgrec_of(checkout: Path, *args: object) -> Result:
    os.environ["PYTHONPATH"] = str(checkout.resolve())
    return child(checkout / "cli.py", *args, "--json")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    name = f"{args.dataset}-earlier"
    source = ["--source", args.data / args.dataset] if args.data else []
    kgrec_of(args.earlier, "build-ckg", "--dataset", name if source else args.dataset, *source)
    graph = WORK / f"{name if source else args.dataset}.ckg"

    def trained(checkout: Path, case: str) -> Result:
        with TemporaryDirectory() as out:
            flags = "--dataset", graph, "--out", out, "--threads", args.threads
            return kgrec_of(checkout, "train", *flags, *case.split())

    def rows() -> Iterator[list[object]]:
        checkouts = {"earlier": args.earlier, "this": HERE.parent}
        for case in args.cases:
            turns = [[trained(x, case) for x in checkouts.values()] for _ in range(args.turns)]
            for label, results in zip(checkouts, zip(*turns, strict=True), strict=True):
                seconds = ", ".join(f"{result['seconds_per_epoch']:.2f}" for result in results)
                test, peak = recall_and_ndcg(results[0]["test"]), results[0]["peak_mb"]
                yield [f"`{case}`", label, test, seconds, f"{peak:,.0f}"]

    print_table(["Flags", "Checkout", "Test", "Seconds per epoch", "Peak MB"], rows())


if __name__ == "__main__":
    main()
