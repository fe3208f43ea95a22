"""Fits the recipe that passed the gate again, on all rows."""

import math
import shutil
from pathlib import Path
from typing import Any, ClassVar

from tfx.types import standard_artifacts as artifacts

from pipeline.code_digests import own_code
from pipeline.components.cached_stage import CachedStage, StageOutput
from pipeline.components.stage import Outcome
from pipeline.components.training import carry_out
from pipeline.components.transform import Transform
from pipeline.gate.exhibits import SAMPLE_FOLDER
from pipeline.gate.refits import check_refit
from pipeline.records.verdict import VERDICT_FILE, Verdict
from pipeline.storage.digests import value_digest
from pipeline.trainings.folders import REFIT_OF, Trainings
from trainer_module.dataset import Dataset
from trainer_module.locations import portable
from trainer_module.model_files import CHECKPOINT, JUDGED_MODEL, SERVING_FORMAT
from trainer_module.tasks.registry import create_task
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Job, Result


class RefitTransform(Transform):
    """The newest rows may have new categories, so the analysis is made again too."""

    def rows_to_analyse(self) -> Dataset:
        return super().rows_to_analyse().with_all_rows()

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), "train.refit": True}


class Refitter(CachedStage):
    inputs: ClassVar = {
        "examples": artifacts.Examples,
        "model": artifacts.Model,
        "model_run": artifacts.ModelRun,
        "model_blessing": artifacts.ModelBlessing,
    }
    outputs: ClassVar = {"refitted_model": artifacts.Model}

    def execute(self) -> Outcome:
        if not Verdict.read(self.paths["model_blessing"] / VERDICT_FILE).passed:
            return Outcome("skipped", "the gate rejected the model", None)
        return super().execute()

    def ingredients(self) -> dict[str, Any]:
        gate = self.config.gate
        return {
            REFIT_OF: self.record_of("model").fingerprint,
            "gate": value_digest([gate.metric, gate.tolerance, gate.confidence]),
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, folder = self.paths["examples"], outputs["refitted_model"]
        dataset, export = Dataset.of_examples(examples), folder / SERVING_FORMAT
        transform = RefitTransform(self.config, self.options, self.run, self.paths, None)
        analysis = transform.execute()
        assert analysis.folder and analysis.record
        training = Trainings(self.root).choose(self.ingredients(), self.run, False)
        carry_out(
            self, self._job(dataset, analysis.paths["transform_graph"]), training.folder, export
        )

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
        rows = dataset.with_all_rows().rows("train")
        details = {
            "rows": rows,
            "check": check.model_dump(),
            "training": portable(training.folder),
            "parts": analysis.record.details["parts"],
        }
        return StageOutput(f"learned from all {rows:,} rows; {check.reason}", details=details)

    def _job(self, dataset: Dataset, transform_graph: Path) -> Job:
        """The network makes as many passes over all rows as it did over the train split."""
        judged = Job.read(self.paths["model_run"] / JOB_FILE)
        result = Result.read(self.paths["model_run"] / RESULT_FILE)
        growth = dataset.with_all_rows().rows("train") / dataset.rows("train")
        # A schedule is made to end with the training, so that is not cut short.
        steps = result.steps if judged.train["schedule"] else result.exported_step
        steps = max(math.ceil(growth * steps), 1)
        length = {"steps": steps, "epochs": None, "patience": None, "validate_every": steps}
        update = {
            "examples": self.paths["examples"],
            "transform_graph": transform_graph,
            "train": judged.train | length | {"export": "last", "profile": None},
            "carry_on_from": None,
            "refit_of": result,
        }
        return judged.model_copy(update=update)
