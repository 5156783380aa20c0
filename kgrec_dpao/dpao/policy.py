"""The DPAO loop (Algorithm 3): both agents learn while the backbone trains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.agent import Agent, Transitions
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.next_state import NextState, reach_matrix
from kgrec_dpao.dpao.rewards import HeldOutReward, PaperReward, Reward, Rewarded, Snapshot
from kgrec_dpao.dpao.walks import Walks, explore, start_pairs, walk
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.trainer import Trainer

SIDES = ("user", "item")
_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Policy:
    depths: Tensor  # for each user, then each item
    q_weights: dict[str, Tensor]
    history: list[dict[str, float]]  # a row per round


def prepare_reward(
    data: TrainingGraph, config: DPAOConfig, rng: np.random.Generator
) -> tuple[Reward, TrainingGraph]:
    """The reward, and the data that the backbone may see while the policy learns."""
    if config.reward == "paper":
        return PaperReward(data, config.warm_up, rng), data
    pairs = rng.permutation(data.pairs)
    held = rng.random(len(pairs)) < _HELD_OUT_SHARE
    held[np.unique(pairs[:, 0], return_index=True)[1]] = False  # every user keeps a pair
    rest = replace(data, pairs=pairs[~held])
    return HeldOutReward(rest, pairs[held], config.warm_up, rng), rest


class PolicyLearner:
    """Needs only a backbone's layers and its pooling rule, so it fits every layered model."""

    def __init__(
        self, trainer: Trainer, reward: Reward, config: DPAOConfig, rng: np.random.Generator
    ) -> None:
        self._trainer, self._reward, self._config, self._rng = trainer, reward, config, rng
        model = trainer.model
        self._data, self._device = model.data, model.embeddings.device
        self._max_depth: int = model.config.depth
        self._nodes, reach = (
            (model.data.user_nodes, model.data.item_nodes),
            reach_matrix(model.graph),
        )
        self._next_states = [NextState(reach, nodes, rng) for nodes in self._nodes]
        self.agents = [
            Agent(model.config.dim, self._max_depth, config, self._device) for _ in SIDES
        ]
        self._batches = self._endless_batches()

    def learn(self, deadline: Deadline) -> Policy:
        """Run the rounds. Exploration falls to nothing by the last round or the deadline."""
        history, rounds = [], self._config.rounds
        with progress_bar("Learning depths", rounds, unit="round") as bar:
            for index in range(rounds):
                epsilon = 1 - max(index / rounds, deadline.spent_share if index else 0)
                history.append(self._round(index, epsilon) | {"seconds": deadline.elapsed})
                bar.update()
                if deadline.remaining <= 0:
                    break
        with self._trainer.averaged():
            depths = self._greedy_depths(self._trainer.model.embeddings)
        q_weights = {
            f"{side}.{name}": value
            for side, agent in zip(SIDES, self.agents, strict=True)
            for name, value in agent.q.state_dict().items()
        }
        return Policy(depths, q_weights, history)

    def _round(self, index: int, epsilon: float) -> dict[str, float]:
        config, trainer = self._config, self._trainer
        states, snapshot = self._snapshot()

        def choose_depths(nodes: np.ndarray | slice) -> np.ndarray:
            return explore(snapshot.greedy[nodes], epsilon, self._max_depth, self._rng)

        starts = start_pairs(self._data.interactions, config.walks, self._rng)
        walks = [
            walk(start, config.walk_length, choose_depths, next_state)
            for start, next_state in zip(starts, self._next_states, strict=True)
        ]
        record, triples = {"round": index + 1, "epsilon": epsilon}, []
        for side, agent, own, other in zip(SIDES, self.agents, walks, walks[::-1], strict=True):
            if rewarded := self._reward(own, other, snapshot):
                figures = self._remember(agent, own, rewarded)
                record |= {f"{side}_{name}": value for name, value in figures.items()}
                triples += [rewarded.triples] if rewarded.triples else []
            agent.learn(states)
            if index % config.target_interval == 0:
                agent.sync_target()

        if triples:
            nodes, depths = (self._tensor(np.hstack(part)) for part in zip(*triples, strict=True))
            trainer.step_on_triples(nodes, depths)
        for batch in islice(self._batches, config.backbone_steps):
            trainer.step(batch, self._tensor(choose_depths(slice(None))))
        return record

    def _snapshot(self) -> tuple[Tensor, Snapshot]:
        """The agents' states, which are layer 0, and what the rewards read."""
        layers = self._trainer.all_layers(self._max_depth)

        def vectors(nodes: np.ndarray, depths: np.ndarray) -> Tensor:
            rows = self._tensor(nodes)
            return self._trainer.vectors([layer[rows] for layer in layers], self._tensor(depths))

        greedy = self._greedy_depths(layers[0]).numpy(force=True)
        return layers[0], Snapshot(vectors, greedy, self._max_depth)

    def _greedy_depths(self, states: Tensor) -> Tensor:
        sides = zip(self.agents, self._nodes, strict=True)
        return torch.cat([agent.greedy_depths(states[n.start : n.stop]) for agent, n in sides])

    def _remember(self, agent: Agent, walks: Walks, rewarded: Rewarded) -> dict[str, float]:
        """Store the rewarded steps, and sum them up for the history."""
        nodes, depths, next_nodes = (self._tensor(log[rewarded.steps]) for log in walks)
        rewards, quality = (
            values.gather(1, depths[:, None] - 1).squeeze(1)
            for values in (rewarded.rewards, rewarded.quality)
        )
        agent.memory.add(Transitions(nodes, depths, rewards, next_nodes))
        return {
            "rewarded_share": len(nodes) / walks.nodes[:, self._config.warm_up :].size,
            "reward": rewards.mean().item(),
            "quality": quality.mean().item(),
            "quality_at_random": rewarded.quality.mean().item(),
        }

    def _endless_batches(self) -> Iterator[Tensor]:
        while True:
            batches = self._trainer.batches()
            yield from batches
            self._trainer.end_epoch(len(batches))

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)
