"""Streams files through a version's model."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from pipeline.config.data import ReadOptions
from pipeline.data import bad_rows
from pipeline.data.files import files_at_argument
from pipeline.data.layout import Layout
from pipeline.prediction.columns import with_predictions
from pipeline.prediction.writers import require_apart, writer_for
from pipeline.registry.versions import Version
from pipeline.tables.formats import open_table
from pipeline.tables.raw import TableFile
from pipeline.tables.reader import Chunk, read, require_columns
from trainer_module import atomic
from trainer_module.errors import ConfigError, DataError, SettingError
from trainer_module.progress import watcher

_THREADS = 2


def predict_files(version: Version, source: str, output: Path, options: ReadOptions) -> int:
    """Returns the number of rows. The output appears only when all of them are written."""
    layout = version.layout
    if layout is None:
        raise ConfigError(f"{version.folder} was not written by Headrace, or is damaged.")
    if layout.format == "table":
        written = _predict_tables(version, layout, source, output, options)
    else:
        from pipeline.prediction.media import predict_media

        written = predict_media(version, layout, source, output)
    count = 0
    try:
        for rows in written:
            count += rows
            watcher().advanced(count, None, f"{count:,} rows")
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    return count


def _predict_tables(
    version: Version, layout: Layout, source: str, output: Path, options: ReadOptions
) -> Iterator[int]:
    try:
        paths = files_at_argument(source)
    except SettingError as error:
        raise ConfigError(f"INPUT: {error.problem}") from None
    require_apart(output, paths)
    writer = writer_for(output)
    files = [file for path in paths if (file := _open(path, layout, options)).names]
    if not files:
        raise DataError(f"There is no data in {source}.")
    for file in files:
        require_columns(file, layout, for_prediction=True)
    with atomic.writing_file(output) as draft, writer(draft) as write:
        for rows in _predicted(version, layout, files):
            write(rows)
            yield len(rows)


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
    classes = model.description.dataset.label.classes

    def predicted(chunk: Chunk) -> pa.RecordBatch:
        if chunk.bad_rows:
            raise DataError(bad_rows.describe(chunk.bad_rows, len(chunk.bad_rows)))
        kept = {name: _column(chunk.raw, name) for name in names}
        return with_predictions(kept, model.predict(chunk.rows), layout, classes)

    # Reading, writing and the model's calls overlap. Only a few chunks are ever in memory.
    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[pa.RecordBatch]] = deque()
        for chunk in (chunk for file in files for chunk in read(file, layout, for_prediction=True)):
            waiting.append(pool.submit(predicted, chunk))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _column(rows: pa.RecordBatch, name: str) -> pa.Array:
    return rows[name] if name in rows.schema.names else pa.nulls(len(rows), pa.string())
