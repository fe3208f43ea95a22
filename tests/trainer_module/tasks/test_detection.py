import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from headrace_common.errors import ConfigError
from tests import media
from tests.exports import exported
from tests.serving import serving
from tests.support import Project, first_loss, in_a_session
from tests.watching import Watched
from trainer_module.tasks.detection.loss import class_weights
from trainer_module.tasks.detection.task import boxes_in_windows
from trainer_module.vision import augmentation

pytestmark = pytest.mark.slow

TASK = {"type": "detection", "size": 48, "widths": [8, 16, 16], "blocks": 0, "levels": 2}
TASK |= {"pyramid_width": 16, "max_boxes": 4}
TRAIN = {
    "steps": 150,
    "batch_size": 16,
    "learning_rate": 0.02,
    "warmup_steps": 10,
    "validate_every": 75,
}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("boxes"), data={"path": "voc"}, task=TASK, train=TRAIN
    )
    random = np.random.default_rng(0)
    for index in range(120):
        media.write_voc_image(project.folder / "voc", index, *media.scene(random, index % 3))
    project.run()
    return project


def test_it_learns_also_from_images_without_boxes(pushed):
    assert pushed.last.verdict == "pushed"
    assert pushed.last.metrics["map_50"] > 0.8
    assert min(pushed.last.metrics["ap_red"], pushed.last.metrics["ap_green"]) > 0.4


def test_a_rare_class_weighs_more_within_a_limit():
    assert class_weights([900, 100]) == pytest.approx([5 / 6, 2.5])
    assert class_weights([7]) == pytest.approx([1])
    common, rare, absent = class_weights([100_000, 1, 0])
    assert rare == absent == pytest.approx(10 * common)


def test_boxes_come_in_the_original_image_s_pixels(pushed):
    pixels, [(name, *corners)] = media.scene(np.random.default_rng(5), 1)
    path = media.save(pushed.folder / "new/17.png", pixels.repeat(10, 0).repeat(10, 1))
    best = pd.read_csv(pushed.predict(path.parent, "out.csv")).iloc[0]
    found = best[["xmin", "ymin", "xmax", "ymax"]].tolist()
    assert best["prediction"] == name
    assert found == pytest.approx(10 * np.array(corners), abs=50)

    result = json.loads(pushed.predict(path.parent, "out.json").read_text())[0]
    assert (result["image_id"], result["category"]) == (17, name)
    assert result["bbox"][2] == pytest.approx(found[2] - found[0], abs=0.02)
    served = in_a_session(pushed.last.model_dir, "serving_default", {"image": [path.read_bytes()]})
    assert served["boxes"][0, 0] == pytest.approx(found, abs=0.01)


def test_predict_keeps_the_boxes_from_the_threshold_on_or_all(pushed):
    threshold = pushed.served().description.calibration["score_threshold"]
    kept = pd.read_csv(pushed.predict(pushed.folder / "voc", "kept.csv"))
    every = pd.read_json(pushed.predict(pushed.folder / "voc", "all.json", min_score=0))
    assert len(kept) == (every["score"] >= threshold).sum() < len(every)
    assert len(kept) == pytest.approx(120, rel=0.2)  # That many boxes are true.


def test_boxes_are_drawn_upright_and_each_image_gets_a_file(pushed, tmp_path):
    pixels, _ = media.scene(np.random.default_rng(5), 1)
    pixels, turned = pixels.repeat(8, 0).repeat(8, 1), Image.Exif()
    turned[0x0112] = 6
    media.save(tmp_path / "in/a/1.jpg", np.rot90(pixels), exif=turned)
    for name in ("b/1.jpg", "b/1.bmp", "b/1.bmp.png"):
        media.save(tmp_path / "in" / name, pixels)
    out = tmp_path / "out"
    box = pd.read_csv(pushed.predict(tmp_path / "in", out / "boxes.csv", draw=out)).iloc[0]
    names = {path.relative_to(out).as_posix() for path in out.rglob("*.*")}
    assert names == {"boxes.csv", "a/1.jpg", "b/1.jpg", "b/1.bmp.png", "b/1.bmp-2.png"}
    drawn = np.asarray(Image.open(out / "a/1.jpg"))[: len(pixels)].astype(int)
    is_changed = abs(drawn - pixels).max(axis=2) > 80
    assert is_changed.mean() < 0.03
    edge = is_changed[round(box.ymin) : round(box.ymax), round(box.xmax) - 3 : round(box.xmax) + 3]
    assert edge.any(axis=1).mean() > 0.8
    for folder, problem in ((tmp_path / "in", "exists already"), (tmp_path / "in/c", "INPUT")):
        with pytest.raises(ConfigError, match=problem):
            pushed.predict(tmp_path / "in", "refused.csv", draw=folder)


