"""LightGBM's trees, evaluated all at once with bit masks, after Lucchese et al., 2015.

A tree's leaves are bits, from left to right. A test that sends a row to the right rules out the
leaves on its left, and the row's leaf is the lowest that stays. So every test is put to every row,
in vector instructions, where walking the trees costs a mispredicted branch for each node.
"""

import re
from collections.abc import Iterator

import numpy as np

_BETWEEN_MODELS = "\f"
_ROWS_AT_ONCE = 256  # whose tests stay in the cache
_BELOW_ZERO = np.nextafter(-float(np.float32(1e-35)), -1)  # LightGBM reads anything nearer as 0
_NAN_GOES_LEFT, _KNOWS_NAN = 2, 8  # bits of LightGBM's decision_type


def joined(*texts: str) -> str:
    """One text for models that read the same features, and whose predictions add up."""
    return _BETWEEN_MODELS.join(filter(None, texts))


def models_in(text: str) -> list[str]:
    """Undo ``joined``."""
    return text.split(_BETWEEN_MODELS)


class Forest:
    """From LightGBM's text format, for numerical features and at most 64 leaves a tree."""

    def __init__(self, text: str) -> None:
        trees: list[dict[str, list[str]]] = []
        for model in models_in(text):
            header, *blocks = re.split(r"\nTree=\d+\n", model.partition("end of trees")[0])
            self.names = _fields(header)["feature_names"]
            trees += map(_fields, blocks)
        width = max(len(tree["leaf_value"]) for tree in trees)
        shape = width - 1, len(trees), 1  # a spare test of a smaller tree rules out nothing
        self._features = np.zeros(shape[:2], np.intp)
        self._bits: np.ndarray = np.zeros(shape, np.min_scalar_type(2**width - 1))
        thresholds, self._nan_goes_right = np.zeros(shape), np.zeros(shape, bool)
        values = np.zeros((len(trees), width))
        for number, tree in enumerate(trees):
            leaves: list[int] = []
            for node, bits in _left_bits(tree, 0 if tree["left_child"] else -1, leaves):
                threshold, kind = float(tree["threshold"][node]), int(tree["decision_type"][node])
                threshold = min(threshold, _BELOW_ZERO) if threshold < 0 else threshold
                nan_goes_left = kind & _NAN_GOES_LEFT if kind & _KNOWS_NAN else threshold >= 0
                self._features[node, number] = int(tree["split_feature"][node])
                thresholds[node, number], self._bits[node, number] = threshold, bits
                self._nan_goes_right[node, number] = not nan_goes_left
            values[number, : len(leaves)] = [float(tree["leaf_value"][leaf]) for leaf in leaves]
        with np.errstate(over="ignore"):
            near = thresholds.astype(np.float32)
        # Rounded down, so that a float32 compares as it would with the exact threshold.
        self._thresholds = np.where(near > thresholds, np.nextafter(near, -np.inf), near)
        self._values = values.ravel()
        self._before = np.arange(len(trees))[:, None] * width - 1  # each tree's values

    def predict(self, features: np.ndarray) -> np.ndarray:
        """As ``Booster.predict``, for a (rows, names) matrix of float32."""
        starts = range(0, max(len(features), 1), _ROWS_AT_ONCE)
        parts = (features[start : start + _ROWS_AT_ONCE].T for start in starts)
        return np.concatenate([self._sums(np.ascontiguousarray(x, np.float32)) for x in parts])

    def _sums(self, columns: np.ndarray) -> np.ndarray:
        ruled_out = np.zeros((len(self._before), columns.shape[1]), self._bits.dtype)
        has_nan = np.isnan(columns).any()
        for node, features in enumerate(self._features):
            values = columns[features]
            goes_right = values > self._thresholds[node]
            if has_nan:
                goes_right |= np.isnan(values) & self._nan_goes_right[node]
            ruled_out |= goes_right * self._bits[node]
        leaves = np.bitwise_count(ruled_out ^ (ruled_out + 1)) + self._before
        return self._values.take(leaves, mode="clip").sum(axis=0)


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
