from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.dpao.agent import Agent, ReplayMemory, Transitions
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.hiding import NewNodeShares
from kgrec_dpao.dpao.policy import PolicyLearner, make_environment
from kgrec_dpao.graph.builders import assemble, split_interactions
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models import BackboneConfig, LayeredBackbone, message_graph
from kgrec_dpao.models.kg.kgat import KGAT
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.steps import BackboneTrainer

N_NODES, N_TASTES, DEPTHS = 400, 5, 4
RNG = np.random.default_rng(0)
TASTE, PLANTED = np.arange(N_NODES) % N_TASTES, RNG.integers(1, DEPTHS + 1, N_NODES)


class Planted(LayeredBackbone):
    """Only the layer at a node's planted depth shows its taste; the others are noise.

    Layer 0, which the agents see, shows that depth among noise.
    """

    def __init__(self, data):
        super().__init__(data, BackboneConfig(dim=8, depth=DEPTHS), message_graph(data))
        self.embeddings.data[range(N_NODES), PLANTED] += 2
        self.table = 0.3 * torch.randn(DEPTHS, N_NODES, 8)
        self.table[PLANTED - 1, range(N_NODES)] = torch.eye(8)[TASTE]

    def forward(self, nodes, hops):
        return [self.embeddings[nodes], *self.table[:hops, nodes]]

    def propagate(self, hop, graph, h):
        raise NotImplementedError

    def pool(self, layers, depths):
        return torch.stack(layers)[depths, range(len(depths))]


@pytest.mark.parametrize(
    "settings",
    [
        {"reward": "ranking"},
        {"reward": "held-out"},
        {"reward": "paper", "walks": 32, "walk_length": 20, "warm_up": 10},
    ],
    ids=lambda settings: settings["reward"],
)
def test_the_agents_find_planted_depths(settings):
    torch.manual_seed(0)
    rng, half = np.random.default_rng(0), N_NODES // 2
    pairs = np.argwhere(TASTE[:half, None] == TASTE[half:])
    pairs = np.unique([*pairs, *rng.integers(half, size=(300, 2))], axis=0)
    data = TrainingGraph(half, half, 0, 0, pairs, np.empty((0, 3), dtype=int))
    config = DPAOConfig(backbone_steps=0, state="embedding", rounds=4, q_updates=20, **settings)
    environment = make_environment(data, config, rng, NewNodeShares())
    trainer = BackboneTrainer(
        Planted(environment.visible), BackboneTrainerConfig(learning_rate=1e-9).sized_for(data)
    )

    policy = PolicyLearner(trainer, environment, config, rng).learn(Job(torch.device("cpu")))
    found = policy.depths.numpy() == PLANTED
    assert min(found[:half].mean(), found[half:].mean()) >= 0.9


@pytest.mark.parametrize("learn_from", ["taken", "all"])
@pytest.mark.parametrize("double_dqn", [False, True])
def test_the_td_loss_takes_its_goal_from_the_target_network(double_dqn, learn_from):
    torch.manual_seed(0)
    config = DPAOConfig(discount=0.9, double_dqn=double_dqn, learn_from=learn_from)
    agent = Agent(3, 4, config, torch.device("cpu"))
    for parameter in (*agent.q.parameters(), *agent.target.parameters()):
        parameter.data.normal_(std=0.3)
    states, nodes = torch.randn(9, 3), torch.arange(8)
    batch = Transitions(nodes, nodes % 4 + 1, torch.randn(8, 4), nodes + 1)

    q, target = agent.q(states), agent.target(states)
    errors = [
        q[s, a] - r[a] - 0.9 * (target[n, q[n].argmax()] if double_dqn else target[n].max())
        for s, taken, r, n in zip(*batch, strict=True)
        for a in (range(4) if learn_from == "all" else [taken - 1])
    ]
    torch.testing.assert_close(agent.td_loss(batch, states), torch.stack(errors).square().mean())
    agent.sync_target()
    torch.testing.assert_close(agent.target(states), q)


def test_the_replay_memory_keeps_the_latest():
    memory = ReplayMemory(capacity=5)
    for part in torch.arange(9).split(3):
        memory.add(Transitions(part, part, part, part))
    assert set(memory.sample(500).nodes.tolist()) == {4, 5, 6, 7, 8}


class AlongFacts(LayeredBackbone):
    """A node reads only what lies exactly its depth away, and only the tastes have a vector."""

    def __init__(self, data, config):
        graph = message_graph(data)
        along = graph.edata[dgl.ETYPE] < data.n_relations
        super().__init__(data, config, dgl.edge_subgraph(graph, along, relabel_nodes=False))
        self.embeddings.data.zero_()
        self.embeddings.data[-N_TASTES:] = torch.eye(config.dim)[:N_TASTES]

    def propagate(self, hop, graph, h):
        return dgl.ops.copy_u_sum(graph, h)

    def pool(self, layers, depths):
        return torch.stack(layers)[depths, range(len(depths))]


def test_train_recovers_the_depths_that_a_generated_graph_needs():
    """A chain of its own, of the planted length, leads from each user and item to its taste."""
    half = N_NODES // 2
    names = [f"{node:03}" for node in range(N_NODES)]
    facts = []
    for node, name in enumerate(names):
        chain = [
            name,
            *(f"link-{name}-{hop}" for hop in range(1, PLANTED[node])),
            f"taste-{TASTE[node]}",
        ]
        kinds = ["user" if node < half else "item", *["entity"] * DEPTHS]
        facts += [
            (kind, head, "next", "entity", tail)
            for kind, (head, tail) in zip(kinds, pairwise(chain), strict=False)
        ]
    alike = np.argwhere(TASTE[:half, None] == TASTE[half:]) + np.array([0, half])
    pairs = pd.DataFrame(np.take(names, alike), columns=["user", "item"])
    table = pd.DataFrame(facts, columns=["head_type", "head", "relation", "tail_type", "tail"])
    ckg = assemble(split_interactions(pairs), table)

    frozen = {"learning_rate": 1e-30, "epochs": 1, "backbone_steps": 0, "layer_weights": "plain"}
    run = kg.train(ckg, AlongFacts, dpao=True, dim=8, rounds=6, q_updates=30, **frozen)
    found = run.depths()["depth"].to_numpy() == PLANTED
    assert min(found[:half].mean(), found[half:].mean()) >= 0.9
    assert run.record["depth_check"]["kept"] == "learned"


def test_the_papers_recipe_trains_transr_and_refreshes_attention_in_every_round(monkeypatch):
    calls = []
    for name in ("auxiliary_losses", "refresh"):

        def counted(self, *args, name=name, method=getattr(KGAT, name)):  # noqa: B008
            calls.append(name)
            return method(self, *args)

        monkeypatch.setattr(KGAT, name, counted)
    settings = {"recipe": "paper", "walk_length": 10, "final_fit": False, "dim": 8}
    kg.train(two_tastes(), "kgat", dpao=True, rounds=3, **settings)
    assert " ".join(calls).count("auxiliary_losses refresh") == 3
