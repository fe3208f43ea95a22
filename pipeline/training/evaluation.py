"""What `headrace evaluate` scores: a version, a checkpoint, or a running training."""

import time
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.config import Config
from pipeline.registry.versions import Version
from pipeline.root import Root
from pipeline.training.folders import Trainings
from trainer_module.dataset import Dataset, row_groups
from trainer_module.errors import ConfigError, suggestion
from trainer_module.training.job import JOB_FILE

Scores = dict[str, dict[str, float]]


def latest_training(root: Root, wait_seconds: float = 0) -> Path:
    """While a run has yet to reach its Trainer, an earlier run's training is not the latest."""
    deadline = time.monotonic() + wait_seconds
    while True:
        latest = next(iter(Trainings(root).latest_first()), None)
        is_superseded = (
            wait_seconds and latest and root.run_in_progress() not in (None, *latest.record.runs)
        )
        if latest and (latest.folder / JOB_FILE).exists() and not is_superseded:
            return latest.folder
        if time.monotonic() >= deadline:
            raise ConfigError(f"No training has started in {root.path}.")
        time.sleep(0.5)


def score_version(
    version: Version, config: Config, examples: Path, splits: Sequence[str]
) -> Scores:
    """On today's examples, without the rows that the version was trained on."""
    from pipeline.gate.scorer import LiveModel
    from trainer_module.metrics.sums import Sums
    from trainer_module.tasks.registry import create_task

    dataset = Dataset.of_examples(examples)
    task = create_task(config.task, dataset)
    scorecard, scores = task.scorecard(), {}
    for split in splits:
        if split not in dataset.splits:
            raise ConfigError(
                f'--split: there is no split "{split}". {suggestion(split, dataset.splits)}'
            )
        model = LiveModel(version, may_have_seen_rows=split != "train")
        sums = Sums.empty()
        for group in row_groups(examples, dataset.shards_of(split)):
            rows = group.load()
            try:
                is_unseen, outputs = model.score(rows, task)
            except ValueError as error:
                raise ConfigError(f"Version {version.number} cannot be scored: {error}.") from None
            if is_unseen.any():
                sums += scorecard.terms(rows.filter(is_unseen), outputs).merged()
        scores[split] = {**scorecard.values(sums.total()), "rows": scorecard.rows(sums.total())}
    return scores
