"""Kept beside the verdict: the report's charts and pictures, and a sample."""

from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from pipeline.gate.slices import OVERALL
from pipeline.gate.tally import CANDIDATE, Tally
from trainer_module.metrics.charts import Chart
from trainer_module.settings import Record

if TYPE_CHECKING:
    from trainer_module.task import Task

EXHIBITS_FILE = "exhibits.json"
SAMPLE_FOLDER = "sample"


class Exhibits(Record):
    charts: list[Chart] = []
    pictures: dict[str, list[str]] = {}
    """Under each title, files beside this one."""


def write_exhibits(folder: Path, tally: Tally, task: "Task") -> None:
    assert tally.sample, "The test split is never empty."
    tally.sample.write(folder / SAMPLE_FOLDER)
    pictures: dict[str, list[str]] = {}
    for group, (title, drawn) in enumerate(
        task.images(tally.sample.rows, tally.sample.outputs).items()
    ):
        pictures[title] = [f"{SAMPLE_FOLDER}/{group}-{index}.jpg" for index in range(len(drawn))]
        for name, pixels in zip(pictures[title], drawn, strict=True):
            image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
            image.convert("RGB").save(folder / name, quality=90, subsampling=0)
    charts = task.scorecard().charts(tally.sums[CANDIDATE, OVERALL].total())
    Exhibits(charts=charts, pictures=pictures).write(folder / EXHIBITS_FILE)
