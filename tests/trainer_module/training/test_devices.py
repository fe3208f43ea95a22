import json
import socket

import pytest
import tensorflow as tf

from headrace_common.errors import SettingError
from trainer_module.train_settings import Tpu, TrainSettings
from trainer_module.training import devices, tpu
from trainer_module.training.devices import connect, detect

TWO_WORKERS = json.dumps({"cluster": {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}})


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("It probed the network."))


@pytest.mark.parametrize(
    ("environment", "has_gpu", "kind"),
    [
        ({}, False, "cpu"),
        ({}, True, "gpu"),
        ({"TPU_NAME": "local"}, True, "tpu"),
        ({"TF_CONFIG": TWO_WORKERS}, True, "multi_worker"),
        ({"TF_CONFIG": '{"cluster": {"worker": ["127.0.0.1:1"]}}'}, False, "cpu"),
    ],
)
def test_auto_decides_from_the_environment(environment, has_gpu, kind):
    assert detect(environment, lambda: has_gpu) == kind


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "sees no GPU"),
        ({"device": "tpu"}, "sees no TPU"),
        ({"device": "tpu", "tpu": {"name": "mine"}}, "takes a zone and a project"),
        ({"device": "multi_worker"}, "needs a cluster"),
        ({"gpus": [1]}, "there is no GPU 1"),
    ],
)
def test_a_device_that_is_asked_for_and_missing_is_an_error(settings, message):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("This machine has a GPU.")
    with pytest.raises(SettingError, match=message):
        connect(TrainSettings(**settings))


def test_a_tpu_config_runs_on_the_cpu_when_told_to():
    assert connect(TrainSettings(device="cpu", tpu={"name": "mine"})).description == "CPU"


def test_the_config_comes_before_the_tpu_variables():
    environment = {"TPU_NAME": "theirs", "TPU_ZONE": "z", "TPU_PROJECT": "p"}
    assert tpu.target_of(Tpu(), environment) == ("theirs", "z", "p")
    assert tpu.target_of(Tpu(name="ours", zone="y"), environment) == ("ours", "y", "p")
    assert tpu.target_of(Tpu(name="grpc://127.0.0.1:8470"), {}).name == "grpc://127.0.0.1:8470"


@pytest.mark.parametrize(
    ("device", "message"), [("gpu", "sees no GPU"), ("tpu", "names 2 workers")]
)
def test_a_cluster_keeps_to_the_device_that_is_asked_for(device, message, monkeypatch):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("This machine has a GPU.")
    monkeypatch.setenv("TF_CONFIG", TWO_WORKERS)
    with pytest.raises(SettingError, match=message):
        connect(TrainSettings(device=device))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_naming_a_device_does_not_leave_the_cluster(device, monkeypatch):
    """With stand-ins for a GPU and the strategy. Real workers are in `test_processes`."""
    monkeypatch.setenv("TF_CONFIG", TWO_WORKERS)
    monkeypatch.setattr(devices, "_connected", {})
    monkeypatch.setattr(devices, "_choose_gpus", lambda _: 1)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", tf.distribute.get_strategy)
    assert connect(TrainSettings(device=device)).workers == 2
