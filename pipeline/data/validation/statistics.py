"""Reads TFDV's statistics, and computes them for small tables. Imports no TensorFlow."""

import itertools
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import statistics_pb2

MOST_LISTED = 1000
"""How many of a column's commonest categories the statistics list, as in TFDV."""


def statistics_file(folder: Path, split: str) -> Path:
    return folder / f"Split-{split}" / "FeatureStats.pb"


class Statistics:
    """TFDV's statistics of one split or span, by column name."""

    def __init__(self, proto: statistics_pb2.DatasetFeatureStatisticsList) -> None:
        self.proto = proto
        self.rows = proto.datasets[0].num_examples
        self.columns = {column.path.step[0]: column for column in proto.datasets[0].features}

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(statistics_pb2.DatasetFeatureStatisticsList.FromString(path.read_bytes()))

    def present(self, name: str) -> int:
        column = self.columns[name]
        return getattr(column, column.WhichOneof("stats")).common_stats.num_non_missing

    def missing_share(self, name: str) -> float:
        return 1 - self.present(name) / self.rows

    def category_counts(self, name: str) -> dict[str, float]:
        """Returns the counts of the column's 1,000 commonest values."""
        buckets = self.columns[name].string_stats.rank_histogram.buckets
        return {bucket.label: bucket.sample_count for bucket in buckets}

    def quantiles(self, name: str) -> list[float]:
        """Returns the upper edge of each quantile bucket."""
        histograms = self.columns[name].num_stats.histograms
        (buckets,) = (h.buckets for h in histograms if h.type == statistics_pb2.Histogram.QUANTILES)
        return [bucket.high_value for bucket in buckets]


def statistics_of(rows: pa.RecordBatch) -> Statistics:
    """Computes exact statistics of rows in memory, in TFDV's format.

    This is faster for small tables: TFDV takes about 10 ms a column, however few the rows.
    """
    dataset = (proto := statistics_pb2.DatasetFeatureStatisticsList()).datasets.add()
    dataset.num_examples = len(rows)
    for name, cells in zip(rows.schema.names, rows.columns, strict=True):
        values, column = cells.drop_null(), dataset.features.add(path={"step": [name]})
        if cells.type == pa.string():
            column.type, own = column.STRING, column.string_stats
            _describe_texts(values, own)
        else:
            is_float = pa.types.is_floating(cells.type)
            column.type, own = column.FLOAT if is_float else column.INT, column.num_stats
            numbers = values if is_float else values.cast(pa.int64())
            _describe_numbers(numbers.to_numpy().astype(np.float64), own)
        common = own.common_stats
        common.num_non_missing = common.tot_num_values = len(values)
        common.num_missing = cells.null_count
        common.min_num_values = common.max_num_values = common.avg_num_values = min(len(values), 1)
    return Statistics(proto)


def _describe_texts(values: pa.Array, own: statistics_pb2.StringStatistics) -> None:
    counted = values.value_counts()
    pairs = zip(
        counted.field("counts").to_pylist(), counted.field("values").to_pylist(), strict=True
    )
    own.unique = len(counted)
    own.avg_length = pc.mean(pc.binary_length(values)).as_py() or 0
    for rank, (count, text) in enumerate(sorted(pairs, reverse=True)[:MOST_LISTED]):
        if rank < 20:
            own.top_values.add(value=text, frequency=count)
        own.rank_histogram.buckets.add(
            low_rank=rank, high_rank=rank, label=text, sample_count=count
        )


def _describe_numbers(values: np.ndarray, own: statistics_pb2.NumericStatistics) -> None:
    by_width, buckets = (
        own.histograms.add(type=kind).buckets for kind in ("STANDARD", "QUANTILES")
    )
    if len(values):
        values = np.sort(values)
        edges = values[np.arange(21) * (len(values) - 1) // 20].tolist()
        own.min, own.median, own.max = edges[::10]
        own.mean, own.std_dev, own.num_zeros = values.mean(), values.std(), (values == 0).sum()
        for low, high in itertools.pairwise(edges):
            buckets.add(low_value=low, high_value=high, sample_count=len(values) / 20)
        ends = np.linspace(own.min, own.max, 11)
        counts = np.diff([0, *np.searchsorted(values, ends[1:-1]), len(values)])
        for (low, high), count in zip(itertools.pairwise(ends), counts, strict=True):
            by_width.add(low_value=low, high_value=high, sample_count=count)
