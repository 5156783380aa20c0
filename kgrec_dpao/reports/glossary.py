"""What each metric and each column of a report means, in plain words."""

import re

_OF_METRICS = {
    "recall": "The share of a user's held-out items that are in their top {k}.",
    "ndcg": (
        "How near the top of a list of {k} a user's held-out items are. It is 1 if they come "
        "first, and 0 if none is listed."
    ),
    "precision": "The share of a user's top {k} that they went on to take.",
    "hit_rate": "The share of users with at least one held-out item in their top {k}.",
    "mrr": "One over the rank of a user's first held-out item, or 0 if their top {k} has none.",
    "map": "The precision at the rank of each held-out item in the top {k}, averaged.",
    "value_recall": "The share of a user's held-out spending that is on items in their top {k}.",
}
_METRIC = re.compile(rf"\b({'|'.join(_OF_METRICS)})@(\d+)$")
_OF_COLUMNS = {
    "Validation": "The score on the held-out events that all choices are made on.",
    "Difference": (
        "The mean gap on the test part between the same users' scores, and its 95% interval. "
        "A gap is shown to be real only if the interval excludes 0."
    ),
    "Relative": "The difference as a share of the score that it is measured from.",
    "p": "How often noise alone gives so large a gap. Under 0.05 the interval excludes 0.",
    "Seconds": "The time of one training.",
    "Tuning seconds": "The time of all trials together.",
    "Policy seconds": "The part of a training's time that DPAO's agents and its selection take.",
    "Peak MB": "The most memory that a training used, in megabytes.",
    "Coverage": "The share of the items that are in anybody's list.",
    "Novelty": "How rare the listed items are, in bits. One more bit means half as many users.",
    "Popularity bias": (
        "How popular the listed items are, over those that users went on to take. At 2 the lists "
        "lean to items that are twice as popular."
    ),
    "SD of seeds": "The standard deviation of the test score from one seed to the next.",
    "Sampled edges": (
        "The edges in the blocks of 256 pairs, with ten neighbours per node and hop. The work of "
        "a training step on sampled blocks grows with it."
    ),
    "State": "A pruned trial was stopped early because it trailed the others.",
}


def defined(label: str) -> tuple[str, str] | None:
    """The term in a label such as "Test ndcg@20", and its meaning, if it has one."""
    if found := _METRIC.search(label):
        return found[0], _OF_METRICS[found[1]].format(k=found[2])
    return (label, _OF_COLUMNS[label]) if label in _OF_COLUMNS else None
