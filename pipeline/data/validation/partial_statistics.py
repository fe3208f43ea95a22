"""Computes TFDV's statistics in pieces that can be cached and merged, one for each span.

TFDV has no public API for this. Only this module uses its `stats_impl`, and a test compares the
result with that of `tfdv.GenerateStatistics`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics import stats_impl

Accumulators = list[Any]
_BASIC: tuple[str, ...] = ("BasicAcctype", "PresenceAndValencyStats")
_BASIC += tuple(f"Partial{kind}Stats" for kind in ("Basic", "Bytes", "Common", "Numeric", "String"))
_GENERATORS = "tensorflow_data_validation.statistics.generators"
ACCUMULATOR_CLASSES = (
    *(f"{_GENERATORS}.basic_stats_generator._{name}" for name in _BASIC),
    f"{_GENERATORS}.top_k_uniques_sketch_stats_generator._CombinedSketch",
    "tensorflow_data_validation.utils.path.FeaturePath",
    "tensorflow_data_validation.utils.variance_util.MeanVarAccumulator",
)
"""The classes that pickled accumulators may hold, besides sketches."""
OPTIONS = tfdv.StatsOptions(
    num_quantiles_histogram_buckets=20, experimental_use_sketch_based_topk_uniques=True
)


class PartialStatistics:
    @cached_property
    def _generators(self) -> list[Any]:
        generators = stats_impl.get_generators(OPTIONS, in_memory=True)
        for generator in generators:
            generator.setup()
        return generators

    def accumulate(self, batches: Iterable[pa.RecordBatch]) -> Accumulators:
        own = [generator.create_accumulator() for generator in self._generators]
        for rows in map(as_lists, batches):
            own = [g.add_input(part, rows) for g, part in zip(self._generators, own, strict=True)]
        return own

    def merge(self, all_parts: Iterable[Accumulators]) -> Accumulators:
        merged = self.accumulate([])
        for parts in all_parts:
            triples = zip(self._generators, merged, parts, strict=True)
            merged = [generator.merge_accumulators(pair) for generator, *pair in triples]
        return merged

    def statistics(self, all_parts: Iterable[Accumulators]) -> Any:
        """Merges the accumulators into a `DatasetFeatureStatisticsList`."""
        return stats_impl.extract_statistics_output(self.merge(all_parts), self._generators)


def as_lists(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Converts rows to TFDV's form, in which each cell is a list, mostly of one value, or null."""
    columns = []
    for values in rows.columns:
        if pa.types.is_list(values.type):
            columns.append(values.cast(pa.large_list(values.type.value_type)))
            continue
        if pa.types.is_boolean(values.type) or pa.types.is_timestamp(values.type):
            values = values.cast(pa.int64())
        is_present = values.is_valid().to_numpy(zero_copy_only=False)
        offsets = pa.array(np.concatenate([[0], is_present.cumsum()]))
        columns.append(
            pa.LargeListArray.from_arrays(offsets, values.drop_null(), mask=values.is_null())
        )
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)
