"""`ModuleStage`, the base of the stages that call a team's modules."""

import math
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.base_models import Record
from headrace_common.errors import listing, suggestion
from pipeline.components.cached_stage import CachedStage
from pipeline.components.tfx_modules import labels, preprocessing, raw_examples, sources, training
from pipeline.components.tfx_modules.failures import ModuleError
from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER
from pipeline.components.tfx_modules.process import STOCK_KERAS, process_of
from pipeline.components.tfx_modules.raw_signature import add_raw_signature
from pipeline.components.tfx_modules.training import Arguments
from pipeline.data.validation.schemas import SCHEMA_FILE, read_schema, schema_text
from pipeline.registry.fresh_process import start_loader
from pipeline.workspace.code_digests import code_of
from pipeline.workspace.storage.digests import input_digest
from trainer_module.data.dataset import Dataset
from trainer_module.export.outside import runtimes
from trainer_module.export.outside.adoption import Adopted, adopt
from trainer_module.task_settings import NO_DECISION
from trainer_module.tasks.external import ExternalTask
from trainer_module.tasks.tfx.eval_config import stated_label_key
from trainer_module.tasks.tfx.settings import FUNCTIONS, TfxSettings

T = TypeVar("T")

DEFAULT_TRAIN_STEPS = 1_000  # As in TFX's own examples.
_MOST_EVAL_STEPS, _USUAL_BATCH_ROWS = 1_000, 32
_SIGNS_OF_SPARSE_CODE = ("Sparse", "'indices'", "'values'", "'dense_shape'")
_MISSING_KEY = re.compile(r"KeyError: ['\"]+([^'\"]+)")


class Analysis(Record):
    """What Transform has found out. Its record keeps this for the Trainer."""

    features: int = 0
    inputs: str = ""
    """How the module got its columns: `dense`, `sparse`, or "" if a curated schema decided."""
    classes: list[str] | None = None
    """The label's classes in the order of the model's output, if the graph gives one."""


