"""Publishes a model that passed the gate as the next version."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

import numpy as np
from tfx.types import standard_artifacts as artifacts

from pipeline.components.stage import LIVE_MODEL, Outcome, Stage
from pipeline.components.trainer import SERVING_FORMAT
from pipeline.data.layout import Layout
from pipeline.gate.verdict import VERDICT_FILE, Verdict
from pipeline.lineage.inputs import INPUTS_FILE
from pipeline.registry import versions
from pipeline.registry.versions import LiveVersionChangedError, Registry, VersionRecord
from pipeline.root import LAYOUT_FILE
from pipeline.validation.schemas import SCHEMA_FILE
from pipeline.validation.statistics import statistics_file
from trainer_module.dataset import ROW_KEY, Dataset, row_groups

_MADE_BY = {
    "examples": "ExampleGen",
    "statistics": "StatisticsGen",
    "schema": "SchemaGen",
    "anomalies": "ExampleValidator",
    "transform_graph": "Transform",
    "model": "Trainer",
    "model_blessing": "Evaluator",
}


class Pusher(Stage):
    inputs: ClassVar = {
        "examples": artifacts.Examples,
        "statistics": artifacts.ExampleStatistics,
        "schema": artifacts.Schema,
        "anomalies": artifacts.ExampleAnomalies,
        "transform_graph": artifacts.TransformGraph,
        "model": artifacts.Model,
        "model_blessing": artifacts.ModelBlessing,
        LIVE_MODEL: artifacts.Model,
    }
    outputs: ClassVar = {"pushed_model": artifacts.PushedModel}

    def execute(self) -> Outcome:
        verdict = Verdict.read(self.paths["model_blessing"] / VERDICT_FILE)
        if not verdict.passed:
            return _not_pushed("rejected", "; ".join(verdict.reasons))
        live = self.live
        if (
            live
            and live.record
            and live.record.model_fingerprint == self.record_of("model").fingerprint
        ):
            return _not_pushed(
                "unchanged", f"this model is live as version {live.number}", live.folder
            )
        try:
            version = Registry(self.config.serving_folder).publish(
                self.paths["model"] / SERVING_FORMAT,
                lambda draft: self._add_records(draft, verdict),
                replaces=live.number if live else 0,
            )
        except LiveVersionChangedError as error:
            problem = f"version {error} went live while this model was judged"
            return _not_pushed("rejected", f"{problem}; run again to compare with it")
        properties = {
            "pushed": 1,
            "pushed_version": str(version.number),
            "pushed_destination": str(version.folder),
        }
        paths = {"pushed_model": version.folder}
        return Outcome(
            "ran",
            f"version {version.number}",
            version.folder,
            paths,
            {"pushed_model": properties},
            "pushed",
        )

    def _add_records(self, draft: Path, verdict: Verdict) -> None:
        examples = self.paths["examples"]
        shutil.copyfile(self.paths["schema"] / SCHEMA_FILE, draft / versions.SCHEMA_FILE)
        shutil.copyfile(
            statistics_file(self.paths["statistics"], "train"), draft / versions.STATISTICS_FILE
        )
        shutil.copyfile(examples / INPUTS_FILE, draft / versions.INPUTS_FILE)
        groups = row_groups(examples, Dataset.of_examples(examples).shards_of("train"))
        keys = np.concatenate([group.load([ROW_KEY])[ROW_KEY].to_numpy() for group in groups])
        np.save(draft / versions.TRAIN_KEYS_FILE, np.sort(keys))
        verdict.write(draft / versions.VERDICT_FILE)
        VersionRecord(
            name=self.config.name,
            run=self.run,
            created=datetime.now(UTC),
            reason="; ".join(verdict.reasons),
            metrics=verdict.metrics,
            layout=Layout.read(examples / LAYOUT_FILE),
            config=self.config.model_dump(mode="json", exclude_unset=True),
            stages={
                s: self.record_of(name).model_copy(update={"digests": {}})
                for name, s in _MADE_BY.items()
            },
        ).write(draft / versions.VERSION_FILE)


def _not_pushed(verdict: str, why: str, folder: Path | None = None) -> Outcome:
    return Outcome(
        "skipped", why, folder, properties={"pushed_model": {"pushed": 0}}, verdict=verdict
    )
