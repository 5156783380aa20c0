"""The scores of a run that has taken in its held-out events, and so cannot be tested on them.

What was measured before stays in its record, as an estimate of how good it is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.metrics import cutoff_of
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.runs.record import RunRecord, with_metrics

ESTIMATED_CUTOFFS = (5, 10, 20, 50)
HELD_OUT_NOTICE = (
    "This run has not learned its held-out events, so its lists may offer items that users "
    "already have; train with --final for a run to ship."
)


def holds_out(ckg: CKG) -> bool:
    """Whether the graph has any event in its validation or its test part."""
    _, valid, test = ckg.events or (ckg.train, ckg.valid, ckg.test)
    return len(valid) + len(test) > 0


def built_fingerprint(record: RunRecord, ckg: CKG) -> str:
    """That of the run's graph ``ckg`` before it took in or lost any event."""
    return record.get("built_fingerprint") or ckg.fingerprint


def with_estimates(record: RunRecord, ckg: CKG, results: Mapping[str, Any]) -> RunRecord:
    """A copy of ``record`` that keeps ``Run.evaluate``'s results on the split graph ``ckg``."""
    kept = with_metrics(record, results)
    return {**kept, "estimates": dict(results), "built_fingerprint": built_fingerprint(record, ckg)}


def estimates_at(estimates: Mapping[str, Any], ks: Sequence[int]) -> dict[str, Any]:
    """The kept results at the cutoffs ``ks``, marked as ``estimated``."""
    measured = sorted({cutoff_of(name) for part in ("valid", "test") for name in estimates[part]})
    if measured and not set(ks) <= set(measured):
        raise UsageError(
            "This run has taken in its held-out events, and keeps estimates only for k = "
            f"{', '.join(map(str, measured))}; ask for those, or score it on later events with "
            "--interactions."
        )

    def asked(scores: Mapping[str, float]) -> dict[str, float]:
        return {name: x for name, x in scores.items() if name == "users" or cutoff_of(name) in ks}

    results = {**estimates, "valid": asked(estimates["valid"]), "test": asked(estimates["test"])}
    if "groups" in estimates:
        results["groups"] = {name: asked(group) for name, group in estimates["groups"].items()}
    return results | {"estimated": True}
