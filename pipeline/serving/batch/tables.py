"""Streams tables through a model."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from headrace_common import atomic
from headrace_common.errors import ConfigError, DataError, SettingError
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.data.files import NOT_DATA, InputFile
from pipeline.data.remarks import Remarks
from pipeline.data.source import Chunk
from pipeline.data.tables.formats.opening import open_input
from pipeline.data.tables.formats.partitions import tables_at_argument, values_in
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.reader import require_columns
from pipeline.data.validation.schemas import read_schema
from pipeline.data.validation.statistics import Statistics
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.batch.column_types import TypedColumns, output_schema
from pipeline.serving.batch.columns import with_predictions
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.predictors import predictor
from pipeline.serving.batch.reasons import Explainer
from pipeline.serving.batch.scoring import Scorer
from pipeline.serving.batch.screening import ScreenedRows
from pipeline.serving.batch.writers import holds_lists, keeps_types, writer_for
from pipeline.serving.input_check import InputCheck
from pipeline.serving.output_paths import require_unread, require_writable
from pipeline.serving.screen import Screen
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.deployment import Beam
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage.access import shut_out_of, take_away
from trainer_module.export.model_files import DESCRIPTION, ModelDescription

_MOST_FINDINGS = 20


@dataclasses.dataclass(frozen=True)
class Extras:
    """The options of `predict` that apply to tables."""

    with_version: bool = False
    explain: bool = False
    on_predicted: OnPredicted | None = None
    beam: Beam = dataclasses.field(default_factory=Beam)
    accept_data: bool = False


def predict_tables(
    scorer: Scorer, source: str, output: Path, options: ReadOptions, strict: bool, extras: Extras
) -> Iterator[int]:
    """Writes the predictions, and yields the number of rows in each chunk as it goes."""
    model = scorer.model
    require_writable(output)
    require_unread(output, str(resolved(source)), "INPUT", NOT_DATA)
    writer = writer_for(output, model.metadata)
    files = _input_files(source, model.layout, options)
    known = KnownCategories.read(model.folder, model.statistics, model.layout)
    train, schema = Statistics.read(model.statistics), read_schema(model.schema)
    check = InputCheck(model.layout, train, schema, known)
    screen = None if extras.accept_data else Screen(model.layout, train, schema)
    screened = ScreenedRows(model.layout, known, screen, scorer.fields)
    if strict:  # Read the input once first, so that a refusal needs no model and writes nothing.
        for _, chunk in _chunks(files, screened):
            check.add(chunk.rows)
        if lines := _report(check, model):
            raise DataError("\n".join([*lines, "Nothing was written, because of --strict."]))

    def read_as(other: Model) -> Iterator[pa.RecordBatch]:
        layout, screen = other.layout, None
        if not extras.accept_data:
            screen = Screen(layout, Statistics.read(other.statistics), read_schema(other.schema))
        known = KnownCategories.read(other.folder, other.statistics, layout)
        rows = ScreenedRows(layout, known, screen, scorer.fields)
        yield from (chunk.rows for _, chunk in _chunks(_input_files(source, layout, options), rows))

    scorer.start(read_as)
    remarks = Remarks()

    def checked() -> Iterator[tuple[TableFile, Chunk]]:
        for file, chunk in _chunks(files, screened):
            remarks.add(chunk.remarks)
            if not strict:
                check.add(chunk.rows)
            yield file, chunk

    with atomic.writing_file(output) as draft, writer(draft) as write:
        # The output repeats the input's rows, so it must be as private as they are.
        take_away(shut_out_of([file.path for file in files], draft), draft)
        for rows in _predicted(scorer, files, checked(), output, extras):
            write(rows)
            yield len(rows)
    for line in remarks.lines():
        watcher().noted(line)
    if lines := _report(check, model):
        for line in [*lines, "The predictions may be poor. --strict refuses such input."]:
            watcher().noted(line)


def _input_files(source: str, layout: Layout, options: ReadOptions) -> list[TableFile]:
    try:
        found = tables_at_argument(source)
    except SettingError as error:
        raise ConfigError(f"INPUT: {error.problem}") from None
    files = [file for each in found if (file := _open(each, layout, options)).names]
    if not files:
        raise DataError(f"There is no data in {source}.")
    for file in files:
        require_columns(file, layout, for_prediction=True)
    return files


def _open(file: InputFile, layout: Layout, options: ReadOptions) -> TableFile:
    # INPUT may lie inside a folder such as shop=north/, which the model needs as a column.
    above = {name: value for name, value in values_in(file.path).items() if name in layout.by_name}
    file = dataclasses.replace(file, facts=above | (file.facts or {}))
    try:
        return open_input(file, options)
    except SettingError:
        if not options.columns:
            raise
    # A file with no header may also lack the label.
    labels = {column.name for column in layout.labels}
    unlabelled = tuple(name for name in options.columns if name not in labels)
    return open_input(file, options.model_copy(update={"columns": unlabelled}))


def _chunks(files: Sequence[TableFile], rows: ScreenedRows) -> Iterator[tuple[TableFile, Chunk]]:
    return ((file, chunk) for file in files for chunk in rows.of(file))


def _report(check: InputCheck, model: Model) -> list[str]:
    findings = check.findings()
    if (more := len(findings) - _MOST_FINDINGS) > 1:
        findings[_MOST_FINDINGS:] = [f"There are {more:,} more such findings."]
    return [f"The input is unlike the training data of {model}.", *findings] if findings else []


def _predicted(
    scorer: Scorer,
    files: Sequence[TableFile],
    chunks: Iterator[tuple[TableFile, Chunk]],
    output: Path,
    extras: Extras,
) -> Iterator[pa.RecordBatch]:
    model, layout, is_typed = scorer.model, scorer.model.layout, keeps_types(output)
    label = ModelDescription.read(model.folder / DESCRIPTION).dataset.label
    names = list(dict.fromkeys(name for file in files for name in file.names))
    typed = {file: TypedColumns(file, layout) for file in files if is_typed}

    def predicted(file: TableFile, chunk: Chunk, theirs: pa.RecordBatch | None) -> pa.RecordBatch:
        if is_typed:
            batch = RawBatch(chunk.raw, list, kinds=chunk.kinds)
            kept = typed[file].cast(batch, schema.result())
        else:
            kept = {name: _column(chunk.raw, name) for name in names}
        scores = scorer.score(served.predict, chunk, theirs)
        outputs = scores.answers
        if extras.on_predicted:
            extras.on_predicted(chunk, scores.own | scores.for_trial_log)
        if extras.explain:
            explainer = Explainer(served.predict, layout, Statistics.read(model.statistics))
            outputs = outputs | explainer.reasons(chunk.rows, outputs, label)
        outputs = outputs | scorer.versions(scores) if extras.with_version else outputs
        return with_predictions(kept, outputs, layout, label, holds_lists(output))

    with ExitStack() as stack:
        # Choosing the output's types takes a pass over the input. It runs while the model loads.
        schema = stack.enter_context(ThreadPoolExecutor(1)).submit(
            output_schema, list(typed.values()), layout
        )
        served = stack.enter_context(predictor(model.folder, extras.beam))
        pool = stack.enter_context(ThreadPoolExecutor(served.threads))
        # Reading, writing and the model's calls overlap. Only a few chunks are ever in memory.
        waiting: deque[Future[pa.RecordBatch]] = deque()
        for file, chunk in chunks:
            waiting.append(pool.submit(predicted, file, chunk, scorer.rows_for_candidate(chunk)))
            if len(waiting) > served.threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _column(rows: pa.RecordBatch, name: str) -> pa.Array:
    return rows[name] if name in rows.schema.names else pa.nulls(len(rows), pa.string())
