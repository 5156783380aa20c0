"""Counts for Prometheus."""

import os
from collections.abc import Mapping
from datetime import datetime
from types import SimpleNamespace

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)  # in seconds
prometheus.disable_created_metrics()


class Metrics:
    """In the client's multiprocess mode, any worker reports the totals of all."""

    def __init__(self) -> None:
        own = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "kgrec_requests", "Requests answered.", ["route", "status"], registry=own
        )
        self._seconds = prometheus.Histogram(
            "kgrec_request_duration_seconds",
            "Time to answer.",
            ["route"],
            registry=own,
            buckets=_BOUNDS,
        )
        swaps = prometheus.Counter("kgrec_swaps", "New runs found.", ["outcome"], registry=own)
        self.taken_swaps, self.refused_swaps = swaps.labels("taken"), swaps.labels("refused")
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        self._counts = MultiProcessCollector(None) if is_shared else own

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def exposition(self, run: Mapping[str, str], saved_at: datetime | None) -> bytes:
        """Prometheus's text format. ``run`` has the labels of the run that is being served."""
        families = [*self._counts.collect()]
        families.append(InfoMetricFamily("kgrec_run", "The run served.", dict(run)))
        if saved_at:
            name = "kgrec_run_saved_timestamp_seconds"
            families.append(GaugeMetricFamily(name, "When it was saved.", saved_at.timestamp()))
        return prometheus.generate_latest(SimpleNamespace(collect=lambda: families))
