import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from headrace_common.errors import ConfigError, DataError
from pipeline.registry.version_folder import CAMERA_FILE
from pipeline.serving.server.log import PredictionLog
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.requests import Request
from pipeline.serving.server.servable import Observers, Piece, Servable
from tests import media
from tests.support import Project, first_loss, in_a_session, ran
from tests.watching import Watched
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.tasks.registry import create_task, parse_settings

TASK = {"type": "image_classification", "size": 24, **media.TINY_BACKBONE}
TRAIN = {
    "steps": 60,
    "batch_size": 16,
    "learning_rate": 0.02,
    "warmup_steps": 5,
    "validate_every": 30,
}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("images"), data={"path": "photos"}, task=TASK, train=TRAIN
    )
    media.write_class_folders(project.folder / "photos")
    project.run()
    return project


def test_it_learns_and_predicts_a_folder_of_any_sizes_and_formats(pushed):
    assert pushed.last.verdict == "pushed"
    assert pushed.last.metrics["accuracy"] > 0.9
    random, new = np.random.default_rng(1), pushed.folder / "new"
    media.save(new / "a.BMP", media.stripes(random, "flat"))
    media.save(new / "b.jpg", media.stripes(random, "upright").repeat(9, 0).repeat(5, 1))
    (new / "notes.txt").write_text("not an image")
    found = pd.read_csv(pushed.predict(new, "out.csv"))
    assert found[["file", "prediction"]].values.tolist() == [
        ["a.BMP", "flat"],
        ["b.jpg", "upright"],
    ]

    image = (new / "b.jpg").read_bytes()
    example = tf.train.Example(features={"feature": {"image": {"bytes_list": {"value": [image]}}}})
    for signature, inputs in (
        ("serving_default", {"image": [image]}),
        ("examples", {"examples": [example.SerializeToString()]}),
    ):
        served = in_a_session(pushed.last.model_dir, signature, inputs)["probabilities"]
        assert served[0, 1] == pytest.approx(found["probability_upright"][1], abs=1e-5)


def test_a_heat_map_finds_the_half_that_has_the_predicted_stripes(pushed, tmp_path):
    random = np.random.default_rng(1)
    halves = {kind: media.stripes(random, kind)[:, :12] for kind in ("flat", "upright")}
    for left, right in (("flat", "upright"), ("upright", "flat")):
        pixels = np.hstack([halves[left], halves[right]])
        media.save(tmp_path / f"in/{left}.png", pixels.repeat(4, 0).repeat(4, 1))
    found = pd.read_csv(pushed.predict(tmp_path / "in", tmp_path / "why.csv", explain=True))
    is_left = found["file"] == found["prediction"] + ".png"
    assert (found["reason_x"] < 48).tolist() == is_left.tolist()
    assert Image.open(tmp_path / "why_heat_maps" / found["heat_map"][0]).width > 1000
    with pytest.raises(ConfigError, match="another folder with --draw"):
        pushed.predict(tmp_path / "in", tmp_path / "why.csv", explain=True)


def test_its_step_compiles_under_xla(pushed):
    assert first_loss(pushed.training(xla=True)) == pytest.approx(16 * np.log(2), rel=0.05)


def test_a_rerun_is_unchanged_and_an_edited_image_is_read_again(pushed):
    assert pushed.run().verdict == "unchanged"
    media.save(pushed.folder / "photos/flat/0.png", media.stripes(np.random.default_rng(9), "flat"))
    assert ran(pushed.run(through="ExampleGen")) == ["ExampleGen"]


def test_a_pretrained_backbone_loads_from_a_folder_and_stays_frozen(pushed, tmp_path):
    import keras_hub

    tiny = keras_hub.models.ResNetBackbone([64], [3], [64, 8], [1, 1], [1, 2], "basic_block")
    tiny.save_to_preset(str(tmp_path))
    keras_hub.layers.ResNetImageConverter(scale=1 / 99).save_to_preset(str(tmp_path))
    settings = [f"task.pretrained={tmp_path}", "task.freeze_backbone=true", "train.steps=5"]
    folder = pushed.run(*settings, "train.export=last", through="Trainer").model_dir
    stored = np.load(folder / "assets.extra/checkpoint/arrays.npz")
    assert all((stored[f"model/{w.path}"] == w.numpy()).all() for w in tiny.weights)
    assert stored["model/classifier/head/kernel"].any()
    with pytest.raises(ConfigError, match="task.pretrained: there is no model in"):
        pushed.check("task.pretrained=./nowhere")


