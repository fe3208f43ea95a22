"""Archives a small project of each task, and the interface, with a release's own code.

With that release unpacked in OLD, from the top of this repository:

    PYTHONPATH=OLD:$PWD python -P -m tests.stored.record_release COMMIT
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.layouts import write_mtlcc, write_mtlcc_tile, write_robonet
from tests import media
from tests.stored import interface
from tests.stored.commands import command
from tests.stored.record import kept
from tests.support import TINY_TASK, Project, customers

STEPS = 4
ROW = {"spend": 0.25, "plan": "pro", "visits": 3, "zip code": "02134", "member": True}
ROW |= {"joined": "2024-02-29 13:30", "note": "the parcel came late again, and nobody called"}

OWN_TASK = '''"""A task that uses the interface directly, with no built-in task beneath it."""

import keras
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.metrics.base import Mean
from trainer_module.task import Hook, Task
from trainer_module.task_settings import TaskSettings


class LineSettings(TaskSettings):
    power: float = 2.0


class Line(keras.Model):
    def __init__(self):
        super().__init__(name="line")
        self.dense = keras.layers.Dense(1, name="dense")

    def call(self, batch, training=False):
        return self.dense(batch["features"])[:, 0]


class LineTask(Task):
    settings_type = LineSettings

    def preprocess(self, columns):
        is_pro = tf.cast(columns["plan"] == "pro", tf.float32)
        features = [tft.scale_to_z_score(columns["visits"]), is_pro, columns["serial"] / 2e9]
        return {"features": tf.stack(features, axis=1), "label": columns["spend"]}

    def build_model(self, analysis):
        return Line()

    def loss(self, batch, predictions):
        return abs(batch["label"] - predictions) ** self.settings.power

    def hooks(self):
        def count(step, model, state):
            state["calls"] += 1
            return {"calls": float(state["calls"])}

        return [Hook("counter", 2, count, {"calls": 0})]

    def outputs(self, batch, predictions):
        return {"prediction": predictions}

    def metrics(self):
        def miss(rows, outputs):
            return abs(rows["spend"].to_numpy() - outputs["prediction"])

        return [Mean("miss", miss, lower_is_better=True)]
'''


def project_in(folder, bound, table=None, steps=STEPS, **settings):
    """The gate is wide open, because the models are barely trained."""
    folder.mkdir()
    train = {"steps": steps, "batch_size": 8, "learning_rate": 0.02, "warmup_steps": 1}
    gate = {**bound, "tolerance": 100}
    elsewhere = {"airflow": {"command": ["headrace"]}}
    return Project(folder, table, train=train, gate=gate, **elsewhere, **settings)


def tabular(folder, random):
    table = customers(400)
    words = ["the", "parcel", "came", "late", "early", "again", "and", "nobody", "called", "twice"]
    hours = pd.to_timedelta(random.integers(0, 20_000, 400), "h")
    table = table.assign(
        **{"zip code": random.choice(["02134", "10001", "00501", ""], 400)},
        member=random.choice([True, False], 400),
        joined=pd.Timestamp("2023-01-01") + hours,
        note=[" ".join(random.choice(words, 9)) for _ in range(400)],
        serial=1_700_000_000 + random.integers(0, 900, 400),
        worth=random.integers(1, 4, 400),
        clerk=random.choice(["a", "b"], 400),
    )
    table.loc[::17, "spend"] = None
    data = {"path": "data.csv", "label": "churn", "weight": "worth", "ignore": ["clerk"]}
    data["types"] = {"note": "text"}
    project = project_in(folder, {"floors": {"auc": 0}}, table, steps=20, data=data)
    project.write(table[:40].drop(columns="churn"), "new.csv")
    return project, "new.csv", "predicted.csv"


def own_task(folder, random):
    table = customers(300).assign(serial=1_700_000_000 + random.integers(0, 90, 300))
    data = {"path": "data.csv", "label": "spend"}
    task = {"type": "line_task.py:LineTask", "power": 1.5}
    project = project_in(folder, {"ceilings": {"miss": 100}}, table, data=data, task=task)
    (folder / "line_task.py").write_text(OWN_TASK)
    project.write(table[:20], "new.csv")
    return project, "new.csv", "predicted.csv"


def image_classification(folder, _random):
    task = {"type": "image_classification", "size": 16, **media.TINY_BACKBONE}
    project = project_in(folder, {"floors": {"auc": 0}}, data={"path": "photos"}, task=task)
    media.write_class_folders(folder / "photos", 25)
    return project, "photos/flat", "predicted.csv"


def embedding(folder, _random):
    task = {"type": "embedding", "size": 16, "dimensions": 4, "voters": 3, **media.TINY_BACKBONE}
    project = project_in(folder, {"floors": {"accuracy": 0}}, data={"path": "photos"}, task=task)
    media.write_class_folders(folder / "photos", 25)
    return project, "photos/flat", "predicted.npz"


def detection(folder, random):
    task = {"type": "detection", "size": 32, "widths": [4, 8, 8], "blocks": 0, "levels": 2}
    task |= {"pyramid_width": 8, "head_layers": 1, "max_boxes": 4, "least_score": 0.001}
    project = project_in(folder, {"floors": {"map": 0}}, data={"path": "voc"}, task=task)
    for index in range(40):
        pixels, boxes = media.scene(random, 1 + index % 2)
        media.write_voc_image(folder / "voc", index, pixels // 64 * 64, boxes)
    media.save(folder / "new/1.png", media.scene(random, 2)[0])
    return project, "new", "predicted.csv"


def segmentation(folder, random):
    task = {"type": "segmentation", "width": 2}
    project = project_in(folder, {"floors": {"miou": 0}}, data={"path": "tiles"}, task=task)
    lists = {"train_fold0": range(8), "test_fold0": range(8, 10), "eval": range(10, 14)}
    write_mtlcc(folder / "tiles", {0: "unknown", 3: "wheat", 7: "maize"}, lists, ["2016"])
    for path in [*(f"tiles/data2016/{tile}" for tile in range(14)), "new/a"]:
        write_mtlcc_tile(folder / f"{path}.tfrecord.gz", *media.field(random, dates=3, padding=1))
    return project, "new", "predicted"


def video_prediction(folder, random):
    task = {"type": "video_prediction", "context": 1, "horizon": 2, "widths": [2, 4], "kernels": 2}
    project = project_in(folder, {"floors": {"psnr": 0}}, data={"path": "robots"}, task=task)
    episodes = [media.moving_square(random) for _ in range(40)]
    write_robonet(folder / "robots/arm/0.tfrecord", episodes)
    (folder / "new").mkdir()
    np.savez(folder / "new/a.npz", **media.moving_square(random))
    return project, "new", "predicted"


def record(make, scratch, target):
    project, source, output = make(scratch / make.__name__, np.random.default_rng(0))
    result = project.run()
    assert result.verdict == "pushed", result
    if make is tabular:
        assert project.run("train.seed=1", f"task.layers={TINY_TASK['layers'] * 2}").version == 2
        command(project, "rollback", "--reason", "a drill")
        project.run()
    project.predict(project.folder / source, output)
    command(project, "compile", "--to", "airflow", "-o", "dag.py")
    command(project, "compile", "--to", "vertex", "-o", "vertex.json")
    recorded = {
        "folder": str(project.folder),
        "input": source,
        "output": output,
        "steps": json.loads(project.path.read_text())["train"]["steps"],
        "live_version": project.registry.live().number,
        "metrics": result.metrics,
        "row_keys": {
            split: sorted(project.examples(split)["__row_key__"].tolist())
            for split in ("train", "eval", "test")
        },
    }
    (project.folder / "recorded.json").write_text(json.dumps(recorded))
    with tarfile.open(target / f"{make.__name__}.tar.xz", "x:xz") as archive:
        archive.add(project.folder, ".", filter=kept)
    return project


def record_interface(project, target):
    routes, answer = interface.routes(project, ROW)
    described = {
        "commands": interface.command_line(),
        "config_keys": interface.config_keys(),
        "python_names": interface.python_names(),
        "routes": routes,
        "served": {"row": ROW, "answer": answer},
        "json_keys": interface.json_keys(project),
    }
    (target / "interface.json").write_text(json.dumps(described, indent=1) + "\n")


def main(commit):
    os.environ |= {"LOGNAME": "ci", "PYTHONDONTWRITEBYTECODE": "1"}
    sys.dont_write_bytecode = True
    target, scratch = Path(__file__).with_name(commit), Path(tempfile.gettempdir(), "recorded")
    target.mkdir()
    scratch.mkdir()
    table = record(tabular, scratch, target)
    for make in (own_task, image_classification, embedding, detection, segmentation):
        record(make, scratch, target)
    record(video_prediction, scratch, target)
    record_interface(table, target)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(sys.argv[1])
