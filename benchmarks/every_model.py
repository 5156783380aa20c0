"""Every model on alibaba-fashion, each in its own process, against the score that it should reach.

    python benchmarks/every_model.py --data FOLDER [--seconds 600] [CASE ...]

A case is a model followed by settings, in quotes; ``seconds=N`` gives it a budget of its own. Each
model is refitted with the validation part, within its budget. The test part is scored on a fixed
sample of users, since ranking all items for everyone takes the pairwise scorers long.
"""

import json
import sys
import time
from collections.abc import Iterator

from common import built_graph, child, kgrec, make_parser, print_table, recall_and_ndcg

# nDCG@20 on this split, from the papers of KUCNet and KGRec, and from KGIN's own logs.
PUBLISHED = {
    **{"bpr": 0.0670, "fm": 0.0602, "nfm": 0.0654, "lightgcn": 0.0652, "sgl": 0.0713},
    **{"ripplenet": 0.0521, "kgnnls": 0.0557, "kgat": 0.0627, "kgin": 0.0716},
}
SHARE_OF_PUBLISHED, TIMES_POPULARITY = 0.95, 2
LEFT_OUT = ("auto", "trending", "buy-again")  # the last two need dates


def measure(graph: str, seconds: str, threads: str, users: str, name: str, *pairs: str) -> None:
    import kgrec_dpao as kg
    from kgrec_dpao.evaluation.splits import held_out_part
    from kgrec_dpao.machine import computing, find_device, reusing_memory
    from kgrec_dpao.pipeline.plan import make_plan
    from kgrec_dpao.training.clock import Deadline
    from kgrec_dpao.training.job import Job
    from kgrec_dpao.training.trained import Fitted

    settings, ckg, device = (
        dict(pair.split("=") for pair in pairs),
        kg.load_ckg(graph),
        find_device("cpu"),
    )
    budget = float(settings.pop("seconds", seconds))
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    # The steps of ``train --refit``, less its scoring of the whole validation part.
    with computing(0, int(threads), device), reusing_memory():
        job, plan = Job(device, Deadline.after(budget)), make_plan(name, False, settings)
        plan = plan.sized_for(data, valid)
        fitted = plan.fit_on(data, valid, job.share(0.5))[1] if plan.training else Fitted({})
        scorer, fitted = plan.refit(ckg.training_graph(with_validation=True), fitted, job)
        record = {**fitted.record, "seconds": job.deadline.elapsed, "budget": budget}
        test, start = held_out_part(ckg, "test").sample(int(users)), time.perf_counter()
        scores = test.evaluate(scorer, [20])
    print(json.dumps(record | {"test": scores, "ranking": time.perf_counter() - start}))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--users", type=int, default=3000)
    args = parser.parse_args()
    options = built_graph(args.dataset, args.data), args.seconds, args.threads, args.users
    listed = [model["name"] for model in kgrec("models")["models"]]
    popularity = child(__file__, "--measure", *options, "pop")["test"]["ndcg@20"]

    def rows() -> Iterator[list[object]]:
        for case in args.cases or [name for name in listed if name not in LEFT_OUT]:
            found = child(__file__, "--measure", *options, *case.split())
            published = (
                PUBLISHED.get(case.split()[0]) if args.dataset == "alibaba-fashion" else None
            )
            target = SHARE_OF_PUBLISHED * published if published else TIMES_POPULARITY * popularity
            yield [
                *(f"`{case}`", recall_and_ndcg(found["test"]), f"{target:.4f}"),
                *(
                    found.get("best_epoch", ""),
                    found.get("stopped_by", ""),
                    f"{found['seconds']:.0f}",
                ),
                *(f"{1000 * found['ranking'] / args.users:.1f}", f"{found['peak_mb']:,.0f}"),
            ]

    header = ["Model", "Test", "Target nDCG", "Best epoch", "Stopped by", "Seconds"]
    print_table([*header, "ms per list", "Peak MB"], rows())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main()
