"""`adopt`, which lets Headrace judge and serve a model that it did not export."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from headrace_common.errors import SettingError, counted, listing
from trainer_module.data.dataset import Column, Dataset, bundles, joined, row_groups
from trainer_module.estimators.frames import in_full_precision
from trainer_module.export.model_files import DESCRIPTION, ONNX_FILE, ModelDescription
from trainer_module.export.outside.adapter import ADAPTER, Adapter
from trainer_module.export.outside.feeding import Feature, Input, cells_of, inputs_for
from trainer_module.export.outside.graphs import Arrays, Graph
from trainer_module.export.outside.input_matching import column_named, match_inputs, not_a_feature
from trainer_module.export.outside.onnx_graph import OnnxGraph
from trainer_module.export.outside.output_matching import match_output
from trainer_module.export.outside.pixels import SCALINGS
from trainer_module.export.outside.reading import Reading
from trainer_module.export.outside.saved_model_graph import SavedModelGraph
from trainer_module.export.runtime import ModelError, UnfitModelError
from trainer_module.metrics.base import Outputs
from trainer_module.signature_settings import SignatureSettings
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.tasks.tfx.eval_config import stated_output

_BATCH_ROWS, _BATCH_IMAGES = 1024, 32
_TRIED_ROWS, _TRIED_IMAGES = 4096, 256
_TRIED_GROUPS = 16


class Adopted(NamedTuple):
    """What `adopt` has found, in words for the run's output."""

    summary: str
    notes: list[str]


def adopt(
    folder: Path,
    examples: Path,
    task: SupervisedTask,
    settings: SignatureSettings,
    feature_types: Mapping[str, str] | None = None,
    classes: Sequence[str] | None = None,
) -> Adopted:
    """Makes the model in `folder` one that `ServedModel` can load.

    It tries the model on some train and eval rows, to find how to feed it and how to read its
    output. With two classes, it then chooses the threshold on the eval split.

    Args:
        folder: Holds a SavedModel, or `model.onnx`. Only `assets.extra` is written to.
        examples: ExampleGen's output, which has the label's column. No test row is read.
        task: Gives the columns, the label and the rule for the threshold.
        settings: The config's `signature` block, which overrules all that is worked out.
        feature_types: For a model that parses `tf.Example`, each feature's type: "int64",
            "float32" or "string". It is used if the graph's parsing operation does not show them.
        classes: The label's classes in the order of the model's output, if the caller knows it.

    Raises:
        UnfitModelError: The model does not load, does not fit the data, or predicts something else.
        SettingError: A setting is wrong, or is needed because the model is ambiguous.
    """
    dataset, graph = task.dataset, load_graph(folder)
    parsed = graph.parsed_features()
    takes_one_text = [kind.dtype for kind in graph.inputs.values()] == ["string"]
    if not parsed and feature_types and takes_one_text and len(dataset.features()) > 1:
        parsed = dict(feature_types)
    inputs = match_inputs(graph.inputs, parsed, dataset, settings, feature_types or ())
    if any(own.dtype == "float64" for own in inputs):
        dataset = in_full_precision(dataset)
    trial = _Trial(graph, dataset, examples)
    try:
        outputs = trial.outputs(inputs, trial.rows)
        if not settings.output and (stated := stated_output(task.settings)) in outputs:
            settings = settings.model_copy(update={"output": stated})
        _require_scaling(trial, inputs, settings)
        _require_unused(trial, inputs, outputs)
        inputs = _without_idle_identifiers(trial, inputs, outputs)
        reading = match_output(
            outputs,
            trial.truth,
            task.label,
            settings,
            graph.class_names,
            classes,
            task.settings.positive,
        )
        adapter = Adapter(
            inputs=inputs, reading=reading, classes=task.classes, positive=task.positive
        )
        adapter.predictions(outputs, cells_of(trial.rows, trial.features))
        _require_rows_apart(trial, adapter, outputs)
        has_scores = reading.type != "classes"
        calibration = task.calibrate(trial.scored(adapter, "eval")) if has_scores else {}
    except ModelError as error:
        raise UnfitModelError(
            f"The model does not fit the data: {str(error).rstrip('.')}."
        ) from error

    (folder / ADAPTER).parent.mkdir(exist_ok=True)
    adapter.model_copy(update=calibration).write(folder / ADAPTER)
    spare = {column.name for column in dataset.features()} - set(adapter.columns)
    columns = [
        c.model_copy(update={"role": "ignored"}) if c.name in spare else c for c in dataset.columns
    ]
    ModelDescription(
        dataset=dataset.model_copy(update={"columns": columns, "shards": []}),
        batch_size=trial.batch_size,
        calibration=calibration,
        runtime="onnx" if isinstance(graph, OnnxGraph) else "saved_model",
    ).write(folder / DESCRIPTION)
    return Adopted(_summary(adapter), list(_notes(adapter, dataset, settings)))


