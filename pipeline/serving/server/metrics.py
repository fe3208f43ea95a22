"""The Prometheus metrics. With several workers they are kept in files, and add up."""

import os
from collections.abc import Collection
from typing import Any

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector

_MOST_NAMED_FIELDS = 50


class Metrics:
    def __init__(self) -> None:
        self._registry, self._fields = prometheus.CollectorRegistry(), set[str]()
        own: dict[str, Any] = {"namespace": "headrace", "registry": self._registry}
        self.requests = prometheus.Counter("requests", "Predict requests.", ["status"], **own)
        self.seconds = prometheus.Histogram("request_seconds", "Time of a predict request.", **own)
        sizes = [4**n for n in range(7)]
        self.batch_rows = prometheus.Histogram(
            "batch_rows", "Rows in a model call.", buckets=sizes, **own
        )
        self.version = prometheus.Gauge(
            "served_version",
            "The version that serves by default.",
            multiprocess_mode="livemin",
            **own,
        )
        self.failed = prometheus.Gauge(
            "failed_versions", "Versions that do not load.", multiprocess_mode="livemax", **own
        )
        self.unseen = prometheus.Counter(
            "unseen_categories", "Values that training lacked.", ["column"], **own
        )
        self.camera_fault = prometheus.Gauge(
            "camera_fault",
            "1 while the latest images have this fault.",
            ["version", "fault"],
            multiprocess_mode="livemax",
            **own,
        )
        self.unlogged = prometheus.Counter("unlogged_rows", "Rows that the log has lost.", **own)
        self.trial_rows = prometheus.Counter(
            "trial_rows", "Rows that were meant for the candidate on trial.", ["outcome"], **own
        )
        self.candidate_loaded = prometheus.Gauge(
            "candidate_loaded",
            "1 while a candidate on trial is loaded.",
            multiprocess_mode="livemin",
            **own,
        )
        self._unknown = prometheus.Counter(
            "unknown_fields", "Requests with a field that is not taken.", ["field"], **own
        )

    def count_unknown(self, fields: Collection[str]) -> None:
        """Counts unknown fields. Callers choose the names, so only the first few get a series."""
        for field in list(fields)[:_MOST_NAMED_FIELDS]:
            name = field[:60].encode(errors="replace").decode()
            if len(self._fields) < _MOST_NAMED_FIELDS:
                self._fields.add(name)
            self._unknown.labels(name if name in self._fields else "(other)").inc()

    def text(self) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(registry := prometheus.CollectorRegistry())
        return prometheus.generate_latest(registry)
