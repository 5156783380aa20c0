"""From a study as an earlier release stored it to what can be shown today."""

from typing import Any

from kgrec_dpao.caller import option
from kgrec_dpao.evaluation.significance import Outcome
from kgrec_dpao.reports.verdicts import VERDICT_VERSION
from kgrec_dpao.storage.renames import current_settings

_ONE_SEED = "With one seed, the intervals leave out"  # its caveat beneath "Sure at 95%"
_UNTOLD = {"outcome": Outcome.TOO_FEW_SEEDS.value, "sign": 0, "margin": None, "p": 1.0}
_EARLIER_RELEASE = (
    "An earlier release wrote this verdict, by rules that were less strict. Run the study's "
    "command again for a current one."
)


def with_current_names(fields: dict[str, Any]) -> dict[str, Any]:
    """A hook for JSON. Some settings of questions and trials were stored under other names."""
    names = () if "code" in fields else fields.keys() & {"settings", "values"}
    return fields | {name: current_settings(fields[name]) for name in names}


def migrated_results(results: dict[str, Any]) -> dict[str, Any]:
    """Without the scores that were fitted to their own pairs, and the claims of one seed."""
    if results.get("verdict_version") == VERDICT_VERSION or results["study"] == "tune":
        return results
    for arm in results.get("arms", ()):
        # Layer weights were fitted to the validation pairs, and only DPAO's own were checked.
        if not (arm["name"].startswith("depth-") or "readout_check" in arm):
            arm.pop("valid", None)
    if not any(_ONE_SEED in line for line in results["verdict"]):
        return results | {"verdict": [*results["verdict"], _EARLIER_RELEASE]}
    verdict = [
        "There are too few seeds to tell.",
        "An earlier release gave a verdict from one seed, although another may give another. "
        f"Run the study's command again with {option('seeds', 3)}.",
    ]
    return _untold(results) | {"verdict": verdict}


def _untold(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_untold, value)]
    if not isinstance(value, dict):
        return value
    fields = {key: _untold(x) for key, x in value.items()}
    if "sign" in fields:  # a paired test
        return fields | _UNTOLD
    if "gain_over" in fields:  # a graph's gain on one kind of items
        return fields | dict.fromkeys(("outcome", "answer"), _UNTOLD["outcome"])
    return fields
