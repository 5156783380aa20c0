"""A fast path for the commonest request, ``GET /recommend?user=ID&k=N``.

FastAPI takes several times as long to read that request as the model takes to answer it, and
requests that arrive together share one pass over the items, which costs little more than one.
Anything else, and any request that gives an error or a warning, goes on to the route.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote_plus

from starlette.types import ASGIApp, Receive, Scope, Send

from kgrec_dpao.data import notes
from kgrec_dpao.errors import KgrecError
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.lists import records
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.serving.answers import Shown, answer
from kgrec_dpao.serving.requests import DEFAULT_K
from kgrec_dpao.serving.served import Service

Rows: TypeAlias = list[dict[str, Any]]
_QUERY = re.compile(rb"user=(?P<user>[^&]*)(?:&k=(?P<k>[1-9]\d?|100))?")
_K_FIRST = re.compile(rb"k=(?P<k>[1-9]\d?|100)&user=(?P<user>[^&]*)")
_BODY_HEADERS = (b"content-length", b"transfer-encoding")
MOST_AT_ONCE = 128  # this work holds up the event loop, so any more requests join the queue
# Those whom a pass has answered are soon back. To start the next without them would split the
# callers into two groups for good, and double the passes. So each is followed by a pause, which is
# this share of its time, within these seconds; no timer can give a shorter one.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 0.001, 0.004


class PlainLists:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._batcher = Batcher(partial(service.live.with_rules, ListControls(allow_unknown=True)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if asked := _plain(scope):
            served = self._service.of(user := asked[0])
            if rows := await self._batcher.list_for(served.recommender, *asked):
                app = answer("recommendations", [Shown(served, user, rows)])
        await app(scope, receive, send)


def _plain(scope: Scope) -> tuple[str, int] | None:
    """The user and k, if the request has nothing else."""
    if scope["type"] != "http" or (scope["method"], scope["path"]) != ("GET", "/recommend"):
        return None
    found = _QUERY.fullmatch(scope["query_string"]) or _K_FIRST.fullmatch(scope["query_string"])
    if not found or any(name in _BODY_HEADERS for name, _ in scope["headers"]):
        return None
    return unquote_plus(found["user"].decode("latin-1")), int(found["k"] or DEFAULT_K)


class Batcher:
    """Gathers the requests of one turn of the event loop. Only under load do any wait for more."""

    def __init__(self, controls: Callable[[], ListControls] = ListControls) -> None:
        self._controls = controls
        self._open: dict[tuple[Recommender, int], tuple[list[str], asyncio.Task[dict[str, Rows]]]]
        self._open = {}
        self._pause_end, self._last_size = 0.0, 0

    async def list_for(self, recommender: Recommender, user: str, k: int) -> Rows | None:
        """A known user's unfiltered list, or None if it must be asked for alone."""
        waiting = sum(len(users) for users, _ in self._open.values())
        if user not in recommender.ckg.users or waiting >= MOST_AT_ONCE:
            return None
        if (recommender, k) not in self._open:
            self._open[recommender, k] = [], asyncio.create_task(self._lists(recommender, k))
        users, lists = self._open[recommender, k]
        users.append(user)
        return (await asyncio.shield(lists)).get(user)

    async def _lists(self, recommender: Recommender, k: int) -> dict[str, Rows]:
        users = self._open[recommender, k][0]
        is_alone = len(users) == self._last_size == 1
        if (pause := self._pause_end - time.monotonic()) > _SHORTEST_PAUSE and not is_alone:
            await asyncio.sleep(pause)
        del self._open[recommender, k]
        start = time.monotonic()
        lists = self._scored(recommender, [*dict.fromkeys(users)], k)
        end, self._last_size = time.monotonic(), len(users)
        self._pause_end = end + min(_PAUSE_SHARE * (end - start), _LONGEST_PAUSE)
        return lists

    def _scored(self, recommender: Recommender, users: list[str], k: int) -> dict[str, Rows]:
        lists = defaultdict(list)
        # An error or a warning is about one of the users, and must reach only that one.
        with notes.recording() as noted:
            try:
                for table in recommender.recommend(users, None, k, self._controls()):
                    for row in records(table):
                        lists[row["user"]].append(row)
            except KgrecError:
                return {}
        return {} if noted.warnings else lists
