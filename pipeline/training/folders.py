"""Which folder a training works in: an earlier one that it resumes, or a new one."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.lineage.records import changes
from pipeline.root import Root
from pipeline.storage.mirror import fetch
from trainer_module.errors import listing
from trainer_module.progress import watcher
from trainer_module.settings import Record
from trainer_module.training.checkpoints import Checkpoints

TRAINING_FILE = "training.json"
_LENGTHS = ("train.steps", "train.epochs")


class TrainingRecord(Record):
    ingredients: dict[str, Any]
    runs: list[str]
    chosen_at: float = 0.0
    carried_on_from: str | None = None


@dataclass(frozen=True)
class Training:
    folder: Path
    record: TrainingRecord

    @property
    def carried_on_from(self) -> Path | None:
        name = self.record.carried_on_from
        return self.folder.with_name(name) if name else None

    @property
    def has_checkpoints(self) -> bool:
        return bool(Checkpoints(self.folder).steps())

    def is_continued_by(self, ingredients: dict[str, Any]) -> bool:
        """Whether nothing has changed, except that the training is now to be longer."""
        earlier = self.record.ingredients
        return all(
            name in _LENGTHS and (earlier[name] or math.inf) < (ingredients[name] or 0)
            for name in changes(earlier, ingredients)
        )


class Trainings:
    def __init__(self, root: Root) -> None:
        self._folder = root.trainings

    def latest_first(self) -> list[Training]:
        # Enough of a mirror to tell which checkpoints there are.
        fetch(
            self._folder,
            only=lambda file: file.suffix == ".json" and file.name != "meanings.json",
            keep_changes=True,
        )
        found = []
        for path in self._folder.glob(f"[0-9]*/{TRAINING_FILE}"):
            try:
                found.append(Training(path.parent, TrainingRecord.read(path)))
            except (OSError, ValueError):
                continue
        return sorted(found, key=lambda training: -training.record.chosen_at)

    def choose(self, ingredients: dict[str, Any], run: str, resume_anyway: bool) -> Training:
        started = [training for training in self.latest_first() if training.has_checkpoints]
        if same := next((t for t in started if t.is_continued_by(ingredients)), None):
            update = {"ingredients": ingredients, "runs": [*same.record.runs, run]}
            chosen = Training(same.folder, same.record.model_copy(update=update))
        else:
            numbers = [int(path.name) for path in self._folder.glob("*") if path.name.isdigit()]
            other = started[0].folder.name if started and resume_anyway else None
            record = TrainingRecord(ingredients=ingredients, runs=[run], carried_on_from=other)
            chosen = Training(self._folder / f"{max(numbers, default=0) + 1:03d}", record)
            if started:
                _explain(started[0], ingredients, resume_anyway)
            elif resume_anyway:
                watcher().noted("There is no checkpoint to resume from, so training starts afresh.")
        for folder in filter(None, (chosen.folder, chosen.carried_on_from)):
            fetch(folder, keep_changes=True)
        chosen.record.model_copy(update={"chosen_at": time.time()}).write(
            chosen.folder / TRAINING_FILE
        )
        return chosen


def _explain(latest: Training, ingredients: dict[str, Any], resume_anyway: bool) -> None:
    changed = listing(changes(latest.record.ingredients, ingredients), most=3)
    if resume_anyway:
        watcher().noted(f"Resuming although {changed} changed.")
    else:
        kept = f"The earlier checkpoints are kept in {latest.folder}."
        watcher().noted(f"Training starts afresh because {changed} changed. {kept}")
