"""The training loop. It schedules steps, validation and checkpoints for any task and model."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from headrace_common.errors import DivergedError, Interrupted
from headrace_common.progress import watcher
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State
from trainer_module.training.deadline import Deadline
from trainer_module.training.examples import Arrays
from trainer_module.training.logs import Log, SilentLog
from trainer_module.training.network import ROWS
from trainer_module.training.setup import Setup

# Smaller gains still make a new best checkpoint, but do not keep the training going.
_GAIN_THAT_COUNTS = 1e-3
_ALL_THE_TIME = 10_000


class Loop:
    def __init__(self, setup: Setup, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._folder = folder
        self._clock = clock
        self._checkpoints = Checkpoints(folder)
        self._hooks = setup.task.hooks()
        self._log = SilentLog()
        self._latest_score = ""
        self._started, self._deadline = math.inf, setup.deadline
        self.state = State()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Restores the state of the loop and the hooks. The caller restores the variables."""
        self.state = checkpoint.state
        for hook in self._hooks:
            hook.state.update(checkpoint.state.hooks.get(hook.name, {}))
            hook.state.update(checkpoint.group(f"hook/{hook.name}"))

    def run(self, is_resumed: bool) -> None:
        """Trains until the last step, until early stopping, or until a signal arrives."""
        before = time.time()
        feed = self._setup.feed  # This may compute features for long, so signals still act at once.
        self._leave_time_to_score(time.time() - before, "train")
        if self._setup.writes_checkpoints:
            self._checkpoints.discard_after(self.state.step if is_resumed else -1)
            self._log = Log(self._folder, self.state.step if is_resumed else None)
        with closing(self._log), _deferring_signals() as signals, ExitStack() as profiler:
            if not is_resumed:
                self._validate()
                self._save()
            self._started = time.time()
            for steps, batches in feed.ahead(self._stretches()):
                if self._is_out_of_patience():
                    break
                self._switch_profiler(steps.start, profiler)
                started = time.perf_counter()
                with tf.profiler.experimental.Trace("train", step_num=steps.start, _r=1):
                    sums = self._setup.network.train(steps, batches)
                self._record(steps, sums, time.perf_counter() - started)
                self._run_periodic_work()
                minutes = (self._clock() - self.state.saved_at) / 60
                is_overdue = int(minutes >= self._settings.checkpoint_minutes)
                signal_number, is_overdue, used = self._setup.devices.largest_anywhere(
                    [max(signals, default=0), is_overdue, self._time_used()]
                )
                if used >= _ALL_THE_TIME and not signal_number:
                    self._validate_last_step()
                    self._save()
                    return
                self._keep_pace(used / _ALL_THE_TIME)
                if signal_number or is_overdue or self._is_checkpoint_step():
                    self._save()
                if signal_number:
                    watcher().noted(f"Saved a checkpoint at step {self.state.step:,}.")
                    raise Interrupted(signal_number)
            self._validate_last_step()

    def _leave_time_to_score(self, seconds: float, split: str) -> None:
        """Ends earlier by what the test split will take, given the time of a pass over `split`."""
        rows = self._setup.task.dataset.rows
        needed = self._setup.deadline.earlier_by(seconds * (rows("test") / rows(split) + 0.1))
        self._deadline = Deadline(min(self._deadline.at, needed.at))

    def _time_used(self) -> int:
        """Returns how much of the time limit has passed, as an integer that workers can compare."""
        used, left = time.time() - self._started, max(self._deadline.left(), 0)
        return int(_ALL_THE_TIME * used / (used + left))

    def _keep_pace(self, time_used: float) -> None:
        """Moves the learning rate's schedule ahead if the steps lag, so that it ends in time."""
        steps, network = self._setup.plan.steps, self._setup.network
        if steps and self._settings.schedule and time_used * steps > network.schedule_step:
            network.optimizer.iterations.assign(int(time_used * steps))

    def _stretches(self) -> Iterator[range]:
        """Yields the ranges of steps that run in one call to TensorFlow."""
        intervals = [self._settings.steps_per_loop, self._settings.checkpoint_every]
        intervals += [hook.every_steps for hook in self._hooks]
        first, last = self._settings.profile or (1, 0)
        return self._setup.plan.stretches(self.state.step, intervals, stops=[first - 1, last])

    def _switch_profiler(self, steps_done: int, profiler: ExitStack) -> None:
        first, last = self._settings.profile or (0, None)
        if steps_done == first - 1 and self._setup.devices.is_chief:
            logs = self._folder / "tensorboard"
            profiler.enter_context(tf.profiler.experimental.Profile(str(logs)))
        elif steps_done == last:
            profiler.close()

    def _record(self, steps: range, sums: Arrays, seconds: float) -> None:
        if (bad := np.flatnonzero(~np.isfinite(sums["loss"].sum(axis=1)))).size:
            raise self._diverged(f"The loss is NaN or infinite at step {steps[bad[0]] + 1:,}.")
        self._update(step=steps.stop)
        rows, network = sums.pop(ROWS).sum(axis=0), self._setup.network
        overall = {name: float(values.sum() / rows.sum()) for name, values in sums.items()}
        overall |= {
            "learning_rate": float(network.learning_rate(network.schedule_step - 1)),
            "examples_seen": steps.stop * self._settings.batch_size,
            "examples_per_second": float(rows.sum() / seconds),
        }
        self._log.scalars(steps.stop, "train", overall)
        if len(rows) > 1:
            for index in np.flatnonzero(rows):
                own = {name: float(v[:, index].sum() / rows[index]) for name, v in sums.items()}
                own["batch_share"] = float(rows[index] / rows.sum())
                self._log.scalars(steps.stop, f"train/{self._setup.examples.sources[index]}", own)
        detail = f"step {steps.stop:,}, loss {overall['loss']:.4g}, {self._latest_score}"
        watcher().advanced(steps.stop, self._setup.plan.steps, detail.rstrip(", "))

    def _run_periodic_work(self) -> None:
        step = self.state.step
        for hook in self._hooks:
            if step % hook.every_steps == 0 and (
                scalars := hook.run(step, self._setup.network.model, hook.state)
            ):
                self._log.scalars(
                    step, f"hook/{hook.name}", {k: float(v) for k, v in scalars.items()}
                )
        if step % self._setup.plan.validate_every == 0:
            self._validate()

    def _validate(self) -> None:
        started, validation = time.time(), self._setup.validator.run()
        if self.state.step:  # The first one also traces.
            self._leave_time_to_score(time.time() - started, "eval")
        for name, scores in validation.scores.items():
            self._log.scalars(self.state.step, name, scores)
        for name, pictures in validation.images.items():
            self._log.images(self.state.step, name, pictures)
        self._latest_score = self._setup.validator.describe(validation)

        score, state = self._setup.validator.watched_score(validation), self.state
        self._update(stale_validations=state.stale_validations + 1)
        if not math.isfinite(score):
            return
        if self._setup.on_score:
            self._setup.on_score(1 + state.step // self._setup.plan.validate_every, score)
        if state.best_score is None or score > state.best_score:
            self._update(best_score=score, best_step=state.step)
        if state.score_to_beat is None or score > state.score_to_beat:
            to_beat = score + _GAIN_THAT_COUNTS * max(abs(score), 0.1)
            self._update(score_to_beat=to_beat, stale_validations=0)

    def _validate_last_step(self) -> None:
        """Validates without saving, so that a training that is extended equals an unbroken one."""
        if self.state.step % self._setup.plan.validate_every:
            self._validate()

    def _is_out_of_patience(self) -> bool:
        patience = self._setup.plan.patience
        return patience is not None and self.state.stale_validations >= patience

    def _is_checkpoint_step(self) -> bool:
        step = self.state.step
        is_special = step in (self.state.best_step, self._setup.plan.steps)
        return (
            is_special or step % self._settings.checkpoint_every == 0 or self._is_out_of_patience()
        )

    def _save(self) -> None:
        arrays = self._setup.network.arrays()
        if not all(np.isfinite(a).all() for name, a in arrays.items() if name.startswith("model/")):
            raise self._diverged(f"The weights are NaN or infinite after step {self.state.step:,}.")
        plain: dict[str, dict[str, Any]] = {hook.name: {} for hook in self._hooks}
        for hook in self._hooks:
            for key, value in hook.state.items():
                if isinstance(value, np.ndarray):
                    arrays[f"hook/{hook.name}/{key}"] = value
                else:
                    plain[hook.name][key] = value.item() if isinstance(value, np.generic) else value
        self._update(saved_at=self._clock(), hooks=plain)
        if self._setup.writes_checkpoints:
            checkpoint = Checkpoint(self.state, self._setup.network.layout, arrays)
            checkpoint.save(self._checkpoints.path(self.state.step))
            self._checkpoints.prune(
                self._settings.keep_checkpoints, self._settings.keep_every_hours
            )

    def _diverged(self, what: str) -> DivergedError:
        steps = self._checkpoints.steps()
        kept = f" The last good checkpoint is {self._checkpoints.path(steps[-1])}." if steps else ""
        advice = "Lower train.learning_rate or set train.clip_norm, and add --resume to continue."
        return DivergedError(f"{what}{kept} {advice}")

    def _update(self, **changes: Any) -> None:
        self.state = self.state.model_copy(update=changes)


@contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Defers the first Ctrl-C or SIGTERM so that the loop can save. A second acts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(number, earlier[number])

    earlier = {int(n): signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])
