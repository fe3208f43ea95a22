"""A model that is trained on GeoTIFF scenes maps another, window by window."""

import numpy as np
import pytest
import rasterio

from headrace_common.errors import ConfigError, DataError
from pipeline.serving.batch import scenes
from tests.scenes import WEST, fields, write
from tests.support import Project

pytestmark = pytest.mark.slow

TASK = {"type": "segmentation", "width": 4, "context_layers": 2, "dates": 2}
TRAIN = {"steps": 40, "learning_rate": 0.03, "warmup_steps": 5, "validate_every": 40}


def write_series(folder, ids, empty_rows=0, **place):
    """Writes two dates, and returns their values. Class 1 is brighter in May, and 2 in July."""
    noise = np.random.default_rng(0).normal(0, 150, (2, 2, *ids.shape))
    values = (2000 + noise + 1000 * np.array([ids == 1, ids == 2])[:, None]).astype(np.uint16)
    values[:, :, :empty_rows] = 0
    for date, own in zip(("2023-05-01", "2023-07-01"), values, strict=True):
        write(folder / f"{date}.tif", own, nodata=0, **place)
    return values


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("geo"), data={"path": "farm"}, task=TASK, train=TRAIN)
    write_series(project.folder / "farm", ids := fields(128, 128))
    write(project.folder / "farm/mask.tif", ids)
    assert project.run().metrics["miou"] > 0.9
    return project


def test_windows_give_the_map_of_the_whole_scene_in_its_place(pushed, monkeypatch):
    monkeypatch.setattr(scenes, "_WINDOW_BYTES", 1)
    place = {"west": WEST + 9000, "crs": "EPSG:32634"}
    values = write_series(pushed.folder / "new/east", ids := fields(100, 75, 1), 40, **place)
    bands = np.moveaxis(np.where(values, values, np.nan), 1, 3).astype(np.float32)
    inputs = {"bands": bands[None], "doy": np.array([[121, 182]], np.int32)}
    whole = pushed.served().runtime.run(inputs)
    folder = pushed.predict(pushed.folder / "new", "maps")
    with (
        rasterio.open(pushed.folder / "new/east/2023-05-01.tif") as scene,
        rasterio.open(folder / "east.tif") as classes,
        rasterio.open(folder / "east.confidence.tif") as confidence,
    ):
        assert (classes.crs, classes.transform) == (scene.crs, scene.transform)
        np.testing.assert_array_equal(classes.read_masks(1), scene.read_masks(1))
        np.testing.assert_array_equal(classes.read(1)[40:], whole["prediction"][0, 40:])
        assert (classes.read(1) == ids)[40:].mean() > 0.9
        assert abs(confidence.read(1) - 100 * whole["confidence"][0])[40:].max() < 0.501


def test_one_map_is_a_file_that_is_whole_or_absent(pushed, tmp_path):
    write_series(tmp_path / "in/a", fields())
    with rasterio.open(pushed.predict(tmp_path / "in", "a.tif")) as file:
        assert file.shape == (96, 96)
    write_series(tmp_path / "in/b", fields())
    with pytest.raises(ConfigError, match=r"2 scenes \(a, b\)"):
        pushed.predict(tmp_path / "in", tmp_path / "out/both.tif")
    damaged = tmp_path / "in/b/2023-07-01.tif"
    damaged.write_bytes(damaged.read_bytes()[:20_000])
    for source, output in (("in", "maps"), ("in/b", "b.tif")):
        with pytest.raises(DataError, match="2023-07-01.tif cannot be read"):
            pushed.predict(tmp_path / source, tmp_path / "out" / output)
    assert list((tmp_path / "out").iterdir()) == []


def test_a_scene_of_another_scale_is_noticed_and_one_with_gaps_is_not(pushed, tmp_path):
    values, logged = write_series(tmp_path / "a", fields()), []
    values[..., ::2, :] = 0
    for name, scale in (("gaps", 1), ("dark", 10)):
        for date, own in zip(("2023-05-01", "2023-07-01"), values // scale, strict=True):
            write(tmp_path / name / f"{date}.tif", own, nodata=0)
    options = {"strict": True, "on_predicted": lambda chunk, outputs: logged.append(outputs)}
    pushed.predict(tmp_path / "gaps", tmp_path / "gaps.tif", **options)
    assert np.mean([own["class_shares"] for own in logged]) == pytest.approx(0.5)
    with pytest.raises(DataError, match="are dark"):
        pushed.predict(tmp_path / "dark", tmp_path / "dark.tif", strict=True)
    assert not (tmp_path / "dark.tif").exists()


def test_test_files_of_the_training_ground_are_refused_unless_that_is_meant(tmp_path):
    project = Project(tmp_path, data={"path": "farm"}, task=TASK, train=TRAIN)
    for split, ids in (("train", fields()), ("test", fields(seed=1))):
        write_series(tmp_path / "farm" / split, ids)
        write(tmp_path / "farm" / split / "mask.tif", ids)
    with pytest.raises(DataError, match="only rows whose area the training files have too"):
        project.run(through="ExampleGen")
    project.run("data.split.by=[]", through="ExampleGen")
    assert set(project.examples("test")["file"]) == {"test/2023-05-01.tif"}
