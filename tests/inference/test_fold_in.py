"""New users in NumPy get what the model's own layers give them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.dpao.agent import q_network
from kgrec_dpao.dpao.next_state import reach_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.states import States
from kgrec_dpao.inference.histories import read_histories
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.scoring.fold_in import FoldInScorer
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.slow
CKG = two_tastes()
ITEMS = list(CKG.items)
VARIED_DEPTHS = {"dpao": True, "fallback": False, "final_fit": False, **QUICK_DPAO}


@pytest.mark.parametrize(
    ("backbone", "settings"),
    [("kgin", VARIED_DEPTHS), ("lightgcn", VARIED_DEPTHS), ("kgin", {"loss": "bpr", "depth": 1})],
)
def test_a_stored_fold_in_equals_the_layers(backbone, settings):
    kg.train(CKG, backbone, epochs=1, **settings).save("run")
    recommender = kg.load_run("run").state.recommender
    in_numpy = recommender.inductive_scorer
    assert isinstance(in_numpy, FoldInScorer)
    assert "stored" not in vars(recommender)

    lists = {f"new-{n}": ITEMS[n : 2 * n] for n in range(16)}
    weighted = {"ann": {ITEMS[0]: 5, ITEMS[1]: 0.5}, "bo": {ITEMS[2]: 1}}
    for given in (lists, weighted):
        histories = read_histories(CKG, given)[1]
        expected = recommender.layered_scorer.score_histories(histories)
        assert in_numpy.score_histories(histories) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("state", ["structure", "embedding", "both"])
def test_the_agent_sees_and_values_a_history_as_it_did_in_training(state):
    run = kg.train(CKG, "lightgcn", epochs=1, state=state, **VARIED_DEPTHS)
    depths = run.state.arrays["depths"].copy()
    depths[:2] = 1, 2  # with a single depth, the agent is not kept
    recommender = replace(run.state, arrays={**run.state.arrays, "depths": depths}).recommender
    chooser, encoder = recommender.fold_in.choose_depths, recommender.stored.encoder
    data, hops = recommender.data, encoder.model.max_depth
    readout = VectorReadout(encoder.vectors, data.n_users)
    snapshot = Snapshot(readout, np.full(len(depths), hops), hops, data.n_users, encoder.device)
    states = States(state, data, reach_matrix(encoder.model.graph), hops)
    expected = states(encoder.layers[0][: len(depths)], snapshot)[: data.n_users]

    layers = [layer[: data.n_users].numpy() for layer in encoder.layers]
    each = [np.full(data.n_users, depth) for depth in range(1, hops + 1)]
    vectors = np.stack([recommender.fold_in.pooled(layers, depths) for depths in each], 1)
    found = chooser.states(data.histories, layers[0], vectors)
    assert found == pytest.approx(expected.numpy(), abs=2e-3)

    q = q_network(expected.shape[1], hops).requires_grad_(False)
    q.load_state_dict({name: torch.tensor(x) for name, x in chooser.q_weights.items()})
    assert chooser.q_values(expected.numpy()) == pytest.approx(q(expected).numpy(), abs=1e-5)


def test_a_changed_copy_does_not_take_the_stored_fold_in():
    kg.train(CKG, "kgin", epochs=1, depth=1).save("run")
    run = kg.load_run("run")
    assert run.state.recommender.stored_fold_in is not None
    assert replace(run.state).recommender.stored_fold_in is None
