"""The taxi example through Beam's portable job service, with workers in a third process."""

import os
import sys
from contextlib import closing

import pytest

from pipeline.data.validation.statistics import Statistics
from pipeline.project.starter import write_taxi_example
from tests.services.programs import Server, free_port
from tests.support import Project

pytestmark = pytest.mark.slow


def test_statistics_and_metrics_equal_the_local_run_s(tmp_path, monkeypatch):
    # The pool starts each worker as plain `python`.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    project = Project(tmp_path)
    project.path = write_taxi_example(tmp_path / "taxi.yaml")

    def outcome(*overrides):
        metrics = project.run("train.steps=200", *overrides).metrics
        found = Statistics.read(
            project.output("StatisticsGen", "statistics/Split-train/FeatureStats.pb")
        )
        numbers = {
            name: (c.num_stats.mean, c.num_stats.std_dev, c.string_stats.unique)
            for name, c in found.columns.items()
        }
        return (
            metrics,
            found.rows,
            [value for name in sorted(numbers) for value in (*numbers[name], found.present(name))],
        )

    job_port, pool_port = free_port(), free_port()
    service = [sys.executable, "-m", "apache_beam.runners.portability.local_job_service_main"]
    pool = [
        sys.executable,
        "-m",
        "apache_beam.runners.worker.worker_pool_main",
        f"--service_port={pool_port}",
    ]
    options = {
        "runner": "PortableRunner",
        "job_endpoint": f"127.0.0.1:{job_port}",
        "environment_type": "EXTERNAL",
        "environment_config": f"127.0.0.1:{pool_port}",
        "sdk_location": "container",
    }
    with (
        closing(Server([*service, f"--port={job_port}"], job_port, tmp_path)),
        closing(Server(pool, pool_port, tmp_path)),
    ):
        on_cluster = outcome(
            "root=cluster", *(f"beam.options.{name}={value}" for name, value in options.items())
        )
    assert (tmp_path / f"server-{job_port}.log").read_text().count("Completed job") == 4
    metrics, rows, statistics = outcome()
    assert on_cluster == (pytest.approx(metrics, abs=0.005), rows, pytest.approx(statistics))
