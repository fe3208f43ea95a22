"""The input check of `predict` for images, which also prepares their rows for the log."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError
from headrace_common.progress import watcher
from pipeline.data.files import InputFile
from pipeline.data.media.camera_check import CameraCheck
from pipeline.data.media.image_measures import SIDE, measures_of, picture_column
from pipeline.data.source import Chunk
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.model import Model
from pipeline.serving.image_log import PATH, inputs_to_log, outputs_to_log
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs


class ImageCheck:
    """Takes each predicted chunk in `add`, and reports a broken camera in `conclude`.

    With `strict`, `add` and `conclude` raise `DataError` instead. `kept_share` is the share of the
    images of which the log keeps a thumbnail.
    """

    def __init__(
        self,
        model: Model,
        files: Sequence[InputFile],
        strict: bool,
        on_predicted: OnPredicted | None,
        kept_share: float,
    ) -> None:
        self._model, self._strict = model, strict
        self._on_predicted, self._kept_share = on_predicted, kept_share
        self._dataset = ModelDescription.read(model.folder / DESCRIPTION).dataset
        self._column, reference = picture_column(self._dataset.columns), model.camera()
        self._check = CameraCheck(reference) if reference else None
        self._side = reference.side if reference else SIDE
        self._paths = {(f.facts or {}).get("file"): f.path for f in files if on_predicted}
        self._count, self._findings = 0, dict[str, str]()
        self._last_name = ""

    def add(self, chunk: Chunk, outputs: Outputs, for_trial_log: Outputs | None = None) -> None:
        if not (len(chunk.rows) and (self._check or self._on_predicted)):
            return
        features, names = self._dataset.features(), chunk.rows["file"].to_pylist()
        cells = {column.name: chunk.rows[column.name].to_pylist() for column in features}
        column = self._column
        measures = measures_of(cells[column.name], column, self._side) if column else None
        if self._check and measures is not None:
            self._judge(self._check, measures, names)
        if self._on_predicted:
            logged = inputs_to_log(cells, features, measures, self._kept_share)
            paths = (self._paths.get(name) for name in names)
            texts = [path and bytes(path.absolute()).decode(errors="replace") for path in paths]
            rows = pa.record_batch(logged | {PATH: pa.array(texts, pa.string())})
            outputs = outputs_to_log(outputs, self._dataset.label) | (for_trial_log or {})
            self._on_predicted(replace(chunk, rows=rows), outputs)

    def conclude(self) -> None:
        """Call this before the output is complete, so that a refusal writes nothing."""
        if self._check:
            self._check.judge()
            self._collect(self._check, [self._last_name], self._count - 1)
        elif self._strict:
            watcher().noted(
                f"--strict has no effect: {self._model} has no measures of its training images."
            )
        for line in self._report("The predictions may be poor. --strict refuses such input."):
            watcher().noted(line)

    def _judge(self, check: CameraCheck, measures: np.ndarray, names: list[str]) -> None:
        check.add(measures)
        self._collect(check, names, self._count)
        self._count, self._last_name = self._count + len(names), names[-1]

    def _collect(self, check: CameraCheck, names: list[str], first: int) -> None:
        self._findings = {k: line for k, line in self._findings.items() if k in check.found}
        for kind in (kind for kind in check.found if kind not in self._findings):
            fault, places = check.found[kind]
            self._findings[kind] = (
                f'The images around "{names[places[-1] - first]}" {fault.problem}'
            )
        if self._strict and self._findings:
            raise DataError("\n".join(self._report("Nothing was written, because of --strict.")))

    def _report(self, ending: str) -> list[str]:
        heading = f"The input is unlike the training data of {self._model}."
        return [heading, *self._findings.values(), ending] if self._findings else []
