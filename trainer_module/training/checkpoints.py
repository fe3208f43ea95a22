"""Checkpoints: a folder for each step, with `arrays.npz` and `state.json`. No TensorFlow here."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from trainer_module import atomic
from trainer_module.errors import ConfigError
from trainer_module.progress import watcher
from trainer_module.settings import Record

STATE_FILE = "state.json"


class TornCheckpointError(ConfigError):
    """A checkpoint is gone, incomplete, or fails its checksums."""


class Axis(Record):
    axis: int
    names: list[str]


class Vocabulary(Record):
    digest: str
    sizes: list[int]
    """The lengths that an axis over this vocabulary is likely to have."""


class Meanings(Record):
    """What the rows of a model's weights stand for."""

    axes: dict[str, Axis] = {}
    vocabularies: dict[str, Vocabulary] = {}

    def sizes_changed_since(self, earlier: "Meanings") -> set[int]:
        ours = self.vocabularies.items()
        return {n for name, v in ours if earlier.vocabularies.get(name) != v for n in v.sizes}


class State(Record):
    """What the loop knows besides the variables. The data position follows from the step."""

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
    meanings: Meanings
    arrays: dict[str, np.ndarray]
    """Named `<group>/<name>`, in the groups "model", "average", "optimizer" and "hook"."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            with (folder / "arrays.npz").open("rb") as file, np.load(file) as stored:
                arrays = {name: stored[name] for name in stored.files}
            meanings = Meanings.read(folder / "meanings.json")
            return cls(State.read(folder / STATE_FILE), meanings, arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise TornCheckpointError(f"{folder} is not a whole checkpoint: {error}") from error

    def save(self, folder: Path) -> None:
        atomic.remove_folder(folder)
        with atomic.writing_folder(folder) as draft:
            np.savez(draft / "arrays.npz", allow_pickle=False, **self.arrays)
            (draft / "meanings.json").write_text(self.meanings.model_dump_json(), encoding="utf-8")
            (draft / STATE_FILE).write_text(self.state.model_dump_json(), encoding="utf-8")

    def group(self, name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    @property
    def scored_weights(self) -> dict[str, np.ndarray]:
        """The weights that validation saw: the moving average, where there is one."""
        return {**self.group("model"), **self.group("average")}


class Checkpoints:
    """The checkpoints of one training."""

    def __init__(self, training: Path) -> None:
        self.folder = training / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self.folder.glob("step-" + "[0-9]" * 8))

    def latest_whole(self) -> Checkpoint | None:
        """The newest checkpoint that loads, and whose best checkpoint does too."""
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
        """Clears away the torn checkpoints that a resumed training is about to write again."""
        atomic.remove_drafts(self.folder)
        for later in self.steps():
            if later > step:
                atomic.remove_folder(self.path(later))

    def prune(self, keep_last: int, keep_every_hours: float | None) -> None:
        states = []
        for step in self.steps():
            try:
                states.append(State.read(self.path(step) / STATE_FILE))
            except (OSError, ValueError):
                continue
        for step in set(self.steps()) - steps_to_keep(states, keep_last, keep_every_hours):
            atomic.remove_folder(self.path(step))


def steps_to_keep(states: Sequence[State], last: int, every_hours: float | None) -> set[int]:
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
