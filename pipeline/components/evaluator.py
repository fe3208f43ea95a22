"""The Evaluator stage, which runs the gate in a TFMA pipeline.

TFMA's own extractor and evaluator are replaced by ones that work on whole batches of rows.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_model_analysis as tfma
from tensorflow_model_analysis import constants
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation

from headrace_common.errors import SettingErrors
from pipeline.components.beam.pipelines import data_pipeline, for_libraries, load_group
from pipeline.components.beam.shipping import ShippedTask
from pipeline.components.cached_stage import LIVE, CachedStage, StageOutput, prefixed
from pipeline.components.checks import require_few_slices, require_known_metrics
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.tfx_modules.label_change import label_change
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.broken_data import BrokenData
from pipeline.evaluation.gate.constants import constant_answers
from pipeline.evaluation.gate.exhibits import EXHIBITS_FILE, write_exhibits
from pipeline.evaluation.gate.mistakes import POSITION, SHARD, time_column
from pipeline.evaluation.gate.recorded_scores import costs_of, with_costs
from pipeline.evaluation.gate.relabelling import LabelChange
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rivals import BEST, SERVED_LIVE, Rivals
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.scorer import Scorer, Scoring, reference_of
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.evaluation.gate.tally import LIVE as LIVE_SCORES
from pipeline.evaluation.gate.tfma_scores import scorecard_for
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.registry.best_version import best_before
from pipeline.registry.submitted_files import is_same_model
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.code_digests import own_code, task_code
from pipeline.workspace.records.evaluated_rows import SAMPLE_FOLDER
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.reference import REFERENCE_FILE
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.stages import SEEN_SPLITS
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from pipeline.workspace.storage import mirror
from trainer_module.data.dataset import Bundle, Dataset, bundles, joined, row_groups
from trainer_module.export.model_files import DESCRIPTION, SERVING_FORMAT, ModelDescription
from trainer_module.tasks.registry import create_task

_TALLY = "tally"


class Evaluator(CachedStage):
    """Scores the candidate and its rivals on the test split, and blesses it if it passes."""

    inputs: ClassVar = {"examples": Examples, "model": Model, LIVE_MODEL: Model}
    outputs: ClassVar = {"evaluation": ModelEvaluation, "blessing": ModelBlessing}
    runs_user_code = True

    def ingredients(self) -> dict[str, Any]:
        return {
            "the model": self.record_of("model").fingerprint,
            "the examples": self.record_of("examples").fingerprint,
            "data.label_map": self.config.data.label_map,
            **prefixed("gate", self.config.gate.model_dump(mode="json")),
            **({"task.eval_config": repr(self._thresholds)} if self._thresholds.is_stated else {}),
            **prefixed("task", costs_of(self.config.task)),
            **({"train.refit": self.refits} if self.config.task.quantile_levels() else {}),
            LIVE: self.live and [self.live.identity, self._trusts_data, self.refits],
            **task_code(*self.config.task.user_code()),
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, folder = self.paths["examples"], outputs["evaluation"]
        dataset = Dataset.of_examples(examples)
        task, thresholds = self.config.task, self._thresholds
        gate = thresholds.added_to(self.config.gate)
        if problems := list(thresholds.problems(dataset.label.classes)):
            raise SettingErrors(problems)
        made = create_task(task, dataset)
        require_known_metrics(gate, made.scorecard().names)
        if gate.slices and made.settings.derived_columns():
            first = next(row_groups(examples, dataset.shards_of("test"))).load()
            require_few_slices(gate, made.derived_columns(first))
        baseline = self._baseline()
        model = self.paths["model"] / SERVING_FORMAT
        layout = Layout.read(examples / LAYOUT_FILE)
        best = self._best_before(baseline, layout) if baseline else None
        live, rivals = self._scored(baseline, layout) if baseline else None, {}
        groups = list(bundles(row_groups(examples, dataset.shards_of("test"))))
        knows_rows = False
        if baseline and live and _has_seen_its_test_rows(baseline):
            knows_rows = live.has_seen_nearly_all(map(_located_rows, groups), gate.min_slice_rows)
            # A comparison that favours the live model is safe, and says more than none at all.
            live = Baseline(
                baseline, not knows_rows, layout, label_change=self._label_change(baseline)
            )
        if best:
            rivals[BEST] = self._scored(best, layout)
        if baseline and baseline.is_refitted:
            rivals[SERVED_LIVE] = Baseline(
                baseline, True, layout, True, self._label_change(baseline)
            )
        about_rivals = Rivals(
            live_model=baseline.fingerprint if baseline else "",
            best_model=best.fingerprint if best else "",
            best_version=best.number if best else None,
            will_refit=self.refits,
            live_is_refitted=bool(baseline and baseline.is_refitted),
            live_is_flattered=bool(baseline and _is_flattered(baseline, layout)),
            live_knows_the_rows=knows_rows,
        )
        resampling = Resampling.of(gate.groups, layout, examples)
        time = time_column(dataset, layout.split.time)
        constants = {
            own.name: constant_answers(examples, own, made.settings, bool(layout.split.time))
            for own in dataset.label.each
        }
        first_shard = dataset.shards_of("test")[0].file
        plan = Scoring(gate, layout, resampling, time, first_shard, constants, thresholds)
        shipped = ShippedTask.of(task)
        versions = list(filter(None, [baseline, best]))
        score = _Score(shipped, dataset, model, versions, live, rivals, plan)
        decide = _decide(shipped, plan, dataset, baseline, about_rivals, folder, model)
        writers = _writers(for_libraries(folder, self.config.beam), examples, model, baseline)
        with data_pipeline(self.config.beam, len(groups)) as pipeline:
            _ = (
                pipeline
                | beam.Create(groups)
                | beam.Map(_located_rows)
                | tfma.BatchedInputsToExtracts()
                | tfma.ExtractAndEvaluate(
                    extractors=[tfma.extractors.Extractor("Score", beam.ParDo(score))],
                    evaluators=[tfma.evaluators.Evaluator("Judge", "Score", decide)],
                )
                | tfma.WriteResults(writers=writers)
            )
        mirror.fetch(folder)
        verdict = Verdict.read(folder / VERDICT_FILE)
        if baseline and not self._trusts_data:
            data = BrokenData(made, gate, model, examples, baseline, self.live_examples)
            verdict = verdict.model_copy(
                update={"checks": [*verdict.checks, *data.checks(verdict)]}
            )
            verdict.write(folder / VERDICT_FILE)
        verdict.write(outputs["blessing"] / VERDICT_FILE)
        (outputs["blessing"] / ("BLESSED" if verdict.passed else "NOT_BLESSED")).touch()
        return StageOutput(verdict.summary, verdict.notes, {"metrics": verdict.metrics})

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        return {"blessing": {"blessed": int((folder / "blessing" / "BLESSED").exists())}}

    @cached_property
    def _thresholds(self) -> Thresholds:
        return Thresholds.of(self.config.task)

    @cached_property
    def _trusts_data(self) -> bool:
        """Whether to skip the check for faulty data.

        If the live model has fallen on real traffic too, the world has changed and the data is
        sound.
        """
        if self.options.accept_data:
            return True
        found = Monitoring.latest(self.root)
        return bool(found and self.live and found.has_seen_a_fall(self.live.number))

    def _baseline(self) -> Version | None:
        """Returns the live version, or None if there is none or it is the candidate itself."""
        record, submitted = self.live and self.live.record, self.config.submitted
        if self.live and submitted and not record:  # Stock TFX, for one, has pushed it.
            return None if is_same_model(Path(submitted.model), self.live.folder) else self.live
        judged = record and record.stages["Trainer"].fingerprint
        is_candidate = judged == self.record_of("model").fingerprint
        return None if is_candidate else self.live

    def _best_before(self, live: Version, layout: Layout) -> Version | None:
        versions = [v for v in Registry.of(self.config).versions() if v.number <= live.number]
        best = best_before(versions)
        return best if best and best.is_intact and not _is_flattered(best, layout) else None

    def _scored(self, version: Version, layout: Layout) -> Baseline:
        may_have_seen_rows = self._may_have_seen_rows(version, layout)
        return Baseline(
            version, may_have_seen_rows, layout, label_change=self._label_change(version)
        )

    def _label_change(self, version: Version) -> LabelChange | None:
        made, record = self.record_of("examples").details.get("made_label"), version.record
        return label_change(self.root, record, self.paths["examples"], made) if record else None

    def _may_have_seen_rows(self, baseline: Version, layout: Layout) -> bool:
        """Returns False if the split rule alone keeps the version's training rows out of `test`."""
        if not baseline.record:
            return False
        ours, theirs = (
            self.record_of("examples").details,
            baseline.record.stages["ExampleGen"].details,
        )
        if _has_seen_its_test_rows(baseline) or not self.source.splits_by_rule_alone:
            return True
        if ours["test_files"] or theirs["test_files"]:
            return ours["test_files"] != theirs["test_files"] and not layout.numbers_copies
        return bool(layout.split.time) or layout.split_rule != baseline.record.layout.split_rule


