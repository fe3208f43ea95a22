"""`evaluate`: scores a version, a checkpoint, or a running training."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from headrace_common.errors import ConfigError, suggestion
from pipeline.project.results import Scores
from pipeline.project.running import outputs_through
from pipeline.registry.trainings import origins
from pipeline.registry.trainings.jobs import fetch_inputs, job_of
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE, Root
from pipeline.workspace.records.verdict import storable
from pipeline.workspace.storage.leases import in_use
from trainer_module.data.dataset import Dataset, row_groups
from trainer_module.metrics.sums import Sums
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import create_task
from trainer_module.training.checkpoints import Checkpoint

_BySplit = dict[str, dict[str, float]]


def evaluate(
    loaded: LoadedConfig,
    *,
    version: str | None = None,
    run: str | None = None,
    step: int | None = None,
    checkpoint: Path | None = None,
    splits: Sequence[str] = (),
    watch: bool = False,
    interval: float = 10,
    timeout: float = 3600,
) -> Iterator[Scores]:
    """Yields the scores once, or with `watch` once for each new checkpoint."""
    config = loaded.require_valid()
    if sum(map(bool, (version, step is not None, checkpoint, watch))) > 1:
        raise ConfigError("Give only one of --version, --step, --checkpoint and --watch.")
    os.environ.pop("TF_CONFIG", None)  # This process is no member of the training's cluster.
    if config.train.device == "multi_worker":
        loaded = loaded.with_config(train=config.train.model_copy(update={"device": "auto"}))
    if version:
        chosen = Registry.of(config).named(version)
        examples = outputs_through(loaded, "ExampleGen")["ExampleGen"] / "examples"
        splits = splits or ["test"]
        scores = _score_version(chosen, config.task, examples, splits, as_served=True)
        lacking = [split for split in splits if chosen.is_refitted and not scores[split]["rows"]]
        scores |= _score_version(chosen, config.task, examples, lacking, as_served=False)
        whose = {s: "the judged model" if s in lacking else "the served model" for s in splits}
        yield Scores(version=chosen.number, scores=_finite(scores), scores_of=whose)
        return

    config.task.require_network("Without --version, evaluate")
    root = Root.of(config)
    if checkpoint:
        training = origins.training_of_checkpoint(checkpoint)
    elif run:
        training = origins.training_of_run(root, run, "--run")
    else:
        training = origins.latest_training(root, wait_seconds=timeout if watch else 0)
    path = None if watch else checkpoint or origins.checkpoint_of(training, step, "--step")

    from trainer_module.training.scoring import CheckpointScorer, follow

    job = job_of(training, config.task)
    fetch_inputs(job)
    with in_use(training), in_use(job.examples.parent), in_use(job.transform_graph.parent):
        scorer = CheckpointScorer(job, loaded.config.train, splits)
        for each in [Checkpoint.load(path)] if path else follow(training, interval, timeout):
            yield Scores(step=each.state.step, scores=_finite(scorer.score(each)))


def _score_version(
    version: Version, settings: TaskSettings, examples: Path, splits: Sequence[str], as_served: bool
) -> _BySplit:
    """Scores a version on the current examples. Held-out splits omit rows that it trained on."""
    from pipeline.evaluation.gate.baseline import Baseline

    dataset, layout = Dataset.of_examples(examples), Layout.read(examples / LAYOUT_FILE)
    task = create_task(settings, dataset)
    scorecard, scores = task.scorecard(), {}
    for split in splits:
        if split not in dataset.splits:
            raise ConfigError(
                f'--split: there is no split "{split}". {suggestion(split, dataset.splits)}'
            )
        model = Baseline(version, split != "train", layout, as_served)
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


def _finite(scores: _BySplit) -> dict[str, dict[str, float | None]]:
    return {split: storable(own) for split, own in scores.items()}
