"""Every model on one large data set, each in its own process and for the same short time.

    python benchmarks/every_model.py --data FOLDER [CASE ...]

A case is a model followed by settings, in quotes. The test part is scored on a fixed sample of
users, since ranking all items for everyone takes the pairwise scorers long.
"""

import json
import sys
import time
from collections.abc import Iterator

from common import built_graph, child, kgrec, make_parser, print_table, recall_and_ndcg


def measure(graph: str, seconds: str, threads: str, users: str, name: str, *pairs: str) -> None:
    import kgrec_dpao as kg
    from kgrec_dpao.evaluation.splits import held_out_part
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.models.base import TrainedModel
    from kgrec_dpao.models.registry import MODELS

    settings = dict(pair.split("=") for pair in pairs)
    if "pretrain_epochs" in MODELS[name].Config.model_fields:  # or the time would end before it
        settings = {"pretrain_epochs": "1"} | settings
    if issubclass(MODELS[name], TrainedModel):  # or validation would take most of the time
        settings = {"validation_users": "200"} | settings
    with using_threads(int(threads)), reusing_memory():
        run = kg.train(graph, name, time_budget=float(seconds), **settings)
        test, start = held_out_part(run.ckg, "test").sample(int(users)), time.perf_counter()
        scores = test.evaluate(run.scorer, [20])
    print(json.dumps(run.record | {"test": scores, "ranking": time.perf_counter() - start}))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--users", type=int, default=2000)
    args = parser.parse_args()
    graph = built_graph(args.dataset, args.data)
    listed = [model["name"] for model in kgrec("models")["models"] if model["name"] != "auto"]

    def rows() -> Iterator[list[object]]:
        for case in args.cases or listed:
            options = graph, args.seconds, args.threads, args.users
            found = child(__file__, "--measure", *options, *case.split())
            yield [
                *(f"`{case}`", recall_and_ndcg(found["test"]), found["epochs"] or ""),
                *(f"{found['seconds']:.0f}", f"{1000 * found['ranking'] / args.users:.1f}"),
                f"{found['peak_mb']:,.0f}",
            ]

    print_table(["Model", "Test", "Epochs", "Seconds", "ms per list", "Peak MB"], rows())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main()