def _has_seen_its_test_rows(version: Version) -> bool:
    """Returns whether it was submitted with `--test-rows seen`."""
    details = version.record.stages["Trainer"].details if version.record else {}
    return "test" in details.get(SEEN_SPLITS, ())


def _is_flattered(version: Version, layout: Layout) -> bool:
    """Returns whether the split now keeps rows together that it did not for this version."""
    ours, theirs = layout.split, version.layout.split if version.layout else layout.split
    return bool(ours.by or ours.time) and (ours.by, ours.time) != (theirs.by, theirs.time)


def _located_rows(bundle: Bundle) -> pa.RecordBatch:
    located = []
    for group in bundle.groups:
        shard = pa.repeat("/".join(group.path.parts[-2:]), group.rows)
        rows = load_group(group, None).append_column(SHARD, shard)
        located.append(rows.append_column(POSITION, pa.array(group.start + np.arange(group.rows))))
    return joined(located)


class _Score(beam.DoFn):
    def __init__(
        self,
        task: ShippedTask,
        dataset: Dataset,
        model: Path,
        versions: list[Version],
        live: Baseline | None,
        rivals: dict[str, Baseline],
        plan: Scoring,
    ) -> None:
        self._task, self._dataset, self._model = task, dataset, model
        self._versions, self._live, self._rivals, self._plan = versions, live, rivals, plan

    def setup(self) -> None:
        mirror.fetch(self._model)
        for version in self._versions:
            version.whole()
        task = create_task(self._task.settings, self._dataset)
        self._scorer = Scorer(task, self._model, self._live, self._rivals, self._plan)

    def process(self, extracts: dict[str, Any]) -> Iterator[dict[str, Any]]:
        yield {_TALLY: self._scorer.tally(extracts[constants.ARROW_RECORD_BATCH_KEY])}