def load_graph(folder: Path) -> Graph:
    """Loads the SavedModel or the `model.onnx` in `folder`, or raises `UnfitModelError`."""
    try:
        return OnnxGraph(folder) if (folder / ONNX_FILE).exists() else SavedModelGraph(folder)
    except (ModelError, FileNotFoundError) as error:
        raise UnfitModelError(f"The model does not load: {str(error).rstrip('.')}.") from error


class _Trial:
    """The model, and rows of the train and eval splits to try it on."""

    def __init__(self, graph: Graph, dataset: Dataset, examples: Path) -> None:
        self.graph, self.dataset, self._examples = graph, dataset, examples
        self.features = dataset.features()
        is_table = not any(c.type == "image" or c.holds_bytes for c in self.features)
        self.batch_size = _BATCH_ROWS if is_table else _BATCH_IMAGES
        self.rows = self._sample(_TRIED_ROWS if is_table else _TRIED_IMAGES)
        self.truth = self.rows[dataset.label.name].to_numpy(zero_copy_only=False)

    def outputs(
        self, inputs: list[Input], rows: pa.RecordBatch, more: Sequence[Column] = ()
    ) -> Arrays:
        """Returns the model's own outputs, but for those whose shape depends on the batch."""
        columns = [*self.features, *more]
        parts = [
            self.graph.call(inputs_for(inputs, cells_of(batch, columns), columns))
            for batch in self._batches(rows)
        ]
        shapes = {n: {part[n].shape[1:] if n in part else None for part in parts} for n in parts[0]}
        steady = [name for name, own in shapes.items() if len(own) == 1]
        return {name: np.concatenate([part[name] for part in parts]) for name in steady}

    def scored(self, adapter: Adapter, split: str) -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        for bundle in bundles(row_groups(self._examples, self.dataset.shards_of(split))):
            for batch in self._batches(bundle.load()):
                columns = cells_of(batch, self.features)
                yield batch, adapter.predictions(self.outputs(adapter.inputs, batch), columns)

    def _batches(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        return (rows.slice(n, self.batch_size) for n in range(0, len(rows), self.batch_size))

    def _sample(self, most: int) -> pa.RecordBatch:
        """Draws from several row groups, because files are often sorted by class."""
        shards = self.dataset.shards_of("train") + self.dataset.shards_of("eval")
        groups = [group for group in row_groups(self._examples, shards) if group.rows]
        random = np.random.default_rng(0)
        groups = [groups[n] for n in random.permutation(len(groups))[:_TRIED_GROUPS]]
        share = min(most / sum(group.rows for group in groups), 1)
        counts = [(group, int(np.ceil(share * group.rows))) for group in groups]
        return joined([own.load().take(random.permutation(own.rows)[:n]) for own, n in counts])


def _require_scaling(trial: _Trial, inputs: list[Input], settings: SignatureSettings) -> None:
    """Asks how pixels are scaled. A wrong scaling still gives predictions, only worse ones."""
    image = next((own for own in inputs if own.pixels and own.dtype.startswith("float")), None)
    if settings.pixels or not (image and image.pixels):
        return
    label, hints = trial.dataset.label, []
    for name, scaling in SCALINGS.items():
        if label.classes and (len(scaling.mean) == 1 or image.pixels.channels != "gray"):
            pixels = image.pixels.model_copy(update={"scaling": scaling})
            outputs = trial.outputs([image.model_copy(update={"pixels": pixels})], trial.rows)
            try:
                reading = match_output(outputs, trial.truth, label, settings)
            except SettingError:
                continue
            chosen = np.array(reading.order)[np.nan_to_num(reading.scores(outputs)).argmax(axis=1)]
            hints.append(f"{(chosen == trial.truth).mean():.0%} with {name}")
    raise SettingError(
        "signature.pixels",
        f"say how the pixels were scaled in training: {listing(SCALINGS)}, or a mean and std as in "
        "{mean: 0.13, std: 0.31}."
        + (f" The accuracy on {len(trial.rows):,} images is {listing(hints)}." if hints else ""),
    )


def _require_unused(trial: _Trial, inputs: list[Input], outputs: Arrays) -> None:
    """Checks that the features which get a placeholder, as the label does, change no score."""
    (records, *_), names = inputs, trial.rows.schema.names
    for key, feature in records.features.items():
        name = (
            None if feature.column else column_named(key, [c.name for c in trial.dataset.columns])
        )
        if name is None:
            continue
        column = trial.dataset.column(name)
        rows = trial.rows[: trial.batch_size]
        changes = [({"column": name}, [column])] if name in names else []
        for change, more in [*changes, ({"placeholder": "1"}, [])]:
            features = records.features | {key: feature.model_copy(update=change)}
            try:
                other = trial.outputs(
                    [records.model_copy(update={"features": features})], rows, more
                )
            except ModelError:  # The label may be spelled otherwise than in the model's training.
                continue
            scores = [own for own, values in other.items() if values.dtype.kind == "f"]
            if scores and not any(_are_close(outputs[n][: len(rows)], other[n]) for n in scores):
                raise not_a_feature(column)


def _without_idle_identifiers(trial: _Trial, inputs: list[Input], outputs: Arrays) -> list[Input]:
    """Gives a placeholder to each identifier that the model parses, but that changes no output.

    A TFX module usually parses every column, and its callers should not have to send an id.
    """
    for key, feature in inputs[0].features.items():
        if feature.column and trial.dataset.column(feature.column).is_identifier:
            features = inputs[0].features | {key: Feature(dtype=feature.dtype)}
            tried = [inputs[0].model_copy(update={"features": features})]
            with suppress(ModelError):
                other = trial.outputs(tried, trial.rows)
                if all(np.array_equal(own, other.get(name, ())) for name, own in outputs.items()):
                    inputs = tried
    return inputs


def _require_rows_apart(trial: _Trial, adapter: Adapter, outputs: Arrays) -> None:
    """Checks that a row's prediction is the same each time, and whatever rows come with it."""
    together = adapter.reading.scores(outputs)[:4]
    singles = (trial.outputs(adapter.inputs, trial.rows[n : n + 1]) for n in range(len(together)))
    alone = np.concatenate([adapter.reading.scores(own) for own in singles])
    if not _are_close(alone, together, 0.05):
        raise UnfitModelError(
            "The model gives a row another prediction alone than in a batch. It may have been "
            "exported in training mode, with dropout or with the batch's own statistics."
        )


def _are_close(ours: np.ndarray, theirs: np.ndarray, share: float = 1e-5) -> bool:
    margin = share * np.abs(np.nan_to_num(theirs)).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, margin, equal_nan=True)


