"""A server's standing rules, which follow their file."""

import logging
import time
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path

from kgrec_dpao.errors import KgrecError
from kgrec_dpao.inference.controls import FOR_YOU, ListControls, Rule, read_rules
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.serving.responses import StandingRule

logger = logging.getLogger(__name__)
_SETTLED = 0.3  # seconds; a file that is being written could be read without its bans


class StandingRules:
    def __init__(self, path: Path | None = None) -> None:
        self.rules: tuple[Rule, ...] = read_rules(path) if path else ()
        self.error: str | None = None  # why they are not those of the file
        self._path, self._seen = path, tuple[float, ...]()

    def refresh(self, runs: list[Recommender]) -> None:
        """Take a changed file, unless it is gone or a run cannot apply it."""
        if self._path is None:
            return
        changed, *_ = state = *_state(self._path), *map(id, runs)
        if state == self._seen or abs(time.time() - changed) < _SETTLED:
            return
        self._seen = state
        try:
            controls = ListControls(rules=self._path)
            for run in runs:
                run.rule_book.of(controls, 1, FOR_YOU)
        except KgrecError as error:
            self.error = str(error)
            logger.warning("The earlier rules still hold. %s", error)
        else:
            self.rules, self.error = controls.standing, None

    def described(self) -> list[StandingRule]:
        now = time.time()
        return [
            {
                "name": rule.name,
                "start": _moment(rule.start),
                "end": _moment(rule.end),
                "in_force": rule.start <= now <= rule.end,
                "placements": [*rule.placements],
                "actions": rule.actions,
            }
            for rule in self.rules
        ]


def _state(path: Path) -> tuple[float, ...]:
    try:
        status = path.stat()
    except OSError:
        return (0,)
    return status.st_ctime, status.st_mtime, status.st_ino, status.st_size


def _moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if isfinite(seconds) else None
