"""TFLite and ONNX files of image models. The other image tasks' own tests export those."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from headrace_common import extras
from headrace_common.errors import ConfigError
from pipeline.cli.run import after_a_push
from pipeline.data.media.images import as_png
from pipeline.exports import onnx, tflite
from pipeline.project.exporting import export
from pipeline.workspace.config.loader import load
from tests import media
from tests.exports import exported
from tests.support import Project
from trainer_module.data import arrays
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.export.portable.images import Classification
from trainer_module.export.portable.pixels import Frames
from trainer_module.tasks.image_classification.settings import ImageClassificationSettings
from trainer_module.tasks.image_classification.task import ImageClassificationTask
from trainer_module.vision.decoding import decode_images, unpack

IMAGE = Column(name="image", type="image")
BANDS = Column(name="image", type="image", band_levels=[(20, 200)] * 5)
DATA = {"path": "tub", "block_frames": 10}
TASK = {"type": "image_classification", "size": [15, 20], "equalize": True, "least_area": 1}
TASK |= {"pooling": "flatten", **media.TINY_BACKBONE}
TRAIN = {"steps": 100, "batch_size": 16, "validate_every": 50}
ON_THE_CAR = """
import json, sys, numpy as np
from tflite_runtime.interpreter import Interpreter
interpreter = Interpreter(model_path=sys.argv[1])
ports = interpreter.get_signature_list()["serving_default"]
outputs = interpreter.get_signature_runner()(img_in=np.load(sys.argv[2]))
(given,) = interpreter.get_input_details()
print(json.dumps([given["name"], [outputs[name].tolist() for name in ports["outputs"]]]))
"""


@pytest.mark.parametrize(
    ("column", "equalize", "keeps_proportions"),
    [(IMAGE, False, False), (IMAGE, True, True), (BANDS, True, False)],
)
def test_an_array_becomes_the_pixels_that_its_file_does(column, equalize, keeps_proportions):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 58, column.bands), dtype=np.uint8)
    cell = as_png(pixels) if column is IMAGE else arrays.encode(pixels.astype(np.float32))
    packed = decode_images(tf.constant([cell]), (16, 20), keeps_proportions, equalize, column)
    ours = Frames(column, (37, 58), (16, 20), equalize, keeps_proportions).decoded(pixels[None])
    assert np.mean(ours.numpy() == unpack(packed["pixels"], (16, 20), column.bands)) > 0.95


@pytest.mark.parametrize(
    ("labels", "settings", "calibration"),
    [
        ([Label(name="y", class_counts={"a": 5, "b": 9})], {"positive": "a"}, {"threshold": 0.2}),
        (
            [Label(name="y", class_counts={"a": 5, "b": 3, "c": 2})],
            {"class_weights": {"c": 5}, "calibrated": True},
            {},
        ),
        (
            [Label(name="y", class_counts={"a": 5, "b": 3}, has_tags=True, rows=9)],
            {},
            {"threshold_b": 0.9},
        ),
        (
            [Label(name="y", class_counts={"no": 5, "yes": 3}), Label(name="z", mean=3)],
            {},
            {"threshold_y": 0.8, "trust_z": 0.5},
        ),
    ],
    ids=["threshold", "costs", "tags", "several"],
)
def test_the_decision_is_the_versions(labels, settings, calibration):
    dataset = Dataset(columns=[IMAGE], label=Label.of_several(labels))
    task = ImageClassificationTask(ImageClassificationSettings(size=8, **settings), dataset)
    task.calibration = calibration
    scores = tf.constant(
        np.random.default_rng(0).normal(size=(40, task.output_size)) * 2, "float32"
    )
    model = Classification(task, lambda batch, training: scores, None, None)
    found = {name: own.numpy() for name, own in model({"image": tf.zeros([40, 8, 8, 3])}).items()}
    assert found.keys() == model.outputs.keys()
    rows = [model.read({name: own[[n]] for name, own in found.items()}, {}) for n in range(40)]
    for name, wanted in task.outputs({}, scores).items():
        assert np.concatenate([row[name] for row in rows]).tolist() == wanted.numpy().tolist()


def test_a_transformers_activation_gets_standard_operators():
    import tf2onnx

    values = np.float32([-2, 0, 0.7])
    converted, _ = tf2onnx.convert.from_function(
        tf.function(lambda x: keras.ops.gelu(x, approximate=False)), [tf.TensorSpec([3], name="x")]
    )
    onnx._replace_erfc(converted.graph)  # noqa: SLF001
    (found,) = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"x": values})
    assert found == pytest.approx([-0.0455, 0, 0.5306], abs=1e-4)


def frame(random, angle):
    pixels = media.noise(random, 120, 160)
    pixels[40:, round(70 + 65 * angle) :][:, :20] = 230
    return pixels


@pytest.fixture(scope="module")
def car(tmp_path_factory):
    """The angle follows a line on the road, and the throttle is the driver's whim."""
    data = DATA | {"label": ["user/throttle", "user/angle"]}
    project = Project(tmp_path_factory.mktemp("car"), data=data, task=TASK, train=TRAIN)
    random, tub, lines = np.random.default_rng(0), project.folder / "tub", []
    for index, (angle, throttle) in enumerate(random.uniform(-1, 1, (200, 2))):
        media.save(tub / "images" / f"{index}.png", frame(random, angle))
        controls = {"user/angle": angle, "user/throttle": 0.6 + throttle / 10}
        lines.append(json.dumps({"_index": index, "cam/image_array": f"{index}.png", **controls}))
    (tub / "catalog_0.catalog").write_text("\n".join(lines))
    assert project.run().verdict == "pushed"
    return project


