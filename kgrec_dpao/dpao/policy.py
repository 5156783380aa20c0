"""The DPAO loop (Algorithm 3): both agents learn while the backbone trains."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.agent import Agent, Transitions
from kgrec_dpao.dpao.blocks import round_blocks
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.held_out import HeldOutReward, RankingReward
from kgrec_dpao.dpao.hiding import NewNodeShares, hide_pairs
from kgrec_dpao.dpao.likelihood import PriorFit
from kgrec_dpao.dpao.next_state import NextState, reach_matrix
from kgrec_dpao.dpao.rewards import PaperReward, Reward, Rewarded, Triples, UniformNegativesReward
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.states import States
from kgrec_dpao.dpao.walks import NewItems, Walks, explore, start_pairs, walk
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.base import SIDES
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import Trainer

_NODES_AT_ONCE = 1 << 16
_ROUNDS_TO_JUDGE = 4
_CLEAR_ADVANTAGE = 2.0  # of the greedy depths over the best single one, in standard errors


@dataclass(frozen=True)
class Policy:
    values: Tensor  # Q: (users and items, depths)
    q_weights: dict[str, Tensor]
    history: list[dict[str, float]]  # a row per round
    gave_up: bool = False  # whether the rounds showed no gain from a depth per node

    @property
    def depths(self) -> Tensor:
        """The greedy ones; ties go to the smaller."""
        return self.values.argmax(1) + 1


class Environment(NamedTuple):
    """What the agents act in."""

    reward: Reward
    visible: TrainingGraph  # what the backbone may see while the policy learns
    new_items: NewItems = NewItems()
    priors: PriorFit | None = None  # added to the scores that the reward reads


def make_environment(
    data: TrainingGraph, config: DPAOConfig, rng: np.random.Generator, new: NewNodeShares
) -> Environment:
    if config.reward == "paper":
        on_walks = PaperReward if config.reward_negatives == "walk" else UniformNegativesReward
        return Environment(on_walks(data, config.warm_up, rng), data)
    visible, hidden = hide_pairs(data, new, rng)
    on_held_out = RankingReward if config.reward == "ranking" else HeldOutReward
    is_new = (visible.interactions.sum(axis=0)[hidden[:, 1]] == 0) & (new.items > 0)
    new_items = NewItems(np.unique(hidden[is_new, 1]), is_new.sum() / max(len(hidden), 1))
    return Environment(on_held_out(visible, hidden, config.warm_up, rng), visible, new_items)


class PolicyLearner:
    """Needs only a model's scores at given depths, so it fits every model that has depths."""

    def __init__(
        self,
        trainer: Trainer,
        environment: Environment,
        config: DPAOConfig,
        rng: np.random.Generator,
    ) -> None:
        self._trainer, self._environment = trainer, environment
        self._config, self._rng = config, rng
        model = trainer.model
        self._data, self._device = model.data, model.embeddings.device
        self._max_depth, self._depth_sides = model.max_depth, model.depth_sides
        self._nodes = {side: model.data.schema.nodes(side) for side in SIDES}
        graph = getattr(model, "graph", None)
        reach = reach_matrix(message_graph(model.data) if graph is None else graph)
        self._next_states = [NextState(reach, model.data.schema, side, rng) for side in SIDES]
        self._blocks = round_blocks(model)
        self._states = States(config.state, model.data, reach, self._max_depth)
        self._agents: dict[str, Agent] = {}
        self._width: int | None = None  # of a state; an earlier release's checkpoint has fewer
        self._batches: list[Tensor] = []  # what is left of the backbone's epoch

    def learn(self, job: Job) -> Policy:
        """Run the rounds. Exploration falls to nothing by the last round or the deadline."""
        history: list[dict[str, float]] = []
        rounds, deadline, ended = self._config.rounds, job.deadline, False
        self._trainer.begin()
        states, snapshot = self._observe()
        if state := job.checkpoints.load("rounds"):
            history, ended = state["history"], state["ended"]
            self._restore(state)
            deadline.catch_up(history[-1]["seconds"])
            states, snapshot = self._observe()
        with progress_bar("Learning depths", rounds, unit="round", initial=len(history)) as bar:
            while not ended:
                index = len(history)
                epsilon = 1 - max(index / rounds, deadline.spent_share if index else 0)
                record, triples = self._train_agents(index, epsilon, states, snapshot)
                greedy = snapshot.greedy
                del snapshot  # it holds every layer, and the backbone's steps need the room
                self._train_backbone(triples, greedy, epsilon)
                states, snapshot = self._observe()
                history.append(record | {"seconds": deadline.elapsed})
                ended = len(history) == rounds or deadline.remaining <= 0 or self._is_idle(history)
                job.checkpoints.save("rounds", lambda: self._state() | {"history": history}, ended)
                job.reporter.row("round", history[-1], self._trainer.model)
                bar.update()
        q_weights = {
            f"{side}.{name}": value
            for side, agent in self._agents.items()
            for name, value in agent.q.state_dict().items()
        }
        return Policy(self._values(states), q_weights, history, self._is_idle(history))

    def _is_idle(self, history: list[dict[str, float]]) -> bool:
        """Whether the agents have had their chance, and neither beats one depth for its side."""
        config = self._config
        if not config.fallback or config.hop_cost or config.reward == "paper":
            return False
        advantages = [x for name, x in history[-1].items() if name.endswith("_advantage")]
        return len(history) >= _ROUNDS_TO_JUDGE and max(advantages, default=0) < _CLEAR_ADVANTAGE

    def _train_agents(
        self, index: int, epsilon: float, states: Tensor, snapshot: Snapshot
    ) -> tuple[dict[str, float], list[Triples]]:
        """One round's walks: their figures, and the triples that the backbone is to learn."""
        config = self._config

        def choose_depths(nodes: np.ndarray) -> np.ndarray:
            return explore(snapshot.greedy[nodes], epsilon, self._max_depth, self._rng)

        starts = start_pairs(
            self._data.interactions, config.walks, self._rng, self._environment.new_items
        )
        walks = [
            walk(start, config.walk_length, choose_depths, next_state, config.discount > 0)
            for start, next_state in zip(starts, self._next_states, strict=True)
        ]
        record, triples = {"round": index + 1, "epsilon": epsilon}, []
        for side, own, other in zip(SIDES, walks, walks[::-1], strict=True):
            if side not in self._agents:
                continue
            agent = self._agents[side]
            if rewarded := self._environment.reward(own, other, snapshot):
                figures = self._remember(agent, own, rewarded, snapshot.greedy)
                record |= {f"{side}_{name}": value for name, value in figures.items()}
                triples += [rewarded.triples] if rewarded.triples else []
            agent.learn(states)
            if index % config.target_interval == 0:
                agent.sync_target()
        return record, triples

    def _train_backbone(self, triples: list[Triples], greedy: np.ndarray, epsilon: float) -> None:
        config, trainer = self._config, self._trainer
        if triples:
            nodes, depths = (self._tensor(np.hstack(part)) for part in zip(*triples, strict=True))
            trainer.step_on_triples(nodes, depths)
        at_random = 1 if config.backbone_depths == "random" else epsilon
        for _ in range(config.backbone_steps):
            self._batches = self._batches or trainer.batches()
            depths = self._tensor(explore(greedy, at_random, self._max_depth, self._rng))
            trainer.step(self._batches.pop(), depths)
            if not self._batches:
                trainer.end_epoch(trainer.steps_per_epoch)
        if not config.backbone_steps:  # the round is all the epoch there is, as for KGAT's TransR
            trainer.end_epoch(1)

    def _observe(self) -> tuple[Tensor, Snapshot]:
        """The agents' states, and what the rewards read."""
        readout = self._trainer.readout(self._max_depth, self._blocks)
        with self._trainer.averaged():
            embeddings = self._trainer.model.states()
            if self._config.state != "structure":  # which needs only their number
                embeddings = embeddings.clone()
        deepest = np.full(len(embeddings), self._max_depth)
        snapshot = Snapshot(readout, deepest, self._max_depth, self._data.n_users, self._device)
        states = self._states(embeddings, snapshot)[:, : self._width]
        self._agents = self._agents or self._new_agents(states.shape[1])
        greedy = self._values(states).argmax(1) + 1
        if priors := self._environment.priors:
            assert isinstance(readout, VectorReadout)
            readout = priors.added_to(readout, greedy)
        return states, replace(snapshot, readout=readout, greedy=greedy.numpy(force=True))

    def _new_agents(self, width: int) -> dict[str, Agent]:
        def new() -> Agent:
            return Agent(width, self._max_depth, self._config, self._device)

        shared = new() if self._config.agents == "shared" else None
        return {side: shared or new() for side in self._depth_sides}

    @torch.no_grad()
    def _values(self, states: Tensor) -> Tensor:
        """Q of every node. A side without depths of its own stays at the deepest."""
        values = states.new_zeros(len(states), self._max_depth)
        values[:, -1] = 1
        for side, agent in self._agents.items():
            nodes = slice(self._nodes[side].start, self._nodes[side].stop)
            values[nodes] = torch.cat([*map(agent.q, states[nodes].split(_NODES_AT_ONCE))])
        return distributed.broadcast(values)

    def _remember(
        self, agent: Agent, walks: Walks, rewarded: Rewarded, greedy: np.ndarray
    ) -> dict[str, float]:
        """Store the rewarded steps, and sum them up for the history."""
        nodes, depths, next_nodes = (self._tensor(log[rewarded.steps]) for log in walks)
        hops = torch.arange(self._max_depth, device=self._device)
        rewards = rewarded.rewards - self._config.hop_cost * hops
        agent.memory.add(Transitions(nodes, depths, rewards, next_nodes))
        taken = depths[:, None] - 1
        # The network has not learned from these steps yet.
        preferred = self._tensor(greedy[walks.nodes[rewarded.steps]])[:, None] - 1
        gains = rewards.gather(1, preferred)[:, 0] - rewards[:, rewards.mean(0).argmax()]
        error = gains.std(correction=0).item() / len(nodes.unique()) ** 0.5
        return {
            "advantage": distributed.broadcast_value(gains.mean().item() / (error + 1e-9)),
            "rewarded_share": len(nodes) / walks.nodes[:, self._config.warm_up :].size,
            "reward": rewards.gather(1, taken).mean().item(),
            "quality": rewarded.quality.gather(1, taken).mean().item(),
            "quality_at_random": rewarded.quality.mean().item(),
        }

    def _state(self) -> State:
        return {
            "trainer": self._trainer.state(),
            "agents": {side: agent.state() for side, agent in self._agents.items()},
            "batches": self._batches,
            "walks_random": self._rng.bit_generator.state,
        }

    def _restore(self, state: State) -> None:
        self._trainer.restore(state["trainer"])
        self._width = next(iter(state["agents"].values()))["q"]["0.weight"].shape[1]
        with torch.random.fork_rng([]):  # the random state is the checkpoint's already
            self._agents = self._new_agents(self._width)
        for agent, side in {agent: side for side, agent in self._agents.items()}.items():
            agent.restore(state["agents"][side])
        self._batches, self._rng.bit_generator.state = state["batches"], state["walks_random"]

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)
