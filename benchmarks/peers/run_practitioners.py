"""Tune one library's model on validation, then time it at several sizes. Prints JSON.

    python run_practitioners.py SPLIT.npz PEER THREADS

Only the last fit, on the training and validation pairs, is timed. Tuning is free.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

K, CHUNK = 20, 500
Score = Callable[[np.ndarray], np.ndarray]  # from users to their scores of all items


def als(pairs: sparse.csr_matrix, threads: int, **settings: Any) -> Score:
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=threads, random_state=0, **settings)
        model.fit(pairs, show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def rp3beta(pairs: sparse.csr_matrix, threads: int, **settings: Any) -> Score:
    from irspack import RP3betaRecommender

    model = RP3betaRecommender(pairs, n_threads=threads, **settings)
    return model.learn().get_score


def sansa(pairs: sparse.csr_matrix, threads: int, l2: float, entries_per_item: int) -> Score:
    import sansa

    logging.disable(logging.INFO)
    inverter = sansa.UMRUnitLowerTriangleInverterConfig(scans=1, finetune_steps=5)
    density, factoriser = entries_per_item / pairs.shape[1], sansa.ICFGramianFactorizerConfig()
    model = sansa.SANSA(sansa.SANSAConfig(l2, density, factoriser, inverter)).fit(pairs)
    return lambda users: model.forward(pairs[users]).toarray()


def lightfm(pairs: sparse.csr_matrix, threads: int, epochs: int, **settings: Any) -> Score:
    from lightfm import LightFM

    model = LightFM(64, loss="warp", random_state=0, **settings)
    model.fit(pairs.tocoo(), epochs=epochs, num_threads=threads)
    return lambda users: model.user_embeddings[users] @ model.item_embeddings.T + model.item_biases


class Peer(NamedTuple):
    fit: Callable[..., Score]
    grid: dict[str, list[Any]]  # searched at the first size
    sizes: list[dict[str, Any]]


PEERS = {
    "ALS": Peer(
        als,
        {"alpha": [10, 40, 120], "regularization": [15, 50, 150, 450]},
        [
            {"factors": 64, "iterations": 5},
            {"factors": 128, "iterations": 8},
            {"factors": 256, "iterations": 10},
        ],
    ),
    "RP3beta": Peer(
        rp3beta,
        {"alpha": [0.3, 0.6, 1], "beta": [0, 0.2, 0.4], "normalize_weight": [False, True]},
        [{"top_k": 500}],
    ),
    "SANSA": Peer(sansa, {"l2": [2, 8, 30]}, [{"entries_per_item": n} for n in (30, 100)]),
    "LightFM": Peer(lightfm, {"learning_rate": [0.05, 0.15]}, [{"epochs": n} for n in (4, 16)]),
}


def lists(score: Score, users: np.ndarray, seen: sparse.csr_matrix) -> np.ndarray:
    found = []
    for some in np.split(users, range(CHUNK, len(users), CHUNK)):
        scores = np.asarray(score(some), dtype=np.float32)
        scores[seen[some].nonzero()] = -np.inf
        best = np.argpartition(-scores, K, axis=1)[:, :K]
        order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1)
        found.append(np.take_along_axis(best, order, 1))
    return np.vstack(found)


def ndcg(top: np.ndarray, relevant: sparse.csr_matrix) -> float:
    gains = 1 / np.log2(np.arange(2, K + 2))
    hits = relevant[np.arange(len(top))[:, None], top].toarray()
    return float((hits @ gains / gains.cumsum()[np.diff(relevant.indptr).clip(max=K) - 1]).mean())


def main(path: str, name: str, threads: int) -> None:
    split, peer = np.load(path), PEERS[name]
    train, valid = (
        sparse.csr_matrix((np.ones(len(split[part]), np.float32), split[part].T), split["shape"])
        for part in ("train", "valid")
    )
    users, known = split["valid_users"], train + valid

    def validated(settings: dict[str, Any]) -> float:
        score = peer.fit(train, threads, **settings, **peer.sizes[0])
        return ndcg(lists(score, users, train), valid[users])

    grid = (dict(zip(peer.grid, values, strict=True)) for values in product(*peer.grid.values()))
    best, points = max(grid, key=validated), []
    for size in peer.sizes:
        start = time.perf_counter()
        score = peer.fit(known, threads, **best, **size)
        seconds, top = time.perf_counter() - start, lists(score, split["test_users"], known)
        points.append({"seconds": seconds, "settings": best | size, "lists": top.tolist()})
    print(json.dumps(points))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
