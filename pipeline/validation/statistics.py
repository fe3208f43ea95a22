"""Where TFDV's statistics are stored, and plain access to them. No TensorFlow here."""

from pathlib import Path
from typing import Self

from tensorflow_metadata.proto.v0 import statistics_pb2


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
