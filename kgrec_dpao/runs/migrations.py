"""From a run as an earlier release stored it to today's form. No other code knows old forms.

To change what a run stores, raise ``RUN_FORMAT``'s version, once per release, and add a step to
``_STEPS``. tests/runs/stored has a run of each released format. The graph has its own format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgrec_dpao.aliases import SETTINGS, renamed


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


def _rename_settings(run: StoredRun) -> None:
    """Format 3 has some settings under both names. Any other old name there is a user's own."""
    for spec in filter(None, (run.record, run.record.get("graph_part"))):
        values = spec["settings"]
        copies = {old: new for old, new in SETTINGS.items() if values.get(old) == values.get(new)}
        is_older = values.keys().isdisjoint(SETTINGS.values())
        spec["settings"] = renamed(values, SETTINGS if is_older else copies)


# Each step with the last format that needs it, in the order in which they apply.
_STEPS: list[tuple[int, Callable[[StoredRun], None]]] = [
    (3, _rename_settings),
]
