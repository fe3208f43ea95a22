"""Starts and ends a worker's trial as candidates are staged, promoted and withdrawn."""

import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from pipeline.registry.versions import Registry
from pipeline.serving.server.loaded_versions import LoadedVersions
from pipeline.serving.server.requests import SIGNATURES, Request
from pipeline.serving.server.servable import Observers, Servable
from pipeline.serving.server.trials.calls import TrialCall
from pipeline.serving.server.trials.running import RunningTrial
from pipeline.serving.side_process import cause_of
from pipeline.serving.trial import Trial
from pipeline.workspace.config.config import Config

_SECONDS_BEFORE_RETRY = 30


class Trials:
    def __init__(
        self, config: Config, versions: LoadedVersions, observers: Observers, accept_data: bool
    ) -> None:
        self._config, self._registry, self._versions = config, Registry.of(config), versions
        self._observers, self._accept_data = observers, accept_data
        self._running: RunningTrial | None = None
        self._withdrawals: dict[str, threading.Thread] = {}
        self._changing, self._is_closed = threading.Lock(), False

    def call_for(self, servable: Servable, request: Request) -> TrialCall | None:
        """Returns the request's part in the trial. `tf.Example` records are never logged."""
        running = self._running
        if running and running.live is servable and request.signature != "examples":
            return TrialCall(running, request.signature == SIGNATURES[0])
        return None

    def refresh(self) -> None:
        trial, live = Trial.current(self._config, self._registry), self._versions.current
        if trial and (not live or trial.against != live.number or self._is_withdrawn(trial.run)):
            trial = None
        running = self._running
        if running and trial and running.trial.run == trial.run and running.live is live:
            return
        if running:
            self._end()
            self._observers.announce(f"{running.trial} is no longer on trial here.")
        if trial and live and (monitor := self._config.monitor):
            trial.model.whole()
            with self._changing:
                if not self._is_closed:
                    settings = self._observers, monitor.exclude, self._accept_data
                    self._running = RunningTrial(trial, live, *settings, self._withdraw)

    def close(self) -> None:
        self._is_closed = True
        self._end()
        for recording in list(self._withdrawals.values()):
            recording.join(1)

    def _end(self) -> None:
        with self._changing:
            running, self._running = self._running, None
            if running:
                running.close()

    def _is_withdrawn(self, run: str) -> bool:
        return run in self._withdrawals or bool((marker := _marker_of(run)) and marker.exists())

    def _withdraw(self, trial: Trial, reason: str) -> None:
        """Records the withdrawal from a thread, because a push may hold the serving folder."""
        recording = threading.Thread(target=self._record, args=(trial, reason), daemon=True)
        recording.start()
        self._withdrawals[trial.run] = recording
        if marker := _marker_of(trial.run):
            with suppress(OSError):
                marker.touch()

    def _record(self, trial: Trial, reason: str) -> None:
        news = f"{trial} is withdrawn, because {reason}."
        if problem := _problem_recording(trial, reason):
            logging.error("A withdrawal could not be recorded: %s", problem)
            news += f" That holds only for this server until it can be recorded: {problem}."
        self._observers.announce(news)
        while problem:
            time.sleep(_SECONDS_BEFORE_RETRY)
            problem = _problem_recording(trial, reason)


def _problem_recording(trial: Trial, reason: str) -> str:
    try:
        trial.withdraw(f"in the server, {reason}")
    except Exception as error:
        return cause_of(error)
    return ""


def _marker_of(run: str) -> Path | None:
    """Returns the file that tells the other workers, even if the serving folder is read-only."""
    shared = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    return Path(shared, f"{run}.withdrawn") if shared else None
