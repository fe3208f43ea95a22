"""Real processes, which are killed, resumed, watched and joined into a cluster."""

import json
import shutil
import signal

import numpy as np
import portpicker
import pytest

from tests.support import TINY_TRAIN, Project, customers, headrace
from tests.trainer_module.training.conftest import PROBE
from trainer_module.export.served import ServedModel
from trainer_module.training.checkpoints import Checkpoints
from trainer_module.training.job import read_log

pytestmark = pytest.mark.slow

RECIPE = {
    **TINY_TRAIN,
    "steps": 100,
    "checkpoint_every": 20,
    "schedule": "cosine_decay",
    "warmup_steps": 5,
    "average_decay": 0.9,
    "clip_norm": 0.1,
    "weight_decay": 0.01,
    "patience": 50,
}


def last_checkpoint(project, number="001"):
    return Checkpoints(project.root.trainings / number).latest_whole()


def log_without_times(project):
    return [
        {**entry, "examples_per_second": 0} for entry in read_log(project.root.trainings / "001")
    ]


def test_a_killed_and_interrupted_training_ends_exactly_as_an_unbroken_one(tmp_path_factory):
    unbroken = Project(
        tmp_path_factory.mktemp("unbroken"), customers(), task={**PROBE, "noise": 0.2}, train=RECIPE
    )
    unbroken.run(through="Trainer")
    broken = Project(
        tmp_path_factory.mktemp("broken"), customers(), task={**PROBE, "noise": 0.2}, train=RECIPE
    )
    shutil.copytree(unbroken.root.artifacts / "Transform", broken.root.artifacts / "Transform")
    broken.run(through="Transform")

    assert broken.command("train", env={"PROBE_SIGNAL": "SIGKILL@30"}).returncode == -signal.SIGKILL
    assert last_checkpoint(broken).state.step == 20
    stopped = broken.command(
        "train", env={"PROBE_SIGNAL": "SIGTERM@70", "PROBE_WEIGHTS": str(broken.folder)}
    )
    assert (stopped.returncode, last_checkpoint(broken).state.step) == (143, 70)
    assert "Resumed from step 20" in stopped.stderr
    assert sorted(int(path.stem) for path in broken.folder.glob("*.npy")) == [30, 40, 50, 60, 70]

    watcher = headrace(
        "evaluate",
        broken.path,
        "--watch",
        "--json",
        "--interval=0",
        "--timeout=200",
        cwd=broken.folder,
        start_only=True,
    )
    try:
        assert json.loads(watcher.stdout.readline())["step"] == 70
        broken.run(through="Trainer")
        watched = json.loads(watcher.communicate(timeout=120)[0].splitlines()[-1])
    finally:
        watcher.kill()
    assert (watcher.returncode, watched["step"]) == (0, 100)
    assert watched["scores"]["eval"]["loss"] == pytest.approx(log_without_times(broken)[-1]["loss"])

    ours, theirs = last_checkpoint(broken), last_checkpoint(unbroken)
    assert ours.state.model_dump(exclude={"saved_at"}) == theirs.state.model_dump(
        exclude={"saved_at"}
    )
    assert ours.state.hooks == {"count": {"calls": 10}}
    assert {name.partition("/")[0] for name in ours.arrays} == {
        "model",
        "average",
        "optimizer",
        "random",
        "hook",
    }
    for name, values in theirs.arrays.items():
        np.testing.assert_array_equal(ours.arrays[name], values, err_msg=name)
    assert log_without_times(broken) == log_without_times(unbroken)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("devices"), customers(), task=PROBE, train=RECIPE)
    project.run(through="Trainer")
    return project


def assert_equal_to_one_device(project):
    latest = max(project.root.trainings.iterdir()).name
    assert latest != "001"
    distributed = last_checkpoint(project, latest).scored_weights
    for name, values in last_checkpoint(project).scored_weights.items():
        np.testing.assert_allclose(distributed[name], values, atol=1e-4, err_msg=name)


def test_two_logical_devices_train_the_weights_of_one(one_device):
    settings = ["--set", "train.cpu_replicas=2", "--set", "train.xla=true"]
    done = one_device.command("train", *settings, env={})
    assert done.returncode == 0, done.stderr
    assert "on 2 logical CPUs" in done.stderr
    assert_equal_to_one_device(one_device)


def test_two_workers_share_each_batch_agree_and_export_once(one_device):
    cluster = {"worker": [f"127.0.0.1:{portpicker.pick_unused_port()}" for _ in range(2)]}
    workers = []
    for index in range(2):
        (folder := one_device.folder / f"worker-{index}").mkdir()
        role = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        env = {"TF_CONFIG": role, "PROBE_WEIGHTS": str(folder)}
        workers.append(
            one_device.command(
                "run",
                "--json",
                "--set",
                "train.device=cpu",
                "--set",
                "gate.floors.hits=0.7",
                env=env,
                start_only=True,
            )
        )
    try:
        outputs = [worker.communicate(timeout=300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    assert (json.loads(outputs[0][0])["verdict"], outputs[1][0]) == ("pushed", "")
    first, second = (
        np.load(one_device.folder / f"worker-{index}" / "100.npy") for index in range(2)
    )
    np.testing.assert_array_equal(first, second)
    # Had they read the same half of each batch, they would agree with each other but not with this.
    assert_equal_to_one_device(one_device)
    (version,) = one_device.registry.versions()
    assert ServedModel(version.folder).features