def _summary(adapter: Adapter) -> str:
    first, reading = adapter.inputs[0], adapter.reading
    takes = counted(len(set(adapter.columns)), "column") + " as tf.Example" * bool(first.features)
    if first.pixels:
        takes = "images of {} by {}".format(*first.pixels.size)
    return f'takes {takes}, returns {_returned(reading)} in "{reading.output}"'


def _returned(reading: Reading) -> str:
    if reading.type in ("number", "classes"):
        return "a number" if reading.type == "number" else "classes"
    if reading.width > 1:
        return reading.type
    return f'the {"logit" if reading.type == "logits" else "probability"} of "{reading.order[1]}"'


def _notes(adapter: Adapter, dataset: Dataset, settings: SignatureSettings) -> Iterator[str]:
    first, reading = adapter.inputs[0], adapter.reading
    if len(first.columns) > 1 and not settings.columns:
        yield (
            f"The model gets the columns in the data's order: {listing(first.columns, 8)}. "
            "If it was trained on another order, set signature.columns."
        )
    informative = (column.name for column in dataset.features() if not column.is_identifier)
    if unused := [name for name in informative if name not in adapter.columns]:
        yield f"The model does not take {listing(unused)}."
    if lacking := [name for name in adapter.classes if name not in reading.order]:
        yield f"The model never predicts {listing(lacking)}."
    if strays := reading.order.count(None):
        yield f"The label has no class for {strays:,} of the model's scores, which are left out."
