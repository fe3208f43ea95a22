import json
import os
import signal
import threading

import apache_beam as beam
import distributed
import numpy as np
import pandas as pd
import pytest
from apache_beam.testing.util import assert_that, equal_to

from headrace_common.errors import HeadraceError
from pipeline.components.beam.pipelines import data_pipeline
from pipeline.data.tables import file_groups
from pipeline.data.tables.formats import delimited, streams
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.config.deployment import Beam
from pipeline.workspace.dask_clusters import dask_client
from tests.services.dask_cluster import dask_cluster
from tests.services.programs import free_port
from tests.serving import wait_until
from tests.support import TINY_TASK, Project, customers
from trainer_module.data.dataset import Dataset

pytestmark = pytest.mark.slow

FEATURES = """
import tensorflow_transform as tft
from scales import FACTOR


def more(columns):
    scaled = tft.scale_to_z_score(columns["visits"] * FACTOR)
    return {"above": scaled - tft.min(scaled)}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, environment):
    with dask_cluster(tmp_path_factory.mktemp("dask"), workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "features.py").write_text(FEATURES)
    (folder / "scales.py").write_text("FACTOR = 2.0")
    task = {**TINY_TASK, "derive": {"each": "spend / visits"}, "preprocessing": "features.py:more"}
    return Project(folder, customers(3000), task=task)


def outcome(project, *overrides):
    metrics = project.run(*overrides).metrics
    found = Statistics.read(
        project.output("StatisticsGen", "statistics/Split-train/FeatureStats.pb")
    )
    numbers = [
        value
        for name, c in sorted(found.columns.items())
        for value in (
            c.num_stats.mean,
            c.num_stats.std_dev,
            c.string_stats.unique,
            found.present(name),
        )
    ]
    setup = project.training()
    transformed = setup.examples.load(setup.examples.groups("test")[0]).preprocessed
    return metrics, numbers, transformed


@pytest.mark.parametrize("runner", ["FnApiRunner", "inline", "Dask"])
def test_branches_side_inputs_and_combiners_give_what_beam_itself_does(cluster, runner):
    def parity(number):
        yield beam.pvalue.TaggedOutput("odd", number) if number % 2 else number

    with data_pipeline(
        Beam(options=cluster.options if runner == "Dask" else {}), 1 if runner == "inline" else 2
    ) as pipeline:
        split = (
            pipeline
            | beam.Create(range(20))
            | beam.FlatMap(parity).with_outputs("odd", main="even")
        )
        total = split.odd | beam.CombineGlobally(sum).with_fanout(3)
        shifted = split.even | beam.Map(
            lambda n, by: (n % 3, n + by), beam.pvalue.AsSingleton(total)
        )
        assert_that(shifted | beam.CombinePerKey(max), equal_to([(0, 118), (1, 116), (2, 114)]))
        sizes = shifted | beam.GroupByKey() | beam.MapTuple(lambda key, own: len(list(own)))
        assert_that((sizes, total) | beam.Flatten(), equal_to([4, 3, 3, 100]), label="sizes")


def test_an_error_in_any_branch_fails_the_pipeline(cluster):
    with (
        pytest.raises(ZeroDivisionError),
        data_pipeline(Beam(options=cluster.options), 1) as pipeline,
    ):
        numbers = pipeline | beam.Create([0, 1])
        _ = numbers | beam.Map(lambda n: 1 / n)
        _ = numbers | beam.Map(str)


def test_trials_and_predictions_are_made_on_the_workers(cluster, project):
    project.run("root=tuned", "tune.trials=3", *cluster.overrides)
    assert {stage.name: stage.summary for stage in project.last.stages}["Tuner"].startswith(
        "3 trials"
    )
    with (
        distributed.Client(cluster.address) as client,
        distributed.get_task_stream(client) as tasks,
    ):
        settings = [word for one in ("root=tuned", *cluster.overrides) for word in ("--set", one)]
        there = project.command("predict", "data.csv", "-o", "there.csv", *settings)
    assert there.returncode == 0, there.stderr
    assert any("predict" in task["key"] for task in tasks.data)
    assert project.command("predict", "data.csv", "-o", "here.csv", *settings[:2]).returncode == 0
    pd.testing.assert_frame_equal(
        *(pd.read_csv(project.folder / f"{n}.csv") for n in ("here", "there"))
    )


def test_results_equal_the_local_run_s_although_a_worker_is_killed(cluster, project, monkeypatch):
    monkeypatch.setattr(file_groups, "_SMALL_BYTES", 0)
    monkeypatch.setattr(streams, "FIRST_BLOCK_BYTES", 2**13)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2**13)
    monkeypatch.setattr(delimited, "SECTION_BYTES", 2**14)
    here = outcome(project, "root=here")
    assert len(Dataset.of_examples(project.output("ExampleGen", "examples")).shards_of("train")) > 2

    def kill_a_busy_worker():
        with distributed.Client(cluster.address, set_as_default=False) as client:
            pids = client.run(os.getpid)
            wait_until(lambda: (project.folder / "there/artifacts/Transform").exists())
            while not (busy := [name for name, tasks in client.processing().items() if tasks]):
                pass
            killed.append(pids[busy[0]])
            os.kill(killed[0], signal.SIGKILL)

    killed = []
    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    there = outcome(project, "root=there", *cluster.overrides)
    assert killed[0] in [worker.pid for worker in cluster.workers]
    assert there[:2] == (pytest.approx(here[0], abs=1e-4), pytest.approx(here[1]))
    for name, values in here[2].items():
        np.testing.assert_allclose(there[2][name], values, atol=1e-5)


def test_a_scheduler_that_cannot_be_reached_is_exit_1_and_is_named(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    options = {
        "runner": "DaskRunner",
        "dask_client_address": address,
        "dask_connection_timeout": "1",
    }
    done = Project(tmp_path, customers(), beam={"options": options}).command("run")
    assert done.returncode == 1
    assert f"Cannot reach the Dask scheduler at {address}" in done.stderr


def by_file(file, seconds):
    options = {"dask_scheduler_file": str(file), "dask_connection_timeout": seconds}
    return dask_client(Beam(options={"runner": "DaskRunner", **options}))


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "did not appear within 0.2 s"), ("{", "no scheduler's"), ("[]", "no scheduler's")],
)
def test_a_scheduler_file_that_is_missing_or_wrong_is_named(tmp_path, content, words):
    file = tmp_path / "scheduler.json"
    if content:
        file.write_text(content)
    with pytest.raises(HeadraceError, match=f"scheduler.json: .*{words}"), by_file(file, "200ms"):
        pass


def test_a_scheduler_file_that_comes_late_is_waited_for(cluster, tmp_path):
    file = tmp_path / "scheduler.json"
    threading.Timer(0.3, file.write_text, [json.dumps({"address": cluster.address})]).start()
    with by_file(file, "60") as client:
        assert client.scheduler.address == cluster.address
