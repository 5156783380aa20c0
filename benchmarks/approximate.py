"""The approximate index beside exact lists, for one user at a time.

    python benchmarks/approximate.py RUN [ITEMS ...]

The first row has the run's own items. A larger catalogue is made of copies of them, each moved by
noise of half its length.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_table
from scipy import sparse

import kgrec_dpao as kg
from kgrec_dpao.machine import using_threads
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.ranking import ranked_lists

USERS, K = 200, 10


def enlarged(scorer: EmbeddingScorer, n_items: int) -> EmbeddingScorer:
    rng = np.random.default_rng(0)
    rows, width = rng.integers(len(scorer.items), size=n_items), scorer.items.shape[1]
    lengths = np.linalg.norm(scorer.items, axis=1, keepdims=True)[rows]
    noise = rng.standard_normal((n_items, width), np.float32) * (lengths / 2 / width**0.5)
    priors = scorer.priors and replace(scorer.priors, items=scorer.priors.items[rows])
    return EmbeddingScorer(scorer.users, (scorer.items[rows] + noise) / 1.25**0.5, priors=priors)


def timed(one_list: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    lists = np.vstack([one_list(user) for user in np.arange(USERS)[:, None]])
    return lists, 1000 * (time.perf_counter() - start) / USERS


def measure(scorer: EmbeddingScorer) -> list[str]:
    start = time.perf_counter()
    index = ItemIndex.of(scorer)
    seconds, nothing = time.perf_counter() - start, sparse.csr_array((USERS, len(scorer.items)))
    exact, exact_ms = timed(lambda user: next(ranked_lists(scorer, user, nothing, K)).items)
    found, found_ms = timed(lambda user: index.lists(user, None, nothing[user], K)[0])
    recall = np.mean([np.isin(*lists).mean() for lists in zip(exact, found, strict=True)])
    return [
        *(f"{len(scorer.items):,}", f"{seconds:.1f}", f"{index.searched_share:.1%}"),
        *(f"{index.recall:.1%}", f"{recall:.1%}", f"{exact_ms:.2f}", f"{found_ms:.2f}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("items", type=int, nargs="*", default=[1_000_000])
    args = parser.parse_args()
    scorer = kg.load_run(args.run).scorer
    header = ["Items", "Build, s", "Clusters read", "Reported recall", "Recall", "Exact, ms"]
    with using_threads(1):
        scorers = [scorer, *(enlarged(scorer, count) for count in args.items)]
        print_table([*header, "Index, ms"], map(measure, scorers))


if __name__ == "__main__":
    main()
