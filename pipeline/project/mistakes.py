"""`errors`: writes the held-out rows of a run, highest loss first."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa

from headrace_common.errors import ConfigError, suggestion
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.data.kinds import source_type
from pipeline.evaluation.gate.mistakes import labels_of, predictions_of
from pipeline.project.results import Predictions
from pipeline.registry.candidates import Candidate, candidate_of
from pipeline.registry.trainings.jobs import with_code_of
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.sorting import descending
from pipeline.serving.batch.writers import writer_for
from pipeline.serving.output_paths import safe_output, writing_output
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import Run, all_runs, run_named
from pipeline.workspace.records.origins import origins_of
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from pipeline.workspace.storage.digests import DigestMemo
from pipeline.workspace.storage.leases import in_use
from trainer_module.data.dataset import Dataset, row_groups
from trainer_module.metrics.names import output_name
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import create_task, parse_settings

HELD_OUT = ("eval", "test")


def errors(
    loaded: LoadedConfig, output: str, run: str | None, splits: Sequence[str]
) -> Predictions:
    chosen, candidate = judged_run(loaded, run)
    dataset, model = Dataset.of_examples(candidate.examples), Model.of(candidate)
    for split in set(splits) - set(dataset.splits):
        hint = suggestion(split, dataset.splits)
        raise ConfigError(f'--split: there is no split "{split}". {hint}')
    if not dataset.label.name and not source_type(candidate.layout.needs.kind).is_its_own_label:
        raise ConfigError("The data has no labels, so no row is wrong.")
    path = safe_output(loaded, resolved(output))
    writer, count = writer_for(path, model.metadata), 0
    watcher().stage_started("Scoring")
    written = writing_output(path, [candidate.examples])
    with ExitStack() as leases, written as draft, writer(draft) as write:
        for folder in model.sources:
            leases.enter_context(in_use(folder))
        scored = _scored(candidate, task_of(chosen, loaded), dataset, splits or HELD_OUT)
        for rows in descending(scored, "loss"):
            write(rows)
            count += len(rows)
    return Predictions(rows=count, output=output, model=str(model))


def judged_run(loaded: LoadedConfig, run: str | None) -> tuple[Run, Candidate]:
    """Returns a run and its candidate. The default is the latest run that the gate judged."""
    root = Root.of(loaded.require_valid())
    runs = all_runs(root)
    chosen = run_named(runs if run else [each for each in runs if each.metrics] or runs, run)
    return chosen, candidate_of(chosen, DigestMemo(root.digest_memo))


def task_of(run: Run, loaded: LoadedConfig) -> TaskSettings:
    """Returns the run's task settings, with the current config's paths for the user's code."""
    return parse_settings(with_code_of(loaded.config.task, run.config.get("task", {})))


def _scored(
    candidate: Candidate, settings: TaskSettings, dataset: Dataset, splits: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    from trainer_module.export.served import ServedModel

    model, scorecard = (
        ServedModel(candidate.judged_model),
        create_task(settings, dataset).scorecard(),
    )
    is_table, unlearned = dataset.is_table, _unlearned_labels(candidate)
    others = [c.name for c in dataset.columns if is_table and c.role != "label"]
    for shard in (shard for shard in dataset.shards if shard.split in splits):
        for group in row_groups(candidate.examples, [shard]):
            rows = group.load()
            outputs = model.predict(rows)
            losses = scorecard.row_losses(_without_values_in(rows, unlearned), outputs)
            names = [
                name for name in ("file", "place") if name in rows.schema.names and not is_table
            ]
            columns = {
                **{name: rows[name] for name in names},
                **origins_of(candidate.examples, shard.file, group.start, len(rows)),
                "split": pa.repeat(shard.split, len(rows)),
                **_named("label", labels_of(rows, dataset)),
                **_named("prediction", predictions_of(rows, outputs, dataset)),
                "loss": pa.array(losses, from_pandas=True),
            }
            kept = {f"{name}_input" if name in columns else name: rows[name] for name in others}
            yield pa.RecordBatch.from_pydict(columns | kept)


def _unlearned_labels(candidate: Candidate) -> set[str]:
    """Their errors are noise, and would hide the mistakes in the labels that the model learned."""
    labels = Verdict.read(candidate.evaluation / VERDICT_FILE).labels
    unlearned = {own.name for own in labels if own.is_unlearned}
    return unlearned if unlearned < {own.name for own in labels} else set()


def _without_values_in(rows: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    for name in names:
        empty = pa.nulls(len(rows), rows[name].type)
        rows = rows.set_column(rows.schema.get_field_index(name), name, empty)
    return rows


def _named(name: str, by_label: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Names the columns of several labels `<name>_<label>`, and that of one just `<name>`."""
    is_one = len(by_label) == 1
    return {name if is_one else output_name(name, own): cells for own, cells in by_label.items()}
