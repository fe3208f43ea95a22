"""The Transform stage of a TFX module. It stores the graph and the transformed examples."""

from pathlib import Path
from typing import Any, ClassVar

from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.types.standard_artifacts import ExampleAnomalies, Examples, Schema, TransformGraph

from headrace_common.errors import counted
from pipeline.components.cached_stage import StageOutput
from pipeline.components.tfx_modules.module_stage import ModuleStage
from pipeline.components.tfx_modules.sources import takes_raw_examples
from pipeline.workspace.code_digests import own_code
from trainer_module.data.dataset import Dataset
from trainer_module.tasks.tfx.eval_config import stated_label_key


class Transform(ModuleStage):
    # The anomalies are an input so that every orchestrator waits for the validator.
    inputs: ClassVar = {"examples": Examples, "schema": Schema, "anomalies": ExampleAnomalies}
    outputs: ClassVar = {"transform_graph": TransformGraph, "transformed_examples": Examples}

    def ingredients(self) -> dict[str, Any]:
        is_curated = self.config.validation.schema_file
        return {
            "the examples": self.record_of("examples").fingerprint,
            **self.record_of("examples").files_read,
            "validation.schema": is_curated and self.record_of("schema").fingerprint,
            "task.inputs": self.settings.inputs,
            "task.examples": "raw" if takes_raw_examples(self.settings) else "transformed",
            "task.label_key": stated_label_key(self.settings),
            **self.module_ingredients("transform"),
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, folders = self.paths["examples"], (outputs[name] for name in self.outputs)
        analysis = self.preprocess(examples, Dataset.of_examples(examples), *folders)
        summary = counted(analysis.features, "feature")
        if not self.settings.module_of("transform"):
            summary += ", with no preprocessing_fn"
        elif analysis.inputs == "sparse":
            summary += ", from sparse inputs"
        details = {"analysis": analysis.model_dump(mode="json"), "tried_keras": self.tried_keras}
        return StageOutput(summary, self.notes, details)

    def _analyse(
        self, examples: Path, dataset: Dataset, schemas: dict[str, schema_pb2.Schema], graph: Path
    ) -> tuple[str, int]:
        """Takes the graph from ExampleGen, if that has made one for the label."""
        if "analysis" not in self.record_of("examples").details:
            return super()._analyse(examples, dataset, schemas, graph)
        self.keep_keras_of("examples")
        return self.copy_analysis(examples, graph)

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        return {"transformed_examples": {"split_names": '["train", "eval"]'}}
