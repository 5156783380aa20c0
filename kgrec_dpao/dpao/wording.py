"""What DPAO chose, in sentences."""

from collections.abc import Mapping
from typing import Any

_PATHS = "past items, similar users and the model's own score"


def hops(count: int) -> str:
    return f"{count} hop{'s' * (count != 1)}"


def describe_pair(pair: Mapping[str, int]) -> str:
    if pair["user"] == pair["item"]:
        return f"{hops(pair['user'])} for every user and item"
    return f"{hops(pair['user'])} for users and {pair['item']} for items"


def describe_check(check: Mapping[str, Any]) -> str:
    """A run's ``depth_check``."""
    pair = describe_pair(check["pair"])
    scores = "{learned_score:.4f} against {fixed_score:.4f} on validation".format(**check)
    if check["kept"] == "weighted":  # a run of format 3
        return f"DPAO reads {hops(check['weighted']['depth'])}, with a weight for each."
    if check["kept"] == "fixed":
        return f"DPAO reads {pair}. A depth for each one was not clearly better."
    gap = check["learned_score"] - check["fixed_score"]
    is_clear = check["margin"] is not None and gap > check["margin"]
    noise = "" if is_clear else ", which is no gain beyond noise, but takes fewer edges"
    return f"DPAO gives each node its own depth, in place of {pair} ({scores}{noise})."


def describe_readout(check: Mapping[str, Any]) -> str:
    """A run's ``readout_check``."""
    scores, kept = check["scores"], check["kept"]
    what = _PATHS if "weighs" in check else "its layers"  # the latter in a run of format 3

    def gain(kind: str, over: str) -> str:
        return f"{scores[kind] / (scores[over] or 1) - 1:+.1%}"

    if kept == "plain":
        return f"DPAO uses the model as it is: weights on {what} were not clearly better."
    if kept == "shared":
        was_tried = "; weights for each user and item were no better" * ("per-node" in scores)
        return (
            f"DPAO weighs {what}, in the same way for everyone. On validation that is "
            f"{gain('shared', 'plain')} against the model alone{was_tried}."
        )
    margin = check["margins"].get("per-node") or 0
    noise = "" if scores["per-node"] - scores["shared"] > margin else ", which is within noise"
    return (
        f"DPAO weighs {what}, differently for each user and item. On validation that is "
        f"{gain('per-node', 'plain')} against the model alone, and {gain('per-node', 'shared')} "
        f"against the same weights for everyone{noise}."
    )
