"""DPAO's settings."""

from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kgrec_dpao.dpao.states import State
from kgrec_dpao.settings import Settings, Share

DPAO_RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "reward": "paper",
        "state": "embedding",
        "learn_from": "taken",
        "rounds": 200,
        "q_updates": 10,
        "q_batch_size": 128,
        "q_learning_rate": 1e-3,
        "replay_size": 10_000,
        "backbone_steps": 0,
        "backbone_depths": "exploring",
        "fallback": False,
        "final_exploration": 0.0,
        "layer_weights": "plain",
        "hide_new_nodes": False,
    },
}
# The paper's reward is earned only where two walks meet, so it needs long ones.
_PAPER_WALKS = {"walks": 10, "walk_length": 100, "discount": 0.98}


class DPAOConfig(Settings):
    layer_weights: Literal["plain", "shared", "per-node"] = "per-node"
    """The most that is tried: the layers alone, or with the exact paths under one set of weights,
    or under weights for each user and item."""
    reward: Literal["ranking", "held-out", "paper"] = "ranking"
    """What a depth earns: the gain of hidden pairs in users' lists, the share of them that it
    orders correctly, or the paper's margin. ``paper`` also takes its walks and its discount."""
    reward_negatives: Literal["walk", "uniform"] = "walk"
    """Where the paper's reward finds its negatives."""
    hop_cost: float = Field(0.0, ge=0, le=0.1)
    """The share of the score that a hop must earn, in the reward and in the selection."""
    state: State = "structure"
    """What a Q-network sees of a node: its degree, neighbourhood, repeats and recency, its
    embedding as in the paper, or both."""
    agents: Literal["dual", "shared"] = "dual"
    """A Q-network for users and one for items, or one for both."""
    learn_from: Literal["all", "taken"] = "all"
    """The depths of a step whose rewards the network learns."""
    rounds: PositiveInt = 8
    """The most rounds (Z); by default no more than two for each epoch."""
    walks: PositiveInt = 384
    """Walks for each round and type of node."""
    walk_length: PositiveInt = 2
    """Steps of a walk (κ)."""
    warm_up: NonNegativeInt = 0
    """A walk's first steps, which earn no reward (β)."""
    discount: Share = 0.0
    """How much the next node's value counts (γ)."""
    q_learning_rate: PositiveFloat = 3e-3
    """The Q-networks' learning rate."""
    q_batch_size: PositiveInt = 256
    """Replayed steps in one update of a Q-network."""
    q_updates: PositiveInt = 40
    """Updates of a Q-network in each round."""
    replay_size: PositiveInt = 4096
    """The latest steps that an agent remembers."""
    target_interval: PositiveInt = 20
    """Rounds between copies to the target network."""
    double_dqn: bool = False
    """Whether the Q-network, and not its target, picks the next node's depth."""
    backbone_steps: NonNegativeInt = 12
    """Ordinary batches that the backbone trains on in each round."""
    backbone_depths: Literal["random", "exploring"] = "random"
    """The depths of those batches: random ones, or the agents' ε-greedy ones."""
    hide_new_nodes: bool = True
    """Whether the rounds hide whole users and items, so that the agents meet new nodes."""
    fallback: bool = True
    """Whether to stop early and take a fixed pair of depths, unless the learned ones do better."""
    selection_users: PositiveInt = 3000
    """The validation users who decide that."""
    final_fit: bool = True
    """Whether the backbone trains on at the chosen depths."""
    final_exploration: float = Field(0.0, ge=0, le=1)
    """The share of nodes at a random depth in each step of that fit."""

    @model_validator(mode="before")
    @classmethod
    def _walks_suit_the_reward(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("reward") != "paper":
            # A warm-up that is given alone gets a walk long enough for it.
            steps = str(values.get("warm_up", 0))
            return ({"walk_length": int(steps) + 2} if steps.isdecimal() else {}) | values
        values = _PAPER_WALKS | values
        length = str(values["walk_length"])
        return {"warm_up": int(length) // 2 if length.isdecimal() else 0} | values

    @field_validator("warm_up")
    @classmethod
    def _leaves_a_step(cls, warm_up: int, info: ValidationInfo) -> int:
        if warm_up >= info.data.get("walk_length", warm_up + 1):
            raise ValueError("warm_up must be below walk_length")
        return warm_up
