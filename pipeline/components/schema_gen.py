"""The SchemaGen stage, which copies the curated schema or infers one from the train split."""

import shutil
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import Examples, ExampleStatistics, Schema

from pipeline.components.cached_stage import CachedStage, StageOutput
from pipeline.data.validation.inference import infer_schema
from pipeline.data.validation.schemas import SCHEMA_FILE, schema_text
from pipeline.data.validation.statistics import Statistics, statistics_file
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Dataset


class SchemaGen(CachedStage):
    inputs: ClassVar = {"examples": Examples, "statistics": ExampleStatistics}
    outputs: ClassVar = {"schema": Schema}
    identifying_files = ("schema/",)

    def ingredients(self) -> dict[str, Any]:
        if curated := self.config.validation.schema_file:
            fetch(Path(curated))
            return {"validation.schema": self.memo.of(Path(curated))}
        return {
            "the statistics": self.record_of("statistics").fingerprint,
            "validation.missing_jump": self.config.validation.missing_jump,
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        target = outputs["schema"] / SCHEMA_FILE
        if curated := self.config.validation.schema_file:
            shutil.copyfile(curated, target)
            return StageOutput(f"curated, from {Path(curated).name}")
        statistics = Statistics.read(statistics_file(self.paths["statistics"], "train"))
        dataset = Dataset.of_examples(self.paths["examples"])
        schema = infer_schema(statistics, dataset, self.config.validation.missing_jump)
        target.write_text(schema_text(schema), encoding="utf-8")
        return StageOutput("inferred")
