"""Streams files through a version's model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.data import ReadOptions
from pipeline.data import bad_rows
from pipeline.data.files import files_at_argument
from pipeline.data.layout import Layout
from pipeline.prediction.writers import writer_for
from pipeline.registry.versions import Version
from pipeline.tables import cells
from pipeline.tables.formats import open_table
from pipeline.tables.raw import TableFile
from pipeline.tables.reader import read, require_columns
from trainer_module import atomic
from trainer_module.errors import ConfigError, DataError, SettingError
from trainer_module.progress import watcher


def predict_files(version: Version, source: str, output: Path, options: ReadOptions) -> int:
    """Returns the number of rows. The output appears only when all of them are written."""
    layout = version.layout
    if layout is None:
        raise ConfigError(f"{version.folder} was not written by Headrace, or is damaged.")
    try:
        paths = files_at_argument(source)
    except SettingError as error:
        raise ConfigError(f"INPUT: {error.problem}") from None
    if any(output.exists() and output.samefile(path) for path in paths):
        raise ConfigError(f"{output} is also the input. Choose another output.")
    writer = writer_for(output)
    files = [file for path in paths if (file := _open(path, layout, options)).names]
    if not files:
        raise DataError(f"There is no data in {source}.")
    for file in files:
        require_columns(file, layout, for_prediction=True)

    count = 0
    try:
        with atomic.writing_file(output) as draft, writer(draft) as write:
            for rows in _predicted(version, layout, files):
                write(rows)
                count += len(rows)
                watcher().advanced(count, None, f"{count:,} rows")
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    return count


def _open(path: Path, layout: Layout, options: ReadOptions) -> TableFile:
    try:
        return open_table(path, options)
    except SettingError:
        if not options.columns:
            raise
    # A file with no header may also lack the label.
    unlabelled = tuple(name for name in options.columns if name != layout.label.name)
    return open_table(path, options.model_copy(update={"columns": unlabelled}))


def _predicted(
    version: Version, layout: Layout, files: Sequence[TableFile]
) -> Iterator[pa.RecordBatch]:
    from trainer_module.served import ServedModel

    model = ServedModel(version.folder)
    names = list(dict.fromkeys(name for file in files for name in file.names))
    for file in files:
        for chunk in read(file, layout, for_prediction=True):
            if chunk.bad_rows:
                raise DataError(bad_rows.describe(chunk.bad_rows, len(chunk.bad_rows)))
            outputs = model.predict(chunk.rows)
            added = {"prediction": _in_own_spelling(pa.array(outputs.pop("prediction")), layout)}
            if "probabilities" in outputs:
                by_class = zip(
                    model.description.dataset.label.classes,
                    outputs.pop("probabilities").T,
                    strict=True,
                )
                added |= {f"probability_{name}": pa.array(values) for name, values in by_class}
            added |= {
                name: pa.array(values if values.ndim == 1 else values.tolist())
                for name, values in outputs.items()
            }
            kept = {
                f"{name}_input" if name in added else name: _column(chunk.raw, name)
                for name in names
            }
            yield pa.RecordBatch.from_pydict(kept | added)


def _column(rows: pa.RecordBatch, name: str) -> pa.Array:
    return rows[name] if name in rows.schema.names else pa.nulls(len(rows), pa.string())


def _in_own_spelling(predictions: pa.Array, layout: Layout) -> pa.Array:
    if layout.label.type == "number":
        return predictions
    texts = predictions.cast(pa.string())
    if layout.label.spelled_as == "number":
        numbers = texts.cast(pa.float64())
        return numbers if pc.match_substring(texts, ".").true_count else numbers.cast(pa.int64())
    return cells.parse_booleans(texts) if layout.label.boolean_words == ("false", "true") else texts
