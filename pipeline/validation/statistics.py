"""Where TFDV's statistics are stored, and plain access to them. No TensorFlow here."""

from pathlib import Path
from typing import Self

from tensorflow_metadata.proto.v0 import statistics_pb2

NEWEST_SPAN = "newest_span"
"""Has statistics like a split, so that one bad day does not hide in a long window."""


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
