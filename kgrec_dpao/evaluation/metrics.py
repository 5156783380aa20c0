"""The metrics of ranked lists."""

from collections.abc import Iterable, Mapping

import numpy as np

METRICS = ("recall", "ndcg", "precision", "hit_rate", "mrr", "map")
VALUE_RECALL = "value_recall"  # recall with each item weighed by what was spent on it
REPORTED_CUTOFFS = (10, 20)


def metric_name(text: str) -> str:
    """``NDCG@20`` as ``ndcg@20``."""
    metric, _, k = text.strip().lower().partition("@")
    known = (*METRICS, VALUE_RECALL)
    if metric not in known or not k.isdecimal() or int(k) < 1:
        raise ValueError(f"expected METRIC@K, with a metric out of {', '.join(known)}")
    return f"{metric}@{int(k)}"


def unweighted(metric: str) -> str:
    """The same metric where all items are worth the same."""
    return metric.replace(VALUE_RECALL, "recall")


def cutoff_of(metric: str) -> int:
    return int(metric.partition("@")[2])


def user_metrics(hits: np.ndarray, n_relevant: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """Each user's metrics at ``k``, from ``hits[user, rank]`` and the size of the held-out set T.

    Recall divides by |T|. nDCG's ideal list and MAP's divisor have min(k, |T|) hits.
    """
    hits = hits[:, :k]
    ranks = np.arange(1, hits.shape[1] + 1)
    found, ideal_hits = hits.sum(1), np.minimum(n_relevant, k)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(ideal_hits.max()) + 2))[ideal_hits - 1]
    return {
        f"recall@{k}": found / n_relevant,
        f"ndcg@{k}": (hits / np.log2(ranks + 1)).sum(1) / ideal_dcg,
        f"precision@{k}": found / k,
        f"hit_rate@{k}": (found > 0).astype(float),
        f"mrr@{k}": (hits / ranks).max(1),
        f"map@{k}": (hits * hits.cumsum(1) / ranks).sum(1) / ideal_hits,
    }


def value_recalls(
    worth: np.ndarray, totals: np.ndarray, plain: Mapping[str, np.ndarray], ks: Iterable[int]
) -> dict[str, np.ndarray]:
    """From ``worth[user, rank]``, what was spent on each hit, and each user's total spending.

    A user who spent nothing keeps their recall among the ``plain`` metrics.
    """
    return {
        f"{VALUE_RECALL}@{k}": np.divide(
            worth[:, :k].sum(axis=1), totals, out=plain[f"recall@{k}"].copy(), where=totals > 0
        )
        for k in ks
    }
