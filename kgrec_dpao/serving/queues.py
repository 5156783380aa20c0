"""Requests wait their turn, so that overload gets a 503 and cannot take the server down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request

LONGEST_WAIT = 10.0  # seconds
_BULK_USERS, _BULK_BYTES = 10, 1 << 14  # more than a shop's page asks for


class Queue:
    def __init__(self, at_once: int, waiting: int) -> None:
        self._turns, self._free_places = asyncio.Semaphore(at_once), at_once + waiting

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        busy = HTTPException(503, "The server is busy; try again shortly.", {"Retry-After": "1"})
        if not self._free_places:
            raise busy
        self._free_places -= 1
        try:
            try:
                async with asyncio.timeout(LONGEST_WAIT):
                    await self._turns.acquire()
            except TimeoutError:
                raise busy from None
            try:
                yield
            finally:
                self._turns.release()
        finally:
            self._free_places += 1


class Queues:
    """Bulk requests have a queue of their own, so that no page waits behind them.

    Threads share the GIL, so more at once would only take more memory and slow ``/health``.
    """

    def __init__(self) -> None:
        self._pages, self._bulk = Queue(at_once=4, waiting=256), Queue(at_once=1, waiting=16)
        self._writes = Queue(at_once=16, waiting=1024)  # which mostly wait for the disk, together

    async def in_turn_to_write(self) -> AsyncIterator[None]:
        async with self._writes.turn():
            yield

    async def in_turn(self, request: Request) -> AsyncIterator[None]:
        """A FastAPI dependency, within which the route runs."""
        queue = self._bulk if await _is_bulk(request) else self._pages
        await check_client(request)  # which also has the server watch the connection again
        async with queue.turn():
            await check_client(request)
            yield


async def check_client(request: Request) -> None:
    """End a request whose client has left. 499 is what nginx calls that."""
    if await request.is_disconnected():
        raise HTTPException(499, "The client has left.")


async def _is_bulk(request: Request) -> bool:
    body = await request.body()
    if not body or len(body) > _BULK_BYTES:
        return bool(body)
    try:
        return len((await request.json())["users"]) > _BULK_USERS
    except (ValueError, KeyError, TypeError, RecursionError):  # the route says what is wrong
        return False
