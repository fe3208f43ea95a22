"""The Trainer and the Refitter of `task.type: estimator`, which fit the user's own estimator."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import ExampleAnomalies, Examples

from headrace_common.errors import UserCodeError, counted, listing
from headrace_common.user_code import user_traceback
from pipeline.components.cached_stage import StageOutput, prefixed
from pipeline.components.deciding import TrainerStage
from pipeline.components.refitting import RefitStage
from pipeline.workspace.code_digests import own_code, task_code
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.estimator import USED_SETTINGS, unused_settings
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data.dataset import Dataset
from trainer_module.estimators.calibration import calibrated
from trainer_module.estimators.failures import EstimatorError
from trainer_module.estimators.fitting import Fitter, Form
from trainer_module.estimators.frames import in_full_precision, own_spelling
from trainer_module.estimators.predictor import Conventions, Predictor
from trainer_module.estimators.signing import public_key
from trainer_module.estimators.training_table import TrainingTable, exact_dtypes
from trainer_module.export.estimator_runtime import export_estimator
from trainer_module.export.model_files import SERVING_FORMAT
from trainer_module.task_settings import NO_DECISION
from trainer_module.tasks.external import ExternalTask

_CONVENTIONS_FILE = "conventions.json"
_CHOSEN_ON_EVAL = ("method", "scaling", "class_weights", "threshold")


class Trainer(TrainerStage):
    # The anomalies are an input so that every orchestrator waits for the validator.
    inputs: ClassVar = {"examples": Examples, "anomalies": ExampleAnomalies}
    runs_user_code = True

    def shaping_ingredients(self) -> dict[str, Any]:
        task, train = self.config.task, self.config.train
        return {
            **prefixed("train", train.model_dump(mode="json", include=USED_SETTINGS)),
            **prefixed("task", task.model_dump(mode="json", exclude={"type", *NO_DECISION})),
            **task_code(*task.user_code()),
            "the examples": self.record_of("examples").fingerprint,
            "the signing key": public_key(),
            "Python": platform.python_version(),
            **own_code(__file__),
        }

    def train(self, outputs: dict[str, Path]) -> StageOutput:
        examples = self.paths["examples"]
        dataset, layout = Dataset.of_examples(examples), Layout.read(examples / LAYOUT_FILE)
        fitter = _fitter(self.config, examples, dataset, layout)
        table = TrainingTable.read(examples, fitter.task, fitter.train, layout.split.time)
        with _explained(dataset):
            predictor = calibrated(fitter.fit(table), fitter.task, examples)
            _export(predictor, fitter, table, outputs["model"] / SERVING_FORMAT)
        predictor.conventions.write(outputs["model_run"] / _CONVENTIONS_FILE)
        notes = [*fitter.notes, *_notes(self.config, dataset, table, predictor.conventions)]
        return StageOutput(_summary(predictor, table), notes, {"rows": len(table.frame)})


class Refitter(RefitStage):
    """Fits a new estimator on all rows, and keeps the judged one's scaling and threshold."""

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), **own_code(__file__)}

    def train(self, examples: Path, export: Path, ingredients: dict[str, Any]) -> dict[str, Any]:
        judged = Conventions.read(self.paths["model_run"] / _CONVENTIONS_FILE)
        dataset = Dataset.of_examples(examples).with_all_rows()
        layout = Layout.read(self.paths["examples"] / LAYOUT_FILE)
        fitter = _fitter(self.config, examples, dataset, layout)
        table = TrainingTable.read(examples, fitter.task, fitter.train, layout.split.time)
        with _explained(dataset):
            predictor = fitter.fit(table, _form_of(judged))
            predictor = predictor.but(**{name: getattr(judged, name) for name in _CHOSEN_ON_EVAL})
            _export(predictor, fitter, table, export)
        return {"rows": len(table.frame)}


def _fitter(config: Config, examples: Path, dataset: Dataset, layout: Layout) -> Fitter:
    settings = config.task.model_copy(update=NO_DECISION)
    task = ExternalTask(settings, in_full_precision(dataset))  # type: ignore[arg-type]
    spellings = own_spelling(task.classes, layout.label.spelled_as == "number")
    dtypes = exact_dtypes(examples, task.dataset, layout.integers, layout.yes_no_words)
    return Fitter(task, config.train, spellings, layout.yes_no_words, dtypes)


def _export(predictor: Predictor, fitter: Fitter, table: TrainingTable, folder: Path) -> None:
    export_estimator(predictor, fitter.task.dataset, table.frame, fitter.file.parent, folder)


def _form_of(conventions: Conventions) -> Form:
    return Form(bool(conventions.categories), conventions.are_numbered)


@contextmanager
def _explained(dataset: Dataset) -> Iterator[None]:
    """Adds the user's lines to a failure, and the columns that the estimator was given."""
    try:
        yield
    except EstimatorError as error:
        given = listing((f"{c.name} ({c.type})" for c in dataset.features()), 20)
        others = [c for c in dataset.columns if c.role in ("identifier", "ignored", "weight")]
        left_out = listing((f"{column.name} ({column.role})" for column in others), 10)
        columns = f"Its columns are {given}." + f" It does not get {left_out}." * bool(others)
        if any(column.role == "identifier" for column in others):
            columns += " It gets an identifier only if its code has the column's name."
        raise UserCodeError(f"{error}\n{user_traceback(error)}{columns}") from error


def _summary(predictor: Predictor, table: TrainingTable) -> str:
    last = predictor.estimator
    while steps := getattr(last, "steps", None):
        last = steps[-1][1]
    summary = f"{type(last).__name__} on {counted(len(table.frame), 'row')}"
    return f"{summary}, with {form}" if (form := str(_form_of(predictor.conventions))) else summary


def _notes(
    config: Config, dataset: Dataset, table: TrainingTable, conventions: Conventions
) -> Iterator[str]:
    if len(table.frame) < dataset.rows("train"):
        yield (
            f"The estimator got a random {len(table.frame):,} of the {dataset.rows('train'):,} "
            "training rows. Raise task.max_megabytes to give it more."
        )
    if conventions.classes and conventions.method != "predict_proba":
        yield (
            f"The estimator has no predict_proba, so its probabilities are made from "
            f"{conventions.method}, and scaled on the eval split."
        )
    if unused := unused_settings(config):
        yield f"An estimator makes no use of {listing(unused)}."
