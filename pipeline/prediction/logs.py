"""The prediction log, as `predict` fills it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from pipeline.config.config import Config
from pipeline.inputs.source import Chunk
from pipeline.prediction.columns import Outputs
from pipeline.records.prediction_log import Logged, PredictionLog
from pipeline.records.root import Root
from pipeline.tables.cells import as_text, plain
from trainer_module.errors import counted
from trainer_module.progress import watcher

OnPredicted = Callable[[Chunk, Outputs], None]


@contextmanager
def logging_predictions(config: Config, version: int | None) -> Iterator[OnPredicted | None]:
    """A candidate's predictions are not logged, because nobody was served them."""
    monitor, lost, lacks_id = config.monitor, list[int](), list[bool]()
    if not (monitor and version):
        yield None
        return

    def add(chunk: Chunk, outputs: Outputs) -> None:
        def text(name: str | None) -> pa.Array | None:
            return as_text(plain(chunk.raw[name])) if name in chunk.raw.schema.names else None

        inputs = {n: values for n in config.logged_fields if (values := text(n)) is not None}
        inputs |= dict(zip(chunk.rows.schema.names, chunk.rows.columns, strict=True))
        ids = text(monitor.id)
        lacks_id.append(bool(monitor.id) and ids is None)
        if len(chunk.rows):
            log.add(version, len(chunk.rows), lambda _: Logged(inputs, ids, outputs), None)
            log.flush()  # A batch can wait for its log, and so loses none of it.

    with closing(PredictionLog(Root.of(config).predictions, monitor.exclude, lost.append)) as log:
        yield add
    if lost:
        watcher().noted(
            f"{counted(sum(lost), 'prediction')} could not be logged. Is the disk full?"
        )
    if any(lacks_id):
        watcher().noted(f'The input has no "{monitor.id}", so no label can be joined to its rows.')
