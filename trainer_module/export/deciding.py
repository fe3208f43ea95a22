"""Gives an exported model another threshold or other costs, and leaves its probabilities alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from trainer_module.data.dataset import Dataset, bundles, row_groups
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.export.served import ServedModel, read_description
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import THRESHOLD
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.external import ExternalTask


def thresholds_of(folder: Path) -> dict[str, float]:
    """Returns the thresholds that are built into the model."""
    return _thresholds_among(ModelDescription.read(folder / DESCRIPTION).calibration)


def choose_thresholds(
    folder: Path, examples: Path, settings: SupervisedSettings
) -> dict[str, float]:
    """Returns the thresholds that the settings ask for. It may score the eval split."""
    task = ExternalTask(settings, ModelDescription.read(folder / DESCRIPTION).dataset)

    def scored() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        model, shards = ServedModel(folder), Dataset.of_examples(examples).shards_of("eval")
        for bundle in bundles(row_groups(examples, shards)):
            yield (rows := bundle.load()), model.predict(rows)

    return _thresholds_among(task.calibrate(scored()))


def store_decision(
    folder: Path, settings: SupervisedSettings, thresholds: Mapping[str, float]
) -> None:
    """Builds the thresholds and the settings' costs into the model, in place of its own."""
    description, runtime = read_description(folder)
    task, earlier = ExternalTask(settings, description.dataset), thresholds_of(folder)
    others = {name: value for name, value in description.calibration.items() if name not in earlier}
    task.calibration = {**others, **thresholds}
    runtime.store_decision(folder, task)
    description.model_copy(update={"calibration": task.calibration}).write(folder / DESCRIPTION)


def _thresholds_among(calibration: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in calibration.items() if name.startswith(THRESHOLD)}
