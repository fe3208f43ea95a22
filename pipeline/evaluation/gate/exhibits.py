"""Writes what the report shows of the candidate: charts, pictures, its worst rows and a sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from PIL import Image

from headrace_common.base_models import Record
from pipeline.data.tables.values.cells import as_text
from pipeline.evaluation.gate.mistakes import POSITION, SHARD, Mistake, labels_of, predictions_of
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.workspace.records.evaluated_rows import SAMPLE_FOLDER
from trainer_module.metrics.charts import Chart
from trainer_module.metrics.names import output_name
from trainer_module.tasks.registry import BUILT_IN

if TYPE_CHECKING:
    from trainer_module.task import Task

EXHIBITS_FILE = "exhibits.json"
_VALUES_SHOWN = 8
_PAIRS_SHOWN = 10


class WorstRow(Record):
    shard: str
    position: int
    name: str
    """An image's name. It is empty for a table's row, which is found by its shard and position."""
    label: str
    prediction: str
    loss: float
    values: str
    picture: str | None


class Exhibits(Record):
    charts: list[Chart] = []
    pictures: dict[str, list[str]] = {}
    """The picture files under each title, relative to this record's folder."""
    worst: list[WorstRow] = []
    confused: list[tuple[str, str, float, float]] = []
    """Each entry is a true class, the class predicted for it, the count and the share."""
    bias: float | None = None
    thresholds: dict[str, float] = {}
    """The probability from which each tag, or the yes of each of several labels, is predicted."""


def write_exhibits(
    folder: Path, tally: Tally, task: "Task", time: str | None, calibration: Mapping[str, float]
) -> None:
    assert tally.sample, "The test split is never empty."
    tally.sample.write(folder / SAMPLE_FOLDER)
    task.calibration = dict(calibration)
    drawn = task.images(tally.sample.rows, tally.sample.outputs)
    pictures = {
        title: [_saved(pixels, folder, f"{group}-{index}") for index, pixels in enumerate(some)]
        for group, (title, some) in enumerate(drawn.items())
    }
    scorecard, totals, mistakes = (
        task.scorecard(),
        tally.sums[CANDIDATE, OVERALL].total(),
        tally.mistakes,
    )
    charts = [
        chart.model_copy(update={"mark": calibration.get(chart.marked_constant)})
        for chart in scorecard.charts(totals)
    ]
    label = task.dataset.label
    for own in label.each:
        if time and mistakes.bias(own.name) is not None:
            title = f"Bias over time: {own.name}" if label.several else "Bias over time"
            charts += mistakes.bias_over(task.dataset.column(time), own.name, title)
    parts = label.classes if label.has_tags else [own.name for own in label.several]
    keys = {name: output_name("threshold", name) for name in parts}
    Exhibits(
        charts=charts,
        pictures=pictures,
        worst=[_described(found, task, folder, n) for n, found in enumerate(mistakes.worst)],
        confused=_most_confused(scorecard.confusion(totals), label.classes),
        bias=mistakes.bias(label.name),
        thresholds={name: calibration[key] for name, key in keys.items() if key in calibration},
    ).write(folder / EXHIBITS_FILE)


def _described(mistake: Mistake, task: "Task", folder: Path, number: int) -> WorstRow:
    row, dataset = mistake.row, task.dataset
    # A user's `images` may count on having several rows.
    pictures = task.images(row, mistake.outputs) if task.settings.type in BUILT_IN else {}
    drawn = [pixels for some in pictures.values() for pixels in some]
    features = [column.name for column in dataset.features() if column.is_plain]
    names = [] if features else [name for name in ("file", "place") if name in row.schema.names]
    return WorstRow(
        shard=row[SHARD][0].as_py(),
        position=row[POSITION][0].as_py(),
        name=" ".join(_text(row[name]) for name in names).strip(),
        label=_texts(labels_of(row, dataset)),
        prediction=_texts(predictions_of(row, mistake.outputs, dataset)),
        loss=mistake.loss,
        values=", ".join(f"{name}={_text(row[name])}" for name in features[:_VALUES_SHOWN]),
        picture=_saved(drawn[0], folder, f"worst-{number}") if drawn else None,
    )


def _texts(cells: Mapping[str, pa.Array]) -> str:
    is_named = len(cells) > 1
    return ", ".join(f"{name}=" * is_named + _text(cell) for name, cell in cells.items())


def _text(cell: pa.Array) -> str:
    if pa.types.is_list(cell.type):
        return " + ".join(cell[0].as_py() or ())[:200]
    if pa.types.is_floating(cell.type) and not cell.null_count:
        return (
            f"{cell[0].as_py():,.6g}" if abs(cell[0].as_py()) < 1e6 else f"{cell[0].as_py():,.0f}"
        )
    return (as_text(cell)[0].as_py() or "")[:200]


def _most_confused(counts: Any, classes: Sequence[str]) -> list[tuple[str, str, float, float]]:
    if counts is None or len(classes) < 3:  # The matrix of two classes says it all.
        return []
    cells, totals = counts.tocoo(), counts.sum(axis=1)
    pairs = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
    wrong = [(classes[a], classes[b], n, n / totals[a]) for a, b, n in pairs if a != b and n > 0]
    return sorted(wrong, key=lambda pair: -pair[2])[:_PAIRS_SHOWN]


def _saved(pixels: np.ndarray, folder: Path, stem: str) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    name = f"{SAMPLE_FOLDER}/{stem}.jpg"
    image.convert("RGB").save(folder / name, quality=90, subsampling=0)
    return name