@pytest.mark.slow
@pytest.mark.parametrize("quantize", [False, True])
def test_a_cars_old_runtime_steers_with_the_file(car, quantize):
    if quantize:  # This pilot also has no throttle of its own.
        (folder := car.folder / "angle").mkdir()
        car = Project(folder, data=DATA | {"path": "../tub"}, task=TASK, train=TRAIN)
        car.run()
    made, _ = exported(car, "tflite", *["gate.tolerance=0.3"] * quantize, quantize=quantize)
    assert made.written
    assert made.score == pytest.approx(made.version_score, rel=0.1)
    tensors = Interpreter(made.output).get_tensor_details()
    assert any(own["dtype"] == np.int8 for own in tensors) == quantize
    if sys.version_info >= (3, 12):
        pytest.skip("tflite-runtime has no wheel for this Python.")
    np.save(car.folder / "frame.npy", np.float32([frame(np.random.default_rng(1), -0.7) / 255]))
    command = [Path(sys.prefix, "services/car/bin/python"), "-I", "-c", ON_THE_CAR]
    printed = subprocess.check_output([*command, made.output, car.folder / "frame.npy"])
    name, ([[angle]], [[throttle]]) = json.loads(printed)
    assert name == "serving_default_img_in:0"
    assert angle == pytest.approx(-0.7, abs=0.3)
    assert throttle == pytest.approx(0.6, abs=0.05)


@pytest.mark.slow
def test_a_pilot_is_to_be_exported_and_not_served(car):
    hint = after_a_push(car.last, load(car.path))
    assert hint == f"headrace export {car.path} --to tflite -o pilot.tflite"


@pytest.mark.slow
def test_an_export_that_is_worse_replaces_nothing(car):
    (earlier := car.folder / "small.onnx").write_text("an earlier export")
    before = set(car.folder.iterdir())
    done = car.command("export", "--to", "onnx", "-o", earlier, "--size", 8, 8, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["written"]) == (4, False)
    assert result["score"] > result["version_score"]
    assert "version 1's" in result["reasons"][0]
    assert (set(car.folder.iterdir()), earlier.read_text()) == (before, "an earlier export")


@pytest.mark.slow
def test_what_cannot_be_exported_is_refused_with_its_cause(car, monkeypatch):
    with pytest.raises(ConfigError, match="--quantize is for --to tflite"):
        exported(car, "onnx", quantize=True)
    with pytest.raises(ConfigError, match="named like an export to tflite"):
        export(load(car.path), "onnx", "pilot.tflite")
    monkeypatch.setattr(Frames, "decoded", lambda _, x: tf.math.bessel_i0e(x[:, :15, :20]))
    with pytest.raises(ConfigError, match="TFLite has no operation for BesselI0e"):
        exported(car, tflite.TfLiteFormat.name, name="lacking")
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r'pip install ".\[tflite\]"'):
        exported(car, "tflite")
