import io
import json
import shutil
import signal

import numpy as np
import pytest
from google.protobuf import text_format
from pyarrow import fs
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from headrace_common.locations import resolved
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror, objects
from tests.files import write
from tests.services.programs import upload
from tests.serving import wait_until
from tests.support import REPOSITORY, TINY_TRAIN, Project, customers

pytestmark = pytest.mark.slow

PROBE = {
    "type": f"{REPOSITORY}/tests/trainer_module/training/probe_task.py:ProbeTask",
    "noise": 0.1,
}
DATA = {"path": "s3://bucket/days/{SPAN}/*.csv", "window": 2, "label": "churn"}


def keys(s3, prefix):
    found = s3.files.get_file_info(fs.FileSelector(prefix, allow_not_found=True, recursive=True))
    return {entry.path.removeprefix(f"{prefix}/"): entry for entry in found if entry.is_file}


@pytest.fixture(scope="module")
def project(s3, tmp_path_factory):
    for day in (1, 2, 3):
        upload(s3.files, f"bucket/days/{day}/rows.csv", customers(seed=day))
    train = {**TINY_TRAIN, "steps": 300, "checkpoint_every": 50, "export": "last"}
    settings = {"data": DATA, "task": PROBE, "train": train, "gate": {"floors": {"hits": 0.6}}}
    return Project(tmp_path_factory.mktemp("s3"), root="s3://bucket/root", **settings)


def on_a_new_machine(project, machine, *arguments, **options):
    environment = {"HEADRACE_CACHE": str(project.folder / machine), **options.pop("env", {})}
    return project.command(*arguments, env=environment, **options)


def test_a_new_machine_resumes_through_an_outage_and_ends_as_an_unbroken_run(project, s3):
    stopped = {"PROBE_SIGNAL": "SIGTERM@120"}
    assert on_a_new_machine(project, "first", "run", env=stopped).returncode == 128 + signal.SIGTERM
    assert not list(project.folder.glob("first/*/s3/bucket/days/1"))  # Outside the window.

    pause = project.folder / "pause"
    pause.touch()
    with on_a_new_machine(
        project, "second", "run", "--json", env={"PROBE_PAUSE": f"{pause}@200"}, start_only=True
    ) as run:
        try:
            wait_until(
                lambda: (
                    "step-00000150/state.json" in keys(s3, "bucket/root/training/001/checkpoints")
                ),
                300,
            )
            s3.is_down = True
            wait_until(lambda: s3.dropped > 6)
            pause.unlink()
            wait_until(
                lambda: list(
                    project.folder.glob("second/*/s3/bucket/root/training/001/result.json")
                )
            )
            assert not keys(s3, "bucket/root/serving")
        finally:
            s3.is_down = False
            pause.unlink(missing_ok=True)
        printed, progress = run.communicate()
    assert run.returncode == 0, progress
    assert "Resumed from step 120" in progress
    assert "Training goes on" in progress
    result = json.loads(printed)
    assert result["model_dir"] == "s3://bucket/root/serving/1"
    assert [stage["status"] for stage in result["stages"][:5]] == ["cached"] * 5
    assert "step-00000300/state.json" in keys(s3, "bucket/root/training/001/checkpoints")
    pushed = keys(s3, "bucket/root/serving/1")
    assert pushed["saved_model.pb"].mtime == max(entry.mtime for entry in pushed.values())

    unbroken = project.run(f"root={project.folder}/local", through="Trainer").model_dir
    with s3.files.open_input_file(
        "bucket/root/serving/1/assets.extra/checkpoint/arrays.npz"
    ) as file:
        ours, theirs = np.load(file), np.load(unbroken / "assets.extra/checkpoint/arrays.npz")
        assert all((ours[name] == theirs[name]).all() for name in theirs)


def test_another_gates_against_the_live_model_and_a_cut_off_push_does_not_count(project, s3):
    upload(s3.files, "bucket/days/4/rows.csv", customers(seed=4))
    upload(s3.files, "bucket/root/serving/2/variables/left-over", customers(1))
    done = on_a_new_machine(project, "third", "run", "--json", "--set", "gate.tolerance=0.2")
    assert done.returncode == 0, done.stderr
    assert "Read 1 of 2 files" in done.stderr
    assert "the live model's" in json.loads(done.stdout)["reasons"][1]
    assert "variables/left-over" not in keys(s3, "bucket/root/serving/2")

    assert on_a_new_machine(project, "fourth", "rollback").returncode == 0
    runs = json.loads(on_a_new_machine(project, "fifth", "runs", "--json").stdout)
    assert [run["status"] for run in runs] == ["interrupted", "pushed", "pushed"]
    traced = json.loads(on_a_new_machine(project, "fifth", "lineage", "--json").stdout)
    assert [file["path"] for file in traced["inputs"]] == [
        f"s3://bucket/days/{n}/rows.csv" for n in (2, 3)
    ]
    assert on_a_new_machine(project, "sixth", "gc", "--keep-versions", 1).returncode == 0
    assert {key[0] for key in keys(s3, "bucket/root/serving") if key[0].isdigit()} == {"3"}
    with s3.files.open_input_stream("bucket/root/serving/headrace-models.config") as stored:
        (served,) = text_format.Parse(stored.read(), ModelServerConfig()).model_config_list.config
    assert (served.name, served.model_version_policy.specific.versions) == ("model", [3])


