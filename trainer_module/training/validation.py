"""Scores the model in inference mode on the validation sets."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from headrace_common.errors import SettingError, suggestion
from trainer_module.data.dataset import GAP, SOURCE, SPLITS, Bundle
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.sums import Sums
from trainer_module.task import Task
from trainer_module.train_settings import TrainSettings
from trainer_module.training.examples import Examples
from trainer_module.training.frozen import FrozenExamples
from trainer_module.training.network import Network

Scores = dict[str, float]


@dataclass(frozen=True)
class ScoredBatch:
    rows: pa.RecordBatch
    losses: Outputs
    outputs: Outputs


@dataclass
class Validation:
    scores: dict[str, Scores] = field(default_factory=dict)
    """The scores of each set, and of each `<set>/<source>` if a set has several sources."""
    images: dict[str, dict[str, Sequence[np.ndarray]]] = field(default_factory=dict)


class Validator:
    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        examples: Examples | FrozenExamples,
        network: Network,
        replicas: int,
    ) -> None:
        self._task = task
        self._settings = settings
        self._examples = examples
        self._network = network
        self._replicas = replicas
        self.scorecard = task.scorecard()
        self.sets = [
            "eval",
            *(split for split in task.dataset.splits if split not in (*SPLITS, GAP)),
        ]
        if isinstance(settings.validation_batches, dict):
            for name in settings.validation_batches:
                _require("train.validation_batches", "validation set", name, self.sets)

        watched, _, self._metric = (settings.monitor or task.monitored_metric()).rpartition("/")
        self._watched = watched or "eval"
        by_source = [f"eval/{source}" for source in self._sources_apart("eval")]
        _require("train.monitor", "validation set", self._watched, self.sets + by_source)
        _require("train.monitor", "metric", self._metric, ["loss", *self.scorecard.names])

    def run(self, splits: list[str] | None = None) -> Validation:
        validation = Validation()
        with self._network.averaged():
            self.refresh()
            for split in splits or self.sets:
                self._score_split(split, validation)
        return validation

    def refresh(self) -> None:
        """Lets the task update weights that follow from the others, such as a gallery."""
        self._task.before_scoring(self._network.model, self._on_train)

    def watched_score(self, validation: Validation) -> float:
        """Returns the monitored metric, signed so that higher is better."""
        scores = validation.scores[self._watched]
        value = self._task.watched_loss(scores) if self._metric == "loss" else scores[self._metric]
        return -value if self._metric in ("loss", *self.scorecard.lower_is_better) else value

    def describe(self, validation: Validation) -> str:
        main = self.scorecard.names[0]
        return f"eval {main} {validation.scores['eval'][main]:.4g}"

    def scored_batches(self, split: str) -> Iterator[ScoredBatch]:
        limit = self._settings.validation_batches
        limit = limit.get(split) if isinstance(limit, dict) else limit
        total = self._task.dataset.rows(split)
        wanted = min(total, limit * self._settings.batch_size) if limit else total
        size = self._batch_size(wanted)
        for source in self._task.dataset.sources(split):
            # A limit takes from every source, in proportion.
            left = math.ceil(self._task.dataset.rows(split, source) * wanted / total)
            for group in self._examples.groups(split, source):
                if left > 0:
                    yield from self._score_block(group, min(left, group.rows), size)
                left -= group.rows

    def _batch_size(self, rows: int) -> int:
        size = min(rows, self._task.inference_batch_size)
        return size + -size % self._replicas

    def _on_train(self) -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        groups, size = self._examples.groups("train"), self._task.dataset.rows("train")
        for index in np.random.default_rng(0).permutation(len(groups)):
            group = groups[index]
            for batch in self._score_block(group, group.rows, self._batch_size(size)):
                yield batch.rows, batch.outputs

    def _score_block(self, group: Bundle, count: int, size: int) -> Iterator[ScoredBatch]:
        for rows, arrays in self._examples.load(group).batches(count, size):
            losses, outputs = self._network.predict(self._examples.prepared(arrays))
            real = len(rows)
            yield ScoredBatch(
                rows,
                {name: np.broadcast_to(t.numpy(), size)[:real] for name, t in losses.items()},
                {name: t.numpy()[:real] for name, t in outputs.items()},
            )

    def _score_split(self, split: str, validation: Validation) -> None:
        sums: dict[str, Sums] = defaultdict(Sums.empty)
        losses: dict[str, Scores] = defaultdict(lambda: defaultdict(float))
        rows: dict[str, int] = defaultdict(int)
        for batch in self.scored_batches(split):
            if split not in validation.images:
                validation.images[split] = self._task.images(batch.rows, batch.outputs)
            source = batch.rows[SOURCE][0].as_py()
            batch_sums = self.scorecard.terms(batch.rows, batch.outputs).merged()
            for name in [split, f"{split}/{source}"] if self._sources_apart(split) else [split]:
                sums[name] += batch_sums
                rows[name] += len(batch.rows)
                for loss, values in batch.losses.items():
                    losses[name][loss] += float(values.sum(dtype=np.float64))
        for name, count in rows.items():
            means = {loss: total / count for loss, total in losses[name].items()}
            scores = self.scorecard.values(sums[name].total())
            validation.scores[name] = {**means, **scores, "rows": count}

    def _sources_apart(self, split: str) -> list[str]:
        sources = self._task.dataset.sources(split)
        return sources if len(sources) > 1 else []


def _require(key: str, kind: str, name: str, choices: list[str]) -> None:
    if name not in choices:
        raise SettingError(key, f'there is no {kind} "{name}". {suggestion(name, choices)}')
