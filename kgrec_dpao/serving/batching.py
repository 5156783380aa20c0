"""Requests that arrive together share one pass over the items, which costs little more than one."""

import asyncio
from collections import defaultdict
from typing import Any, TypeAlias

from kgrec_dpao.data import notes
from kgrec_dpao.errors import KgrecError
from kgrec_dpao.inference.lists import records
from kgrec_dpao.inference.recommender import Recommender

Rows: TypeAlias = list[dict[str, Any]]


class Batcher:
    """Gathers the requests of one turn of the event loop, so none waits for company."""

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = recommender
        self._open: dict[int, tuple[list[str], asyncio.Task[dict[str, Rows]]]] = {}

    async def list_for(self, user: str, k: int) -> Rows | None:
        """A known user's unfiltered list, or None if it must be asked for alone."""
        if user not in self._recommender.ckg.users:
            return None
        if k not in self._open:
            self._open[k] = [], asyncio.create_task(self._lists(k))
        users, lists = self._open[k]
        users.append(user)
        return (await asyncio.shield(lists)).get(user)

    async def _lists(self, k: int) -> dict[str, Rows]:
        users, lists = self._open.pop(k)[0], defaultdict(list)
        # An error or a warning is about one of the users, and must reach only that one.
        with notes.recording() as noted:
            try:
                tables = self._recommender.recommend(list(dict.fromkeys(users)), None, k, None)
            except KgrecError:
                return {}
        if noted.warnings:
            return {}
        for table in tables:
            for row in records(table):
                lists[row["user"]].append(row)
        return lists
