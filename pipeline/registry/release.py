"""Makes a version of a run's model: its records, its warm-up requests, and a last check."""

import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.layout import Layout
from pipeline.digests import folder_digests
from pipeline.gate.exhibits import SAMPLE_FOLDER
from pipeline.gate.sample import read_sample
from pipeline.gate.verdict import VERDICT_FILE, Verdict
from pipeline.lineage.inputs import INPUTS_FILE
from pipeline.lineage.records import STAGE_FILE, StageRecord
from pipeline.registry import versions
from pipeline.registry.rehearsal import rehearse
from pipeline.registry.versions import STAGES_ON_RECORD, Registry, Version, VersionRecord
from pipeline.root import LAYOUT_FILE
from pipeline.validation.schemas import SCHEMA_FILE
from pipeline.validation.statistics import statistics_file
from trainer_module.dataset import ROW_KEY, Dataset, row_groups
from trainer_module.model_files import SERVING_FORMAT


def release(
    registry: Registry, live: Version | None, folders: Mapping[str, Path], **facts: Any
) -> Version:
    """`folders` has each stage's. `facts` are the fields of `VersionRecord` that they lack."""
    examples, evaluation = folders["ExampleGen"] / "examples", folders["Evaluator"] / "evaluation"
    stages = {
        name: StageRecord.read(folders[name] / STAGE_FILE).model_copy(update={"digests": {}})
        for name in STAGES_ON_RECORD
    }
    copies = {
        versions.SCHEMA_FILE: folders["SchemaGen"] / "schema" / SCHEMA_FILE,
        versions.STATISTICS_FILE: statistics_file(folders["StatisticsGen"] / "statistics", "train"),
        versions.INPUTS_FILE: examples / INPUTS_FILE,
        versions.VERDICT_FILE: evaluation / VERDICT_FILE,
    }
    withdrawn = live.record.withdrawn if live and live.record else []

    def complete(draft: Path) -> None:
        rehearse(draft, *read_sample(evaluation / SAMPLE_FOLDER))
        for target, source in copies.items():
            shutil.copyfile(source, draft / target)
        groups = row_groups(examples, Dataset.of_examples(examples).shards_of("train"))
        keys = np.concatenate([group.load([ROW_KEY])[ROW_KEY].to_numpy() for group in groups])
        keys.sort()
        np.save(draft / versions.TRAIN_KEYS_FILE, keys)
        VersionRecord(
            created=datetime.now(UTC),
            metrics=Verdict.read(evaluation / VERDICT_FILE).metrics,
            layout=Layout.read(examples / LAYOUT_FILE),
            stages=stages,
            withdrawn=[model for model in withdrawn if model != stages["Trainer"].fingerprint],
            digests=folder_digests(draft),
            **facts,
        ).write(draft / versions.VERSION_FILE)

    model = folders["Trainer"] / "model" / SERVING_FORMAT
    return registry.publish(model, complete, replaces=live.number if live else 0)
