"""The run that a server answers from, and following its path to the next one."""

import logging
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from multiprocessing import Array
from pathlib import Path
from threading import Lock
from typing import Any, Self

from kgrec_dpao.caller import called_from, option
from kgrec_dpao.errors import DataError, KgrecError, UnavailableStore, needing_packages
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.ids import as_id
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.runs.folders import saved_at
from kgrec_dpao.runs.run import Run, load_run
from kgrec_dpao.scoring.approximate import RECALL_CUTOFF, ItemIndex
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, hop_weights_of
from kgrec_dpao.scoring.histories import scores_histories
from kgrec_dpao.serving.live import Follower, Live
from kgrec_dpao.serving.metrics import Metrics

logger = logging.getLogger(__name__)
_FILES = ("run.json", "*.npz", "graph/*")
_ID_LENGTH, _ERROR_BYTES = 12, 2048
_MANY_ITEMS = 300_000
_State = set[tuple[Path, int, int, int]]


@dataclass(frozen=True, eq=False)
class Served:
    """One run. A request takes it once, so a swap cannot change the run under the request."""

    run: Run
    # Of a run that was read from a folder:
    name: str | None = None
    run_id: str | None = None
    saved_at: datetime | None = None
    index: ItemIndex | None = None
    live: Live = field(default_factory=Live)
    model_in_use: Lock = field(default_factory=Lock)  # for explanations, and for layers in torch

    @classmethod
    def load(
        cls,
        folder: Path,
        device: str,
        backbone: str | None = None,
        approximate: bool = False,
        live: Live | None = None,
    ) -> Self:
        run = load_run(folder, device, backbone)
        run_id = run.state.origin.revision[:_ID_LENGTH] if run.state.origin else None
        index = run.state.recommender.build_index() if approximate else None
        served = cls(run, folder.name, run_id, saved_at(folder), index, live or Live())
        with needing_packages(f"Serving {run.record['backbone']}"), called_from("http"):
            served.warm_up()
        return served

    @property
    def recommender(self) -> Recommender:
        return self.run.state.recommender

    @cached_property
    def follower(self) -> Follower:
        since = self.saved_at.timestamp() + 1 if self.saved_at else 0  # which is cut to seconds
        return Follower(self.live, self.recommender, since)

    @property
    def history_lock(self) -> AbstractContextManager[object]:
        """Only layers in torch need one, for their caches. The rest wait for no explanation."""
        in_numpy = self.recommender.stored_fold_in or scores_histories(self.run.scorer)
        return nullcontext() if in_numpy else self.model_in_use

    def log_notices(self) -> None:
        scorer = self.run.scorer
        is_indexable = isinstance(scorer, EmbeddingScorer) and not hop_weights_of(scorer)
        if self.index:
            logger.info(
                "The index finds %.1f%% of the exact top %d, in %.1f%% of its clusters.",
                *(100 * self.index.recall, RECALL_CUTOFF, 100 * self.index.searched_share),
            )
        elif len(self.run.ckg.items) >= _MANY_ITEMS and is_indexable:
            logger.info(
                "With this many items, %s gives lists much faster.", option("approximate", True)
            )

    def warm_up(self) -> None:
        """Work out now what the first lists would wait for. A run that gives none fails here."""
        self.follower.catch_up()
        controls = self.live.with_rules(ListControls())
        list(self.recommender.recommend(self.run.ckg.users[0], None, 1, controls))
        with suppress(KgrecError):
            self.run.recommend(history=[self.run.ckg.items[0]], k=1)


class Service:
    """What the routes see: the current run, any other arms, and what outlasts them."""

    def __init__(self, served: Served, metrics: Metrics | None = None) -> None:
        self.served, self.live, self.metrics = served, served.live, metrics or Metrics()
        self.arms: dict[str, Service] = {}  # by name, where the run is another
        self._swap_error: Any = Array("c", _ERROR_BYTES, lock=False)  # which forked workers share

    def of(self, user: str | None) -> Served:
        """The run of the user's arm. A request that names nobody is in no experiment."""
        if user is None or self.live.split is None:
            return self.served
        return self.arms.get(self.live.split.arm_of(as_id(user)).name, self).served

    def followers(self) -> list[Follower]:
        return [service.served.follower for service in (self, *self.arms.values())]

    @property
    def swap_error(self) -> str | None:
        """Why the run that the path holds is not the one being served."""
        return self._swap_error.value.decode(errors="replace") or None

    @swap_error.setter
    def swap_error(self, error: str | None) -> None:
        self._swap_error.value = (error or "").encode(errors="replace")[:_ERROR_BYTES]


class WatchingService(Service):
    """Serves what a path holds: a run that is saved over, or a link that is pointed elsewhere."""

    def __init__(
        self,
        path: Path,
        device: str,
        backbone: str | None = None,
        approximate: bool = False,
        live: Live | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._path, self._options = path, (device, backbone, approximate, live or Live())
        self._seen: _State = set()  # of the last attempt, whether or not it gave a run
        while (served := self._load()) is None:
            logger.debug("%s changed while it was read.", path)
        super().__init__(served, metrics)
        self._accepted = self._seen

    def swap(self) -> bool:
        """Take the path's run if it is new and sound, and say whether it was taken."""
        if (state := _state_of(self._path)) == self._accepted:
            self._seen, self.swap_error = state, None
        if state == self._seen:
            return False
        try:
            self.served.follower.catch_up()  # so that no run is loaded while the store is down
            served = self._load()
        except UnavailableStore as error:  # which is no fault of the new run
            self._seen, self.swap_error = self._accepted, str(error)
            return False
        except Exception as error:  # whatever is wrong with the new run, the old one stays
            reason = f"Loading it raised {type(error).__name__}."  # whose text may quote a user
            self.swap_error = str(error) if isinstance(error, KgrecError) else reason
            logger.warning("Still serving %s. %s", self.served.run_id, self.swap_error)
            self.metrics.refused_swaps.inc()
            return False
        if served is None:
            self._seen = self._accepted
            return False
        self.served, self._accepted, self.swap_error = served, self._seen, None
        self.metrics.taken_swaps.inc()
        logger.info("Now serving %s (%s).", served.name, served.run_id)
        served.log_notices()
        return True

    def _load(self) -> Served | None:
        """None if the files changed meanwhile, since what was read may then be of two runs."""
        self._seen = _state_of(self._path)
        try:
            served = Served.load(self._path.resolve(), *self._options)
        except DataError:
            if _state_of(self._path) == self._seen:
                raise
            return None
        return served if _state_of(self._path) == self._seen else None


def _state_of(path: Path) -> _State:
    """What changes when a file of the run is written or replaced, or the path leads elsewhere."""
    state = set()
    with suppress(OSError, RuntimeError):  # the folder is being moved, or the link is a loop
        folder = path.resolve()
        for file in (file for pattern in _FILES for file in folder.glob(pattern)):
            status = file.stat()
            state.add((file, status.st_ino, status.st_size, status.st_mtime_ns))
    return state
