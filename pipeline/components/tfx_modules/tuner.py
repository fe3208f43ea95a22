"""The Tuner stage of a TFX module. It runs the KerasTuner search that `tuner_fn` returns."""

import json
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import HyperParameters

from headrace_common.errors import counted
from pipeline.components.cached_stage import StageOutput
from pipeline.components.tfx_modules import training
from pipeline.components.tfx_modules.trainer import TrainingStage
from pipeline.registry.trainings.trials import BEST_FILE
from pipeline.workspace.code_digests import own_code


class Tuner(TrainingStage):
    outputs: ClassVar = {"best_hyperparameters": HyperParameters}

    def ingredients(self) -> dict[str, Any]:
        return {
            **self.training_ingredients("tuner"),
            "tune.trials": self._most_trials,
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        self.keep_keras_of("transform_graph")
        with tempfile.TemporaryDirectory(dir=(folder := outputs["best_hyperparameters"])) as trials:
            given = self.training_arguments, self._most_trials, Path(trials)
            best, details = self.call_module("tuner", training.tune, *given)
        (folder / BEST_FILE).write_text(json.dumps(best))
        count, score = len(details["trials"]), details["trials"][details["best"]]["score"]
        summary = f"{counted(count, 'trial')}; {details['metric']} {score:.4g}"
        details |= {"is_of_a_module": True, "tried_keras": self.tried_keras}
        return StageOutput(summary, self.notes, details)

    @property
    def _most_trials(self) -> int | None:
        """`tune.trials` if the config states it. Otherwise the module's own limit holds."""
        tune = self.config.tune
        return tune.trials if tune and "trials" in tune.model_fields_set else None
