"""What TFLite and ONNX files of image models share: their array model, and how one is called."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError, HeadraceError
from pipeline.data.kinds import source_for
from pipeline.data.media.drives import DonkeyTubs
from pipeline.data.media.images import pixels_of
from pipeline.data.source import Precedent
from pipeline.exports.base import Exported, Format, Subject
from pipeline.workspace.config.data import Data
from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset, Label, row_groups
from trainer_module.export.portable.base import Arrays
from trainer_module.export.portable.building import NotPortableError, array_model
from trainer_module.export.portable.donkey_car import ANGLE, THROTTLE, DonkeyPilot, steers
from trainer_module.metrics.base import Outputs

Runner = Callable[[Arrays], Arrays]
"""Calls an exported file once."""

_MOST_CAMERA_PIXELS = 640 * 480
"""Larger frames are resized faster by the caller than by a matrix product in the file."""


class ArrayFormat(Format):
    """A file that holds the version's `ArrayModel`."""

    name: str

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        dataset = subject.description.dataset
        has_images = bool(dataset.features("image"))
        if subject.size and not has_images:
            raise ConfigError("--size is for a model that takes single images of one size.")
        size = subject.size or (_camera_size(subject) if has_images else None)
        try:
            decode = lru_cache(1)(partial(_pixels, dataset))
            self.model = array_model(subject.version.folder, subject.settings, size, decode)
        except NotPortableError as error:
            raise self.refusal(str(error)) from None
        if steers(dataset.label):
            self._make_a_pilot(dataset.label)
        elif subject.record.layout.format == DonkeyTubs.name:
            self.notes.append(f'A Donkey Car cannot load it: it must predict the number "{ANGLE}".')

    def _make_a_pilot(self, label: Label) -> None:
        throttle = None if label.several else _usual_throttle(self.subject)
        if not label.several and throttle is None:
            self.notes.append(f'A Donkey Car cannot load it: no frame has a "{THROTTLE}" above 0.')
            return
        self.model = DonkeyPilot(self.model, label, throttle)
        self.notes.append("It has the signature of a Donkey Car's linear pilot.")
        if throttle is not None:
            self.notes.append(f"Its throttle is always {throttle:.3g}, the median in your drives.")

    def refusal(self, cause: str) -> ConfigError:
        is_table = self.subject.description.dataset.is_table
        return ConfigError(
            f"Version {self.subject.version.number} cannot be exported to {self.name}: {cause}. "
            "Every version can be exported with --to mlflow or --to container"
            f"{', and most tables with --to onnx' * is_table}."
        )

    def interface(self) -> dict[str, Any]:
        inputs = {name: port.model_dump() for name, port in self.model.inputs.items()}
        return {"inputs": inputs, "outputs": self.model.outputs, **self.model.facts}


class ArrayFile(Exported):
    """Calls a file for one row at a time. `runner(threads)` loads it, with 0 for all cores."""

    def __init__(self, written: ArrayFormat, runner: Callable[[int], Runner]) -> None:
        self._model, self._runner, subject = written.model, cache(runner), written.subject
        has_images = bool(subject.description.dataset.features("image"))
        self.differs_only_in_decoding = has_images and not (subject.quantize or subject.size)

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        model, run = self._model, self._runner(0)
        each = [model.read(run(model.feed(row)), row) for row in rows.to_pylist()]
        return {name: _joined([own[name] for own in each]) for name in each[0]}

    def call_for(self, row: pa.RecordBatch) -> Callable[[], Any]:
        return partial(self._runner(1), self._model.feed(row.to_pylist()[0]))


def _joined(rows: list[np.ndarray]) -> np.ndarray:
    is_even = len({own.shape for own in rows}) == 1
    return np.concatenate(rows) if is_even else arrays.stacked([own[0] for own in rows])


def _pixels(dataset: Dataset, cell: bytes) -> np.ndarray:
    column = dataset.column("image")
    return arrays.decode(cell) if column.band_levels else pixels_of(cell, column.levels)["pixels"]


def _camera_size(subject: Subject) -> tuple[int, int] | None:
    """Returns the size that all training images have, if they have one that is not too large."""
    sizes, shards = set[tuple[int, int]](), Dataset.of_examples(subject.examples).shards_of("train")
    for group in row_groups(subject.examples, shards):
        heights, widths = group.load(["height", "width"]).to_pydict().values()
        sizes |= {(int(height), int(width)) for height, width in zip(heights, widths, strict=True)}
        if len(sizes) > 1:
            return None
    (size,) = sizes
    is_for_a_car = steers(subject.description.dataset.label)
    return size if is_for_a_car or size[0] * size[1] <= _MOST_CAMERA_PIXELS else None


def _usual_throttle(subject: Subject) -> float | None:
    """Returns the median throttle of the frames in which the car moved, from the tubs' catalogs."""
    layout = subject.record.layout
    source = source_for(Data.model_validate(subject.record.config["data"]), layout.needs)
    try:
        files = source.survey(Precedent(layout, layout)).files
    except HeadraceError:
        return None
    given = ((file.facts or {}).get(THROTTLE) for file in files)
    moving = [own for own in given if isinstance(own, int | float) and own > 0]
    return float(np.median(moving)) if moving else None
