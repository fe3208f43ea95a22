"""The learner interface. A task says what to learn, and a learner says how."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, final
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import tensorflow as tf

from headrace_common import atomic
from headrace_common.base_models import Settings
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.task_settings import SearchSpace, TaskSettings
from trainer_module.training.checkpoints import Checkpoint
from trainer_module.training.examples import Arrays
from trainer_module.training.job import LEARNER_FILE, LEARNERS_FOLDER
from trainer_module.training.setup import Setup

Scores = Callable[[Tensors], tf.Tensor]
"""Maps a preprocessed batch to float32 scores with shape (rows, `task.output_size`). The scores
are a logit for each class or tag, or else the standardised label and then its quantiles. Those
of several labels stand side by side."""


@dataclass(frozen=True)
class Member:
    """One fitted model, which the blend gives a weight.

    Attributes:
        name: Its name in the run's summary. A learner with one member gives its own name.
        scores: The model as TensorFlow operations, which become part of the served graph.
        prior: Its expected weight, relative to the other members' priors.
        has_own_scale: Whether the scores are margins and not logits, so the blend must find their
            scale. The weights of a blend with such a member may have any sum.
    """

    name: str
    scores: Scores
    prior: float = 0.5
    has_own_scale: bool = False


class Predictor(NamedTuple):
    """A whole model, from a preprocessed batch to the task's outputs."""

    outputs: Callable[[Tensors], Tensors]
    on_eval: Callable[[], Iterator[tuple[pa.RecordBatch, Outputs]]]
    """Yields batches of the eval split's rows, each with its outputs."""


@dataclass(frozen=True)
class Fit:
    """What `Learner.fit` returns. Most learners need only the first two attributes.

    Attributes:
        members: The models that the learner offers to the blend.
        choices: JSON values that held-out rows decided, such as a number of rounds. A refit has no
            held-out rows, so it gets these back as `Learner.earlier_choices`.
        steps: How many gradient steps were taken.
        checkpoint: Weights that the version keeps, so that a later training can fine-tune them.
        unblended: What is served in place of a blend, if this is the only learner.
    """

    members: Sequence[Member]
    choices: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 0
    checkpoint: Checkpoint | None = None
    unblended: Predictor | None = None


class Learner(ABC):
    """One way to fit a model to a task's preprocessed examples.

    A subclass sets `name` and defines `fit`. A config names it in `task.learners`, as
    `file.py:Class`. `examples/own_learner` has a whole one.

    Args:
        setup: The training's task, settings and examples.
        folder: The training's working folder, which outlives a failed run.

    Attributes:
        name: Lower-case letters, digits and `_`. It names the learner's settings and its files.
        settings_type: The pydantic class of `task.learner_settings.<name>`.
        task: The task. For a table it is a `TabularTask`.
        settings: This learner's settings, as an instance of `settings_type`.
        seed: The value of `train.seed`.
        earlier_choices: In a refit, the `Fit.choices` of the model that passed the gate. In any
            other training it is None.
        folder: Where `saved` keeps this learner's files.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self.training_folder = setup, folder
        self.folder = folder / LEARNERS_FOLDER / self.name
        self.task: Any = setup.task
        own = setup.task.settings.settings_of_learners().get(self.name, {})
        self.settings: Any = self.settings_type.model_validate(own)
        self.seed = setup.settings.seed
        judged = setup.job.refit_of
        self.earlier_choices = judged.choices_of(self.name) if judged else None

    @abstractmethod
    def fit(self) -> Fit:
        """Fits to the train split, which in a refit has all rows.

        Returns:
            The fitted models. The same rows and seed should give the same models.
        """

    @classmethod
    def search_space(cls, task: TaskSettings) -> SearchSpace:
        """Returns the settings that `tune` varies, unless the config has a `tune.space`.

        Args:
            task: The config's `task` block.

        Returns:
            For each dotted config key, a list of choices or a dict with `low`, `high` and `log`.
        """
        return {}

    @classmethod
    def is_kept_in(cls, members: Collection[str]) -> bool:
        """Returns whether a blend of these members uses this learner. If not, a refit skips it."""
        return cls.name in members

    @final
    def train_rows(self, most: int) -> Arrays:
        """Reads the preprocessed train split into memory.

        Args:
            most: A larger split is sampled at random, down to about this many rows.

        Returns:
            What `Task.preprocess` returned, as NumPy arrays, with `task.class_weights` multiplied
            into "weight".
        """
        examples = self.setup.examples
        rows = examples.drawn("train", most, [*examples.first_row, ROW_KEY])
        return rows | {"weight": rows["weight"] * self.task.class_weights_of(rows["label"])}

    @final
    def saved(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Computes arrays once and keeps them in a file, so that a killed training can resume.

        Args:
            key: Names the file, in letters, digits, `_` and `-`.
            compute: Returns NumPy arrays by name. It is not called if the file is there and whole.

        Returns:
            The arrays, from the file or from `compute`.

        Raises:
            ValueError: If the key has other characters, or an array holds Python objects.
        """
        if not LEARNER_FILE.fullmatch(f"{key}.npz"):
            raise ValueError(f'Expected a key of letters, digits, _ and -, got "{key}".')
        path = self.folder / f"{key}.npz"
        with suppress(FileNotFoundError, BadZipFile, EOFError, ValueError), np.load(path) as stored:
            return dict(stored)
        arrays = compute()
        with atomic.writing_file(path) as draft:
            np.savez(draft, allow_pickle=False, **arrays)
        return arrays
