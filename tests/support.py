"""Small graphs and comparisons that several test files share."""

import os
import signal
from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import torch
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.commands.main import main
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models import LayeredBackbone
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.registry import MODELS

BACKBONES = sorted(name for name, model in MODELS.items() if issubclass(model, LayeredBackbone))
SAMPLED = [name for name in BACKBONES if not MODELS[name].why_not_sampled]
TRAINED = sorted(name for name, model in MODELS.items() if issubclass(model, TrainedModel))
N_ETYPES = 4
QUICK_DPAO = {"rounds": 4, "walks": 16, "q_updates": 2, "backbone_steps": 4}


@st.composite
def typed_graphs(draw):
    """A graph or a block, with parallel edges, loops, isolated nodes and unused edge types."""
    n_src, is_block = draw(st.integers(1, 9)), draw(st.booleans())
    n_dst = draw(st.integers(1, n_src)) if is_block else n_src
    ends = st.integers(0, n_src - 1), st.integers(0, n_dst - 1), st.integers(0, N_ETYPES - 1)
    edges = draw(st.lists(st.tuples(*ends), max_size=25))
    src, dst, etypes = torch.tensor(edges, dtype=torch.long).reshape(-1, 3).T.contiguous()
    if is_block:
        graph = dgl.create_block((src, dst), num_src_nodes=n_src, num_dst_nodes=n_dst)
    else:
        graph = dgl.graph((src, dst), num_nodes=n_src)
    torch.manual_seed(len(edges))
    return graph.astype(draw(st.sampled_from([torch.int32, torch.int64]))), etypes, edges


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same(fast, plain, inputs):
    """Equal in values, and in the gradient of a random projection for each of ``inputs``."""
    torch.testing.assert_close(fast, plain)
    direction = torch.randn_like(plain)

    def gradients(output):
        zero = sum(0 * tensor.sum() for tensor in inputs)  # an unused input has gradient zero
        return torch.autograd.grad((output * direction).sum() + zero, inputs, retain_graph=True)

    torch.testing.assert_close(gradients(fast), gradients(plain))


def random_training_graph(user_triples=False, seed=0):
    """12 users, 15 items and 6 entities. The last of each has no edge."""
    rng = np.random.default_rng(seed)
    pairs = np.unique(rng.integers([11, 14], size=(45, 2)), axis=0)
    triples = rng.integers([0 if user_triples else 12, 0, 27], [26, 3, 32], size=(30, 3))
    triples = np.unique([*triples, [12, 1, 13], [27, 2, 28]], axis=0)
    return TrainingGraph(12, 15, 6, 3, pairs, triples)


def two_tastes(n_users=80, n_items=40, per_user=10, seed=0):
    """Even users take even items and odd users odd ones; an item's shelf gives its group away."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"user-{user}", f"item-{2 * item + user % 2}")
        for user in range(n_users)
        for item in rng.choice(n_items // 2, per_user, replace=False)
    ]
    facts = [(f"item-{item}", "shelf", f"shelf-{item % 4}") for item in range(n_items)]
    return build(rows, facts)


@cache
def tastes_run(name):
    brief = {"epochs": 6} | (QUICK_DPAO if name == "auto" else {})
    return kg.train(two_tastes(), name, **({} if name in ("ease", "gfcf", "itemknn") else brief))


def build(pairs, facts=None, test=None):
    def table(rows, *columns):
        return None if rows is None else pd.DataFrame(rows, columns=columns)

    return kg.build_ckg(
        table(pairs, "user", "item"),
        triples=table(facts, "head", "relation", "tail"),
        test=table(test, "user", "item"),
    )


def run_command(arguments, started):
    """The target of a child process."""
    os.environ["KGREC_DATA_DIR"] = "datasets"
    import_module("kgrec_dpao.runs.resume")
    started.set()
    main([str(argument) for argument in arguments])


def die(_):
    """A job that ends as one does when memory runs out."""
    os.kill(os.getpid(), signal.SIGKILL)


def with_markup():
    """A graph in which every name would run as a script or a formula, if it could."""
    names = [f"<img src=x onerror=alert({n})> $\\oops$ & {n}" for n in range(12)]
    pairs = [(f"=<b>{u}</b>", names[(u + i * i) % 12]) for u in range(24) for i in range(6)]
    ckg = build(
        pairs, [(name, "<i>kind</i>", f"</td><script>{n % 3}") for n, name in enumerate(names)]
    )
    return replace(ckg, name="<h1>shop")


def drifting_log(n_users=60, n_items=40, per_user=24, seed=0):
    """Dated purchases. Each user walks along the items, so their latest say most about the next."""
    rng = np.random.default_rng(seed)
    steps = rng.integers(1, 3, (n_users, per_user)).cumsum(1) + rng.integers(99, size=(n_users, 1))
    hours = np.arange(per_user) * 96 + rng.integers(96, size=(n_users, per_user))
    return pd.DataFrame(
        {
            "user": [f"user-{user}" for user in range(n_users) for _ in range(per_user)],
            "item": [f"item-{step % n_items}" for step in steps.ravel()],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours.ravel(), "h"),
        }
    )
