"""The ExampleGen stage of a TFX module, which also adds a label that `preprocessing_fn` makes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.errors import SettingError, listing, suggestion
from pipeline.components import example_gen
from pipeline.components.cached_stage import StageOutput
from pipeline.components.tfx_modules import labelling, made_label
from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER, Sources
from pipeline.components.tfx_modules.module_stage import ModuleStage
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.storage.digests import input_digest, value_digest
from trainer_module.data.dataset import Dataset


class ExampleGen(example_gen.ExampleGen, ModuleStage):
    """With a label key, this stage runs the analysis, and Transform takes the graph from it.

    Every later stage, the validator among them, then finds an ordinary label in the examples.
    """

    def ingredients(self) -> dict[str, Any]:
        if not (key := self.source.needs.label_key):
            return super().ingredients()
        schema = self.config.validation.schema_file
        return {
            **super().ingredients(),
            **self.module_ingredients("transform"),
            "task.label_key": key,
            "task.inputs": self.settings.inputs,
            "validation.schema": schema and input_digest(Path(schema), self.memo),
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        read, examples = super().make(outputs), outputs["examples"]
        if not (key := self.source.needs.label_key):
            return read
        dataset, graph = Dataset.of_examples(examples), examples / GRAPH_FOLDER
        graph.mkdir()
        schemas = self._schemas(examples, dataset)
        inputs, features = self._analyse(examples, dataset, schemas, graph)
        details: dict[str, Any] = {"analysis": {"inputs": inputs, "features": features}}
        if sources := self._sources_of(key, examples, dataset, schemas[inputs]):
            live = self.live and self.live.layout and self.live.layout.label
            given = examples, key, sources, live
            label = self.call("Making the label", labelling.add_label, *given)
            kind = f"one of {len(label.classes)} classes" if label.classes else "a number"
            names = listing(f'"{name}"' for name in sources.columns)
            self.notes.append(
                f'preprocessing_fn makes the label "{label.name}", {kind}, from {names}.'
            )
            code = value_digest(self.module_ingredients("transform"))
            details["made_label"] = {"key": key, "columns": sources.columns, "code": code}
        details["tried_keras"] = self.tried_keras
        return replace(read, notes=[*read.notes, *self.notes], details=read.details | details)

    def _sources_of(
        self, key: str, examples: Path, dataset: Dataset, schema: schema_pb2.Schema
    ) -> Sources | None:
        """Returns None if the model can be scored against the data's own label."""
        graph, raw = examples / GRAPH_FOLDER, dataset.label.name
        if key not in (names := made_label.output_names(graph)):
            if raw and (key == raw or not self.settings.label_key):
                return None
            setting = "task.label_key" if self.settings.label_key else "task.eval_config"
            problem = f'preprocessing_fn has no output "{key}" to take as the label.'
            raise SettingError(setting, f"{problem} {suggestion(key, names)}")
        given = self.settings.custom_config, graph, key
        sources = self.call_module("transform", made_label.sources_of, *given)
        if not sources.columns:
            raise SettingError("task.label_key", f'"{key}" depends on no column of the data.')
        if sources.columns != [raw]:
            return sources
        try:
            self._class_order(examples, dataset, schema, graph)
        except SettingError:
            return sources
        return None
