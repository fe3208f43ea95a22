"""The Refitter stage trains the model that passed the gate again, on all rows."""

import math
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types import standard_artifacts as artifacts

from headrace_common import atomic
from headrace_common.locations import portable
from pipeline.components.cached_stage import LIVE, CachedStage, StageOutput
from pipeline.components.stage import LIVE_MODEL, Outcome
from pipeline.components.training import carry_out
from pipeline.components.transform import Transform
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.refits import (
    check_refit,
    check_trial,
    is_trial_due,
    write_trial_examples,
)
from pipeline.registry.trainings.folders import REFIT_OF, Trainings
from pipeline.registry.trainings.jobs import with_code_of
from pipeline.registry.versions import Version
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.evaluated_rows import SAMPLE_FOLDER
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.part_folders import discard, seal
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import VERDICT_FILE, Check, Verdict
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import Dataset
from trainer_module.export.model_files import CHECKPOINT, JUDGED_MODEL, SERVING_FORMAT
from trainer_module.task import Task
from trainer_module.tasks.registry import create_task
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Job, Result


class RefitTransform(Transform):
    """Repeats Transform's analysis on all rows, because the newest may have new categories."""

    def rows_to_analyse(self) -> Dataset:
        return super().rows_to_analyse().with_all_rows()

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), "train.refit": True}


class Refitter(CachedStage):
    """Trains with the judged model's settings and choices, and checks the result against it."""

    inputs: ClassVar = {
        "examples": artifacts.Examples,
        "model": artifacts.Model,
        "model_run": artifacts.ModelRun,
        "model_blessing": artifacts.ModelBlessing,
    }
    optional_inputs = (LIVE_MODEL,)
    outputs: ClassVar = {"refitted_model": artifacts.Model}

    def execute(self) -> Outcome:
        if not self._verdict.passed:
            return Outcome("skipped", "the gate rejected the model", None)
        return super().execute()

    def ingredients(self) -> dict[str, Any]:
        gate = self.config.gate
        return {
            REFIT_OF: self.record_of("model").fingerprint,
            "gate": value_digest([gate.metric, gate.tolerance, gate.confidence]),
            **own_code(__file__),
            LIVE: self._rival and self._rival.identity,
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, folder = self.paths["examples"], outputs["refitted_model"]
        dataset, export = Dataset.of_examples(examples), folder / SERVING_FORMAT
        transform = RefitTransform(self.config, self.options, self.run, self.paths, None)
        analysis = transform.execute()
        assert analysis.folder and analysis.record
        graph, parts = analysis.paths["transform_graph"], [*analysis.record.details["parts"]]
        training = Trainings(self.root).choose(self.ingredients(), self.run, False)
        carry_out(self, self._job(examples, graph), training.folder, export)

        # The next gate scores the judged model, and fine-tuning starts from it: it has not seen the
        # rows that the next run tests on.
        judged = self.paths["model"] / SERVING_FORMAT
        shutil.copytree(judged, export / JUDGED_MODEL)
        shutil.rmtree(export / CHECKPOINT, ignore_errors=True)
        if (export / JUDGED_MODEL / CHECKPOINT).exists():
            (export / JUDGED_MODEL / CHECKPOINT).rename(export / CHECKPOINT)

        task = create_task(self.config.task, dataset)
        check, sample = check_refit(task, examples, export, judged, self.config.gate)
        sample.write(folder / SAMPLE_FOLDER)
        if check.passed and self._rival:
            trial = self._trial(self._rival, task, graph, folder.with_name("trial"), parts)
            reason = f"{check.reason}; {trial.reason}" if trial.passed else trial.reason
            check = Check(passed=trial.passed, reason=reason)
        rows = dataset.with_all_rows().rows("train")
        details = {
            "rows": rows,
            "check": check.model_dump(),
            "training": portable(training.folder),
            "parts": parts,
        }
        return StageOutput(f"learned from all {rows:,} rows; {check.reason}", details=details)

    @cached_property
    def _verdict(self) -> Verdict:
        return Verdict.read(self.paths["model_blessing"] / VERDICT_FILE)

    @property
    def _rival(self) -> Version | None:
        """The live version, if its served model beat the judged model. `_trial` then decides."""
        is_due = self.live and self.live.number == self._verdict.live_version
        return self.live if is_due and is_trial_due(self._verdict, self.config.gate) else None

    def _trial(
        self, live: Version, task: Task, graph: Path, export: Path, parts: list[str]
    ) -> Check:
        """Refits on the rows that the live model learned from, and compares the two models."""
        examples = self.paths["examples"]
        served = Baseline(live, True, Layout.read(examples / LAYOUT_FILE), as_served=True)
        ingredients = self.ingredients() | {"the rows": "those of the live model"}
        discard(rows := self.root.parts / value_digest(ingredients))
        with atomic.writing_folder(rows) as draft:
            write_trial_examples(examples, served, draft)
        seal(rows)
        parts.append(rows.name)
        training = Trainings(self.root).choose(ingredients, self.run, False)
        carry_out(self, self._job(rows, graph), training.folder, export)
        check = check_trial(task, examples, export, served, self.config.gate)
        shutil.rmtree(export)
        return check

    def _job(self, examples: Path, transform_graph: Path) -> Job:
        """Returns the refit's job. The network makes as many passes as the judged one did."""
        judged = Job.read(self.paths["model_run"] / JOB_FILE)
        result = Result.read(self.paths["model_run"] / RESULT_FILE)
        dataset = Dataset.of_examples(examples)
        growth = dataset.with_all_rows().rows("train") / dataset.rows("train")
        # A learning-rate schedule must run to its end. Without one, stop at the best step.
        steps = result.steps if judged.train["schedule"] else result.exported_step
        steps = max(math.ceil(growth * steps), 1)
        length = {"steps": steps, "epochs": None, "patience": None, "validate_every": steps}
        update = {
            "examples": examples,
            "task": with_code_of(self.config.task, judged.task),
            "transform_graph": transform_graph,
            "train": judged.train | length | {"export": "last", "profile": None},
            "carry_on_from": None,
            "refit_of": result,
        }
        return judged.model_copy(update=update)
