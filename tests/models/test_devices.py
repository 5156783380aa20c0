"""The GPU path of PyPI's DGL, on the CPU: its kernels, and the device of every tensor."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.host import HostGraph
from kgrec_dpao.graph.row_sums import RowSums
from kgrec_dpao.testing.contracts import QUICK_DPAO, assert_same
from tests.support import TRAINED, features, typed_graphs

MESSAGES = [
    fn.copy_u("x", "m"),
    fn.copy_e("w", "m"),
    fn.u_mul_e("x", "w", "m"),
    fn.u_mul_e("x", "wide", "m"),
    fn.u_mul_e("heads", "w", "m"),
    fn.u_dot_v("x", "y", "m"),
    fn.v_sub_u("y", "x", "m"),
    fn.e_div_v("w", "y", "m"),
]


@pytest.mark.slow
@pytest.mark.parametrize("reducer", [fn.sum, fn.mean, fn.max, None])
@given(case=typed_graphs().filter(lambda case: case[2]))
def test_built_in_functions_equal_dgls(reducer, case):
    graph, _, edges = case
    own = HostGraph.around(graph, torch.device("cpu"))
    n_src, n_dst = graph.num_src_nodes(), graph.num_dst_nodes()
    inputs = x, heads, y, w, wide = [
        features(*shape)
        for shape in [(n_src, 3), (n_src, 2, 3), (n_dst, 3), (len(edges), 1), (len(edges), 3)]
    ]

    def result(graph, message):
        graph.srcdata["x"], graph.srcdata["heads"], graph.dstdata["y"] = x, heads, y
        graph.edata["w"], graph.edata["wide"] = w, wide
        if reducer is None:
            graph.apply_edges(message)
            return graph.edata["m"]
        graph.update_all(message, reducer("m", "out"))
        return graph.dstdata["out"]

    for message in MESSAGES:
        assert_same(result(own, message), result(graph, message), inputs)
    assert_same(own.edge_softmax(w), dgl.ops.edge_softmax(graph, w), [w])


@given(st.lists(st.sampled_from([0, 1, 63, 64, 65, 200]), min_size=1, max_size=6).filter(any))
def test_sums_in_pieces_equal_whole_ones(lengths):
    lengths = torch.tensor(lengths)
    columns, values, x = torch.randint(9, (lengths.sum(),)), features(lengths.sum()), features(9, 3)
    sums = RowSums(torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), columns)
    expected = torch.segment_reduce(x[columns] * values[:, None], "sum", lengths=lengths)
    torch.testing.assert_close(sums.in_pieces(x, values), expected)


def test_a_message_function_in_python_is_refused_in_words():
    graph = HostGraph.around(dgl.graph(([0], [1])), torch.device("cpu"))
    with pytest.raises(UsageError, match=r"dgl\.function"):
        graph.update_all(lambda edges: {}, fn.sum("m", "h"))


@pytest.mark.slow(first=True)
def test_every_model_trains_on_a_simulated_gpu_as_on_the_cpu():
    dpao = QUICK_DPAO | {"dpao": True, "rounds": 2}
    # The simulation has no sparse tensors.
    sampled = {"execution": "sampled", "fanout": -1, "sparse_updates": False}
    brief = {"kgpolicy": {"pretrain_epochs": 0}, "cgkr": {"neighbours": 4}}
    cases = [
        *((name, brief.get(name, {})) for name in TRAINED),
        *((name, {"sequential": True}) for name in ("kgin", "kgat")),
        ("lightgcn", dpao | {"sequential": True}),
        ("kgat", dpao | sampled),
        ("kgcn", dpao),
        *((name, {}) for name in ("ease", "sparse-ease", "gfcf", "chebycf")),
        ("bpr", {"negative_candidates": 4, "pretrain": "als"}),
    ]
    script = Path(__file__).with_name("simulated_gpu.py")
    environment = os.environ | {"PYTHONPATH": str(script.parents[2])}
    done = subprocess.run(
        [sys.executable, script, json.dumps(cases)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for case, difference in zip(cases, json.loads(done.stdout), strict=True):
        # Adam turns the rounding error of a gradient near zero into a whole step.
        assert isinstance(difference, float), difference
        assert difference < 0.01, case