@beam.ptransform_fn
def _decide(
    extracts: beam.PCollection,
    shipped: ShippedTask,
    plan: Scoring,
    dataset: Dataset,
    live: Version | None,
    rivals: Rivals,
    folder: Path,
    model: Path,
) -> dict[str, beam.PCollection]:
    number = live.number if live else None
    calibration = ModelDescription.read(model / DESCRIPTION).calibration

    def to_verdict(tally: Tally) -> Verdict:
        task = create_task(shipped.settings, dataset)
        named = scorecard_for(plan.thresholds, dataset.label, task.settings)
        verdict = judge(tally, plan.gate, task.scorecard(), number, rivals, plan.thresholds, named)
        verdict = with_costs(verdict, tally, task)
        verdict.write(folder / VERDICT_FILE)
        write_exhibits(folder, tally, task, plan.time, calibration)
        reference_of(tally, task).write(folder / REFERENCE_FILE)
        for name in (VERDICT_FILE, REFERENCE_FILE, EXHIBITS_FILE, SAMPLE_FOLDER):
            mirror.store(folder / name)
        return verdict

    tallies = extracts | beam.Map(lambda scored: scored[_TALLY])
    verdict = tallies | beam.CombineGlobally(Tally.merged).without_defaults() | beam.Map(to_verdict)
    return {constants.METRICS_KEY: verdict | beam.FlatMap(_as_tfma_metrics)}


def _as_tfma_metrics(verdict: Verdict) -> Iterator[tuple[Any, dict[Any, float]]]:
    for scores in verdict.slices:
        by_model = {
            CANDIDATE: {**scores.candidate, "example_count": scores.rows},
            LIVE_SCORES: scores.live or {},
        }
        metrics = {
            tfma.metrics.MetricKey(name, model): math.nan if value is None else value
            for model, values in by_model.items()
            for name, value in values.items()
        }
        yield scores.key, metrics


def _writers(folder: str, examples: Path, model: Path, baseline: Version | None) -> list[Any]:
    locations = {
        CANDIDATE: str(model),
        **({LIVE_SCORES: str(baseline.judged_model)} if baseline else {}),
    }
    specs = [tfma.ModelSpec(name=name, is_baseline=name == LIVE_SCORES) for name in locations]
    config = tfma.EvalConfig(model_specs=specs)

    paths = {constants.METRICS_KEY: f"{folder}/{constants.METRICS_KEY}"}
    return [
        tfma.writers.MetricsPlotsAndValidationsWriter(paths, config, output_file_format="tfrecord"),
        tfma.writers.EvalConfigWriter(
            folder,
            config,
            data_location=str(examples),
            data_file_format="parquet",
            model_locations=locations,
        ),
    ]
