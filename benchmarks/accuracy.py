"""Train at the defaults, and score the test part once.

    python benchmarks/accuracy.py --data FOLDER [CASE ...]

A case is a data set followed by the flags of ``kgrec train``, in quotes.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from common import built_graph, kgrec, make_parser, print_table, recall_and_ndcg

CASES = [
    "alibaba-fashion --backbone kgin --refit --time-budget 600",
    "alibaba-fashion --backbone kgin --refit --time-budget 180",
    "alibaba-fashion --backbone kgat --refit --time-budget 600",
    "gowalla --backbone lightgcn --refit --time-budget 900",
    "ml-100k --backbone pop",
    "ml-100k --backbone itemknn",
    "ml-100k --backbone ease",
    "ml-100k --backbone kgin --time-budget 30",
]


def rows(cases: list[str], data: Path | None, threads: int) -> Iterator[list[object]]:
    for case in cases:
        dataset, *flags = case.split()
        with TemporaryDirectory() as out:
            graph = built_graph(dataset, data)
            result = kgrec("train", "--dataset", graph, "--out", out, "--threads", threads, *flags)
        yield [
            *(dataset, f"`{' '.join(flags)}`"),
            *(recall_and_ndcg(result[part]) for part in ("valid", "test")),
            *(result["epochs"], f"{result['seconds']:.0f}", f"{result['peak_mb']:,.0f}"),
        ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    args = parser.parse_args()
    header = ["Data", "Flags", "Valid", "Test", "Epochs", "Seconds", "Peak MB"]
    print_table(header, rows(args.cases, args.data, args.threads))


if __name__ == "__main__":
    main()
