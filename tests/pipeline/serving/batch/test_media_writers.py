"""The writers get made-up outputs here. Each task's own tests give them a model's."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from headrace_common.errors import ConfigError
from pipeline.serving.batch.media_writers import writer_of_kind
from pipeline.serving.batch.model import Model
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import Label
from trainer_module.task_settings import Needs

ROWS = pa.RecordBatch.from_pylist(
    [{"file": "a.png", "image": b"", "place": None, "image_id": None, "source_id": None}]
)
OUTPUTS = {
    "images": {"prediction": np.array([b"nut"], object), "embedding": np.ones((1, 2))},
    "boxes": {
        "prediction": np.array([[b"nut", b""]], object),
        "boxes": np.ones((1, 2, 4)),
        "scores": np.ones((1, 2)),
    },
    "tiles": {"prediction": np.ones((1, 4, 4), int), "confidence": np.ones((1, 4, 4))},
    "episodes": {"prediction": np.ones((1, 2, 4, 4, 3), np.uint8)},
}


def write(output, kind):
    model = Model(output, Layout(needs=Needs(kind=kind)), output, output, "a-run", [], 7)
    with writer_of_kind(output, model, Label(class_counts={"nut": 1})) as write:
        write(ROWS, OUTPUTS[kind] | {"model_version": np.full(len(ROWS), model.version)})


@pytest.mark.parametrize(
    ("kind", "name", "version_in"),
    [
        ("images", "o.jsonl", lambda path: json.loads(path.read_text())["model_version"]),
        ("images", "o.npz", lambda path: np.load(path)["model_version"]),
        ("boxes", "o.json", lambda path: json.loads(path.read_text())[0]["model_version"]),
        ("boxes", "o.parquet", lambda path: pq.read_table(path)["model_version"][0].as_py()),
        ("boxes", "o.parquet", lambda p: pq.read_schema(p).metadata[b"headrace.model_version"]),
        ("tiles", "o", lambda path: np.load(path / "a.npz")["model_version"]),
        ("tiles", "o", lambda path: Image.open(path / "a.png").info["model_version"]),
        ("episodes", "o", lambda path: Image.open(path / "a.gif").info["comment"].split()[1]),
    ],
)
def test_every_form_can_say_its_version(tmp_path, kind, name, version_in):
    write(tmp_path / name, kind)
    assert int(version_in(tmp_path / name)) == 7


def test_a_folder_with_anything_in_it_is_refused(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    for output in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(ConfigError, match="exists already"):
            write(output, "tiles")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
