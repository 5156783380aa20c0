"""Small graphs and comparisons that several test files share."""

import os
import signal
from contextlib import contextmanager
from contextvars import Context
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.models import LayeredBackbone
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, two_tastes

BACKBONES = sorted(name for name, model in MODELS.items() if issubclass(model, LayeredBackbone))
SAMPLED = [name for name in BACKBONES if not MODELS[name].why_not_sampled]
TRAINED = sorted(name for name, model in MODELS.items() if issubclass(model, TrainedModel))
N_ETYPES = 4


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


def clear_tastes():
    """What is left of a user's taste fits in ten places, so luck has no part in recall@10."""
    return two_tastes(n_users=58, per_user=14)


@cache
def tastes_run(name):
    brief = {"epochs": 6} | (QUICK_DPAO if name == "auto" else {})
    return kg.train(two_tastes(), name, **({} if name in ("ease", "gfcf", "itemknn") else brief))


@contextmanager
def elsewhere(lock):
    """Hold a lock as another thread would."""
    context = Context()
    context.run(lock.__enter__)
    try:
        yield
    finally:
        context.run(lock.__exit__, None, None, None)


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
