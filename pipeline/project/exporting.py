"""`export`: writes a version in another format, unless the result is worse than the version."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.exports.base import Subject
from pipeline.exports.formats import FORMATS, format_for, usable_entry
from pipeline.project.predicting import chosen_model, require_settings_of
from pipeline.project.results import Export
from pipeline.project.running import outputs_through
from pipeline.registry import migrations
from pipeline.registry.candidates import is_whole
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.trainings.jobs import with_code_of
from pipeline.registry.versions import Version
from pipeline.serving.output_paths import safe_output, writing_output, writing_output_folder
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import DigestMemo
from pipeline.workspace.storage.leases import in_use
from trainer_module.data.dataset import Dataset
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import create_task, parse_settings


class _RejectedError(Exception):
    """Ends the writing, which removes the draft."""


def export(
    loaded: LoadedConfig,
    to: str,
    output: str,
    version: str | None = None,
    quantize: bool = False,
    size: tuple[int, int] | None = None,
) -> Export:
    config, entry = loaded.require_valid(), usable_entry(to)
    if quantize and to != "tflite":
        raise ConfigError("--quantize is for --to tflite.")
    if size and entry.is_folder:
        raise ConfigError("--size is for --to tflite and --to onnx.")
    if (named := Path(output).suffix.lower().removeprefix(".")) in FORMATS.keys() - {to}:
        raise ConfigError(f"{output} is named like an export to {named}, but --to is {to}.")
    chosen = chosen_model(loaded, version, None)
    assert isinstance(chosen, Version)
    if not (record := chosen.whole().record):
        raise ConfigError(f"Another program wrote version {chosen.number}, so it has no records.")
    require_settings_of(chosen, loaded)
    path = safe_output(loaded, resolved(output), entry.is_folder)
    beside = None if entry.is_folder else safe_output(loaded, Path(f"{path}.json"))
    stored = with_code_of(config.task, migrations.task_as_trained(record.config.get("task", {})))
    settings = parse_settings(stored)

    with ExitStack() as held, suppress(_RejectedError):
        held.enter_context(in_use(chosen.folder))
        examples, their_task = held.enter_context(_examples_for(chosen, settings, loaded))
        subject = Subject(chosen, record, settings, examples, quantize, size)
        watcher().stage_started("Converting")
        writer = format_for(entry, subject)
        from pipeline.exports.judging import judge

        writing = writing_output_folder if entry.is_folder else writing_output
        with writing(path, [chosen.folder, *writer.also_made_from]) as draft:
            writer.write(draft)
            watcher().stage_started("Judging")
            task = create_task(their_task, Dataset.of_examples(examples))
            with writer.opened(draft) as exported:
                found = judge(subject, exported, task, config.gate)
            gate_score = record.metrics.get(found.metric)
            result = Export(
                written=found.passed,
                format=to,
                output=output,
                version=chosen.number,
                bytes=sum(f.stat().st_size for f in [draft, *draft.rglob("*")] if f.is_file()),
                milliseconds=round(1000 * found.seconds_a_row, 3),
                metric=found.metric,
                score=found.score,
                version_score=found.version_score,
                gate_score=gate_score,
                rows=found.rows,
                same_rows=found.same_rows,
                reasons=[check.reason for check in found.checks if check.passed == found.passed],
                notes=[*writer.notes, *_on_a_refit(chosen, found.metric, gate_score)],
            )
            if not found.passed:
                raise _RejectedError
        if beside:
            # The file travels without the notes, so it gets no score on rows that were learned.
            scores = () if chosen.is_refitted else ("score", "version_score")
            facts = result.model_dump(include={"version", "metric", "gate_score", *scores})
            content = {"name": record.name, "run": record.run, **facts, **writer.interface()}
            with writing_output(beside, [chosen.folder]) as draft:
                draft.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")
    return result


def _on_a_refit(version: Version, metric: str, gate_score: float | None) -> Iterator[str]:
    """A refitted version has learned from the test rows, so its score on them is too good."""
    if version.is_refitted and gate_score:
        yield (
            "The version was refitted, so it has learned from these test rows. On new rows, expect "
            f"the {metric} that the gate measured: {gate_score:.4g}."
        )


@contextmanager
def _examples_for(
    version: Version, settings: TaskSettings, loaded: LoadedConfig
) -> Iterator[tuple[Path, TaskSettings]]:
    """Yields the version's examples, or today's if those are gone, with their task's settings."""
    assert version.record
    root = Root.of(loaded.config)
    folder = stage_folder(root, "ExampleGen", version.record.stages["ExampleGen"])
    if not is_whole(folder, DigestMemo(root.digest_memo)):
        folder, settings = outputs_through(loaded, "ExampleGen")["ExampleGen"], loaded.config.task
    with in_use(folder):
        yield folder / "examples", settings
