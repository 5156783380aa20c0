"""LightGBM's trees, evaluated all at once with bit masks (QuickScorer; Lucchese et al., 2015).

A tree's leaves are bits, from left to right. A test that sends a row to the right clears the bits
of the leaves on its left, and the row's leaf is the lowest bit that stays. What all tests of one
feature clear depends only on the interval between thresholds that the value lies in. So a row costs
one look-up for each feature, where walking the trees costs a mispredicted branch for each node.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

_BETWEEN_MODELS = "\f"
_ROWS_AT_ONCE = 512  # whose masks stay in the cache
_BELOW_ZERO = np.nextafter(-float(np.float32(1e-35)), -1)  # LightGBM reads anything nearer as 0
_NAN_GOES_LEFT, _KNOWS_NAN = 2, 8  # bits of LightGBM's decision_type
_Test = tuple[float, int, int, int]  # its threshold, tree and left leaves; whether NaN goes left


def joined(*texts: str) -> str:
    """One text for models that read the same features, and whose predictions add up."""
    return _BETWEEN_MODELS.join(filter(None, texts))


def models_in(text: str) -> list[str]:
    """Undo ``joined``."""
    return text.split(_BETWEEN_MODELS)


class Forest:
    """From LightGBM's text format, for numerical features and at most 64 leaves a tree."""

    def __init__(self, text: str) -> None:
        trees = []
        for model in models_in(text):
            header, *blocks = re.split(r"\nTree=\d+\n", model.partition("end of trees")[0])
            self.names = _fields(header)["feature_names"]
            trees += map(_fields, blocks)
        width = max(len(tree["leaf_value"]) for tree in trees)
        self._all = ~np.zeros(len(trees), np.min_scalar_type(2**width - 1))
        values, tests = np.zeros((len(trees), width)), defaultdict[int, list[_Test]](list)
        for number, tree in enumerate(trees):
            leaves: list[int] = []
            for node, bits in _left_bits(tree, 0 if tree["left_child"] else -1, leaves):
                threshold, kind = float(tree["threshold"][node]), int(tree["decision_type"][node])
                threshold = min(threshold, _BELOW_ZERO) if threshold < 0 else threshold
                nan_goes_left = kind & _NAN_GOES_LEFT if kind & _KNOWS_NAN else threshold >= 0
                tests[int(tree["split_feature"][node])] += [
                    (threshold, number, bits, nan_goes_left)
                ]
            values[number, : len(leaves)] = [float(tree["leaf_value"][leaf]) for leaf in leaves]
        self._values = values.ravel()
        self._before = np.arange(len(trees)) * width - 1  # each tree's values
        self._tables = {feature: self._table(own) for feature, own in tests.items()}

    def predict(self, features: np.ndarray) -> np.ndarray:
        """As ``Booster.predict``, for a (rows, names) matrix of float32."""
        columns = np.ascontiguousarray(features.T, dtype=np.float32)
        bins = [
            (masks, thresholds.searchsorted(columns[feature]))
            for feature, (thresholds, masks) in self._tables.items()
        ]
        sums, ones = np.empty(len(features)), np.ones(len(self._all))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            left = np.tile(self._all, (len(sums[rows]), 1))
            for masks, places in bins:
                left &= masks.take(places[rows], axis=0)
            leaves = np.bitwise_count(left ^ (left - 1)) + self._before
            sums[rows] = self._values.take(leaves, mode="clip") @ ones
        return sums

    def _table(self, tests: list[_Test]) -> tuple[np.ndarray, np.ndarray]:
        """The thresholds, and the leaves that stay for a value up to each; last, for NaN."""
        thresholds = np.unique([*(test[0] for test in tests), np.inf])
        masks = np.tile(self._all, (len(thresholds) + 1, 1))
        for threshold, tree, bits, nan_goes_left in tests:
            first = thresholds.searchsorted(threshold) + 1
            masks[first : -1 if nan_goes_left else None, tree] &= ~masks.dtype.type(bits)
        rounded = thresholds.astype(np.float32)  # down, so that float32 values compare as before
        return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded), masks


def _fields(block: str) -> dict[str, list[str]]:
    return {key: text.split() for key, text in re.findall(r"(?m)^(\w+)=(.*)$", block)}


def _left_bits(
    tree: dict[str, list[str]], node: int, leaves: list[int]
) -> Iterator[tuple[int, int]]:
    """Each test below ``node``, with the bits of its left leaves. ``leaves`` gains their order."""
    if node < 0:
        leaves.append(~node)
        return
    first = len(leaves)
    yield from _left_bits(tree, int(tree["left_child"][node]), leaves)
    yield node, (1 << len(leaves)) - (1 << first)
    yield from _left_bits(tree, int(tree["right_child"][node]), leaves)
