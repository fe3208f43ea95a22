"""Stops the run before Transform if the data is not what the schema expects."""

import json
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import (
    ExampleAnomalies,
    Examples,
    ExampleStatistics,
    Model,
    Schema,
)

from pipeline.components.cached_stage import LIVE, CachedStage, Made, prefixed
from pipeline.components.code import own_code
from pipeline.components.stage import LIVE_MODEL
from pipeline.registry import versions
from pipeline.registry.versions import Version
from pipeline.validation.anomalies import Expectation, Findings, check_columns, check_values
from pipeline.validation.drift import Drift, drifts
from pipeline.validation.schemas import SCHEMA_FILE, read_schema
from pipeline.validation.statistics import NEWEST_SPAN, Statistics, statistics_file
from trainer_module.dataset import Dataset
from trainer_module.errors import DataError, counted


class ExampleValidator(CachedStage):
    inputs: ClassVar = {
        "examples": Examples,
        "statistics": ExampleStatistics,
        "schema": Schema,
        LIVE_MODEL: Model,
    }
    outputs: ClassVar = {"anomalies": ExampleAnomalies}

    def ingredients(self) -> dict[str, Any]:
        settings = self.config.validation.model_dump(mode="json", exclude={"schema_file"})
        return {
            "the statistics": self.record_of("statistics").fingerprint,
            "the schema": self.record_of("schema").fingerprint,
            # Data that was accepted and went live needs no second acceptance.
            LIVE: [self.live and self.live.identity, self.options.accept_data],
            **prefixed("validation", settings),
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> Made:
        dataset = Dataset.of_examples(self.paths["examples"])
        live = self.live if self.live and self.live.record else None
        expected, findings = self._expectation(live), Findings()
        schema = check_columns(expected, dataset, self._deliberate_changes(live), findings)
        statistics = self._statistics(dataset)
        for split, own in statistics.items():
            where = "the newest span" if split == NEWEST_SPAN else f"the {split} split"
            anomalies = check_values(expected, schema, own, where, findings)
            target = outputs["anomalies"] / f"Split-{split}" / "SchemaDiff.pb"
            target.parent.mkdir()
            target.write_bytes(anomalies.SerializeToString())
        measured = self._drift(live, dataset, statistics, findings) if live else []

        faults, warnings = list(findings.faults.values()), list(findings.warnings.values())
        if faults and not self.options.accept_data:
            advice = "If the data is right, run again with --accept-data."
            raise DataError("\n".join(["The data was refused.", *faults, advice]))
        notes = [f"Accepted with --accept-data: {fault}" for fault in faults] + warnings
        counts = [
            counted(len(found), word)
            for word, found in (("accepted fault", faults), ("warning", warnings))
            if found
        ]
        details = {
            "accepted": faults,
            "warnings": warnings,
            "drift": [d.model_dump() for d in measured],
        }
        return Made(", ".join(counts) or "no anomalies", notes, details)

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        splits = Dataset.of_examples(self.paths["examples"]).splits
        return {"anomalies": {"split_names": json.dumps(splits)}}

    def _expectation(self, live: Version | None) -> Expectation:
        own, limit = self.paths["schema"] / SCHEMA_FILE, self.config.validation.new_categories
        if self.config.validation.schema_file:
            return Expectation(read_schema(own), "the curated schema", limit, False)
        if live:
            schema = read_schema(live.folder / versions.SCHEMA_FILE)
            for feature in schema.feature if live.record else ():
                feature.presence.min_fraction = self._least_presence(live, feature.name)
            return Expectation(schema, f"the schema of version {live.number}", limit, True)
        return Expectation(read_schema(own), "the train split's schema", 1.0, True)

    def _least_presence(self, live: Version, name: str) -> float:
        """From today's setting, so that changing it takes effect at once."""
        trained_on = Statistics.read(live.folder / versions.STATISTICS_FILE)
        present = 1 - trained_on.missing_share(name) if name in trained_on.columns else 0
        return max(present - self.config.validation.missing_jump, 0)

    def _deliberate_changes(self, live: Version | None) -> set[str]:
        """The columns that the config now treats differently."""
        data = self.config.data
        changed = set(data.ignore)
        if live and live.record and not self.config.validation.schema_file:
            before = live.record.config["data"]
            types = before.get("types", {})
            changed |= {n for n in {*types, *data.types} if types.get(n) != data.types.get(n)}
            changed |= set(before.get("ignore", ()))
            for key in ("label", "weight"):
                if before.get(key) != getattr(data, key):
                    changed |= {before.get(key), getattr(data, key)}
            earlier = live.record.layout
            if (earlier.label_map, earlier.media.classes) != (data.label_map, data.classes):
                changed.add(earlier.label.name)
            if live.record.layout.options.missing != data.missing:
                changed |= set(live.record.layout.by_name) & self._present_columns()
        elif self.config.validation.schema_file:
            changed |= set(data.types) & self._present_columns()
        return changed

    def _present_columns(self) -> set[str]:
        return {column.name for column in Dataset.of_examples(self.paths["examples"]).columns}

    def _statistics(self, dataset: Dataset) -> dict[str, Statistics]:
        paths = {
            s: statistics_file(self.paths["statistics"], s) for s in (NEWEST_SPAN, *dataset.splits)
        }
        return {split: Statistics.read(path) for split, path in paths.items() if path.exists()}

    def _drift(
        self, live: Version, dataset: Dataset, statistics: dict[str, Statistics], findings: Findings
    ) -> list[Drift]:
        settings = self.config.validation
        if settings.drift == "off":
            return []
        trained_on = Statistics.read(live.folder / versions.STATISTICS_FILE)
        deliberate = self._deliberate_changes(live)
        columns = [c for c in dataset.validated_columns if c.is_plain and c.name not in deliberate]
        measured = list(
            drifts(columns, trained_on, statistics.get(NEWEST_SPAN, statistics["train"]))
        )
        for drift in measured:
            if drift.exceeds(settings.drift_threshold):
                found = findings.faults if settings.drift == "block" else findings.warnings
                found[drift.column, "drift"] = (
                    f'The column "{drift.column}" shows drift from the training data of version '
                    f"{live.number}: {drift.measure} distance {drift.distance:.2f}."
                )
        return measured
