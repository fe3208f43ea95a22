"""Builds what the learners work with from a job: the task, the devices and the examples."""

import math
from collections.abc import Callable
from functools import cached_property

from headrace_common.errors import ConfigError
from trainer_module.data.dataset import Dataset
from trainer_module.tasks.registry import create_task, parse_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.deadline import Deadline
from trainer_module.training.devices import connect
from trainer_module.training.examples import Examples
from trainer_module.training.feed import Feed
from trainer_module.training.frozen import FrozenExamples
from trainer_module.training.job import Job
from trainer_module.training.network import Network
from trainer_module.training.plan import Plan
from trainer_module.training.preprocessing import Preprocessor
from trainer_module.training.recency import Recency
from trainer_module.training.validation import Validator

_FEATURES_AT_ONCE = 8  # Larger batches are no faster on a CPU, and more of their rows are padding.


class Setup:
    """The objects of one training.

    Args:
        job: What to train.
        on_score: Gets the number and the score of each validation. It may raise to stop training.
    """

    def __init__(self, job: Job, on_score: Callable[[int, float], None] | None = None) -> None:
        dataset = _dataset_of(job)
        self.job, self.on_score = job, on_score
        self.settings = settings = TrainSettings.model_validate(job.train)
        self.devices = devices = connect(settings)
        self.writes_checkpoints = devices.is_chief or not job.shares_folder
        self.deadline = Deadline(job.deadline or math.inf)
        """When the learner that is being fitted should have ended."""
        self.plan = Plan.of(settings, dataset)
        self.task = task = create_task(parse_settings(job.task), dataset)
        task.batch_size, task.is_split_by_time = settings.batch_size, bool(job.time)
        self.preprocessor = Preprocessor(job.transform_graph, dataset)
        recency = None
        if settings.half_life and job.time:
            recency = Recency.of(job.examples, dataset, job.time, settings.half_life)
        self.examples = Examples(job.examples, task, self.preprocessor, recency)

    @cached_property
    def feed(self) -> Feed:
        own_rows = self.devices.own_rows(self.settings.batch_size)
        if isinstance(self._fed, FrozenExamples):
            self._fed.compute_all("train")
        return Feed(self._fed, self.plan.rows_a_batch, self.settings.seed, own_rows)

    @cached_property
    def network(self) -> Network:
        analysis, steps = self.preprocessor.analysis, self.plan.steps
        return Network(self.task, self.settings, self.devices, self.examples, analysis, steps)

    @cached_property
    def validator(self) -> Validator:
        replicas = self.devices.replicas
        return Validator(self.task, self.settings, self._fed, self.network, replicas)

    @cached_property
    def _fed(self) -> Examples | FrozenExamples:
        """The examples as the network gets them in training and validation."""
        if not self.task.frozen_part(self.network.model):
            return self.examples
        size = _FEATURES_AT_ONCE * self.devices.replicas
        return FrozenExamples(self.examples, self.network.frozen_features, size)


def _dataset_of(job: Job) -> Dataset:
    """Returns the examples with the job's splits as "train" and "eval"."""
    dataset = Dataset.of_examples(job.examples)
    for role, splits in (("train", job.train_splits), ("eval", job.eval_splits)):
        if splits != [role] and (empty := [name for name in splits if not dataset.rows(name)]):
            raise ConfigError(f'The examples have no rows in a split named "{empty[0]}".')
    if (job.train_splits, job.eval_splits) != (["train"], ["eval"]):
        shards = [
            shard.model_copy(update={"split": role})
            for role, splits in (("train", job.train_splits), ("eval", job.eval_splits))
            for shard in dataset.shards
            if shard.split in splits
        ]
        dataset = dataset.model_copy(update={"shards": shards})
    return dataset.with_all_rows() if job.refit_of else dataset
