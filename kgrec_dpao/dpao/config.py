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
    reward: Literal["ranking", "held-out", "paper"] = "ranking"
    reward_negatives: Literal["walk", "uniform"] = "walk"  # of the paper's reward
    hop_cost: float = Field(0.0, ge=0, le=0.1)  # the share of the score that a hop must earn
    state: State = "structure"
    agents: Literal["dual", "shared"] = "dual"
    learn_from: Literal["all", "taken"] = "all"  # the depths of a step whose rewards Q sees
    rounds: PositiveInt = 8  # Z
    walks: PositiveInt = 384  # per round and node type, taken side by side
    walk_length: PositiveInt = 2  # κ
    warm_up: NonNegativeInt = 0  # β: a walk's first steps, which earn no reward
    discount: Share = 0.0  # γ
    q_learning_rate: PositiveFloat = 3e-3
    q_batch_size: PositiveInt = 256
    q_updates: PositiveInt = 40  # per round
    replay_size: PositiveInt = 4096
    target_interval: PositiveInt = 20  # rounds between copies to the target network
    double_dqn: bool = False
    backbone_steps: NonNegativeInt = 12  # ordinary batches per round
    backbone_depths: Literal["random", "exploring"] = "random"  # in those batches
    hide_new_nodes: bool = True  # in the rounds, as many as validation shows
    fallback: bool = True  # to a fixed pair of depths, unless the learned ones are clearly better
    selection_users: PositiveInt = 3000  # the validation users who decide that
    final_fit: bool = True
    final_exploration: float = Field(0.0, ge=0, le=1)  # its share of random depths in a step
    layer_weights: Literal["plain", "shared", "per-node"] = "per-node"  # the most that is tried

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
