"""Where a step and a full ranking spend their time, against what this machine can do.

python benchmarks/kernels.py --data FOLDER
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from timeit import repeat

import numpy as np
import torch
from common import built_graph, make_parser, print_table
from torch.autograd.profiler_util import EventList

import kgrec_dpao as kg
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.machine import reusing_memory, using_threads
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.ranking import ranked_lists
from kgrec_dpao.ops.sparse import fused_mean
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.scoring.embeddings import EmbeddingScorer

DIM = 64
ROW_BYTES = 4 * DIM
PROFILED_STEPS = 4
WITH_EDGE_SUMS = [
    "kgin",
    "kgat",
    "lightgcn",
    "ngcf",
    "sgl",
    "dgcf",
    "fm",
    "nfm",
    "kgcn",
    "kgnnls",
    "kgpolicy",
    "cgkr",
]
KINDS = {
    "Sparse products": ("embedding_bag", "GSpMM", "GSDDMM"),
    "Dense products": ("::mm", "::bmm", "::addmm"),
    "Optimiser": ("adam", "lerp"),
    "Normalising": ("weight_norm",),
    "Picking rows": ("index", "scatter", "::cat", "::fill"),
    "Other": ("",),
}
Rows = Iterator[list[object]]


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    return min(repeat(work, number=1, repeat=repeats))


def kernel_rates(data: TrainingGraph) -> Rows:
    big, square = torch.randn(1 << 26), torch.randn(2048, 2048)
    limits = {
        "GB/s": 2 * big.nbytes / seconds(big.clone),
        "GFLOP/s": 2 * 2048**3 / seconds(lambda: square @ square),
    }

    def row(name: str, work: Callable[[], object], amount: float, unit: str) -> list[object]:
        time = seconds(work)
        rate = amount / time
        return [name, f"{1e3 * time:.1f}", f"{rate / 1e9:.1f} {unit}", f"{rate / limits[unit]:.0%}"]

    yield ["Machine: copying 256 MB", "", f"{limits['GB/s'] / 1e9:.1f} GB/s", ""]
    yield ["Machine: a 2,048² product", "", f"{limits['GFLOP/s'] / 1e9:.1f} GFLOP/s", ""]

    pairs = torch.from_numpy(data.pairs).T
    users, items = torch.randn(data.n_users, DIM), torch.randn(data.n_items, DIM)
    to_users = bipartite(pairs[1], pairs[0], data.n_items, data.n_users)
    to_items = bipartite(pairs[0], pairs[1], data.n_users, data.n_items)
    moved = ROW_BYTES * (len(data.pairs) + data.n_users)  # a row read per edge, written per node
    yield row("Sum, items to users", lambda: fused_mean(to_users, items), moved, "GB/s")
    moved = ROW_BYTES * (len(data.pairs) + data.n_items)
    yield row("Sum, users to items", lambda: fused_mean(to_items, users), moved, "GB/s")
    yield row("Normalising rows", lambda: unit_rows(users), 2 * users.nbytes, "GB/s")

    table = users.clone().requires_grad_()
    table.grad, adam = users, torch.optim.Adam([table], fused=True)
    yield row("Fused Adam", adam.step, 7 * users.nbytes, "GB/s")
    groups = torch.randn(128, 256, DIM)
    flops = 2 * 128 * 256 * 256 * DIM
    yield row("Scoring negatives", lambda: groups @ groups.mT, flops, "GFLOP/s")


def profiled(work: Callable[[], object]) -> EventList:
    with torch.profiler.profile() as profile:
        work()
    return profile.key_averages()


def total_time(events: EventList) -> float:
    return sum(event.self_cpu_time_total for event in events)


def warm_step(data: TrainingGraph, backbone: str, kernels: str = "auto") -> Callable[[], object]:
    plan = make_plan(backbone, dpao=False, settings={"kernels": kernels}).sized_for(data)
    trainer = plan.trainer(data, torch.device("cpu"))
    step = partial(trainer.step, trainer.batches()[0], trainer.model.constant_depths())
    seconds(step, repeats=2)  # until the heap has grown, a step also pays for new pages
    return step


def both_kernels(data: TrainingGraph, backbone: str) -> list[object]:
    on_dgl, fused = (seconds(warm_step(data, backbone, k), repeats=3) for k in ("dgl", "fused"))
    return [backbone, f"{1e3 * on_dgl:.0f}", f"{1e3 * fused:.0f}", f"{on_dgl / fused:.2f}"]


def step_profile(data: TrainingGraph, backbone: str) -> list[object]:
    step = warm_step(data, backbone)
    quickest = seconds(step, repeats=3)
    events = min((profiled(step) for _ in range(PROFILED_STEPS)), key=total_time)
    spent: Counter[str] = Counter()
    for event in events:
        kind = next(kind for kind, marks in KINDS.items() if any(m in event.key for m in marks))
        spent[kind] += event.self_cpu_time_total
    return [
        backbone,
        f"{1e3 * quickest:.0f}",
        *(f"{spent[kind] / spent.total():.0%}" for kind in KINDS),
    ]


def full_ranking(data: TrainingGraph) -> Rows:
    scorer = EmbeddingScorer(*(torch.randn(n, DIM).numpy() for n in (data.n_users, data.n_items)))

    def products(chunk: int) -> None:
        out = torch.empty(chunk, data.n_items)
        for part in scorer.users.split(chunk):
            torch.mm(part, scorer.items.T, out=out[: len(part)])

    bare = min(seconds(lambda chunk=chunk: products(chunk), 1) for chunk in (128, 512, 2048))
    users = np.arange(data.n_users)
    ranking = seconds(lambda: list(ranked_lists(scorer, users, data.interactions, 20)), 2)
    yield [
        f"{data.n_users:,} × {data.n_items:,}",
        f"{bare:.2f}",
        f"{ranking:.2f}",
        f"{ranking / bare:.2f}",
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--dataset", default="alibaba-fashion")
    parser.add_argument("--models", nargs="*", help="only compare these on both kernels")
    args = parser.parse_args()
    data = kg.load_ckg(built_graph(args.dataset, args.data)).training_graph()
    with using_threads(args.threads), reusing_memory():
        ratios = (both_kernels(data, name) for name in args.models or WITH_EDGE_SUMS)
        print_table(["Step of", "DGL, ms", "Fused, ms", "Ratio"], ratios)
        if args.models:
            return
        print_table(["Kernel", "ms", "Rate", "Of the machine's"], kernel_rates(data))
        profiles = (step_profile(data, name) for name in ("lightgcn", "kgin", "kgat"))
        print_table(["Step of", "ms", *KINDS], profiles)
        print_table(["Users × items", "Product, s", "Top 20, s", "Ratio"], full_ranking(data))


if __name__ == "__main__":
    main()
