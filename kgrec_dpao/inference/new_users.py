"""Scores for users whom the model never saw, from their items alone."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.agent import q_network
from kgrec_dpao.dpao.next_state import reach_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.states import State, States
from kgrec_dpao.inference.frozen import Frozen
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.models.scorers import ConstantScorer, HistoryScorer, Scorer, times_dense

_TEACHERS = 50_000  # known users, from whom a first embedding is learned
_RIDGE = 1e-3


class DepthChooser:
    """DPAO's user agent, limited to the depths that the run's own users have."""

    def __init__(self, frozen: Frozen, weights: Mapping[str, Tensor], state: State) -> None:
        model, data = frozen.model, frozen.model.data
        self._frozen, self._depths = frozen, frozen.depths[: data.n_users].unique()
        if len(self._depths) == 1:
            return
        deepest = np.full(len(frozen.depths), model.max_depth)
        readout = VectorReadout(frozen.vectors, data.n_users)
        snapshot = Snapshot(readout, deepest, model.max_depth, data.n_users, frozen.device)
        states = States(state, data, reach_matrix(model.graph), model.max_depth)
        self._states = states.for_new_users(snapshot)
        with torch.random.fork_rng([]):
            self._q = q_network(weights["0.weight"].shape[1], model.max_depth)
        self._q.load_state_dict(weights)
        self._q.to(frozen.device).requires_grad_(False)

    def __call__(self, histories: sparse.csr_array, layers: Layers) -> Tensor:
        if len(self._depths) == 1:
            return self._depths.expand(len(layers[0]))
        ones = self._depths.new_ones(len(layers[0]))
        vectors = [self._frozen.pooled(layers, depth * ones) for depth in range(1, len(layers))]
        values = self._q(self._states(histories, layers[0], torch.stack(vectors, 1)))
        return self._depths[values[:, self._depths - 1].argmax(1)]


class FoldIn:
    """A new user gathers their items through the model's own layers.

    What they lack is an embedding. A ridge regression, fitted to the known users, predicts it from
    the same items.
    """

    def __init__(self, frozen: Frozen, items: Tensor, choose_depths: DepthChooser) -> None:
        self._frozen, self._items, self._choose_depths = frozen, items, choose_depths
        data, embeddings = frozen.model.data, frozen.layers[0]
        table = torch.cat([embeddings[data.n_users : data.item_nodes.stop], items], 1)
        self._table = torch.nn.functional.pad(table, (0, 1), value=1)
        active = np.flatnonzero(np.diff(data.interactions.indptr))
        teachers = np.random.default_rng(0).permutation(active)[:_TEACHERS]
        x = self._features(data.interactions[teachers]).double()
        gram = x.T @ x
        gram += torch.diag(_RIDGE * gram.diagonal() + 1e-9)
        self._map = torch.linalg.solve(gram, x.T @ embeddings[teachers].double()).float()

    def layers_and_depths(self, rows: sparse.csr_array) -> tuple[Layers, Tensor]:
        frozen, data = self._frozen, self._frozen.model.data
        owners, items = (
            torch.tensor(x, dtype=torch.long, device=frozen.device) for x in rows.nonzero()
        )
        etypes = torch.full_like(items, 2 * data.n_relations)
        embeddings = self._features(rows) @ self._map
        layers = frozen.attached(embeddings, items + data.n_users, owners, etypes)
        return layers, self._choose_depths(rows, layers)

    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        return self._frozen.pooled(*self.layers_and_depths(rows)) @ self._items.T

    def _features(self, rows: sparse.csr_array) -> Tensor:
        sums = times_dense(rows, self._table)
        sizes = sums[:, -1:].clamp(min=1)
        return torch.cat([sums / sizes, sums / sizes.sqrt()], 1)


def history_scores(
    scorer: Scorer, fold_in: Callable[[], FoldIn]
) -> Callable[[sparse.csr_array], Tensor]:
    """From rows of items to rows of scores."""
    if isinstance(scorer, HistoryScorer):
        return scorer.score_histories
    if isinstance(scorer, ConstantScorer):
        return lambda rows: scorer.score(np.arange(rows.shape[0]))
    if not isinstance(scorer, BlendScorer):
        return fold_in().score_histories
    linear, graph = scorer.linear, fold_in()
    return lambda rows: scorer.combine(
        linear.score_histories(rows[:, : linear.history.shape[1]]),
        graph.score_histories(rows),
        np.diff(rows.indptr),
    )
