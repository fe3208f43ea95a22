"""`--to onnx` for a model of tables, and for a model that was submitted as an ONNX file."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa

from headrace_common.errors import ConfigError, listing
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.exports.base import Exported, Format, Subject
from pipeline.exports.unusual_rows import first_difference
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.tensors import canonical_cells
from trainer_module.export.model_files import ONNX_FILE
from trainer_module.export.onnx_tables import strings
from trainer_module.export.onnx_tables.conversion import OPSET, converted
from trainer_module.export.onnx_tables.frozen import FrozenModel, UnconvertibleError
from trainer_module.export.onnx_tables.hashes import Categories, UnknownCategoriesError
from trainer_module.export.outside.adapter import ADAPTER, Adapter
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import THRESHOLD

_OTHER_FORMATS = "--to mlflow or --to container"
_NOT_ONE_GRAPH = {
    "estimator": "it is a Python estimator, and not a graph",
    "saved_model": "it is a SavedModel of your own, whose inputs and decisions Headrace "
    "prepares outside its graph",
}
_VALUES = {
    "number": "The number, without a unit. NaN is missing.",
    "boolean": "1 for true and 0 for false. NaN is missing.",
    "category": 'The value as training spelled it, without spaces around it. "" is missing.',
    "text": 'The text, without spaces around it. "" is missing.',
    "datetime": "YYYY-MM-DD or YYYY-MM-DD hh:mm:ss, in UTC if the data had time zones. "
    "Any other string is missing.",
}
_ONLY_FATAL_ERRORS = 4
_BATCH_ROWS = 2048


def table_format(subject: Subject) -> Format:
    """Returns the format for a version of tables, or for any that was submitted as ONNX."""
    if subject.size:
        raise ConfigError("--size is for a model of images that Headrace has trained.")
    runtime = subject.description.runtime
    if runtime == "onnx":
        return SubmittedOnnxFormat(subject)
    if runtime != "headrace":
        raise _refusal(subject, _NOT_ONE_GRAPH.get(runtime, f'its runtime is "{runtime}"'))
    return TableOnnxFormat(subject)


class TableOnnxFormat(Format):
    """Converts the version's whole served graph, whichever task and learners made it."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._features = subject.description.dataset.features()
        self._known = KnownCategories.of(subject.version).values
        frozen = FrozenModel(subject.version.folder, self._features)
        self._input_names = _input_names(self._features, [*frozen.outputs])
        try:
            categories = Categories(frozen)
            planned = strings.translations(frozen, categories.hashes)
            categories.find_among(["", *(value for own in self._known.values() for value in own)])
            if hashed := categories.find_in(self._examples()):
                self.also_made_from.append(subject.examples)
                self.notes.append(
                    f"The file holds categories from {_quoted(hashed)} in plain text, which the "
                    "version keeps only as hashes. Share it as you would share the data."
                )
            self._model = converted(frozen, planned, self._input_names)
        except UnconvertibleError as error:
            raise self._explained(error) from None

    def write(self, draft: Path) -> None:
        metadata = {"name": self.subject.record.name, "version": str(self.subject.version.number)}
        for key, value in self._about_labels().items():
            metadata[key] = json.dumps(value, ensure_ascii=False)
        onnx.helper.set_model_props(self._model, metadata)
        draft.write_bytes(self._model.SerializeToString())

    @contextmanager
    def opened(self, draft: Path) -> Iterator[Exported]:
        """Also tries the file on unusual values, which the test rows may not have."""
        version, row = ServedModel.at(self.subject.version.folder), next(self._examples(), None)
        try:
            session = _Session(draft, self._features, self._input_names)
            difference = row and first_difference(session.run, version, row)
        except UnconvertibleError as error:
            raise self._explained(error) from None
        if difference:
            raise _refusal(self.subject, f"the file answers differently where {difference}")
        yield session

    def interface(self) -> dict[str, Any]:
        inputs = [
            {
                **_described(declared),
                "column": column.name,
                "type": column.type,
                "values": _VALUES[column.type],
                **({"common_categories": common} if (common := self._common(column)) else {}),
            }
            for declared, column in zip(self._model.graph.input, self._features, strict=True)
        ]
        outputs = list(map(_described, self._model.graph.output))
        return {"opset": OPSET, "inputs": inputs, "outputs": outputs, **self._about_labels()}

    def _common(self, column: Column) -> list[str]:
        return list(self._known.get(column.name, ())) if column.type == "category" else []

    def _about_labels(self) -> dict[str, Any]:
        """The classes are in the order of `probabilities`. Several labels each have their own."""
        description = self.subject.description
        label, constants = description.dataset.label, description.calibration
        found = {
            "classes": label.classes or {o.name: o.classes for o in label.several if o.classes},
            "thresholds": {n: own for n, own in constants.items() if n.startswith(THRESHOLD)},
        }
        return {key: value for key, value in found.items() if value}

    def _examples(self) -> Iterator[dict[str, np.ndarray]]:
        """Yields the examples of every split, as the version's graph takes them."""
        subject = self.subject
        layout = Layout.read(subject.examples / LAYOUT_FILE)
        version = Baseline(subject.version, False, layout, as_served=True)
        for split in Dataset.of_examples(subject.examples).splits:
            for rows in subject.batches(split):
                try:
                    features = version.features_of(rows)
                except ValueError as error:
                    raise _refusal(subject, f"it cannot read today's rows: {error}") from None
                yield canonical_cells(features, self._features)

    def _explained(self, error: UnconvertibleError) -> ConfigError:
        columns, cause, remedy = _quoted(error.columns), str(error), ""
        texts = [c.name for c in self._features if c.type == "text" and not c.is_hidden]
        if isinstance(error, UnknownCategoriesError):
            cause = (
                f"it knows {error} from {columns} only by a hash, which ONNX cannot compute. Its "
                "own examples are gone, and today's data does not have them"
            )
            remedy = "Export a version that was trained on today's data"
        elif texts := [name for name in texts if name in error.columns]:
            cause = f"ONNX cannot split and hash the text in {_quoted(texts)}"
            remedy = f"Train without {'them' if texts[1:] else 'it'}, by data.ignore"
        elif error.columns:
            cause = f"{error}, which it needs for {columns}"
            remedy = "Train without that step, as in task.derive or task.preprocessing"
        return _refusal(self.subject, cause, remedy)


