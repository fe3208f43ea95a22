"""Saves, loads and prunes checkpoints, without TensorFlow. Each is a folder named for its step."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from headrace_common import atomic, damage
from headrace_common.base_models import Record
from headrace_common.errors import ConfigError
from headrace_common.progress import watcher

STATE_FILE = "state.json"
_LAYOUT_FILE = "meanings.json"
CHECKPOINT_FILES = ("arrays.npz", _LAYOUT_FILE, STATE_FILE)

_STEP_FOLDER = re.compile(r"step-([0-9]{8})")


class TornCheckpointError(ConfigError):
    """A checkpoint is gone, incomplete, or fails its checksums."""


class Axis(Record):
    """The name of each position, such as a word or a class, along one axis of a weight."""

    axis: int
    names: list[str]


class Vocabulary(Record):
    digest: str
    sizes: list[int]
    """The lengths that an axis over this vocabulary is likely to have."""


class WeightLayout(Record):
    """What the rows of a model's weights stand for, so that fine-tuning can match them by name."""

    axes: dict[str, Axis] = {}
    vocabularies: dict[str, Vocabulary] = {}

    def sizes_changed_since(self, earlier: "WeightLayout") -> set[int]:
        """Returns the axis lengths that may belong to a vocabulary that has changed."""
        ours = self.vocabularies.items()
        return {n for name, v in ours if earlier.vocabularies.get(name) != v for n in v.sizes}


class State(Record):
    """The loop's state besides the variables. The position in the data follows from the step."""

    step: int = 0
    saved_at: float = 0.0
    best_step: int | None = None
    best_score: float | None = None
    score_to_beat: float | None = None
    stale_validations: int = 0
    hooks: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Checkpoint:
    state: State
    layout: WeightLayout
    arrays: dict[str, np.ndarray]
    """The variables, named `<group>/<name>`. The groups are "model", "random", "average",
    "optimizer" and "hook".
    """

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            with damage.reading(folder):
                # From memory, because `zipfile` reports a read that failed as a damaged file.
                with np.load(io.BytesIO((folder / "arrays.npz").read_bytes())) as stored:
                    arrays = {name: stored[name] for name in stored.files}
                layout = WeightLayout.read(folder / _LAYOUT_FILE)
                return cls(State.read(folder / STATE_FILE), layout, arrays)
        except (*damage.ABSENT, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise TornCheckpointError(f"{folder} is not a whole checkpoint: {error}") from error

    def save(self, folder: Path) -> None:
        _clear_away(folder)
        with atomic.writing_folder(folder) as draft:
            np.savez(draft / "arrays.npz", allow_pickle=False, **self.arrays)
            (draft / _LAYOUT_FILE).write_text(self.layout.model_dump_json(), encoding="utf-8")
            (draft / STATE_FILE).write_text(self.state.model_dump_json(), encoding="utf-8")

    def group(self, name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    @property
    def scored_weights(self) -> dict[str, np.ndarray]:
        """Returns the weights that validation scored: the moving average, if there is one."""
        return {**self.group("model"), **self.group("average")}


@dataclass(frozen=True)
class Pruning:
    removed: list[Path]
    kept: list[Path]
    """The checkpoints that remained when the others were removed."""


_prunings: dict[Path, list[Pruning]] = {}


class Checkpoints:
    """The checkpoints of one training."""

    def __init__(self, training: Path) -> None:
        self.folder = training / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        matches = map(_STEP_FOLDER.fullmatch, damage.names_in(self.folder))
        return [int(match[1]) for match in matches if match]

    def latest_whole(self) -> Checkpoint | None:
        """Returns the newest checkpoint that loads, and whose best checkpoint loads too.

        A damaged checkpoint is skipped, and later discarded. An I/O error is raised instead,
        because that checkpoint may still be sound.
        """
        for step in reversed(self.steps()):
            try:
                checkpoint = Checkpoint.load(self.path(step))
                if checkpoint.state.best_step not in (None, step):
                    Checkpoint.load(self.path(checkpoint.state.best_step or 0))
            except TornCheckpointError as error:
                watcher().noted(f"Passed over the checkpoint of step {step:,}. {error}")
            else:
                return checkpoint
        return None

    def discard_after(self, step: int) -> None:
        """Removes the later checkpoints, which a resumed training will write again."""
        atomic.remove_drafts(self.folder)
        for later in self.steps():
            if later > step:
                _clear_away(self.path(later))

    def prune(self, keep_last: int, keep_every_hours: float | None) -> None:
        """Removes old checkpoints, except any that has a damaged state or holds other files."""
        try:
            found = {s: damage.read_record(State, self.path(s) / STATE_FILE) for s in self.steps()}
            states = {step: state for step, state in found.items() if state}
            kept = steps_to_keep(list(states.values()), keep_last, keep_every_hours)
            others = map(self.path, sorted(states.keys() - kept))
            removed = [f for f in others if set(damage.files_under(f)) <= set(CHECKPOINT_FILES)]
        except damage.UnreadableError:
            return  # The state that was not read may name any other checkpoint as its best.
        for folder in removed:
            atomic.remove_folder(folder)
        if removed and self.folder in _prunings:
            _prunings[self.folder].append(Pruning(removed, [self.path(step) for step in kept]))

    @contextmanager
    def noting_prunings(self) -> Iterator[list[Pruning]]:
        """Yields a list that grows whenever this process prunes the training's checkpoints."""
        _prunings[self.folder] = []
        try:
            yield _prunings[self.folder]
        finally:
            del _prunings[self.folder]


def _clear_away(checkpoint: Path) -> None:
    damage.clear_away(checkpoint, is_own=lambda name: name in CHECKPOINT_FILES)


def steps_to_keep(states: Sequence[State], last: int, every_hours: float | None) -> set[int]:
    """Returns the latest steps, the best step at each of those, and one step for each period."""
    recent = states[-last:]
    # A fallback to any recent checkpoint needs the one that was best at that time.
    kept = {state.step for state in recent} | {
        s.best_step for s in recent if s.best_step is not None
    }
    if every_hours:
        due = 0.0
        for state in states:
            if state.saved_at >= due:
                kept.add(state.step)
                due = state.saved_at + every_hours * 3600
    return kept