@pytest.mark.slow
def test_a_number_in_a_table_of_paths_is_regressed(tmp_path):
    random = np.random.default_rng(0)
    levels = random.uniform(40, 200, 120).round(2)
    for index, level in enumerate(levels):
        media.save(tmp_path / f"frames/{index}.png", media.noise(random) // 4 + np.uint8(level))
    table = pd.DataFrame({"path": [f"frames/{i}.png" for i in range(120)], "level": levels})
    table["site"] = random.choice(["north", "south"], 120)
    data, task = {"path": "data.csv", "label": "level"}, {**TASK, "jitter": 0}
    project = Project(tmp_path, table, data=data, task=task, train=TRAIN, gate={"slices": ["site"]})
    assert project.run().metrics["r2"] > 0.8
    verdict = json.loads(project.output("Evaluator", "blessing/verdict.json").read_text())
    assert [s["key"] for s in verdict["slices"]] == [[], [["site", "north"]], [["site", "south"]]]


@pytest.mark.parametrize(
    ("label", "value", "mirrored"),
    [
        (Label(name="label", class_counts={"left": 1, "right": 1, "up": 1}), "left", 1),
        (Label(name="user/angle", mean=0.1, deviation=0.5), 0.6, (-0.6 - 0.1) / 0.5),
    ],
)
def test_a_mirrored_frame_steers_the_other_way(label, value, mirrored):
    dataset = Dataset(columns=[Column(name="image", type="image")], label=label)
    task = create_task(parse_settings({**TASK, "least_area": 1, "jitter": 0}), dataset)
    bright_left = np.zeros((24, 24, 3), np.uint8)
    bright_left[:, :8] = 255
    columns = {
        "image": tf.stack([tf.io.encode_png(bright_left)] * 40),
        label.name: tf.constant([value] * 40),
    }
    plain = task.preprocess(columns)
    batch = task.prepare(plain, tf.constant([[0, row] for row in range(40)], tf.int64))
    is_mirrored = batch["image"].numpy()[:, 12, -1, 0] > 128
    assert 10 < is_mirrored.sum() < 30
    assert batch["label"].numpy() == pytest.approx(np.where(is_mirrored, mirrored, plain["label"]))


@pytest.mark.parametrize(("suffix", "kind", "unit"), [("png", np.uint16, 1), ("tif", "f", 0.001)])
@pytest.mark.slow
def test_dim_images_of_many_bits_are_told_apart(tmp_path, suffix, kind, unit):
    random = np.random.default_rng(0)
    for name, level in (("dim", 600), ("less_dim", 680)):
        for index in range(40):
            pixels = unit * (level + random.normal(0, 8, (24, 24)))
            media.save(tmp_path / f"scans/{name}/{index}.{suffix}", pixels.astype(kind))
    project = Project(tmp_path, data={"path": "scans"}, task={**TASK, "jitter": 0}, train=TRAIN)
    assert project.run().metrics["auc"] > 0.95
    found = pd.read_csv(project.predict(tmp_path / "scans", "out.csv"))
    assert (found["file"].str.split("/").str[0] == found["prediction"]).mean() > 0.9
    if suffix == "png":
        image = (tmp_path / "scans" / found["file"][0]).read_bytes()
        served = in_a_session(project.last.model_dir, "serving_default", {"image": [image]})
        assert served["probabilities"][0, 0] == pytest.approx(found["probability_dim"][0], abs=0.01)


def write_camera(folder, count, light=1.0):
    random, kinds = np.random.default_rng(count), ["flat", "upright"] * (count // 2)
    pictures = ((media.stripes(random, kind) * light).astype(np.uint8) for kind in kinds)
    return [media.save(folder / kinds[n] / f"n{n}.png", own) for n, own in enumerate(pictures)]


def test_predict_finds_a_dark_camera_and_the_monitor_shows_it(pushed, tmp_path):
    watched, output = Watched(pushed), tmp_path / "out.csv"
    write_camera(tmp_path / "good", 130)
    write_camera(tmp_path / "bad", 70, light=0.4)
    with pytest.raises(DataError, match="are dark"):
        watched.predict(tmp_path / "bad", output, strict=True)
    assert not output.exists()
    assert not watched.predict(tmp_path / "good", output, strict=True)
    assert not watched.monitor().alerts
    assert "are dark" in watched.predict(tmp_path / "bad", output)
    [alert] = watched.monitor().alerts
    assert alert.message.startswith("The latest 70 images are dark")
    assert [watched.report().count(f'alt="{own}') for own in ("Then", "Now")] == [6, 6]
    shutil.rmtree(tmp_path / "bad")
    assert "monitor.keep_images" in str(watched.monitor().notes)
    assert 'alt="Now' not in watched.report()


def test_the_server_finds_a_dark_camera_and_keeps_thumbnails_only_if_asked(pushed, tmp_path):
    images = [{"image": path.read_bytes()} for path in write_camera(tmp_path, 40, light=0.4)]
    for share in (0, 1):
        watched, said, metrics = Watched(pushed), [], Metrics()
        log = PredictionLog(pushed.root.predictions, (), metrics.unlogged.inc)
        observers = Observers(metrics, log, kept_images=share, announce=said.append)
        servable = Servable(pushed.registry.live(), observers)
        for image in images:
            servable.answer([Piece(Request("serving_default", 1, [image]), 0, 1)])
        assert b'camera_fault{fault="dark",version="1"} 1.0' in metrics.text()
        log.close()
        servable.close()
        assert ["are dark" in line for line in said] == [True]
        assert [alert.fault for alert in watched.monitor().alerts] == ["dark"]
        assert watched.report().count('alt="Now') == 6 * share


def test_a_version_without_measures_is_compared_with_its_earliest_images(pushed, tmp_path):
    stored, watched = pushed.registry.live().folder / CAMERA_FILE, Watched(pushed)
    write_camera(tmp_path / "good", 200)
    write_camera(tmp_path / "bad", 100, light=0.4)
    with pytest.MonkeyPatch.context() as patch:
        for module in ("serving.batch.model", "evaluation.monitoring.cameras"):
            patch.setattr(f"pipeline.{module}.CAMERA_FILE", stored.with_name("absent.json"))
        for name in ("good", "bad"):
            assert not watched.predict(tmp_path / name, tmp_path / "out.csv")
        assert [alert.fault for alert in watched.monitor().alerts] == ["dark"]


def test_a_run_stops_at_added_images_from_a_dark_camera(pushed):
    added, last = write_camera(pushed.folder / "photos", 40, light=0.4), pushed.last
    try:
        with pytest.raises(DataError, match=r"The new images, such as .* are dark"):
            pushed.run(through="ExampleValidator")
    finally:
        pushed.last = last
        for path in added:
            path.unlink()
