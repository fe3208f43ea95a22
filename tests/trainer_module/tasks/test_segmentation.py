import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.layouts import write_mtlcc, write_mtlcc_tile
from headrace_common.errors import SettingError
from tests import media
from tests.exports import exported
from tests.serving import serving
from tests.support import Project, first_loss, in_a_session
from tests.watching import Watched

pytestmark = pytest.mark.slow

TASK = {"type": "segmentation", "width": 6}
TRAIN = {"steps": 60, "learning_rate": 0.02, "warmup_steps": 5, "validate_every": 30}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("tiles"), data={"path": "tiles"}, task=TASK, train=TRAIN
    )
    root, random = project.folder / "tiles", np.random.default_rng(0)
    lists = {"train_fold0": range(12), "test_fold0": range(12, 15), "eval": range(15, 22)}
    write_mtlcc(root, {0: "unknown", 3: "wheat", 7: "maize"}, lists, ["2016", "2017"])
    for year, dates in (("2016", 6), ("2017", 5)):
        for tile in range(22):
            write_mtlcc_tile(
                root / f"data{year}/{tile}.tfrecord.gz", *media.field(random, dates=dates)
            )
    project.run()
    return project


def as_inputs(bands, doy, year, _mask):
    inputs = {
        n: b[None].astype(np.float32) for n, b in zip(("x10", "x20", "x60"), bands, strict=True)
    }
    return inputs | {"doy": doy[None].astype(np.int32), "year": year[None].astype(np.int32)}


def test_it_learns_from_the_order_of_dates_and_is_scored_by_year(pushed):
    assert pushed.last.verdict == "pushed"
    verdict = json.loads(pushed.output("Evaluator", "blessing/verdict.json").read_text())
    assert [s["key"] for s in verdict["slices"]] == [[], [["source", "2016"]], [["source", "2017"]]]
    assert all(s["candidate"]["kappa"] > 0.9 for s in verdict["slices"])


def test_it_serves_another_tile_size_and_ignores_padded_dates(pushed):
    tile = media.field(np.random.default_rng(1), size=24)
    inputs = as_inputs(*tile)
    served = in_a_session(pushed.last.model_dir, "serving_default", inputs)
    assert (served["prediction"][0, 1:] == tile[3][1:]).mean() > 0.95
    unpadded = pushed.served().runtime.run({name: values[:, :6] for name, values in inputs.items()})
    assert unpadded["confidence"] == pytest.approx(served["confidence"], abs=1e-5)


def test_predict_writes_masks_and_confidences_for_mixed_sizes(pushed):
    random = np.random.default_rng(2)
    tiles = {size: media.field(random, size=size) for size in (12, 18)}
    for size, tile in tiles.items():
        write_mtlcc_tile(pushed.folder / f"new/{size}.tfrecord.gz", *tile)
    folder = pushed.predict(pushed.folder / "new", "masks", draw=pushed.folder / "drawn")
    drawn = sorted((pushed.folder / "drawn").iterdir())
    assert [Image.open(path).width for path in drawn] == [512, 512]
    for size, tile in tiles.items():
        assert (np.asarray(Image.open(folder / f"{size}.png"))[1:] == tile[3][1:]).mean() > 0.9
        confidence = np.load(folder / f"{size}.npz")["confidence"]
        assert (confidence.shape, np.median(confidence) > 0.6) == ((size, size), True)


def test_its_step_compiles_under_xla(pushed):
    assert 0 < first_loss(pushed.training(xla=True)) < np.inf


def test_an_lstm_learns_images_of_several_sizes_with_masks(tmp_path):
    random = np.random.default_rng(0)
    for index in range(40):
        pixels, _ = media.scene(random, 2, height=40 + index % 3, width=72)
        media.save(tmp_path / f"set/images/{index}.png", pixels)
        media.save(tmp_path / f"set/masks/{index}.png", (pixels[..., 0] > 200).astype(np.uint8))
    task = {**TASK, "cell": "lstm", "crop": 24}
    project = Project(tmp_path, data={"path": "set"}, task=task, train=TRAIN)
    assert project.run().metrics["miou"] > 0.9
    media.save(tmp_path / "large.png", np.zeros((2300, 2300, 3), np.uint8))
    with serving(project) as client:
        upload = client.curl("-F", f"image=@{tmp_path}/set/images/39.png")
        assert upload == client.ask(body=[{"bands": pixels[None].tolist()}])
        assert np.shape(upload[1]["predictions"][0]["prediction"]) == (40, 72)
        assert client.curl("--data-binary", f"@{tmp_path}/large.png")[0] == 413


def test_the_server_takes_tiles_of_two_sizes_in_one_request(pushed):
    tiles = [media.field(np.random.default_rng(size), size=size) for size in (6, 12)]
    rows = [
        {name: values[0].tolist() for name, values in as_inputs(*tile).items()} for tile in tiles
    ]
    with serving(pushed) as client:
        assert [np.shape(row["prediction"]) for row in client.predictions(rows)] == [
            (6, 6),
            (12, 12),
        ]
        status, answer = client.ask(body={"instances": [{**rows[0], "x20": [1]}]})
    assert (status, '"x20" has the shape (1,)' in answer["error"]) == (400, True)
    assert 'alt="true beside predicted"' in pushed.last.report.read_text()


def test_the_log_keeps_the_shares_of_a_mask_and_no_pixels(pushed, tmp_path):
    watched = Watched(pushed)
    assert not watched.predict(pushed.folder / "tiles", tmp_path / "masks")
    logged = pd.read_parquet(pushed.root.predictions / "1")
    assert np.stack(logged["class_shares"]).sum(axis=1) == pytest.approx(1)
    assert "prediction" not in logged
    found = watched.monitor()
    assert (found.predictions, found.alerts) == (len(logged), [])
    with pytest.raises(SettingError, match="late labels"):
        watched.monitor(tmp_path)


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_an_export_maps_series_of_any_length_as_the_version_does(pushed, to):
    made, interface = exported(pushed, to)
    assert made.same_rows == made.rows == 14
    assert interface["classes"] == {"wheat": 3, "maize": 7}
