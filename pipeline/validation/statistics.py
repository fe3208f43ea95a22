"""Where TFDV's statistics are stored, and plain access to them. No TensorFlow here."""

from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2

from trainer_module.durations import as_times


def statistics_file(folder: Path, split: str) -> Path:
    return folder / f"Split-{split}" / "FeatureStats.pb"


class Statistics:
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
        """Of the commonest thousand."""
        buckets = self.columns[name].string_stats.rank_histogram.buckets
        return {bucket.label: bucket.sample_count for bucket in buckets}

    def quantiles(self, name: str) -> list[float]:
        """The upper ends of equal shares of the values."""
        histograms = self.columns[name].num_stats.histograms
        (buckets,) = (h.buckets for h in histograms if h.type == statistics_pb2.Histogram.QUANTILES)
        return [bucket.high_value for bucket in buckets]


def statistics_of(rows: pa.RecordBatch) -> Statistics:
    """As much of TFDV's statistics as drift is measured by, for rows that fit in memory."""
    dataset = (proto := statistics_pb2.DatasetFeatureStatisticsList()).datasets.add()
    dataset.num_examples = len(rows)
    for name, cells in zip(rows.schema.names, rows.columns, strict=True):
        values, column = cells.drop_null(), dataset.features.add(path={"step": [name]})
        if cells.type == pa.string():
            column.type, own = column.STRING, column.string_stats
            counts = sorted(values.value_counts().to_pylist(), key=lambda entry: -entry["counts"])
            for entry in counts[:1000]:
                own.rank_histogram.buckets.add(label=entry["values"], sample_count=entry["counts"])
        else:
            column.type, own = column.FLOAT, column.num_stats
            edges = (
                np.quantile(as_times(values), np.arange(1, 21) / 20, method="lower")
                if len(values)
                else []
            )
            own.histograms.add(type="QUANTILES", buckets=[{"high_value": edge} for edge in edges])
        own.common_stats.num_non_missing = len(values)
    return Statistics(proto)
