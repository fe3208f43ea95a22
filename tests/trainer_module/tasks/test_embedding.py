import shutil

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import ConfigError
from pipeline.project.searching import neighbours
from pipeline.workspace.config.loader import load
from tests import media
from tests.exports import exported
from tests.support import Project, first_loss, in_a_session
from tests.watching import Watched
from trainer_module.training.checkpoints import Checkpoint, Checkpoints
from trainer_module.training.job import read_log
from trainer_module.training.loop import Loop

pytestmark = pytest.mark.slow

TASK = {"type": "embedding", "size": 16, "dimensions": 8, "instance_epochs": 12, "voters": 5}
TASK |= {**media.TINY_BACKBONE, "least_area": 0.6, "grey": 0.8, "temperature": 0.2}
TRAIN = {
    "steps": 120,
    "batch_size": 16,
    "learning_rate": 0.01,
    "validate_every": 60,
    "checkpoint_every": 80,
}
BANK = "model/memory/bank"


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("vectors"), data={"path": "photos"}, task=TASK, train=TRAIN
    )
    media.write_class_folders(project.folder / "photos")
    project.run()
    return project


def test_neighbours_come_to_share_a_class_that_training_never_saw(pushed):
    log = read_log(pushed.root.trainings / "001")
    assert pushed.last.metrics["accuracy"] > 0.9
    losses = [entry["loss"] for entry in log if entry["set"] == "eval"]
    assert losses[-1] < losses[0]
    clustered = [entry["step"] for entry in log if entry["set"] == "hook/clustering"]
    assert 55 < clustered[0] < 75 < clustered[-1]


def test_predict_writes_unit_vectors_and_the_export_leaves_the_bank_out(pushed):
    found = np.load(pushed.predict(pushed.folder / "photos/flat", "vectors.npz"))
    assert np.linalg.norm(found["embedding"], axis=1) == pytest.approx(np.ones(60), abs=1e-5)
    image = (pushed.folder / "photos/flat" / found["file"][7]).read_bytes()
    served = in_a_session(pushed.last.model_dir, "serving_default", {"image": [image]})
    assert served["embedding"][0] == pytest.approx(found["embedding"][7], abs=1e-4)
    assert b"memory/bank" not in (pushed.last.model_dir / "saved_model.pb").read_bytes()


def test_it_finds_neighbours_among_the_training_images_or_in_a_folder(pushed, tmp_path):
    flat, output = str(pushed.folder / "photos/flat"), str(tmp_path / "near.csv")
    neighbours(load(pushed.path), flat, output, count=3)
    found = pd.read_csv(output)
    assert len(found) == 180
    assert set(found["neighbour"]) <= set(pushed.examples("train")["file"])
    assert found["neighbour"].str.startswith("flat/").mean() > 0.9
    neighbours(load(pushed.path), f"{flat}/7.png", output, among=flat)
    first = pd.read_csv(output).iloc[0]
    assert (first["neighbour"], first["similarity"]) == ("7.png", pytest.approx(1, abs=1e-5))
    with pytest.raises(ConfigError, match="this model makes embeddings"):
        pushed.predict(flat, tmp_path / "why.csv", explain=True)
    assert [path.name for path in tmp_path.iterdir()] == ["near.csv"]


def test_the_bank_and_its_clusters_survive_a_resume(pushed, tmp_path):
    unbroken, setup = Checkpoints(pushed.root.trainings / "001"), pushed.training()
    shutil.copytree(unbroken.path(80), Checkpoints(tmp_path).path(80))
    loop, start = Loop(setup, tmp_path), Checkpoint.load(unbroken.path(80))
    setup.network.restore(start)
    loop.restore(start)
    loop.run(is_resumed=True)
    ours, theirs = (Checkpoint.load(c.path(120)).arrays for c in (Checkpoints(tmp_path), unbroken))
    assert (ours[BANK] != start.arrays[BANK]).any()
    assert [name for name in theirs if (ours[name] != theirs[name]).any()] == []
    assert np.int32 not in {array.dtype.type for array in ours.values()}  # A GPU cannot hold it.


def test_its_step_compiles_under_xla(pushed):
    assert 0 < first_loss(pushed.training(xla=True)) < np.inf


def test_it_trains_on_two_replicas_without_labels(tmp_path):
    random = np.random.default_rng(0)
    for index in range(80):
        media.save(tmp_path / f"photos/{index}.png", media.stripes(random, "flat"))
    train = {**TRAIN, "steps": 10, "cpu_replicas": 2}
    project = Project(tmp_path, data={"path": "photos"}, task=TASK, train=train)
    done = project.command("run")
    assert done.returncode == 0, done.stderr
    assert "spread" in done.stderr
    bank = Checkpoint.load(Checkpoints(project.root.trainings / "001").path(10)).arrays[BANK]
    assert np.linalg.norm(bank, axis=1) == pytest.approx(np.ones(len(bank)), abs=1e-4)


def test_its_backbone_starts_a_frozen_classifier(pushed, tmp_path):
    task = {
        "type": "image_classification",
        "size": 16,
        "freeze_backbone": True,
        **media.TINY_BACKBONE,
    }
    train = {**TRAIN, "steps": 40, "init_from": {"checkpoint": str(pushed.last.model_dir)}}
    project = Project(
        tmp_path, data={"path": str(pushed.folder / "photos")}, task=task, train=train
    )
    assert project.run().metrics["auc"] > 0.9
    ours, theirs = (
        Checkpoint.load(p.last.model_dir / "assets.extra/checkpoint").arrays
        for p in (project, pushed)
    )
    shared = [name for name in ours if "backbone" in name]
    assert len(shared) == 10
    assert all((ours[name] == theirs[name]).all() for name in shared)


def test_the_monitor_notes_that_the_embeddings_have_drifted(pushed, tmp_path):
    watched, random = Watched(pushed), np.random.default_rng(3)
    watched.predict(pushed.folder / "photos", tmp_path / "out.npz")
    assert "drift" not in str(watched.monitor().notes)
    for index in range(200):
        media.save(tmp_path / f"new/{index}.png", media.stripes(random, "flat"))
    watched.predict(tmp_path / "new", tmp_path / "out.npz")
    assert "The embeddings show drift" in str(watched.monitor().notes)


@pytest.mark.slow
def test_an_export_gives_the_same_vectors_and_votes(pushed):
    made, _ = exported(pushed, "onnx")
    assert made.same_rows == made.rows > 10
    resized, interface = exported(pushed, "tflite", size=(40, 32))
    assert interface["inputs"]["image"]["shape"] == [40, 32, 3]
    assert resized.same_rows == 0
    assert "mean cosine" in resized.reasons[-1]
