"""Makes a candidate a version, or stages it: adds its records, and checks how it serves."""

import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from headrace_common import atomic
from pipeline.data.media.image_samples import Images
from pipeline.data.validation.masks import mask_rare_values, masked_record
from pipeline.data.validation.schemas import read_schema, schema_text
from pipeline.data.validation.statistics import Statistics
from pipeline.registry import turns, uploads, versions
from pipeline.registry.candidates import Candidate
from pipeline.registry.export_check import verify_export
from pipeline.registry.receipts import Receipt
from pipeline.registry.staging import Staged, Staging, Terms
from pipeline.registry.version_folder import CAMERA_FILE, VersionRecord
from pipeline.registry.versions import Registry, Version
from pipeline.registry.withdrawals import provenance_of, provenances_of, repeated_by
from pipeline.workspace.config.config import Push
from pipeline.workspace.records.evaluated_rows import SAMPLE_FOLDER, read_sample
from pipeline.workspace.records.input_files import INPUTS_FILE
from pipeline.workspace.records.reference import REFERENCE_FILE
from pipeline.workspace.records.stages import SEEN_SPLITS
from pipeline.workspace.records.time_step import step_in_days
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import folder_digests
from trainer_module.data.dataset import ROW_KEY, Dataset, row_groups
from trainer_module.export.model_files import EXTRAS


def release(
    registry: Registry,
    candidate: Candidate,
    replaces: int,
    config: dict[str, Any],
    reason: str,
    despite_hold: bool = False,
    **facts: Any,
) -> Version:
    """Publishes the candidate as the next version, and returns that version.

    `replaces` is the live version's number, or 0. `facts` are further fields of `VersionRecord`.
    """
    complete = _completion(registry, candidate, config, reason, **facts)
    return registry.publish(candidate.model, complete, replaces, despite_hold)


def stage(
    registry: Registry,
    candidate: Candidate,
    replaces: int,
    config: dict[str, Any],
    reason: str,
    push: Push,
) -> Staged:
    """Stages the candidate for what `push` asks, unless its model is staged for that already.

    It is checked as a version is, and is refused for the same reasons as by `Registry.publish`.
    """
    staging = Staging(registry)
    step = step_in_days(candidate.layout, candidate.records["ExampleGen"])
    with registry.locked():
        against = registry.highest_number()
        registry.require_as_known(replaces)
        terms = Terms(
            run=staging.free_name(candidate.run),
            fingerprint=candidate.fingerprint,
            staged=datetime.now(UTC),
            against=replaces or against,  # An abandoned version keeps its number.
            share=turns.share_for(push, has_live_model=bool(replaces)),
            needs_approval=push.approve,
            days=push.trial_days,
            default_days=turns.default_length(step),
            provenance=provenance_of(candidate, config),
        )
        if same := turns.staged_already(staging, terms):
            if same != staging.current():
                turns.make_way(staging, same.terms, push.trial_days)
            return same
        with atomic.writing_folder(folder := staging.folder / terms.run) as draft:
            shutil.copytree(candidate.model, draft, dirs_exist_ok=True)
            uploads.add_last_file(draft)
            _completion(registry, candidate, config, reason)(draft)
            registry.require_as_known(replaces)  # No lock reaches other machines.
        mirror.store(folder / versions.VERSION_FILE)  # By this, `gc` knows a cut-off upload.
        mirror.store(folder)
        turns.make_way(staging, terms, push.trial_days)
        return staging.begin(terms)


def _completion(
    registry: Registry, candidate: Candidate, config: dict[str, Any], reason: str, **facts: Any
) -> Callable[[Path], None]:
    """Returns a function that checks a copy of the candidate's model, and adds its records."""
    examples, evaluation = candidate.examples, candidate.evaluation
    labels = Dataset.of_examples(examples).label.each
    names = {*candidate.layout.by_name, *(name for own in labels for name in own.classes)}
    stages = {
        name: masked_record(record, names).model_copy(update={"digests": {}})
        for name, record in candidate.records.items()
    }
    copies = {
        versions.INPUTS_FILE: examples / INPUTS_FILE,
        versions.VERDICT_FILE: evaluation / VERDICT_FILE,
    }
    statistics, schema = Statistics.read(candidate.statistics), read_schema(candidate.schema)
    mask_rare_values(statistics, schema, candidate.layout, "schema" in config.get("validation", {}))

    def complete(draft: Path) -> None:
        verify_export(draft, *read_sample(candidate.scored_in / SAMPLE_FOLDER))
        (draft / versions.STATISTICS_FILE).write_bytes(statistics.proto.SerializeToString())
        (draft / versions.SCHEMA_FILE).write_text(schema_text(schema), encoding="utf-8")
        for target, source in copies.items():
            shutil.copyfile(source, draft / target)
        if (evaluation / REFERENCE_FILE).exists():
            shutil.copyfile(evaluation / REFERENCE_FILE, draft / EXTRAS / REFERENCE_FILE)
        if (images := Images.of(examples)) and (camera := images.reference()):
            camera.write(draft / CAMERA_FILE)
        seen = candidate.records["Trainer"].details.get(SEEN_SPLITS, ["train"])
        np.save(draft / versions.TRAIN_KEYS_FILE, _keys_of(examples, seen))
        if "Refitter" in stages and not candidate.layout.split.time:
            np.save(draft / versions.REFIT_KEYS_FILE, _keys_of(examples, ["eval", "test"]))
        latest = registry.latest() or Receipt(number=0)
        known = provenances_of(latest.withdrawn, registry)
        withdrawn = set(latest.withdrawn) - repeated_by(candidate, config, known)
        known = {model: known[model] for model in known if model in withdrawn}
        VersionRecord(
            name=config["name"],
            run=candidate.run,
            created=datetime.now(UTC),
            reason="; ".join(filter(None, [reason, latest.abandoned])),
            metrics=Verdict.read(evaluation / VERDICT_FILE).metrics,
            metrics_of="the judged model" if "Refitter" in stages else "this model",
            layout=candidate.layout,
            config=config,
            stages=stages,
            withdrawn=sorted(withdrawn),
            recipes=known | {candidate.fingerprint: provenance_of(candidate, config)},
            digests=folder_digests(draft),
            **facts,
        ).write(draft / versions.VERSION_FILE)

    return complete


def _keys_of(examples: Path, splits: list[str]) -> np.ndarray:
    shards = [shard for shard in Dataset.of_examples(examples).shards if shard.split in splits]
    keys = np.concatenate([g.load([ROW_KEY])[0].to_numpy() for g in row_groups(examples, shards)])
    keys.sort()
    return keys
