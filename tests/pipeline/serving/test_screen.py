"""The server's quick test of one or two rows agrees with the full screen."""

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.data.validation.broken_input import BrokenInput
from pipeline.data.validation.partial_statistics import PartialStatistics
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.layout import ColumnLayout, Layout


def test_rows_that_pass_as_ordinary_have_no_fault():
    random, partial = np.random.default_rng(0), PartialStatistics()
    train = pa.record_batch({"age": random.uniform(0.5, 90, 500), "gain": random.normal(size=500)})
    statistics = Statistics(partial.statistics([partial.accumulate([train])]))
    layout = Layout(columns=[ColumnLayout(name=name, type="number") for name in ("age", "gain")])
    screen = BrokenInput(layout, statistics, schema_pb2.Schema())
    outcomes = set()
    for _ in range(2000):
        shape = random.integers(1, 4), len(screen.names)
        matrix = random.choice(
            [np.nan, 0, 1, 2, -1e9, 1e4], shape, p=[0.3, 0.2, 0.2, 0.2, 0.05, 0.05]
        )
        outcomes.add((screen.is_ordinary(matrix), any(screen.faults(screen.counts(matrix)))))
    assert outcomes == {(True, False), (False, False), (False, True)}
