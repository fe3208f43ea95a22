"""Every task on single images learns from, and serves, all the bands of a GeoTIFF."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tifffile

from headrace_common.errors import SettingError
from pipeline.data.media.images import checked_image
from pipeline.data.media.importer import FaultyExampleError
from pipeline.serving.server.rows import pixels_in
from pipeline.workspace.records.layout import ColumnLayout
from tests import media
from tests.support import Project, in_a_session
from trainer_module.data import arrays
from trainer_module.vision.backbones import Backbone
from trainer_module.vision.decoding import decode_images, unpack
from trainer_module.vision.settings import ImageSettings

pytestmark = pytest.mark.slow

TASK = {"type": "image_classification", "size": 16, **media.TINY_BACKBONE}
TRAIN = {"steps": 60, "batch_size": 16, "learning_rate": 0.02, "warmup_steps": 5}


def write_scene(path, random, is_wet, bands=13):
    """Only the last band tells the class, and its values are far smaller than the others'."""
    values = random.integers(0, 9000, (20, 24, bands)).astype(np.uint16)
    values[..., -1] = random.integers(0, 5, (20, 24)) + 10 * is_wet
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")
    return values


def test_a_classifier_learns_from_the_thirteenth_band(tmp_path):
    random = np.random.default_rng(0)
    for n in range(120):
        write_scene(tmp_path / "set" / ("dry", "wet")[n % 2] / f"{n}.tif", random, n % 2)
    project = Project(tmp_path, data={"path": "set"}, task=TASK, train=TRAIN)
    assert project.run().verdict == "pushed"
    assert project.last.metrics["accuracy"] > 0.9

    scenes = [write_scene(tmp_path / f"new/{n}.tif", random, n) for n in (0, 1)]
    found = pd.read_csv(project.predict(tmp_path / "new", "out.csv"))
    assert found["prediction"].tolist() == ["dry", "wet"]
    tensors = [tf.io.serialize_tensor(scene.astype(np.float32)).numpy() for scene in scenes]
    served = in_a_session(project.last.model_dir, "serving_default", {"image": tensors})
    assert served["probabilities"][:, 1] == pytest.approx(found["probability_wet"], abs=1e-5)


def test_each_band_is_scaled_by_its_own_levels():
    levels = [(0, 1), (0, 10), (-100, 100), (0, 1000), (0, 1)]
    values = np.tile(np.float32([0.2, 99, -60, np.nan, -np.inf]), (9, 11, 1))
    column = ColumnLayout(name="image", type="image", band_levels=levels)
    found = decode_images(tf.constant([arrays.encode(values)]), (8, 8), False, False, column)
    assert unpack(found["pixels"], (8, 8), 5)[0, 3, 3].numpy().tolist() == [51, 255, 51, 0, 0]
    assert found["original_size"].numpy().tolist() == [[9, 11]]


def test_another_count_of_bands_is_refused(tmp_path):
    write_scene(path := tmp_path / "a.tif", np.random.default_rng(0), False, 6)
    with pytest.raises(FaultyExampleError, match="it has 6 bands, and the model takes 13"):
        checked_image(path.read_bytes(), bands=13)
    assert pixels_in(path.read_bytes()) == 20 * 24 * 8  # The server's limit counts their memory.
    with pytest.raises(SettingError, match="takes three bands, and the images have 6"):
        Backbone(ImageSettings.model_construct(pretrained=str(tmp_path)), 6)
