"""Score ranked lists with RecBole's metric classes, without its rounding.

IN.npz holds `lists`, (users, k) item ids, best first, and `held_out`, (n, 2) pairs of a row of
`lists` and an item. OUT.json gets recall, precision, hit, mrr, map and ndcg at k. As in RecBole's
own evaluation, users with nothing held out are left out of the mean.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from recbole.config import Config
from recbole.evaluator.metrics import MAP, MRR, NDCG, Hit, Precision, Recall


def score(lists: np.ndarray, held_out: np.ndarray) -> dict[str, float]:
    relevant: dict[int, set[int]] = {}
    for row, item in held_out.tolist():
        relevant.setdefault(row, set()).add(item)
    if not relevant:
        raise ValueError("no held-out pairs to score against")
    hits = np.array([[item in items for item in lists[row]] for row, items in relevant.items()])
    sizes = np.array([len(items) for items in relevant.values()])

    # A real Config, because it also restores the NumPy aliases that the metrics use.
    config = Config("BPR", "lists", config_dict={"topk": [lists.shape[1]]})
    by_cutoff = {  # each (users, k)
        "recall": Recall(config).metric_info(hits, sizes),
        "precision": Precision(config).metric_info(hits),
        "hit": Hit(config).metric_info(hits),
        "mrr": MRR(config).metric_info(hits),
        "map": MAP(config).metric_info(hits, sizes),
        "ndcg": NDCG(config).metric_info(hits, sizes),
    }
    return {name: float(values[:, -1].mean()) for name, values in by_cutoff.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="IN.npz")
    parser.add_argument("out", type=Path, metavar="OUT.json")
    args = parser.parse_args()
    del sys.argv[1:]  # RecBole reads the command line too
    with np.load(args.source) as arrays:
        scores = score(arrays["lists"], arrays["held_out"])
    args.out.write_text(json.dumps(scores, indent=2) + "\n")


if __name__ == "__main__":
    main()
