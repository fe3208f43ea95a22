"""Several labels and tags for images."""

import json

import numpy as np
import pytest

from headrace_common.errors import SettingError
from pipeline.project import starter
from pipeline.workspace.config.loader import load
from tests import media
from tests.labels import Read, table_with, tag_lists

ROWS = 40


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for index in range(ROWS):
        media.save(folder / f"{index:02}.png", media.noise(random))
    return [str(folder / f"{index:02}.png") for index in range(ROWS)]


def test_a_table_of_images_takes_tags(tmp_path, images):
    lists = tag_lists(ROWS)
    table = table_with(path=images, y=list(map("|".join, lists)))
    assert Read(tmp_path, table, kind="images").cells() == lists
    table.assign(y=lists).to_parquet(tmp_path / "t.parquet")
    read = Read(tmp_path, kind="images", path="t.parquet")
    assert read.cells() == lists and read.written()[0].has_tags


def test_a_table_of_images_takes_several_labels(tmp_path, images):
    table = table_with(path=images, late=["", "Y", "N", "N"] * 10, angle=np.linspace(-1, 1, ROWS))
    label, (note,), _ = Read(tmp_path, table, kind="images", label=["angle", "late"]).written()
    assert {own.name: own.classes for own in label.several} == {"angle": [], "late": ["N", "Y"]}
    assert '"late" is empty in 10' in note
    assert Read(tmp_path, kind="images", label="late").cells("late")[:2] == [None, "Y"]


def test_class_folders_refuse_several_labels(tmp_path):
    for name in ("cat/1.png", "dog/1.png"):
        media.save(tmp_path / "pets" / name, media.noise(np.random.default_rng(0)))
    with pytest.raises(SettingError, match="image_folders has its own label"):
        Read(tmp_path, kind="images", path="pets", label=["cat", "dog"])


@pytest.mark.parametrize(
    ("throttles", "labels"), [([0.0, 1.0], ("user/angle", "user/throttle")), ([0.5], ())]
)
def test_init_takes_a_tubs_throttle_too_if_it_varies(tmp_path, images, throttles, labels):
    lines = [
        {
            "cam/image_array": path,
            "user/angle": n / 50,
            "user/throttle": throttles[n % len(throttles)],
        }
        for n, path in enumerate(images)
    ]
    (tub := tmp_path / "tub").mkdir()
    (tub / "catalog_0.catalog").write_text("\n".join(map(json.dumps, lines)))
    written = starter.init(str(tub), None, (), None, tmp_path / "car.yaml", None, ())
    assert load(written).config.data.labels == labels
    found = Read(tmp_path, kind="images", path="tub", label=labels).layout.labels
    assert {own.name: own.type for own in found} == dict.fromkeys(
        labels or ["user/angle"], "number"
    )
