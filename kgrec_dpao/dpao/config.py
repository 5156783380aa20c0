"""DPAO's settings."""

from typing import Any, Literal

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kgrec_dpao.settings import Settings, Share

# The depth is a backbone's setting. Under DPAO it is the most that a node may take.
DPAO_RECIPES: dict[str, dict[str, Any]] = {
    "default": {"depth": 4},
    "paper": {"depth": 4, "reward": "paper", "rounds": 200, "q_updates": 10, "backbone_steps": 0},
}
# The paper's reward is earned only where two walks meet, so it needs long ones.
_PAPER_WALKS = {"walks": 10, "walk_length": 100, "discount": 0.98}


class DPAOConfig(Settings):
    reward: Literal["held-out", "paper"] = "held-out"
    rounds: PositiveInt = 48  # Z
    walks: PositiveInt = 256  # per round and node type, taken side by side
    walk_length: PositiveInt = 4  # κ
    warm_up: NonNegativeInt = 0  # β: a walk's first steps, which earn no reward
    discount: Share = 0.0  # γ
    q_learning_rate: PositiveFloat = 1e-3
    q_batch_size: PositiveInt = 128
    q_updates: PositiveInt = 20  # per round
    replay_size: PositiveInt = 10_000
    target_interval: PositiveInt = 20  # rounds between copies to the target network
    double_dqn: bool = False
    backbone_steps: NonNegativeInt = 2  # ordinary batches per round, at the exploring depths

    @model_validator(mode="before")
    @classmethod
    def _walks_suit_the_reward(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("reward") != "paper":
            return values
        values = _PAPER_WALKS | values
        length = str(values["walk_length"])
        return {"warm_up": int(length) // 2 if length.isdecimal() else 0} | values

    @field_validator("warm_up")
    @classmethod
    def _leaves_a_step(cls, warm_up: int, info: ValidationInfo) -> int:
        if warm_up >= info.data.get("walk_length", warm_up + 1):
            raise ValueError("warm_up must be below walk_length")
        return warm_up
