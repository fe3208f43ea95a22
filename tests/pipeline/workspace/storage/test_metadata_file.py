import shutil
import sqlite3
import tarfile
import time
from contextlib import closing

import ml_metadata
import pytest
from ml_metadata.proto.metadata_store_pb2 import (
    Artifact,
    ArtifactType,
    Context,
    ContextType,
    Event,
    Execution,
    ExecutionType,
    Value,
)

from headrace_common.errors import ConfigError
from pipeline.workspace.metadata.connection import connection_config
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from tests.files import write
from tests.support import REPOSITORY


def opened(root):
    return ml_metadata.MetadataStore(connection_config(root))


def run_stage(root, run, stage, status="ran", is_killed=False):
    """Records an execution and its output as TFX does, and stores the file unless it is killed."""
    with root.locked():
        store, texts = opened(root), {"stage": stage, "status": status}
        kind = store.put_context_type(ContextType(name="pipeline_run"))
        execution = Execution(
            type_id=store.put_execution_type(ExecutionType(name=stage)),
            custom_properties={name: Value(string_value=text) for name, text in texts.items()},
        )
        output = Artifact(type_id=store.put_artifact_type(ArtifactType(name=stage)), uri=run)
        event = Event(type=Event.OUTPUT, path={"steps": [{"key": stage}, {"index": 0}]})
        contexts = [Context(type_id=kind, name=run)]
        store.put_execution(execution, [(output, event)], contexts, True)
        time.sleep(0.002)  # Times are in milliseconds.
        if not is_killed:
            root.store_records()


def history(root):
    return {run.id: {s.name: s.status for s in run.stages.values()} for run in all_runs(root)}


def test_a_killed_machine_erases_no_run_and_loses_none(bucket):
    a, b, c = (Root(bucket.on(machine, "root")) for machine in "abc")
    run_stage(a, "a1", "ExampleGen")
    run_stage(a, "a1", "Trainer", "unfinished", is_killed=True)
    run_stage(b, "b1", "Evaluator")
    run_stage(b, "b2", "Trainer")
    assert list(history(a)) == ["a1", "b1", "b2"]
    run_stage(a, "a2", "Pusher")
    assert list(history(c)) == ["a1", "b1", "b2", "a2"]
    assert history(c)["a1"] == {"ExampleGen": "ran", "Trainer": "unfinished"}
    assert all_runs(a) == all_runs(b) == all_runs(c)

    store = opened(c)
    for context in store.get_contexts():
        outputs = store.get_artifacts_by_context(context.id)
        assert {output.uri for output in outputs} == {context.name}
        for execution in store.get_executions_by_context(context.id):
            (event,) = store.get_events_by_execution_ids([execution.id])
            assert event.artifact_id in {output.id for output in outputs}
            assert event.path.steps[0].key == execution.custom_properties["stage"].string_value
            assert store.get_execution_types_by_id([execution.type_id])[0].name == (
                event.path.steps[0].key
            )


def test_a_task_that_is_tried_again_on_another_worker_is_seen_by_the_first(bucket):
    a, b = (Root(bucket.on(machine, "root")) for machine in "ab")
    run_stage(a, "daily", "Trainer", "failed")
    run_stage(a, "daily", "Stray", is_killed=True)
    with b.locked():
        Store(b).set_state("daily", "Trainer", Execution.COMPLETE, status="ran")
        b.store_records()
    run_stage(a, "daily", "Evaluator")
    assert history(b) == {"daily": {"Trainer": "ran", "Stray": "ran", "Evaluator": "ran"}}


def test_what_another_machine_stores_during_a_stage_survives_it(bucket):
    a, b, c = (Root(bucket.on(machine, "root")) for machine in "abc")
    run_stage(a, "long", "Trainer", is_killed=True)
    run_stage(b, "short", "Trainer")
    a.store_records()
    assert list(history(c)) == ["long", "short"]


def test_a_mirror_that_was_cleared_during_a_run_erases_no_history(bucket):
    a, b = (Root(bucket.on(machine, "root")) for machine in "ab")
    run_stage(a, "first", "Trainer")
    a.metadata.unlink()
    Store(a)
    a.store_records()
    assert list(history(b)) == ["first"]


def test_every_row_of_a_released_file_is_merged_once(bucket, tmp_path):
    with tarfile.open(REPOSITORY / "tests/stored/format_1.tar.xz") as archive:
        released = tmp_path / "released.sqlite"
        released.write_bytes(archive.extractfile("./runs/model/metadata.sqlite").read())
    root = Root(bucket.on("a", "root"))
    root.path.mkdir(parents=True)
    Store(root)
    (bucket.path / "root").mkdir()
    for _ in range(2):
        shutil.copyfile(released, bucket.path / "root/metadata.sqlite")
        assert [run.status for run in all_runs(root)] == ["pushed"]
        assert row_counts(root.metadata) == row_counts(released)


def row_counts(file):
    with closing(sqlite3.connect(file)) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        return {t: database.execute(f"select count(*) from {t}").fetchone() for (t,) in tables}


def test_a_stored_file_that_cannot_be_merged_is_not_overwritten(bucket):
    root = Root(bucket.on("a", "root"))
    run_stage(root, "first", "Trainer")
    stored = write(bucket.path / "root/metadata.sqlite", "not a database" * 100)
    with pytest.raises(ConfigError, match="Cannot merge s3://bucket/root/metadata.sqlite"):
        root.store_records()
    assert stored.read_text().startswith("not a database")