class ModuleStage(CachedStage):
    """A stage that calls the user's modules. It runs again when a file that they used changes.

    Attributes:
        tried_keras: The version of Keras that the modules have turned out to need, if any.
    """

    tried_keras: int | None = None

    @cached_property
    def notes(self) -> list[str]:
        """What the calls so far have to tell the user."""
        return []

    @cached_property
    def files_used(self) -> set[Path]:
        """The user's files that the calls so far have imported or read."""
        return set()

    @property
    def keras(self) -> int:
        """The version of Keras that the modules are called with."""
        return self._plain_keras or self.tried_keras or STOCK_KERAS

    @property
    def settings(self) -> TfxSettings:
        assert isinstance(self.config.task, TfxSettings)
        return self.config.task

    def module_ingredients(self, key: str) -> dict[str, Any]:
        """Returns the ingredients for one module: its code, its libraries and its settings."""
        settings, module = self.settings, self.settings.module_of(key)
        is_configured = key != "transform" or sources.preprocessing_takes_config(settings)
        return {
            **code_of(sources.source_files(settings, key), Path(settings.project_folder)),
            **{library: metadata.version(library) for library in ("keras", "tf-keras")},
            f"task.{key}": module and module.name,
            "task.custom_config": settings.custom_config if is_configured else None,
            "task.keras": self._plain_keras or "auto",
            "train.seed": self.config.train.seed,
        }

    def keep_keras_of(self, *inputs: str) -> None:
        """Goes on with the version of Keras that the stage of one of these inputs found to work."""
        records = (self.record_of(name) for name in inputs if name in self.paths)
        self.tried_keras = next(filter(None, (r.details["tried_keras"] for r in records)), None)

    def prepare_push(self) -> None:
        """Lets the Pusher's helper process do its imports while the modules work."""
        if self.options.last_stage == "Pusher" and self.options.orchestrator == "beam":
            start_loader(runtimes.__name__)

    def call(self, what: str, function: Callable[..., T], *arguments: Any) -> T:
        """Does what `ModuleProcess.call` does, in the run's process."""
        process = process_of(self.config, self.run, self.keras)
        result = process.call(what, function, *arguments)
        self.files_used.update(process.files_used)
        return result

    def call_module(self, key: str, function: Callable[..., T], *arguments: Any) -> T:
        """Calls the function with the module that the setting `key` names, and these arguments.

        If the code shows no version of Keras, and Keras 3 may be why it fails, Keras 2 is tried.
        """
        module = self.settings.module_of(key)
        assert module
        what = f"{FUNCTIONS[key]} in {module.name}"
        try:
            return self.call(what, function, module, *arguments)
        except ModuleError as error:
            failure = error.failure
            may_help = failure.is_in_keras or (key != "transform" and not failure.is_the_users_own)
            if self._plain_keras or self.tried_keras or not may_help:
                raise
            self.tried_keras = 2
            try:
                result = self.call(what, function, module, *arguments)
            except ModuleError as second:
                self.tried_keras = None
                if second.failure.lines == failure.lines:
                    raise error from None
                other = f"That was with Keras 3. With Keras 2, the error is:\n{second.failure}"
                raise error.with_advice(other) from None
        self.notes.append("The module needs Keras 2. Set task.keras to 2, to save the first try.")
        return result

    def preprocess(self, examples: Path, dataset: Dataset, graph: Path, records: Path) -> Analysis:
        """Fills `graph` and `records` as TFX's Transform does. The latter also gets the schema."""
        schemas, features, classes = self._schemas(examples, dataset), 0, None
        if self.settings.module_of("transform"):
            inputs, features = self._analyse(examples, dataset, schemas, graph)
            classes = self._class_order(examples, dataset, schemas[inputs], graph)
        else:
            inputs = next(iter(schemas))
        schema = schemas[inputs]
        sparse = [own.name for own in schema.feature if not own.presence.min_fraction]
        if inputs == "dense" and sparse:
            names = listing(f'"{name}"' for name in sparse)
            self.notes.append(
                f"The module gets {names} as sparse, unlike a full column, because some rows have "
                "no value there. A module that was written for dense inputs fails on such a row."
            )
        (records / SCHEMA_FILE).write_text(schema_text(schema), encoding="utf-8")
        applied = None if sources.takes_raw_examples(self.settings) else graph
        given = examples, dataset, schema, applied, records, self.config.train.seed
        with self._finding_lines(schema):
            self.call("Transforming the examples", preprocessing.write_examples, *given)
        return Analysis(features=features or len(schema.feature), inputs=inputs, classes=classes)

    def copy_analysis(self, examples: Path, graph: Path) -> tuple[str, int]:
        """Fills `graph` with the one that ExampleGen made, and returns what `_analyse` would."""
        done = self.record_of("examples").details["analysis"]
        shutil.copytree(examples / GRAPH_FOLDER, graph, dirs_exist_ok=True)
        return done["inputs"], done["features"]

    def arguments(
        self, dataset: Dataset, graph: Path, records: Path, base_model: Path | None = None
    ) -> Arguments:
        train, rows = self.config.train, {s: dataset.rows(s) for s in ("train", "eval")}
        by_epochs = math.ceil((train.epochs or 0) * rows["train"] / train.batch_size)
        one_pass = min(math.ceil(rows["eval"] / _USUAL_BATCH_ROWS), _MOST_EVAL_STEPS)
        has_defaults = self.settings.default_steps
        return Arguments(
            examples=records,
            rows=rows,
            transform_graph=graph if self.settings.module_of("transform") else None,
            train_steps=train.steps or by_epochs or (DEFAULT_TRAIN_STEPS if has_defaults else None),
            eval_steps=self.settings.eval_steps or (one_pass if has_defaults else None),
            custom_config=self.settings.custom_config,
            base_model=base_model,
            seed=train.seed,
        )

    def run_trainer(
        self, arguments: Arguments, hyperparameters: Any, model: Path, model_run: Path
    ) -> None:
        """Calls `run_fn`, which leaves its SavedModel in `model`, as TFX's Trainer has it do."""
        given = arguments, hyperparameters, model, model_run
        try:
            is_repaired = self.call_module("trainer", training.train, *given)
        except ModuleError as error:
            if "NoneType" not in error.failure.cause and "hyperparam" not in str(error.failure):
                raise
            if arguments.custom_config is None and "custom_config" in error.failure.lines:
                raise error.with_advice("The config has no task.custom_config.") from None
            if hyperparameters is None and "custom_config" not in error.failure.lines:
                advice = "If run_fn needs hyperparameters, set task.hyperparameters to their file"
                advice += ", or add `tune: {}`." if self.settings.module_of("tuner") else "."
                raise error.with_advice(advice) from None
            raise
        if is_repaired:
            self.notes.append(
                "TF Serving could not have restored the weights that run_fn saved, so the model "
                "was saved again, with the same weights and signatures."
            )

    def adopt(self, export: Path, examples: Path, given: Arguments, analysis: Analysis) -> Adopted:
        """Makes the export a model that Headrace can serve, with the default decision."""
        self._make_raw_rows_fit(export, given.transform_graph)
        schema, dataset = read_schema(given.examples / SCHEMA_FILE), Dataset.of_examples(examples)
        types = {f.name: raw_examples.DTYPES.get(f.type, "string") for f in schema.feature}
        task = ExternalTask(self.settings.model_copy(update=NO_DECISION), dataset)
        classes = analysis.classes or labels.numbered_order(dataset.label)
        return adopt(export, examples, task, self.config.signature, types, classes)

    def _make_raw_rows_fit(self, export: Path, graph: Path | None) -> None:
        if not graph or sources.takes_raw_examples(self.settings) or self.config.signature.columns:
            return
        if add_raw_signature(export, graph, sources.exports_bare_model(self.settings)):
            self.notes.append(
                "serving_default takes transformed features, so the model got a second signature "
                "that applies preprocessing_fn first. Headrace calls that one."
            )

    @cached_property
    def _plain_keras(self) -> int | None:
        return sources.plain_keras_version(self.settings)

    def _schemas(self, examples: Path, dataset: Dataset) -> dict[str, schema_pb2.Schema]:
        """Returns the raw schemas to try, by the kind of inputs that each gives."""
        if curated := self.config.validation.schema_file:
            return {"": read_schema(Path(curated))}
        dense, wanted = raw_examples.infer_schema(examples, dataset), self.settings.inputs
        schemas = {"dense": dense, "sparse": raw_examples.without_shapes(dense)}
        return {kind: own for kind, own in schemas.items() if wanted in ("auto", kind)}

    def _analyse(
        self, examples: Path, dataset: Dataset, schemas: dict[str, schema_pb2.Schema], graph: Path
    ) -> tuple[str, int]:
        """Analyses with the first schema that the module takes, and returns its kind too."""
        self.prepare_push()  # The analysis leaves a core idle, which training does not.
        errors = []
        for inputs, schema in schemas.items():
            given = self.settings.custom_config, examples, dataset, schema, graph
            try:
                with self._finding_lines(schema):
                    return inputs, self.call_module("transform", preprocessing.analyse, *given)
            except ModuleError as error:
                errors.append(error)
        is_for_sparse = any(sign in errors[0].failure.cause for sign in _SIGNS_OF_SPARSE_CODE)
        telling = errors[-1] if is_for_sparse else errors[0]
        if missing := _MISSING_KEY.match(telling.failure.cause):
            names = [feature.name for feature in schema.feature]
            if (name := missing[1]) in self.config.data.ignore:
                raise telling.with_advice(f'data.ignore keeps "{name}" from the module.')
            if name not in names:
                hint = suggestion(name, names)
                raise telling.with_advice(f'The module gets no column "{name}". {hint}')
        raise telling

    def _class_order(
        self, examples: Path, dataset: Dataset, schema: schema_pb2.Schema, graph: Path
    ) -> list[str] | None:
        """Returns the order that the graph gives the classes. It must leave a number as it is."""
        label, columns = dataset.label, raw_examples.module_columns(dataset)
        if label.name not in [column.name for column in columns]:
            return None
        rows = labels.rows_with_each_label(examples, dataset)
        features = raw_examples.as_features(rows, columns, schema)
        what = "Transforming the label"
        with self._finding_lines(schema):
            outputs = self.call(what, preprocessing.transformed_values, graph, features)
        outputs = labels.label_outputs(outputs, label, stated_label_key(self.settings))
        if label.classes:
            return labels.class_order(outputs, label)
        labels.require_same_numbers(outputs, label, rows[label.name].to_numpy())
        return None

    @contextmanager
    def _finding_lines(self, schema: schema_pb2.Schema) -> Iterator[None]:
        """Adds the lines of `preprocessing_fn` to the error of an operation in its graph."""
        try:
            yield
        except ModuleError as error:
            failure, module = error.failure, self.settings.module_of("transform")
            if failure.lines or not (failure.operation and module):
                raise
            what = f"preprocessing_fn in {module.name}"
            given = module, self.settings.custom_config, schema, failure.operation
            lines = self.call(what, preprocessing.lines_behind, *given)
            raise ModuleError(what, replace(failure, lines=lines), *error.advice) from None

    def _files_read(self) -> dict[str, str]:
        """Adds the files that only a run shows: those read, and those with a computed name."""
        known = sources.source_files(self.settings, *FUNCTIONS)
        return {
            str(file): input_digest(file, self.memo)
            for file in sorted(self.files_used.difference(known))
            if not any(map(file.is_relative_to, self.root.own_paths))
        }
