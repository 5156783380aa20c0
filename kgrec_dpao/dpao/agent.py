"""A deep Q-network that chooses depths for one type of node."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.training.checkpoints import State, optimiser_state, restore_optimiser

_HIDDEN = 64


class Transitions(NamedTuple):
    """Nodes are kept by number, so that a replay sees their embeddings as they are by then."""

    nodes: Tensor
    depths: Tensor
    rewards: Tensor  # (transitions, depths): what each depth would have earned
    next_nodes: Tensor


class ReplayMemory:
    """The latest ``capacity`` transitions."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.kept: Transitions | None = None

    def __len__(self) -> int:
        return len(self.kept.nodes) if self.kept else 0

    def add(self, new: Transitions) -> None:
        columns = map(torch.cat, zip(self.kept, new, strict=True)) if self.kept else new
        self.kept = Transitions(*(column[-self._capacity :] for column in columns))

    def sample(self, size: int) -> Transitions:
        assert self.kept is not None
        rows = torch.randint(len(self), (size,))
        return Transitions(*(column[rows] for column in self.kept))


def q_network(width: int, max_depth: int) -> nn.Sequential:
    """From a node's state to a value for each of the depths 1 to ``max_depth``."""
    q = nn.Sequential(
        nn.Linear(width, _HIDDEN),
        nn.ReLU(),
        nn.Linear(_HIDDEN, _HIDDEN),
        nn.ReLU(),
        nn.Linear(_HIDDEN, max_depth),
    )
    # Rewards are small. From a random last layer, the greedy depths would reflect that layer.
    for parameter in q[-1].parameters():
        nn.init.zeros_(parameter)
    return q


class Agent:
    """A Q-network with its target network, replay memory and optimiser."""

    def __init__(self, dim: int, max_depth: int, config: DPAOConfig, device: torch.device) -> None:
        self.config = config
        self.q = q_network(dim, max_depth).to(device)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        self.memory = ReplayMemory(config.replay_size)
        self._optimiser = torch.optim.Adam(self.q.parameters(), config.q_learning_rate, fused=True)

    def td_loss(self, batch: Transitions, states: Tensor) -> Tensor:
        """The mean of ``(Q(s, a) - r - γ max_b Q'(s', b))²``; ``states`` has a row per node.

        With ``learn_from="all"``, a ranges over every depth and not just the one taken.
        """
        with torch.no_grad():
            following = states[batch.next_nodes]
            values = self.target(following)
            choice = (self.q(following) if self.config.double_dqn else values).argmax(1, True)
            goals = batch.rewards + self.config.discount * values.gather(1, choice)
        errors = (self.q(states[batch.nodes]) - goals).square()
        if self.config.learn_from == "taken":
            errors = errors.gather(1, batch.depths[:, None] - 1)
        return errors.mean()

    def learn(self, states: Tensor) -> None:
        """A round's updates on replayed transitions."""
        for _ in range(self.config.q_updates if len(self.memory) else 0):
            self._optimiser.zero_grad()
            self.td_loss(self.memory.sample(self.config.q_batch_size), states).backward()
            self._optimiser.step()

    def state(self) -> State:
        networks = {"q": self.q.state_dict(), "target": self.target.state_dict()}
        return networks | {
            "optimiser": optimiser_state(self._optimiser),
            "memory": self.memory.kept,
        }

    def restore(self, state: State) -> None:
        self.q.load_state_dict(state["q"])
        self.target.load_state_dict(state["target"])
        restore_optimiser(self._optimiser, state["optimiser"])
        if state["memory"]:
            device = next(self.q.parameters()).device
            self.memory.add(Transitions(*(column.to(device) for column in state["memory"])))

    def sync_target(self) -> None:
        self.target.load_state_dict(self.q.state_dict())