def test_an_output_folder_joins_the_objects_that_are_there(s3):
    upload(s3.files, "bucket/out/theirs.csv", customers(1))
    folder = write(resolved("s3://bucket/out/masks/1.png")).parents[1]
    mirror.store(folder)
    assert set(keys(s3, "bucket/out")) == {"masks/1.png", "theirs.csv"}
    mirror.remove(folder)
    assert set(keys(s3, "bucket/out")) == {"theirs.csv"}


def test_a_cleared_mirror_and_a_killed_machine_lose_nothing(s3, tmp_path, monkeypatch):
    upload(s3.files, "bucket/rows.csv", customers())
    data = {"path": "s3://bucket/rows.csv", "label": "churn"}
    train = {**TINY_TRAIN, "checkpoint_every": 20, "keep_checkpoints": 2, "export": "last"}
    gate = {"floors": {"hits": 0.1}, "tolerance": 0.9}
    project = Project(
        tmp_path, root="s3://bucket/two", data=data, task=PROBE, train=train, gate=gate
    )
    checkpoints, pause = "bucket/two/training/001/checkpoints", write(tmp_path / "pause")

    # Machine C's mirror is cleared while it trains.
    paused = {"PROBE_PAUSE": f"{pause}@40"}
    with on_a_new_machine(project, "c", "run", env=paused, start_only=True) as run:
        try:
            wait_until(lambda: "step-00000020/state.json" in keys(s3, checkpoints), 300)
            stored = set(keys(s3, checkpoints))
            shutil.rmtree((tmp_path / "c").rename(tmp_path / "cleared"))
        finally:
            pause.unlink()
        assert "was cleared during training" in run.communicate()[1]
    assert set(keys(s3, checkpoints)) >= stored

    # Machine A is killed in a stage, B runs twice, and A runs again.
    killed = on_a_new_machine(project, "a", "run", env={"PROBE_SIGNAL": "SIGKILL@40"})
    assert killed.returncode == -signal.SIGKILL
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "b"))
    of_b = [project.run(f"train.seed={seed}") for seed in (0, 1)]
    assert [result.version for result in of_b] == [1, 2]
    assert "step-00000000/state.json" not in keys(s3, checkpoints)  # It was pruned.
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "a"))
    project.run("train.seed=1", through="ExampleGen")
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "d"))
    runs = all_runs(Root(resolved("s3://bucket/two")))
    assert [run.status for run in runs[1:]] == ["interrupted", "pushed", "pushed", "done"]
    assert runs[1].last.name == "Trainer"  # Only machine A knew that it had begun.

    upload(s3.files, "bucket/two/training/cats/1.csv", customers(1))
    removed = json.loads(on_a_new_machine(project, "a", "gc", "--keep-runs=1", "--json").stdout)
    assert "s3://bucket/two/training/001" in removed["removed"]
    assert {key.split("/")[0] for key in keys(s3, "bucket/two/training")} == {"002", "cats"}
    models = {key.split("/")[0] for key in keys(s3, "bucket/two/artifacts/Trainer")}
    assert models == {runs[3].stages["Trainer"].folder.name}


def test_wrong_keys_are_named_at_once(project):
    done = on_a_new_machine(project, "seventh", "check", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert done.returncode == 1
    assert done.stderr.startswith("Cannot use s3://bucket/root")


def test_keys_that_change_within_a_process_take_effect(s3, monkeypatch):
    upload(s3.files, "bucket/keys/rows.csv", customers(1))
    folder = resolved("s3://bucket/keys")
    assert list(objects.remote_files(folder)) == [folder / "rows.csv"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(objects.StorageError, match="Cannot use s3://bucket/keys"):
        objects.remote_files(folder)


@pytest.mark.parametrize(("server", "scheme"), [("s3", "s3"), ("gcs", "gs")])
def test_two_writes_of_one_size_within_a_second_are_told_apart(request, server, scheme):
    request.getfixturevalue(server)
    file = resolved(f"{scheme}://bucket/revised")
    revisions = [objects.revision(file)]
    for content in (b"one", b"two"):
        objects.upload(io.BytesIO(content), file)
        revisions.append(objects.revision(file))
    assert revisions[0] == ""
    assert len(set(revisions)) == 3
    assert not revisions[2].endswith("None")


class Unreadable(io.BytesIO):
    """Fails after 20 MB, when the first parts of its upload have been stored."""

    def read(self, size=-1):
        if self.tell() > 20e6:
            raise OSError("Input/output error")
        return super().read(size)


@pytest.mark.parametrize(("server", "scheme"), [("s3", "s3"), ("gcs", "gs")])
def test_an_upload_that_fails_halfway_leaves_the_earlier_object(request, server, scheme):
    request.getfixturevalue(server)
    file, content = resolved(f"{scheme}://bucket/large"), np.random.default_rng(0).bytes(30_000_000)
    objects.upload(io.BytesIO(content), file)
    with pytest.raises(objects.StorageError, match="Input/output error"):
        objects.upload(Unreadable(bytes(len(content))), file)
    objects.download(file, stored := io.BytesIO())
    is_unchanged = stored.getvalue() == content
    assert is_unchanged


def test_an_upload_that_is_refused_is_not_waited_for(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(objects.StorageError) as raised:
        objects.upload(io.BytesIO(b"content"), resolved("s3://bucket/refused"))
    assert raised.value.is_refusal
