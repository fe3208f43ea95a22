"""The Refitter stage of a TFX module. It preprocesses and trains again, on all rows."""

import math
import tempfile
from pathlib import Path
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.locations import resolved
from pipeline.components.refitting import RefitStage
from pipeline.components.tfx_modules.module_stage import ModuleStage
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Dataset
from trainer_module.export.model_files import SERVING_FORMAT


class Refitter(RefitStage, ModuleStage):
    """Keeps the judged model's hyperparameters and threshold, and makes as many passes."""

    def ingredients(self) -> dict[str, Any]:
        return {**super().ingredients(), **own_code(__file__)}

    def train(self, examples: Path, export: Path, ingredients: dict[str, Any]) -> dict[str, Any]:
        judged, earlier = self.record_of("model").details, Dataset.of_examples(examples)
        dataset, base = earlier.with_all_rows(), judged["base_model"]
        if steps := judged["steps"]:
            steps = math.ceil(steps * dataset.rows("train") / earlier.rows("train"))
        self.keep_keras_of("model")
        if base:
            fetch(base := resolved(base))
        with tempfile.TemporaryDirectory(dir=export.parent) as scratch:
            folders = [Path(scratch, name) for name in ("graph", "records", "model", "model_run")]
            for folder in folders:
                folder.mkdir()
            graph, records, model, model_run = folders
            analysis = self.preprocess(examples, dataset, graph, records)
            arguments = self.arguments(dataset, graph, records, base)
            arguments = arguments.model_copy(update={"train_steps": steps})
            self.run_trainer(arguments, judged["hyperparameters"], model, model_run)
            (model / SERVING_FORMAT).rename(export)
            self.adopt(export, examples, arguments, analysis)
        return {}

    def _analyse(
        self, examples: Path, dataset: Dataset, schemas: dict[str, schema_pb2.Schema], graph: Path
    ) -> tuple[str, int]:
        """Keeps a graph that makes the label, since a new one could give it another scale."""
        if "made_label" in self.record_of("examples").details:
            return self.copy_analysis(examples, graph)
        return super()._analyse(examples, dataset, schemas, graph)
