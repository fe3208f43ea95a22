"""The StatisticsGen stage, which computes TFDV's statistics of each split on Arrow batches."""

import json
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import apache_beam as beam
from tfx.types.standard_artifacts import Examples, ExampleStatistics

from headrace_common import atomic
from headrace_common.errors import counted
from pipeline.components.beam.pipelines import data_pipeline, load_bundle, pieces_in
from pipeline.components.cached_stage import CachedStage, StageOutput
from pipeline.data.examples.joined_spans import runs_of
from pipeline.data.validation.partial_statistics import (
    ACCUMULATOR_CLASSES,
    Accumulators,
    PartialStatistics,
)
from pipeline.data.validation.statistics import statistics_file, statistics_of
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.part_folders import is_whole, seal
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.pickles import load_pickle
from trainer_module.data.dataset import Bundle, Dataset, Shard, bundles, joined, row_groups

_ACCUMULATORS_FILE = "statistics.pickle"
_WIDE_COLUMNS, _MOST_CELLS_IN_MEMORY = 64, 20_000_000
_LARGE_ROWS, _ROWS_A_RUN = 20_000, 100_000
_BUNDLES_A_TASK = 8


class StatisticsGen(CachedStage):
    """Caches and merges partial statistics of groups of shards, so only new shards are read."""

    inputs: ClassVar = {"examples": Examples}
    outputs: ClassVar = {"statistics": ExampleStatistics}

    def ingredients(self) -> dict[str, Any]:
        examples = self.record_of("examples").fingerprint
        return {"the examples": examples, **own_code(__file__)}

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples = self.paths["examples"]
        dataset = Dataset.of_examples(examples)
        columns = [column.name for column in dataset.validated_columns if column.is_plain]
        cells = len(columns) * sum(shard.rows for shard in dataset.shards)
        if len(columns) > _WIDE_COLUMNS and cells <= _MOST_CELLS_IN_MEMORY:
            for split in dataset.splits:
                groups = row_groups(examples, dataset.shards_of(split))
                rows = joined([group.load(columns) for group in groups])
                _write(statistics_of(rows).proto, outputs["statistics"], split)
            return StageOutput(counted(len(columns), "column"), details={"parts": []})
        cache_key = [columns, own_code(__file__)]
        folders = {
            split: self._folders(dataset.shards_of(split), cache_key) for split in dataset.splits
        }
        parts = [part for own in folders.values() for part in own]
        lacking = {folder: own for folder, own in parts if not is_whole(folder, self.memo)}
        work = [task for folder, own in lacking.items() for task in _tasks(folder, examples, own)]
        if work:
            pieces = pieces_in(examples, [shard for own in lacking.values() for shard in own])
            with data_pipeline(self.config.beam, pieces) as pipeline:
                _ = (
                    pipeline
                    | beam.Create(work)
                    | beam.FlatMap(_accumulate, columns)
                    | beam.GroupByKey()
                    | beam.MapTuple(_merge)
                )
        for split, own in folders.items():
            statistics = PartialStatistics().statistics(kept_accumulators(f) for f, _ in own)
            _write(statistics, outputs["statistics"], split)
        details = {
            "parts": [folder.name for folder, _ in parts],
            "shards": {own[0].file: folder.name for folder, own in parts if len(own) == 1},
        }
        return StageOutput(counted(len(columns), "column"), details=details)

    def _folders(self, shards: list[Shard], cache_key: Any) -> list[tuple[Path, list[Shard]]]:
        """Groups the shards into parts. A large shard gets its own, which validation reuses."""
        small = [shard for shard in shards if shard.rows < _LARGE_ROWS]
        runs = [[shard] for shard in shards if shard.rows >= _LARGE_ROWS]
        runs += runs_of(small, _ROWS_A_RUN, lambda shard: shard.span or shard.file)
        return [(self.part_folder(own, cache_key), own) for own in runs]

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        splits = Dataset.of_examples(self.paths["examples"]).splits
        return {"statistics": {"split_names": json.dumps(splits)}}


def _write(statistics: Any, folder: Path, split: str) -> None:
    (target := statistics_file(folder, split)).parent.mkdir()
    target.write_bytes(statistics.SerializeToString())


class _Task(NamedTuple):
    folder: str
    rows: list[Bundle]
    is_whole_part: bool


def _tasks(folder: Path, examples: Path, shards: list[Shard]) -> Iterator[_Task]:
    own = list(bundles(row_groups(examples, shards)))
    for start in range(0, len(own), _BUNDLES_A_TASK):
        yield _Task(str(folder), own[start : start + _BUNDLES_A_TASK], len(own) <= _BUNDLES_A_TASK)


def _accumulate(task: _Task, columns: list[str]) -> Iterator[tuple[str, bytes]]:
    """Replaces a Beam combiner, which would hold all parts' accumulators, of about 30 MB each."""
    total = PartialStatistics().accumulate(load_bundle(bundle, columns) for bundle in task.rows)
    if task.is_whole_part:
        _keep(task.folder, total)
    else:
        yield task.folder, pickle.dumps(total)


def _merge(name: str, pickled: Iterable[bytes]) -> None:
    _keep(name, PartialStatistics().merge(map(pickle.loads, pickled)))


def _keep(name: str, accumulators: Accumulators) -> None:
    atomic.remove_folder(folder := Path(name))
    with atomic.writing_folder(folder) as draft:
        # TFDV offers no other form in which to store its accumulators.
        (draft / _ACCUMULATORS_FILE).write_bytes(pickle.dumps(accumulators))
    seal(folder)


def kept_accumulators(folder: Path) -> Accumulators:
    """Loads the partial statistics that are cached in a part's folder."""
    mirror.fetch(folder)
    with (folder / _ACCUMULATORS_FILE).open("rb") as file:
        return load_pickle(file, ACCUMULATOR_CLASSES)
