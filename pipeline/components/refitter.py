"""The Refitter stage trains the model that passed the gate again, on all rows."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

from headrace_common.locations import portable
from pipeline.components import time_limit
from pipeline.components.refitting import RefitStage
from pipeline.components.stage import Outcome
from pipeline.components.training import carry_out
from pipeline.components.transform import Transform
from pipeline.registry.trainings.folders import Trainings
from pipeline.registry.trainings.jobs import with_code_of
from pipeline.workspace.code_digests import own_code
from trainer_module.data.dataset import Dataset
from trainer_module.learners.trees.learner import TreeChoices, TreeLearner
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Job, Result


class RefitTransform(Transform):
    """Repeats Transform's analysis on all rows, because the newest may have new categories."""

    def rows_to_analyse(self) -> Dataset:
        return super().rows_to_analyse().with_all_rows()

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), "train.refit": True}


class Refitter(RefitStage):
    """Repeats Transform's analysis and the training, with the judged model's choices.

    Where the run is not bound to refit, it does so only if that promises a better model.
    """

    def execute(self) -> Outcome:
        if self.refits:
            return super().execute()
        choices = Result.read(self.paths["model_run"] / RESULT_FILE).choices_of(TreeLearner.name)
        if not (self.verdict.passed and TreeChoices.model_validate(choices).is_worth_a_refit):
            return Outcome("skipped", "", None)
        if not time_limit.allows_a_refit(self):
            return Outcome("skipped", "train.minutes leaves no time to learn from all rows", None)
        return super().execute()

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), **own_code(__file__)}

    def train(self, examples: Path, export: Path, ingredients: dict[str, Any]) -> dict[str, Any]:
        analysis = self._analysis
        assert analysis.record
        training = Trainings(self.root).choose(ingredients, self.run, False)
        job = self._job(examples, analysis.paths["transform_graph"])
        carry_out(self, job, training.folder, export, time_limit.for_refit(self))
        return {"training": portable(training.folder), "parts": analysis.record.details["parts"]}

    @cached_property
    def _analysis(self) -> Outcome:
        return RefitTransform(self.config, self.options, self.run, self.paths, None).execute()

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
