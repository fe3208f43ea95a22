"""Work that is kept for each span must give what the stock libraries give on the whole window."""

import apache_beam as beam
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_data_validation as tfdv
import tensorflow_transform as tft

from pipeline.components import statistics_gen, transform
from pipeline.components.beam.pipelines import local_pipeline
from pipeline.data.validation.partial_statistics import OPTIONS, as_lists
from pipeline.data.validation.statistics import Statistics
from tests.support import Project, customers
from trainer_module.data import dataset
from trainer_module.data.dataset import RowGroup

pytestmark = pytest.mark.slow

DATA = {"path": "days/{SPAN}.csv", "window": 3, "label": "churn"}


@pytest.fixture(scope="module")
def large_spans():
    """Only large spans are cached by themselves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transform, "LEAST_CACHED_ROWS", 100)
        patch.setattr(statistics_gen, "_LARGE_ROWS", 1)
        yield


@pytest.fixture(scope="module")
def slid(tmp_path_factory, large_spans):
    """A window that has moved on by one span, and the files that were then read."""
    project, read = Project(tmp_path_factory.mktemp("spans"), data=DATA), set()
    for day in (1, 2, 3, 4):
        table = customers(150, seed=day).replace({"pro": f"pro{day}"})
        project.write(table.assign(spend=table["spend"] + day), f"days/{day}.csv")
        if day == 3:
            project.run(through="Transform")
    load = RowGroup.load
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            RowGroup,
            "load",
            lambda group, columns: read.add(group.path.name) or load(group, columns),
        )
        project.run(through="Transform")
    return project, read


def test_only_the_new_span_is_read(slid):
    assert slid[1] == {"data-00002.parquet"}


def test_merged_statistics_equal_tfdv_s(slid, tmp_path):
    project, _ = slid
    rows = pa.RecordBatch.from_pandas(
        project.examples("train")[["spend", "plan", "visits", "churn"]]
    )
    with local_pipeline() as pipeline:
        found = pipeline | beam.Create([as_lists(rows)]) | tfdv.GenerateStatistics(OPTIONS)
        _ = found | tfdv.WriteStatisticsToBinaryFile(str(tmp_path / "stock.pb"))
    ours = Statistics.read(
        project.output("StatisticsGen", "statistics/Split-train/FeatureStats.pb")
    )
    stock = Statistics.read(tmp_path / "stock.pb")
    assert (ours.rows, ours.category_counts("plan")) == (stock.rows, stock.category_counts("plan"))
    for name in ("mean", "std_dev", "min", "max", "median", "num_zeros"):
        values = [getattr(own.columns["spend"].num_stats, name) for own in (ours, stock)]
        assert values[0] == pytest.approx(values[1])


def test_statistics_of_a_part_that_several_tasks_share(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_BUNDLE_ROWS", 1)
    monkeypatch.setattr(statistics_gen, "_BUNDLES_A_TASK", 2)
    monkeypatch.setattr(statistics_gen, "_LARGE_ROWS", 1000)  # `large_spans` may still hold.
    project = Project(tmp_path, data={**DATA, "window": 5})
    for day in range(5):
        project.write(customers(150, seed=day), f"days/{day}.csv")
    project.run(through="StatisticsGen")
    found = Statistics.read(
        project.output("StatisticsGen", "statistics/Split-train/FeatureStats.pb")
    )
    spend = project.examples("train")["spend"]
    assert found.rows == len(spend)
    assert found.columns["spend"].num_stats.mean == pytest.approx(spend.mean())


def test_the_cached_analysis_equals_one_of_the_whole_window(slid):
    project, _ = slid
    graphs = [tft.TFTransformOutput(str(project.output("Transform", "transform_graph")))]
    project.run("data.path=days/[234].csv", "data.window=", through="Transform")
    graphs.append(tft.TFTransformOutput(str(project.output("Transform", "transform_graph"))))
    assert graphs[0].vocabulary_by_name("tokens") == graphs[1].vocabulary_by_name("tokens")
    assert b"plan=pro1" not in graphs[0].vocabulary_by_name("tokens")
    raw = {name: tf.zeros(9, spec.dtype) for name, spec in graphs[0].raw_feature_spec().items()}
    ours, whole = (
        g.transform_features_layer()({**raw, "spend": tf.linspace(0.0, 6, 9)}) for g in graphs
    )
    assert ours["rank"].numpy() == pytest.approx(whole["rank"].numpy(), abs=0.01)
