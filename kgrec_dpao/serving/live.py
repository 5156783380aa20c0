"""A server's link to its store: it writes events, follows items, and logs what it shows."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, TypeVar

from kgrec_dpao.caller import called_from, option
from kgrec_dpao.data import notes
from kgrec_dpao.errors import UnavailableStore
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.live.arms import Split
from kgrec_dpao.live.events import last_taken
from kgrec_dpao.live.histories import LiveHistories
from kgrec_dpao.live.items import catalogue_values
from kgrec_dpao.live.store import MOST_EVENTS, Row, Store, is_storable
from kgrec_dpao.serving.standing import StandingRules

logger = logging.getLogger(__name__)
_TICK, _TICKS_TO_PRUNE = 0.2, 25  # seconds between looks at the store
_MOST_UNLOGGED = 100_000  # answers that wait for a store that is down
Found = TypeVar("Found")


class Live:
    """What all runs of a server share. Without a store, they answer as they were saved."""

    def __init__(
        self, store: Store | None = None, rules: Path | None = None, split: Split | None = None
    ) -> None:
        self.store, self.split, self.standing = store, split, StandingRules(rules)
        self.error: str | None = None  # why the store did not answer, until it does
        self.experiment = split.name if split else None
        self._unlogged: deque[Row] = deque(maxlen=_MOST_UNLOGGED)
        self._unwritten: deque[tuple[list[Row], Future[list[bool]]]] = deque()
        self._writing, self._is_full = Lock(), False
        self._writer = ThreadPoolExecutor(1)  # its thread starts with the first event, after a fork
        if store and hasattr(os, "register_at_fork"):  # no connection survives a fork
            os.register_at_fork(before=store.close)

    def with_rules(self, controls: ListControls) -> ListControls:
        shown: Any = self if self.store else None
        return replace(controls, rules=self.standing.rules, shown=shown)

    def get(self, user: str) -> Counter[str] | None:
        """As ``ListControls.shown``."""
        return self.read(lambda store: store.shown_to(user)) if is_storable(user) else None

    def read(self, query: Callable[[Store], Found]) -> Found | None:
        """While the store is down, lists go on without it, and none waits for it."""
        try:
            if self.store and not self.error:
                return query(self.store)
        except UnavailableStore as error:
            self._note(str(error))
        notes.warn("The store does not answer, so this list knows no live events.")
        return None

    def writable(self) -> Store:
        if self.store is None or not self.store.is_writable:
            with called_from("shell"):
                raise UnavailableStore(f"Start the server with a writable {option('store')}.")
        return self.store

    def add_events(self, rows: list[Row]) -> Future[list[bool]]:
        """Done when they are on the disk. Requests that wait together share one commit."""
        store, ticket = self.writable(), Future[list[bool]]()
        if self._is_full:
            raise UnavailableStore(f"{MOST_EVENTS:,} events wait in the store; run kgrec update.")
        ticket.set_running_or_notify_cancel()  # so that no request's end can cancel a commit
        self._unwritten.append((rows, ticket))
        self._writer.submit(self._write, store)
        return ticket

    def _write(self, store: Store) -> None:
        with self._writing:
            batch = _drained(self._unwritten)
            together = [row for own, _ in batch for row in own]
            try:
                marks = iter(store.add_events(together) if together else [])
            except Exception as error:
                for _, ticket in batch:
                    ticket.set_exception(error)
                return
        for own, ticket in batch:
            ticket.set_result([next(marks) for _ in own])

    def log(self, shown: Row) -> None:
        """The store gets it within a tick."""
        if self.store and self.store.is_writable and is_storable(shown["user_id"] or "nobody"):
            self._unlogged.append(shown | {"experiment": self.experiment, "arrived": time.time()})

    @contextmanager
    def following(self, runs: Callable[[], list["Follower"]]) -> Iterator[None]:
        """Keep the runs up to date, from before the block's start to its end."""

        def follow(ticks: int = 0) -> None:
            while not ended.wait(_TICK):
                self._tick(runs(), ticks := ticks + 1)
            self._tick([], 1)

        ended, thread = Event(), Thread(target=follow, daemon=True)
        self._tick(runs(), 1)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _tick(self, runs: list["Follower"], count: int) -> None:
        if runs:
            self.standing.refresh([run.recommender for run in runs])
        if (store := self.store) is None:
            return
        try:
            for run in runs:
                run.catch_up()
            if self.error:  # what failed may be this table alone, as while it is rewritten
                store.events_of([], 0)
            self._note(None)
        except UnavailableStore as error:
            return self._note(str(error))
        rows = _drained(self._unlogged)
        try:
            if rows:
                with self._writing:
                    store.add_shown(rows)
                rows = []
            if store.is_writable and count % _TICKS_TO_PRUNE == 0:
                taken = min(run.taken for run in runs)
                with self._writing:
                    store.prune(taken)
                self._is_full = store.last("events") - taken >= MOST_EVENTS
        except UnavailableStore:  # as while ``forget`` rewrites it; lists can still read
            self._unlogged.extendleft(reversed(rows))

    def _note(self, error: str | None) -> None:
        if bool(error) != bool(self.error):
            logger.warning(error or "The store answers again.")
        self.error = error


class Follower:
    """Gives one run's lists the events and the changes to items that it has not read."""

    def __init__(self, live: Live, recommender: Recommender, saved_at: float) -> None:
        ckg, store = recommender.ckg, live.store
        self._store, self.recommender, self._refreshing = store, recommender, Lock()
        self.histories = LiveHistories(ckg, recommender.audiences.events, saved_at)
        name = store.name if store else ""
        self.taken, self._seen = (last_taken(ckg, name, kind) for kind in ("events", "items"))
        if store is None:
            return
        is_news = store.is_writable and not store.forgotten().includes(ckg.forgotten)
        if is_news and store.keep_out(ckg.forgotten):  # a forget that could not see this store
            store.rewrite()
        self.catch_up()
        recommender.recent = partial(_recent, live, self.histories, self.taken)
        recommender.recent_users = partial(_recent_users, live, self.taken)

    def catch_up(self) -> None:
        with self._refreshing:
            if self._store and (rows := self._store.items(self._seen)):
                self.recommender.refresh(catalogue_values(self.recommender.ckg, rows))
                self._seen = rows[-1].number


def _recent(
    live: Live, histories: LiveHistories, after: int, users: list[str]
) -> dict[str, Events]:
    ids = [*filter(is_storable, users)]
    return histories.of(live.read(lambda store: store.events_of(ids, after)) or ())


def _recent_users(live: Live, after: int, items: list[str]) -> list[str]:
    return live.read(lambda store: store.users_with([*filter(is_storable, items)], after)) or []


def _drained(waiting: deque[Found]) -> list[Found]:
    return [waiting.popleft() for _ in range(len(waiting))]