class SubmittedOnnxFormat(Format):
    """Copies the file that was submitted, and describes how Headrace feeds it and reads it."""

    def write(self, draft: Path) -> None:
        shutil.copyfile(self.subject.version.folder / ONNX_FILE, draft)
        self.notes.append(
            "This is the file that was submitted, with its own inputs and outputs. The score is "
            "that of feeding and reading it as Headrace does. The JSON file beside it says how, "
            "and has the threshold and the costs, which are not built in."
        )

    @contextmanager
    def opened(self, draft: Path) -> Iterator[Exported]:
        """The copy has the same bytes, so the version's own runtime stands for it."""
        yield _Served(ServedModel.at(self.subject.version.folder))

    def interface(self) -> dict[str, Any]:
        return Adapter.read(self.subject.version.folder / ADAPTER).model_dump(mode="json")


class _Served(Exported):
    def __init__(self, model: ServedModel) -> None:
        self._model = model

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        return self._model.predict(rows)


class _Session(Exported):
    def __init__(self, path: Path, features: list[Column], names: Mapping[str, str]) -> None:
        self._features, self._names = features, names
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        options.intra_op_num_threads = 1
        with _as_unconvertible("does not load"):
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._outputs = [own.name for own in self._session.get_outputs()]

    def run(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        with _as_unconvertible("fails on"):
            found = self._session.run(None, self._feed(columns))
        encoded = np.frompyfunc(str.encode, 1, 1)
        found = [encoded(own) if own.dtype == object else own for own in found]
        return dict(zip(self._outputs, found, strict=True))

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        starts = range(0, len(rows) or 1, _BATCH_ROWS)
        batches = (canonical_cells(rows.slice(n, _BATCH_ROWS), self._features) for n in starts)
        parts = list(map(self.run, batches))
        return {name: np.concatenate([part[name] for part in parts]) for name in self._outputs}

    def call_for(self, row: pa.RecordBatch) -> Callable[[], Any]:
        return partial(self._session.run, None, self._feed(canonical_cells(row, self._features)))

    def _feed(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: columns[column] for column, name in self._names.items()}


@contextmanager
def _as_unconvertible(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        cause = " ".join(str(error).split())[:400]
        raise UnconvertibleError(f"ONNX Runtime {verb} the converted graph ({cause})") from error


def _input_names(features: list[Column], outputs: list[str]) -> dict[str, str]:
    """An input has its column's name, unless an output has that too, which ONNX does not allow."""
    taken, names = {*outputs, *(column.name for column in features)}, {}
    for column in features:
        name = column.name
        while column.name in outputs and name in taken:
            name += "_input"
        taken.add(name)
        names[column.name] = name
    return names


def _described(declared: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = declared.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return {
        "name": declared.name,
        "dtype": "string" if dtype.kind == "O" else dtype.name,
        "shape": [size.dim_param or size.dim_value or None for size in tensor.shape.dim],
    }


def _quoted(columns: Iterable[str]) -> str:
    return listing(f'"{name}"' for name in columns)


def _refusal(subject: Subject, cause: str, remedy: str = "") -> ConfigError:
    way_out = f"{remedy}, or use {_OTHER_FORMATS}" if remedy else f"Use {_OTHER_FORMATS}"
    number = subject.version.number
    return ConfigError(f"Version {number} cannot be exported to ONNX: {cause}. {way_out}.")
