"""Chooses the folder that a training works in: an earlier one that it resumes, or a new one."""

import math
import re
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from headrace_common import damage
from headrace_common.base_models import Record
from headrace_common.errors import listing
from headrace_common.progress import watcher
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import changes
from pipeline.workspace.storage.mirror import fetch, remote_files, store
from trainer_module.training.checkpoints import Checkpoints
from trainer_module.training.job import LEARNER_FILE, LEARNER_NAME, LEARNERS_FOLDER

TRAINING_FILE = "training.json"
REFIT_OF = "the judged model"
"""The entry of a cache key that only a refit has."""
TRAINING_FILES = re.compile(
    r"(training|job|result)\.json|log\.jsonl"
    rf"|{LEARNERS_FOLDER}/{LEARNER_NAME}/{LEARNER_FILE.pattern}"
    r"|trees/\w+-\d+-\d+\.npz"  # Where earlier releases saved the trees.
    r"|checkpoints/step-[0-9]{8}/(arrays\.npz|meanings\.json|state\.json)"
    r"|tensorboard/(.+/)?events\.out\.tfevents\.[^/]+|tensorboard/plugins/profile/.+\.pb"
)
"""Matches the relative path of each file that a training writes."""

_NUMBER = re.compile("[0-9]{3,}")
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
        return bool(
            Checkpoints(self.folder).steps()
            or remote_files(self.folder / LEARNERS_FOLDER)
            or damage.names_in(self.folder / LEARNERS_FOLDER)
        )

    def is_continued_by(self, ingredients: dict[str, Any]) -> bool:
        """Returns whether nothing has changed, except that the training is now to be longer."""
        earlier = self.record.ingredients
        return all(
            name in _LENGTHS and (earlier[name] or math.inf) < (ingredients[name] or 0)
            for name in changes(earlier, ingredients)
        )


class Trainings:
    def __init__(self, root: Root) -> None:
        self._folder = root.trainings

    def latest_first(self, refits: bool = False) -> list[Training]:
        """Lists the trainings. Refits, which have no held-out rows, are left out by default."""
        fetch(self._folder, only=self._tells_of_progress, keep_changes=True)
        found = []
        for name in filter(_NUMBER.fullmatch, damage.names_in(self._folder)):
            if record := damage.read_record(TrainingRecord, self._folder / name / TRAINING_FILE):
                found.append(Training(self._folder / name, record))
        found = [t for t in found if refits or REFIT_OF not in t.record.ingredients]
        return sorted(found, key=lambda training: -training.record.chosen_at)

    def choose(self, ingredients: dict[str, Any], run: str, resume_anyway: bool) -> Training:
        """Returns the training with this cache key that can be resumed, or else a new one."""
        earlier, is_refit = self.latest_first(refits=True), REFIT_OF in ingredients
        alike = (t for t in earlier if (REFIT_OF in t.record.ingredients) == is_refit)
        started = [training for training in alike if training.has_checkpoints]
        if same := next((t for t in started if t.is_continued_by(ingredients)), None):
            update = {"ingredients": ingredients, "runs": [*same.record.runs, run]}
            chosen = Training(same.folder, same.record.model_copy(update=update))
        else:
            other = started[0].folder.name if started and resume_anyway else None
            record = TrainingRecord(ingredients=ingredients, runs=[run], carried_on_from=other)
            chosen = Training(self._new_folder(earlier), record)
            if started and not is_refit:
                _explain(started[0], ingredients, resume_anyway)
            elif resume_anyway:
                watcher().noted("There is no checkpoint to resume from, so training starts afresh.")
        for folder in filter(None, (chosen.folder, chosen.carried_on_from)):
            fetch(folder, keep_changes=True)
        chosen.record.model_copy(update={"chosen_at": time.time()}).write(
            chosen.folder / TRAINING_FILE
        )
        store(chosen.folder / TRAINING_FILE)  # No other machine may give out this number again.
        return chosen

    def _new_folder(self, earlier: list[Training]) -> Path:
        """Returns the next free number. It skips a user's folder, such as `training/2024`."""
        last = max((int(training.folder.name) for training in earlier), default=0)
        folders = (self._folder / f"{number:03d}" for number in count(last + 1))
        return next(folder for folder in folders if not (folder.exists() or remote_files(folder)))

    def _tells_of_progress(self, file: Path) -> bool:
        """Selects the few files to fetch from an object store to see which checkpoints exist."""
        number, _, name = file.relative_to(self._folder).as_posix().partition("/")
        is_own = _NUMBER.fullmatch(number) and TRAINING_FILES.fullmatch(name)
        return bool(is_own) and file.suffix == ".json" and file.name != "meanings.json"


def _explain(latest: Training, ingredients: dict[str, Any], resume_anyway: bool) -> None:
    changed = listing(changes(latest.record.ingredients, ingredients), most=3)
    if resume_anyway:
        watcher().noted(f"Resuming although {changed} changed.")
    else:
        kept = f"The earlier checkpoints are kept in {latest.folder}."
        watcher().noted(f"Training starts afresh because {changed} changed. {kept}")
