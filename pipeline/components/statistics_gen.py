"""TFDV's statistics of every split, computed on large Arrow batches."""

import json
import pickle
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
from tfx.types.standard_artifacts import Examples, ExampleStatistics

from pipeline.code_digests import own_code
from pipeline.components.beam_pipelines import data_pipeline, load_group
from pipeline.components.cached_stage import CachedStage, StageOutput
from pipeline.records.part_folders import is_whole, seal
from pipeline.storage import mirror
from pipeline.validation.partial_statistics import Accumulators, PartialStatistics
from pipeline.validation.statistics import statistics_file
from trainer_module import atomic
from trainer_module.dataset import Dataset, row_groups
from trainer_module.errors import counted

_ACCUMULATORS_FILE = "statistics.pickle"


class StatisticsGen(CachedStage):
    inputs: ClassVar = {"examples": Examples}
    outputs: ClassVar = {"statistics": ExampleStatistics}

    def ingredients(self) -> dict[str, Any]:
        examples = self.record_of("examples").fingerprint
        return {"the examples": examples, **own_code(__file__, "tensorflow-data-validation")}

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples = self.paths["examples"]
        dataset = Dataset.of_examples(examples)
        columns = [column.name for column in dataset.validated_columns if column.is_plain]
        shards = {split: dataset.shards_of(split) for split in dataset.splits}
        recipe = [columns, own_code(__file__, "tensorflow-data-validation")]
        folders = {shard: self.part_folder([shard], recipe) for shard in dataset.shards}
        lacking = {folder: s for s, folder in folders.items() if not is_whole(folder, self.memo)}
        work = [(str(f), g) for f, shard in lacking.items() for g in row_groups(examples, [shard])]
        if work:
            with data_pipeline(self.config.beam, len(work)) as pipeline:
                _ = (
                    pipeline
                    | beam.Create(work)
                    | beam.MapTuple(lambda folder, group: (folder, load_group(group, columns)))
                    | beam.CombinePerKey(PartialStatistics())
                    | beam.MapTuple(_keep)
                )
        for split, own in shards.items():
            statistics = PartialStatistics().statistics(
                kept_accumulators(folders[shard]) for shard in own
            )
            target = statistics_file(outputs["statistics"], split)
            target.parent.mkdir()
            target.write_bytes(statistics.SerializeToString())
        return StageOutput(
            counted(len(columns), "column"), details={"parts": [f.name for f in folders.values()]}
        )

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        splits = Dataset.of_examples(self.paths["examples"]).splits
        return {"statistics": {"split_names": json.dumps(splits)}}


def _keep(name: str, accumulators: Accumulators) -> None:
    atomic.remove_folder(folder := Path(name))
    with atomic.writing_folder(folder) as draft:
        # TFDV offers no other form in which to store its accumulators.
        (draft / _ACCUMULATORS_FILE).write_bytes(pickle.dumps(accumulators))
    seal(folder)


def kept_accumulators(folder: Path) -> Accumulators:
    mirror.fetch(folder)
    return pickle.loads((folder / _ACCUMULATORS_FILE).read_bytes())
