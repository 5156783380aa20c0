"""From a run as an earlier release stored it to today's form. No other code knows old forms.

To change what a run stores, raise ``RUN_FORMAT``'s version, once per release, and add a step to
``_STEPS``. tests/runs/stored has a run of each released format. The graph has its own format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgrec_dpao.auto.logs import SECOND_STAGE
from kgrec_dpao.scoring.base import prefixed, unprefixed
from kgrec_dpao.storage.renames import SETTINGS, current_settings, current_weights

_NOMINATORS = {"random_walks": "rp3beta", "trending": "trending", "buy_again": "buy-again"}


@dataclass
class StoredRun:
    """A run's files, read but not yet checked. A step changes them in place."""

    record: dict[str, Any]
    scorer_kind: str
    scorer_arrays: dict[str, np.ndarray]
    arrays: dict[str, np.ndarray]


def migrate(run: StoredRun, version: int) -> None:
    for last_version, step in _STEPS:
        if version <= last_version:
            step(run)


def migrated_request(request: dict[str, Any], has_rounds: bool) -> dict[str, Any]:
    """That of an unfinished run of format 1, whose ``auto`` decided on DPAO by itself."""
    backbone, settings = request["backbone"].lower(), request["settings"]
    is_own = request.get("code") or ":" in backbone
    return (
        {"final": False}
        | {key: x for key, x in request.items() if key != "code" or x}
        | {
            "dpao": has_rounds if backbone == "auto" else request["dpao"],
            "settings": settings if is_own else current_settings(settings),
        }
    )


def _rename_settings(run: StoredRun) -> None:
    """Format 3 has some settings under both names. Any other old name there is a user's own."""
    for spec in filter(None, (run.record, run.record.get("graph_part"))):
        values = spec["settings"]
        copies = {old: new for old, new in SETTINGS.items() if values.get(old) == values.get(new)}
        is_older = values.keys().isdisjoint(SETTINGS.values())
        spec["settings"] = current_settings(values, SETTINGS if is_older else copies)


def _rename_weights(run: StoredRun) -> None:
    if run.record.get("graph_part", run.record)["backbone"] == "kgin":
        run.arrays = current_weights(run.arrays, "backbone.")


def _name_parts(run: StoredRun) -> None:
    """``auto`` had a place for each of its two models, and always led with their blend."""
    record, arrays = run.record, run.scorer_arrays
    if "graph_part" not in record:
        return
    blend = unprefixed("blend.", arrays) if run.scorer_kind == "reranking" else arrays
    others = dict(arrays["others"].tolist()) if "others" in arrays else {}
    graph_kind = "sequence" if "graph.transition" in blend else "embeddings"
    kinds = {"closed_form": str(blend["kind"]), "graph": graph_kind, **others}
    run.scorer_arrays = {
        **{
            name: x
            for name, x in arrays.items()
            if name.startswith(("trees", "repeats", "content."))
        },
        **{"items": blend["items"], "blend": blend["blend"], "lead": np.array("blend")},
        "parts": np.array([*kinds.items()]),
        **prefixed("parts.closed_form.", unprefixed("linear.", blend)),
        **prefixed("parts.graph.", unprefixed("graph.", blend)),
        **prefixed("parts.", unprefixed("others.", arrays)),
    }
    usual = {
        name: {"backbone": _NOMINATORS[name], "dpao": False, "settings": {}} for name in others
    }
    parts = {role: record.pop(f"{role}_part") for role in ("closed_form", "graph")}
    record["parts"] = parts | usual | record.pop("other_parts", {})

    valid, stage = record["blend"]["valid"], record.get("second_stage", {})
    scores = {part["backbone"]: valid[role] for role, part in parts.items()} | {
        "blend": valid["chosen"]
    }
    scores |= {SECOND_STAGE: stage["score"]} if stage else {}
    record["selection"] = {
        "metric": record["blend"]["metric"],
        "chosen": SECOND_STAGE if stage.get("kept") else "blend",
        "choices": [{"name": name, "score": x, "is_rule": False} for name, x in scores.items()],
    }


def _settle_no_ties(run: StoredRun) -> None:
    if run.scorer_kind == "reranking":
        run.scorer_arrays["tie"] = np.array(0.0)


def _drop_fitted_scores(run: StoredRun) -> None:
    """DPAO fitted its layer weights to all validation pairs, and was then scored on them.

    Only the monitored metric was also cross-validated. Such a run recorded its ``optimism``.
    """
    record, check = run.record, run.record.get("readout_check", {})
    if "optimism" in check:
        monitor = record["settings"].get("monitor", "ndcg@20")
        for scores in filter(None, (record["metrics"], record.get("estimates"))):
            scores["valid"] = {monitor: check["scores"][check["kept"]]}
        record["fitted_to_valid"] = True


# Each step with the last format that needs it, in the order in which they apply.
_STEPS: list[tuple[int, Callable[[StoredRun], None]]] = [
    (3, _rename_settings),
    (3, _rename_weights),
    (3, _name_parts),
    (3, _settle_no_ties),
    (4, _drop_fitted_scores),  # such a run may have been saved again since
]
