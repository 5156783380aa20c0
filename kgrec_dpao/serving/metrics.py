"""Counts for Prometheus, in memory that forked workers share, so any of them reports for all."""

import mmap
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import datetime
from math import prod
from types import SimpleNamespace

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any other path counts as the last, so that requests cannot add to the number of series.
ROUTES = (
    *("/recommend", "/similar", "/score", "/explain", "/history"),
    *("/item", "/items", "/users", "/attributes", "/health", "/metrics", "other"),
)
_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)  # in seconds
_ROUTE_NUMBERS = {route: number for number, route in enumerate(ROUTES)}
_STATUSES, _ERROR_BYTES = 600, 2048


class Metrics:
    """Each process writes only to its own ``slot``, so no lock is needed."""

    def __init__(self, slots: int = 1) -> None:
        self.slot = 0
        self._requests = _shared(np.int64, slots, len(ROUTES), _STATUSES)
        self._buckets = _shared(np.int64, slots, len(ROUTES), len(_BOUNDS) + 1)
        self._seconds = _shared(np.float64, slots, len(ROUTES))
        self._swaps = _shared(np.int64, 2)  # taken, and refused
        self._swap_error = _shared(f"S{_ERROR_BYTES}", 1)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        route = _ROUTE_NUMBERS.get(path, -1)
        self._requests[self.slot, route, status] += 1
        self._buckets[self.slot, route, bisect_left(_BOUNDS, seconds)] += 1
        self._seconds[self.slot, route] += seconds

    def count_swap(self, error: str | None) -> None:
        self._swaps[int(error is not None)] += 1
        self.swap_error = error

    @property
    def swap_error(self) -> str | None:
        """Why the run that the path now holds is not the one being served."""
        return self._swap_error[0].decode(errors="replace") or None

    @swap_error.setter
    def swap_error(self, error: str | None) -> None:
        self._swap_error[0] = (error or "").encode(errors="replace")

    def exposition(self, run: Mapping[str, str], saved_at: datetime | None) -> bytes:
        """Prometheus's text format. ``run`` has the labels of the run that is being served."""
        families = [*self._counts(), InfoMetricFamily("kgrec_run", "The run served.", dict(run))]
        if saved_at:
            name = "kgrec_run_saved_timestamp_seconds"
            families.append(GaugeMetricFamily(name, "When it was saved.", saved_at.timestamp()))
        return generate_latest(SimpleNamespace(collect=lambda: families))

    def _counts(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "kgrec_requests", "Requests answered.", labels=["route", "status"]
        )
        totals = self._requests.sum(0)
        for route, status in zip(*totals.nonzero(), strict=True):
            requests.add_metric([ROUTES[route], str(status)], totals[route, status])
        yield requests

        durations = HistogramMetricFamily(
            "kgrec_request_duration_seconds", "Time to answer.", labels=["route"]
        )
        bounds = [*map(str, _BOUNDS), "+Inf"]
        each = zip(ROUTES, self._buckets.sum(0).cumsum(1), self._seconds.sum(0), strict=True)
        for name, counts, seconds in each:
            if counts[-1]:
                durations.add_metric([name], [*zip(bounds, counts, strict=True)], seconds)
        yield durations

        swaps = CounterMetricFamily("kgrec_swaps", "New runs found.", labels=["outcome"])
        for outcome, count in zip(("taken", "refused"), self._swaps, strict=True):
            swaps.add_metric([outcome], count)
        yield swaps


class CountingRequests:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, status, start = scope["path"], 500, time.perf_counter()

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            self._metrics.count_request(path, status, time.perf_counter() - start)


def _shared(dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
    """Zeros in an anonymous mapping, which a fork does not copy."""
    memory = mmap.mmap(-1, np.dtype(dtype).itemsize * prod(shape))
    return np.frombuffer(memory, dtype).reshape(shape)
