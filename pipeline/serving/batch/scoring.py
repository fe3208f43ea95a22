"""Scores the chunks of `predict`: with one model, or during a trial with both."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError, counted
from headrace_common.progress import watcher
from pipeline.data.row_ids import row_ids
from pipeline.data.source import Chunk
from pipeline.registry.staging import StagedModel
from pipeline.registry.versions import Registry
from pipeline.serving.batch.model import VERSION_COLUMN, Model
from pipeline.serving.image_log import outputs_to_log
from pipeline.serving.side_process import CallError, ProcessLostError, SideProcess, cause_of
from pipeline.serving.trial import (
    GAVE_NAN,
    Trial,
    has_new_nan,
    label_difference,
    mixed,
    output_difference,
)
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.trial_log import paired
from pipeline.workspace.storage.leases import in_use
from trainer_module.data.dataset import Label, as_batch
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs

SPARE_SECONDS, TIMES_SLOWER = 10, 10
"""In all, the candidate may take this long, and this many times as long as the live model."""

Predict = Callable[[pa.RecordBatch], Outputs]
Read = Callable[[Model], Iterator[pa.RecordBatch]]

_kept: dict[tuple[int, Path], SideProcess] = {}
"""The candidate's process, by its parent's id and its folder. A Python caller uses it again."""


class Scores(NamedTuple):
    own: Outputs
    """The outputs of the model that was asked."""
    answers: Outputs
    """The outputs to write. In a canary, some rows are the candidate's."""
    by_candidate: np.ndarray
    for_trial_log: Outputs
    """The outputs that the trial's log has besides `own`. Empty if only one model scored."""


