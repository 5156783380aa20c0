"""What DPAO chose, in sentences."""

from collections.abc import Mapping
from typing import Any


def describe_check(check: Mapping[str, Any]) -> str:
    """A run's ``depth_check``."""
    pair = "depth {user} for users and {item} for items".format(**check["pair"])
    scores = "{learned_score:.4f} against {fixed_score:.4f} on validation".format(**check)
    if check["kept"] == "weighted":
        return (
            "DPAO trains at depth {depth}, because with a weight for each hop that does clearly "
            "better than {pair} ({score:.4f} against {fixed:.4f} on validation)."
        ).format(**check["weighted"], pair=pair, fixed=check["fixed_score"])
    if check["kept"] == "fixed":
        return f"DPAO fell back to {pair}: a depth for each node was not clearly better ({scores})."
    gap = check["learned_score"] - check["fixed_score"]
    is_clear = check["margin"] is not None and gap > check["margin"]
    noise = "" if is_clear else ", which is no gain beyond noise"
    return f"DPAO kept a depth for each node over the best fixed pair, {pair} ({scores}{noise})."


def describe_readout(check: Mapping[str, Any]) -> str:
    """A run's ``readout_check``."""
    scores = {kind: f"{score:.4f}" for kind, score in check["scores"].items()}
    if check["kept"] == "per-node":
        return (
            "DPAO gives each user and item its own weights for its embedding and its hops "
            f"({scores['per-node']} on validation, against {scores['shared']} with the same "
            f"weights for all and {scores['plain']} without weights)."
        )
    others = f" and {scores['per-node']} with weights for each node" if "per-node" in scores else ""
    if check["kept"] == "shared":
        return (
            "DPAO weighs the layers in one way for all users and in another for all items "
            f"({scores['shared']} on validation, against {scores['plain']} without "
            f"weights{others})."
        )
    return (
        "DPAO leaves the layers unweighted, as weights were not clearly better "
        f"({scores['plain']} on validation, against {scores['shared']} with the same weights for "
        f"all{others})."
    )
