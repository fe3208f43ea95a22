"""The ExampleValidator stage, which stops a run on data that breaks the schema or is corrupt."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.types.standard_artifacts import (
    ExampleAnomalies,
    Examples,
    ExampleStatistics,
    Model,
    Schema,
)

from headrace_common.errors import DataError, counted, listing
from pipeline.components.cached_stage import LIVE, CachedStage, StageOutput, prefixed
from pipeline.components.span_cameras import camera_faults
from pipeline.components.span_profiles import SpanHistory, SpanProfiles
from pipeline.components.stage import LIVE_MODEL
from pipeline.data.validation.anomalies import (
    Expectation,
    Findings,
    check_columns,
    check_values,
    schema_for_span,
    warn_of_empty_features,
)
from pipeline.data.validation.drift_check import DriftCheck
from pipeline.data.validation.masks import masked_profile, unmask
from pipeline.data.validation.rescaling import rescaled_columns
from pipeline.data.validation.schemas import SCHEMA_FILE, read_schema
from pipeline.data.validation.span_review import Reviewer
from pipeline.data.validation.statistics import Statistics, statistics_file
from pipeline.registry import versions
from pipeline.registry.versions import Version
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data.dataset import DEFAULT_SOURCE, Column, Dataset

_MOST_SHOWN_FAULTS = 20


class ExampleValidator(CachedStage):
    """Checks the new data against the schema, the earlier spans and the live model's data."""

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

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        dataset, settings = Dataset.of_examples(self.paths["examples"]), self.config.validation
        live = self.live if self.live and self.live.record else None
        deliberate = self._deliberate_changes(live)
        columns = [c for c in dataset.validated_columns if c.name not in deliberate]
        columns = [c for c in columns if c.is_plain or self._layout.by_name[c.name].tags]
        profiles = SpanProfiles(self, dataset)
        history = profiles.history(live, deliberate)
        reviewer = Reviewer(columns, settings.missing_jump)
        reviews = list(reviewer.review(history.new, history.known, history.former))

        expected, findings = self._expectation(live), Findings()
        schema = check_columns(expected, dataset, self._present_columns(), deliberate, findings)
        _name_spans_with_new_classes(dataset, history, findings)
        warn_of_empty_features(dataset, self._statistics("train"), findings)
        drift = self._drift_check(live, columns, history) if live else None
        faults = [*findings.faults.values(), *camera_faults(self, profiles, history)]
        far_off = {name for review in reviews for name, kind in review.faults if kind == "range"}
        faults += self._rescaled(history, [c for c in columns if c.is_plain]) if not far_off else []
        named: set[tuple[str, str]] = set()
        for review in reviews:
            faults += review.faults.values()
            if not history.stands_alone(span := review.profile.span):
                continue
            statistics, own = profiles.statistics(span), Findings(warnings=findings.warnings)
            is_newest = any(shard.is_newest_span for shard in profiles.shards_of(span))
            is_plain = span.source == DEFAULT_SOURCE and not span.is_addition
            where = f"the newest span ({span.name})" if is_newest and is_plain else str(span)
            allowed = (
                schema
                if settings.schema_file
                else schema_for_span(schema, review, settings.missing_jump)
            )
            check_values(
                replace(expected, calendar=review.calendar), allowed, statistics, where, own
            )
            faults += own.faults.values()
            named |= own.faults.keys()
            if drift:
                drift.measure_span(statistics, review)

        calendar = set().union(*(review.calendar for review in reviews))
        in_splits = self._check_splits(
            replace(expected, calendar=calendar), schema, outputs["anomalies"]
        )
        # The live model's data was accepted, so whole splits count only if they or the schema
        # are new.
        if history.is_all_new or self._has_new_curated_schema(live):
            faults += [fault for key, fault in in_splits.faults.items() if key not in named]
            findings.warnings = {**in_splits.warnings, **findings.warnings}
        if drift and history.is_all_new and not any(r.profile.span.is_marked for r in reviews):
            drift.measure_train_split(self._statistics("train"), reviews)
        faults += drift.messages("block") if drift else []
        warnings = [*findings.warnings.values(), *(drift.messages("warn") if drift else ())]
        details = {
            "drift": [found.model_dump() for found in drift.largest()] if drift else [],
            "spans": [
                masked_profile(profile, self._layout).model_dump(exclude={"span": {"shards"}})
                for profile in history.for_the_record()
            ],
            "parts": profiles.parts,
        }
        return self._conclude(faults, warnings, details)

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        splits = Dataset.of_examples(self.paths["examples"]).splits
        return {"anomalies": {"split_names": json.dumps(splits)}}

    def _expectation(self, live: Version | None) -> Expectation:
        own, limit = self.paths["schema"] / SCHEMA_FILE, self.config.validation.new_categories
        if self.config.validation.schema_file:
            return Expectation(read_schema(own), "the curated schema", limit, False)
        if live:
            schema = self._of_live[1]
            for feature in schema.feature:
                feature.presence.min_fraction = self._least_presence(feature.name)
            return Expectation(schema, f"the schema of version {live.number}", limit, True)
        return Expectation(read_schema(own), "the train split's schema", 1.0, True)

    def _least_presence(self, name: str) -> float:
        """Computes the bound from the current setting, so that a change to it applies at once."""
        trained_on = self._of_live[0]
        present = 1 - trained_on.missing_share(name) if name in trained_on.columns else 0
        return max(present - self.config.validation.missing_jump, 0)

    def _deliberate_changes(self, live: Version | None) -> set[str]:
        """Returns the columns that the config treats differently than for the live model."""
        data = self.config.data
        changed = set(data.ignore)
        if live and live.record and not self.config.validation.schema_file:
            before = live.record.config["data"]
            types = before.get("types", {})
            changed |= {n for n in {*types, *data.types} if types.get(n) != data.types.get(n)}
            changed |= set(before.get("ignore", ()))
            earlier = live.record.layout
            if before.get("weight") != data.weight:
                changed |= set(filter(None, [before.get("weight"), data.weight]))
            named = before.get("label") or []
            if (labels := {named} if isinstance(named, str) else set(named)) != set(data.labels):
                # A column may be read otherwise alone than among several labels.
                changed |= {*labels, *data.labels}
            if (earlier.label_map, earlier.media.classes) != (data.label_map, data.classes):
                changed |= set(earlier.label_names)
            if any(c.dtype for c in earlier.columns if c.is_plain) != any(
                c.dtype for c in self._layout.columns if c.is_plain
            ):  # Only one of the two models takes its columns as they are written.
                ours = self._layout.by_name
                changed |= {
                    c.name
                    for c in earlier.columns
                    if c.name in ours and c.type != ours[c.name].type
                }
            if live.record.layout.options.missing != data.missing:
                changed |= set(live.record.layout.by_name) & self._present_columns()
        elif self.config.validation.schema_file:
            changed |= set(data.types) & self._present_columns()
        return changed

    def _present_columns(self) -> set[str]:
        return set(self._layout.by_name)

    @cached_property
    def _layout(self) -> Layout:
        return Layout.read(self.paths["examples"] / LAYOUT_FILE)

    @cached_property
    def _of_live(self) -> tuple[Statistics, schema_pb2.Schema]:
        """The statistics and the schema of the live model's training data.

        A version masks rare values. Those that occur in this run's data are restored.
        """
        assert self.live
        statistics = Statistics.read(self.live.folder / versions.STATISTICS_FILE)
        schema = read_schema(self.live.folder / versions.SCHEMA_FILE)
        splits = Dataset.of_examples(self.paths["examples"]).splits
        unmask(statistics, schema, map(self._statistics, splits))
        return statistics, schema

    def _rescaled(self, history: SpanHistory, columns: list[Column]) -> list[str]:
        """Reports columns whose unit has changed. Data that was only appended to is skipped."""
        grown = {profile.span.key for profile in history.new if profile.span.is_addition}
        if all(p.span.key in grown for p in history.former) or not self.live_examples:
            return []
        earlier = self._of_live[0], self.live_examples
        return rescaled_columns(
            columns, earlier, (self._statistics("train"), self.paths["examples"])
        )

    def _statistics(self, split: str) -> Statistics:
        return Statistics.read(statistics_file(self.paths["statistics"], split))

    def _drift_check(
        self, live: Version, columns: list[Column], history: SpanHistory
    ) -> DriftCheck:
        trained_on = self._of_live[0]
        seen = [*history.former, *history.known]
        return DriftCheck(self.config.validation, columns, live.number, trained_on, seen)

    def _check_splits(
        self, expected: Expectation, schema: schema_pb2.Schema, folder: Path
    ) -> Findings:
        findings = Findings()
        for split in Dataset.of_examples(self.paths["examples"]).splits:
            statistics = self._statistics(split)
            anomalies = check_values(expected, schema, statistics, f"the {split} split", findings)
            target = folder / f"Split-{split}" / "SchemaDiff.pb"
            target.parent.mkdir()
            target.write_bytes(anomalies.SerializeToString())
        return findings

    def _has_new_curated_schema(self, live: Version | None) -> bool:
        before = live.record.stages["SchemaGen"].fingerprint if live and live.record else None
        is_curated = bool(self.config.validation.schema_file)
        return is_curated and before != self.record_of("schema").fingerprint

    def _conclude(
        self, faults: list[str], warnings: list[str], details: dict[str, Any]
    ) -> StageOutput:
        shown = faults[:_MOST_SHOWN_FAULTS]
        if hidden := len(faults) - len(shown):
            shown.append(f"And {counted(hidden, 'more fault')}.")
        if faults and not self.options.accept_data:
            advice = "If the data is right, run again with --accept-data."
            raise DataError("\n".join(["The data was refused.", *shown, advice]))
        notes = [f"Accepted with --accept-data: {fault}" for fault in shown] + warnings
        counts = [
            counted(len(found), word)
            for word, found in (("accepted fault", faults), ("warning", warnings))
            if found
        ]
        details = {"accepted": faults, "warnings": warnings, **details}
        return StageOutput(", ".join(counts) or "no anomalies", notes, details)


def _name_spans_with_new_classes(
    dataset: Dataset, history: SpanHistory, findings: Findings
) -> None:
    names = (label.name for label in dataset.label.each)
    for label in (name for name in names if (name, "classes") in findings.faults):
        before, now = (
            [p for p in spans if label in p.categories]
            for spans in ([*history.known, *history.former], history.new)
        )
        seen = set().union(*(profile.categories[label].counts for profile in before))
        spans = [str(p.span) for p in now if p.categories[label].counts.keys() - seen]
        if seen and spans:
            findings.faults[label, "classes"] += f" They are in {listing(spans)}."