def test_its_step_compiles_under_xla(pushed):
    assert 0 < first_loss(pushed.training(xla=True)) < np.inf


def test_boxes_follow_their_pixels_through_crops_and_flips():
    image = np.zeros((30, 60, 80, 1), np.float32)
    image[:, 20:35, 25:50] = 1
    seeds = tf.constant([[0, row] for row in range(30)], tf.int64)
    windows = augmentation.random_windows(seeds, (0.5, 1.5), inside=False)
    windows = augmentation.flipped(windows, *augmentation.random_flips(seeds))
    boxes, is_visible = boxes_in_windows(
        tf.constant([[[25.0, 20, 50, 35]]] * 30), windows, (60, 80)
    )
    assert is_visible.numpy().all()
    for cut, [box] in zip(augmentation.cut_out(image, windows, (60, 80)), boxes, strict=True):
        y, x, _ = np.nonzero(cut.numpy() > 0.5)
        assert box.numpy() == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1)


def test_the_server_takes_base64_images_and_the_report_shows_boxes(pushed):
    pixels, [(name, *_)] = media.scene(np.random.default_rng(5), 1)
    image = {
        "b64": base64.b64encode(
            media.save(pushed.folder / "one.webp", pixels).read_bytes()
        ).decode()
    }
    with serving(pushed) as client:
        assert [row["prediction"][0] for row in client.predictions([image, {"image": image}])] == [
            name
        ] * 2
        file, expected = f"@{pushed.folder / 'one.webp'}", client.ask(body=[image])
        assert client.curl("--data-binary", file) == expected
        assert client.curl("--data-binary", file, "-H", "Content-Type: image/webp") == expected
        assert client.curl(*["-F", f"image={file}"] * 2) == client.ask(body=[image] * 2)
        assert "multipart/form-data" in str(client.ask("/openapi.json")[1])
        status, answer = client.ask(body={"instances": [{"b64": "AAAA"}]})
    assert (status, answer) == (
        400,
        {"error": 'Row 0: "image": it is not an image, or is corrupt.'},
    )
    assert pushed.last.report.read_text().count('alt="detections"') == 6


def test_late_boxes_are_scored_from_annotations_or_a_table(pushed, tmp_path):
    watched, random, rows = Watched(pushed), np.random.default_rng(7), []
    for index in range(120):
        pixels, boxes = media.scene(random, index % 3)
        media.write_voc_image(tmp_path / "new", index, pixels, boxes)
        swapped = [("red" if name == "green" else "green", *corners) for name, *corners in boxes]
        rows += [(f"{index}.jpg", *box) for box in swapped or [[None] * 5]]
    watched.predict(tmp_path / "new/JPEGImages", tmp_path / "out.csv")
    found = watched.monitor(tmp_path / "new")
    assert (found.labelled, found.alerts) == (120, [])
    assert found.metrics["map_50"] > 0.7
    shutil.rmtree(tmp_path / "new/JPEGImages")
    assert watched.monitor(tmp_path / "new/Annotations").metrics == found.metrics

    table = pd.DataFrame(rows, columns=["file", "label", "xmin", "ymin", "xmax", "ymax"])
    table.to_csv(tmp_path / "boxes.csv", index=False)
    found = watched.monitor(tmp_path / "boxes.csv")
    assert (found.labelled, [alert.kind for alert in found.alerts]) == (120, ["metric"])


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_an_export_finds_the_same_boxes_in_the_cameras_pixels(pushed, to):
    made, interface = exported(pushed, to)
    assert made.written
    assert made.score == pytest.approx(pushed.last.metrics["map"], abs=0.002)
    assert made.same_rows > 0.7 * made.rows
    assert interface["inputs"]["image"]["shape"] == [64, 96, 3]
    assert 0 < interface["score_threshold"] < 1
