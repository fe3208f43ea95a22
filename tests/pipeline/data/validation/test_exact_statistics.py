import pyarrow as pa
import pytest
import tensorflow_data_validation as tfdv

from pipeline.data.validation.partial_statistics import PartialStatistics
from pipeline.data.validation.statistics import Statistics, statistics_of
from tests.support import customers


def test_they_agree_with_tfdv_s_and_give_the_same_schema():
    table = customers().assign(member=lambda t: t.visits > 9, visits=lambda t: 1.0 * t.visits)
    rows = pa.RecordBatch.from_pandas(table.mask(table.index.to_series() % 7 == 0, axis=0))
    combiner = PartialStatistics()
    theirs = Statistics(combiner.statistics([combiner.accumulate([rows])]))
    ours = statistics_of(rows)
    for name in ("spend", "visits", "member"):
        own, other = (s.columns[name].num_stats for s in (ours, theirs))
        for field in ("min", "max", "mean", "std_dev", "num_zeros"):
            assert getattr(own, field) == pytest.approx(getattr(other, field))
        assert ours.quantiles(name) == pytest.approx(theirs.quantiles(name), abs=0.04 * own.max)
        assert sum(b.sample_count for b in own.histograms[0].buckets) == theirs.present(name)
    assert ours.category_counts("plan") == theirs.category_counts("plan")
    schemas = [tfdv.infer_schema(s.proto).feature for s in (ours, theirs)]
    assert {f.name: f for f in schemas[0]} == {f.name: f for f in schemas[1]}
