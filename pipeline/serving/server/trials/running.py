"""One trial in one worker: the candidate's process, the rows that wait for it, and its health."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from pipeline.serving.server.log import PredictionLog
from pipeline.serving.server.servable import Observers, Scored, Servable
from pipeline.serving.server.trials.candidate import Candidate, Failure, Reply
from pipeline.serving.server.trials.lanes import Lane, Task
from pipeline.serving.server.trials.limits import CanaryLimits, hang_limit, patience
from pipeline.serving.side_process import CallError, ProcessLostError, SideProcess, cause_of
from pipeline.serving.trial import (
    GAVE_NAN,
    Trial,
    has_new_nan,
    label_difference,
    output_difference,
)
from pipeline.workspace.records.trial_log import paired
from trainer_module.export.model_files import DESCRIPTION, ModelDescription

_GATHER_SECONDS = 1
_CLOSING_SECONDS = 5
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10, 3600
_SECONDS_BETWEEN_WARNINGS = 60


class RunningTrial:
    """Loads the candidate in the background. `on_withdrawal` gets the reason if a canary fails."""

    def __init__(
        self,
        trial: Trial,
        live: Servable,
        observers: Observers,
        exclude: Collection[str],
        accept_data: bool,
        on_withdrawal: Callable[[Trial, str], None],
    ) -> None:
        self.trial, self.live, self.id_fields = trial, live, observers.id_fields
        self._metrics, self._announce = observers.metrics, observers.announce
        self._accept_data, self._on_withdrawal = accept_data, on_withdrawal
        self._is_canary, self._limits = bool(trial.share), CanaryLimits()
        self._process: SideProcess | None = None
        self._is_loaded, self._changing, self._next_warning = False, threading.Lock(), 0.0
        self._was_tried, self._is_lost, self._has_ended = (threading.Event() for _ in range(3))
        self._overdue: asyncio.Future[Reply | None] | None = None
        self._log = PredictionLog(trial.log_folder, exclude, self._metrics.unlogged.inc)
        self._background = Lane(partial(self._score, False), live.piece_rows, _GATHER_SECONDS)
        self._awaited = Lane(partial(self._score, True), live.piece_rows, 0)
        layout = trial.model.layout
        live.expect(layout.by_name if layout else ())
        self._keeper = threading.Thread(target=self._keep_loaded, daemon=True)
        self._keeper.start()

    @property
    def may_answer(self) -> bool:
        return (
            self._is_canary and self._is_loaded and not (self._overdue and not self._overdue.done())
        )

    def score_later(self, task: Task) -> None:
        if not self._background.put(task):
            self.count("dropped", task.rows)

    async def score_now(self, task: Task) -> Reply | None:
        """Returns the candidate's reply if it comes in time. A late one goes to `task.on_done`."""
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[Reply | None] = loop.create_future()

        def deliver(own: Reply | None) -> None:
            loop.call_soon_threadsafe(reply.set_result, own)

        if not self._awaited.put(task._replace(on_done=deliver)):
            self.count("dropped", task.rows)
            return None
        await asyncio.wait([reply], timeout=patience(task.live_seconds))
        if reply.done():
            return reply.result()
        self._overdue = reply  # No request waits for the candidate until it has caught up.
        reply.add_done_callback(lambda late: task.on_done(late.result()))
        return None

    def log(
        self, scored: Scored, reply: Reply | None, by_candidate: np.ndarray | None = None
    ) -> None:
        """Adds rows to the trial's log, if the candidate has scored them too."""
        if reply:
            answered = np.zeros(scored.rows, bool) if by_candidate is None else by_candidate
            both = paired(scored.outputs, reply.logged, answered)
            self.live.log(scored._replace(outputs=both, size=2 * scored.size), self._log)
            self.count("scored", scored.rows)

    def count(self, outcome: str, rows: int) -> None:
        self._metrics.trial_rows.labels(outcome).inc(rows)

    def close(self) -> None:
        """Stops answering, gives the waiting rows a few seconds, and unloads the candidate."""
        self._is_canary = False
        self._background.end(_CLOSING_SECONDS)
        self._stop()
        self._keeper.join()
        for lane in (self._background, self._awaited):
            lane.end(_CLOSING_SECONDS)
        self._log.close()
        self.live.expect(())

    def _stop(self) -> None:
        with self._changing:
            self._has_ended.set()
            self._is_lost.set()
            if self._process:
                self._process.kill()

    def _keep_loaded(self) -> None:
        """Loads the candidate, and loads it again at growing intervals if it is lost."""
        pause = _FIRST_RETRY_SECONDS
        while True:
            try:
                self._load()
                self._was_tried.set()
                self._is_lost.wait()
            except Exception as error:
                self._lose(f"it does not load: {cause_of(error)}")
            self._is_loaded = False
            self._metrics.candidate_loaded.set(0)
            self._was_tried.set()
            if self._process:
                self._process.close()
            if self._has_ended.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _load(self) -> None:
        model = self.trial.model
        label = ModelDescription.read(model.folder / DESCRIPTION).dataset.label
        self._keep_in_shadow(self.trial.obstacle or label_difference(self.live.label, label))
        with self._changing:
            if self._has_ended.is_set():
                return
            self._is_lost.clear()
            arguments = model, self.live.known_fields, self._accept_data
            self._process = SideProcess(Candidate, *arguments, channels=2)
        self._process.wait_until_loaded()  # At a low priority, a busy machine would never get done.
        if not self._is_canary:
            self._process.lower_priority()
        self._is_loaded = True
        self._metrics.candidate_loaded.set(1)
        share = f"answers {100 * self.trial.share:g}% of the ids"
        self._announce(f"{self.trial} {share if self._is_canary else 'runs in the shadow'}.")

    def _score(self, is_awaited: bool, tasks: list[Task]) -> None:
        self._was_tried.wait()
        if (replies := self._call(is_awaited, tasks)) is None:
            self.count("dropped", sum(task.rows for task in tasks))
        for index, task in enumerate(tasks):
            task.on_done((replies and self._checked(task, replies[index], is_awaited)) or None)

    def _call(self, is_awaited: bool, tasks: list[Task]) -> list[Reply | Failure] | None:
        if not (self._is_loaded and self._process):
            return None
        live_seconds = sum({task.live_seconds for task in tasks})  # Each call counts once.
        call, started = ([task.request for task in tasks], is_awaited), time.perf_counter()
        try:
            replies = self._process.call(call, hang_limit(live_seconds, is_awaited), is_awaited)
        except CallError as error:
            return [Failure(str(error), False)] * len(tasks)
        except ProcessLostError as error:
            self._lose(str(error))
            return None
        if is_awaited:
            self._withdraw(self._limits.timed(time.perf_counter() - started, live_seconds))
        return replies

    def _checked(self, task: Task, reply: Reply | Failure, is_awaited: bool) -> Reply | None:
        if self._is_canary:
            self._withdraw(self._limits.screened(isinstance(reply, Failure) and reply.is_refusal))
        if isinstance(reply, Failure):
            self.count("failed", task.rows)
            if time.monotonic() > self._next_warning:
                self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
                logging.warning("%s failed on a request: %s", self.trial, reply.cause)
            if not reply.is_refusal:
                self._withdraw("it failed on a request that the live model answered")
            return None
        if is_awaited:
            self._keep_in_shadow(output_difference(task.live, reply.outputs))
        if self._is_canary and has_new_nan(task.live, reply.outputs):
            self.count("failed", task.rows)
            self._withdraw(GAVE_NAN)
            return None
        return reply

    def _lose(self, reason: str) -> None:
        self._is_loaded = False
        if not (self._has_ended.is_set() or (self._process and self._process.was_told_to_stop)):
            if self._is_canary:
                self._withdraw(reason)
            else:
                self._announce(f"{self.trial} scores no rows for now, because {reason}.")
        self._is_lost.set()

    def _keep_in_shadow(self, obstacle: str) -> None:
        if obstacle and self._is_canary:
            self._is_canary = False
            self._announce(f"{self.trial} stays in the shadow, because {obstacle}.")

    def _withdraw(self, reason: str) -> None:
        """Withdraws a canary, if there is a reason. A candidate in the shadow harms nobody."""
        if reason and self._is_canary:
            self._is_canary = False
            self._stop()
            self._on_withdrawal(self.trial, reason)
