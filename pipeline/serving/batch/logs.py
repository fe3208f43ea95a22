"""Writes the rows that `predict` scores to the prediction log, for the monitor."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.errors import counted
from headrace_common.progress import watcher
from pipeline.data.row_ids import ROUNDED, are_rounded
from pipeline.data.source import Chunk
from pipeline.serving.image_log import PATH
from pipeline.serving.log_files import fields_to_log, rows_to_log, writing_log_file
from pipeline.serving.trial import Trial
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.prediction_log import new_file
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial_log import ANSWERED_BY_CANDIDATE, unpaired
from pipeline.workspace.storage import mirror
from trainer_module.metrics.base import Outputs

OnPredicted = Callable[[Chunk, Outputs], None]


@contextmanager
def logging_predictions(
    config: Config, version: int | None, layout: Layout, trial: Trial | None = None
) -> Iterator[OnPredicted | None]:
    """Yields a callback that logs each predicted chunk, or None if nothing is to be logged.

    The rows appear in the log only if the block succeeds, as they do in the output.
    A candidate's predictions are not logged, because nobody was served them.
    Outputs that are `paired` go to the log of the `trial`, and the ordinary log gets only the rows
    that the live model answered.
    """
    if not (config.monitor and version):
        yield None
        return
    folders = [Root.of(config).predictions, *([trial.log_folder] if trial else [])]
    with ExitStack() as drafts:
        logs = [
            _DraftLog(config, folder, version, layout, drafts.enter_context(ExitStack()))
            for folder in folders
        ]

        def add(chunk: Chunk, outputs: Outputs) -> None:
            if ANSWERED_BY_CANDIDATE in outputs:
                logs[1].add(chunk, outputs)
                outputs, _, by_candidate = unpaired(outputs)
                logs[0].add(chunk, outputs, by_candidate)
            else:
                logs[0].add(chunk, outputs)

        yield add
        for log in logs:
            log.publish()
    for note in dict.fromkeys(note for log in logs for note in log.notes):
        watcher().noted(note)


class _DraftLog:
    """Collects rows in drafts until `publish`. A failure only adds to the `notes`."""

    def __init__(
        self, config: Config, folder: Path, version: int, layout: Layout, drafts: ExitStack
    ) -> None:
        assert config.monitor
        self._monitor, self._fields = config.monitor, fields_to_log(config, layout)
        self._folder, self._version, self._drafts = folder, version, drafts
        self._files: dict[pa.Schema, tuple[Path, pq.ParquetWriter]] = {}
        self._rows, self._writing = 0, threading.Lock()
        self._failure: Exception | None = None
        self.notes: dict[str, None] = {}

    def add(self, chunk: Chunk, outputs: Outputs, left_out: np.ndarray | None = None) -> None:
        with self._writing:
            self._rows += len(chunk.rows)
            try:
                if len(chunk.rows) and not self._failure:
                    rows = self._table(chunk, outputs)
                    self._write(rows if left_out is None else rows.filter(~left_out))
            except Exception as error:
                self._failure = error

    def publish(self) -> None:
        try:
            with self._drafts:  # An error removes the drafts.
                if self._failure:
                    raise self._failure
            for path, _ in self._files.values():
                mirror.store(path, patience=5)
        except Exception as error:
            logging.exception("Predictions could not be logged")
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            self.notes[f"{counted(self._rows, 'prediction')} could not be logged: {cause}."] = None

    def _table(self, chunk: Chunk, outputs: Outputs) -> pa.Table:
        features, given = (
            dict(zip(rows.schema.names, rows.columns, strict=True))
            for rows in (chunk.rows, chunk.raw)
        )
        if "file" in self._monitor.exclude:
            features.pop(PATH, None)
        self._note_unusable_ids(given)
        logged = rows_to_log(features, given, outputs, self._monitor.id or (), self._fields)
        now = np.full(len(chunk.raw), time.time())
        return logged.table(self._version, now, self._monitor.exclude)

    def _note_unusable_ids(self, given: dict[str, pa.Array]) -> None:
        for name in self._monitor.id or ():
            if name not in given:
                note = f'The input has no "{name}", so no label can be joined to its rows.'
                self.notes[note] = None
                return
            if are_rounded(given[name]).true_count:
                self.notes[f'The column "{name}" {ROUNDED} No label can be joined to them.'] = None

    def _write(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        if rows.schema not in self._files:  # Input files may differ in their extra columns.
            path = new_file(self._folder, self._version)
            writer = self._drafts.enter_context(writing_log_file(self._folder, path, rows.schema))
            self._files[rows.schema] = path, writer
        self._files[rows.schema][1].write_table(rows)