class Scorer:
    """Scores with one model. `ScorerOnTrial` adds the candidate."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.trial: Trial | None = None
        self.canary: Model | None = None
        """The candidate, if it may answer rows."""
        self.fields: Collection[str] = ()
        """The columns that either model of a trial knows, which are no misspellings."""
        self.answered = 0
        """How many rows the candidate has answered."""

    def start(self, read: Read) -> None:
        """`read` yields the whole input as a model takes it."""

    def rows_for_candidate(self, chunk: Chunk) -> pa.RecordBatch | None:
        """Returns the same rows as the candidate reads them. Call it for each chunk, in order."""
        return None

    def score(self, predict: Predict, chunk: Chunk, theirs: pa.RecordBatch | None) -> Scores:
        outputs = predict(chunk.rows)
        return Scores(outputs, outputs, np.zeros(len(chunk.rows), bool), {})

    def versions(self, scores: Scores) -> Outputs:
        """Returns the column that says which model answered. In a canary it is text."""
        own = np.full(len(scores.by_candidate), self.model.version)
        if self.canary:
            own = np.where(scores.by_candidate, self.canary.run, own.astype(str))
        return {VERSION_COLUMN: own}


class ScorerOnTrial(Scorer):
    """Has the candidate score each chunk too. After its first failure, the live model is alone."""

    def __init__(self, model: Model, trial: Trial, id_fields: Collection[str], explains: bool):
        super().__init__(model)
        self._trial, self._candidate = trial, Model.of(trial.model.whole())
        self._id_fields, self._label = id_fields, _label_of(self._candidate)
        self.trial, self.fields = trial, {*model.layout.by_name, *self._candidate.layout.by_name}
        self.notes: dict[str, None] = {}
        self._answers = False
        if trial.share:
            obstacle = "--explain gives the live model's reasons" if explains else ""
            if (
                obstacle := trial.obstacle
                or label_difference(_label_of(model), self._label)
                or obstacle
            ):
                self._keep_in_shadow(obstacle)
            else:
                self._answers, self.canary = True, self._candidate
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._unused: list[pa.RecordBatch] = []
        self._is_reading = self._is_scoring = True
        self._seconds_left, self._scoring = float(SPARE_SECONDS), threading.Lock()
        self._process: SideProcess | None = None
        self.scored = 0

    def start(self, read: Read) -> None:
        self._batches = read(self._candidate)
        try:
            self._process = _process_for(self._trial)
        except OSError as error:
            self.notes[f"{self._trial} could not be started: {cause_of(error)}."] = None

    def rows_for_candidate(self, chunk: Chunk) -> pa.RecordBatch | None:
        if not (self._is_reading and self._is_scoring and (count := len(chunk.rows))):
            return None
        try:
            while sum(map(len, self._unused)) < count:
                self._unused.append(next(self._batches))
            both = pa.Table.from_batches(self._unused)
            rows, self._unused = as_batch(both[:count]), both[count:].to_batches()
            names = () if self.model.source_type.has_plain_columns else ("file", "place")
            if not all(rows[name].equals(chunk.rows[name]) for name in names):
                raise DataError("it finds other examples in it than the live model")
        except Exception as error:
            self._is_reading = False
            self.notes[f"{self._trial} cannot read this input: {cause_of(error)}."] = None
            return None
        return rows

    def score(self, predict: Predict, chunk: Chunk, theirs: pa.RecordBatch | None) -> Scores:
        started = time.monotonic()
        scores = super().score(predict, chunk, theirs)
        seconds = time.monotonic() - started
        with self._scoring:
            self._seconds_left += TIMES_SLOWER * seconds
            if theirs is None or (outputs := self._ask(theirs)) is None:
                return scores
            if self._answers and (obstacle := output_difference(scores.own, outputs)):
                self._keep_in_shadow(obstacle)
            if self._answers and has_new_nan(scores.own, outputs):
                self._give_up(GAVE_NAN)
                return scores
            if self._answers and (chosen := self._chosen(chunk)).any():
                answers = mixed(scores.own, outputs, chosen)
                scores = scores._replace(answers=answers, by_candidate=chosen)
            self.scored += len(theirs)
            self.answered += int(scores.by_candidate.sum())
        if not self.model.source_type.has_plain_columns:
            outputs = outputs_to_log(outputs, self._label)
        return scores._replace(for_trial_log=paired({}, outputs, scores.by_candidate))

    def _chosen(self, chunk: Chunk) -> np.ndarray:
        if self._id_fields and set(self._id_fields) <= set(chunk.raw.schema.names):
            try:
                columns = {name: chunk.raw[name] for name in self._id_fields}
                return self._trial.chooses_rows(columns, lambda own: row_ids(own).to_pylist())
            except (pa.ArrowException, DataError):
                logging.exception("The ids cannot be read")
        self.notes[f"{self._trial} answers only rows that have a monitor.id."] = None
        return np.zeros(len(chunk.rows), bool)

    def _ask(self, rows: pa.RecordBatch) -> Outputs | None:
        if not (self._is_scoring and self._process):
            return None
        try:
            self._process.wait_until_loaded()
        except (CallError, ProcessLostError) as error:
            self._give_up(f"it does not load: {error}")
            return None
        started = time.monotonic()
        try:
            return self._process.call(rows, self._seconds_left)
        except ProcessLostError as error:
            self._give_up(str(error))
        except CallError as error:
            self._give_up("it failed on rows that the live model answered", f": {error}")
        finally:
            self._seconds_left -= time.monotonic() - started
        return None

    def _keep_in_shadow(self, obstacle: str) -> None:
        self._answers = False
        self.notes[f"{self._trial} stays in the shadow, because {obstacle}."] = None

    def _give_up(self, reason: str, detail: str = "") -> None:
        self._is_scoring, outcome = False, "was left out"
        if self._answers:
            try:
                self._trial.withdraw(f"in headrace predict, {reason}")
                outcome = "is withdrawn"
            except Exception as error:
                self.notes[f"Its withdrawal could not be recorded: {cause_of(error)}."] = None
        self.notes = {f"{self._trial} {outcome}, because {reason}{detail}.": None, **self.notes}


@contextmanager
def scoring_live(config: Config, model: Model, explains: bool) -> Iterator[Scorer]:
    """Yields the scorer for the live `model`, and then notes what a trial's candidate did."""
    with ExitStack() as lease:
        scorer = Scorer(model)
        try:
            trial = Trial.current(config, Registry.of(config))
            if config.monitor and trial and trial.against == model.number:
                lease.enter_context(in_use(trial.model.whole().folder))
                scorer = ScorerOnTrial(model, trial, config.monitor.id or (), explains)
            else:
                _close_kept()
        except Exception as error:
            watcher().noted(f"The candidate on trial was left out: {cause_of(error)}.")
        yield scorer
    if isinstance(scorer, ScorerOnTrial):
        if scorer.scored:
            role = f"and answered {scorer.answered:,}" if scorer.answered else "in the shadow"
            watcher().noted(f"{scorer.trial} scored {counted(scorer.scored, 'row')} {role}.")
        for note in scorer.notes:
            watcher().noted(note)


def _label_of(model: Model) -> Label:
    return ModelDescription.read(model.folder / DESCRIPTION).dataset.label


def _process_for(trial: Trial) -> SideProcess:
    key = os.getpid(), trial.model.folder
    if not (key in _kept and _kept[key].is_running):
        _close_kept()
        _kept[key] = SideProcess(_load, trial.model)
    return _kept[key]


def _close_kept() -> None:
    for key in [key for key in _kept if key[0] == os.getpid()]:
        _kept.pop(key).close()


def _load(model: StagedModel) -> Predict:
    from trainer_module.export.served import ServedModel

    if damaged := model.damaged_files():
        raise ValueError(f"{damaged[0]} is missing or damaged")
    return ServedModel(model.folder).predict
