import time

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import userstate, window

from pipeline.components.beam.pipelines import data_pipeline, local_pipeline, user_pipeline
from pipeline.workspace.config.deployment import Beam

DASK = Beam(options={"runner": "DaskRunner", "dask_scheduler_file": "never-read.json"})


class SlowToEncode:
    def __reduce__(self):
        time.sleep(1.2)  # Beam's threads would flush their output once a second.
        return str, ("slow",)


def test_threads_pass_on_an_element_whole_however_long_it_takes_to_encode(tmp_path):
    with local_pipeline(2, "multi_threading") as pipeline:
        _ = (
            pipeline
            | beam.Create(["key"])
            | beam.Map(lambda key: (key, ["quick", SlowToEncode()]))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, values: (tmp_path / key).write_text(repr(list(values))))
        )
    assert (tmp_path / "key").read_text() == "[['quick', 'slow']]"


class RunningCount(beam.DoFn):
    COUNT = beam.DoFn.StateParam(userstate.CombiningValueStateSpec("count", sum))

    def process(self, _pair, count=COUNT):
        count.add(1)
        yield count.read()


def in_windows(pairs):
    return (
        pairs | beam.WindowInto(window.FixedWindows(10)) | beam.CombinePerKey(sum) | beam.Values()
    )


def with_timestamps(pairs):
    return pairs | beam.Map(lambda _, at=beam.DoFn.TimestampParam: int(at))


def with_state(pairs):
    return pairs | beam.ParDo(RunningCount())


def with_a_schema(pairs):
    rows = pairs | beam.Select(key=lambda pair: str(pair[0]), amount=lambda pair: int(pair[1]))
    totals = rows | beam.GroupBy("key").aggregate_field("amount", sum, "total")
    return totals | beam.Map(lambda row: row.total)


def results_of(pipeline, transform, folder):
    """Written to files, because `assert_that` would itself ask for windows and timestamps."""
    with pipeline:
        timed = beam.MapTuple(lambda amount, at: window.TimestampedValue(("a", amount), at))
        pairs = pipeline | beam.Create([(1, 3), (100, 25)]) | timed
        _ = transform(pairs) | "write" >> beam.Map(lambda n: (folder / str(n)).touch())
    return sorted(int(file.name) for file in folder.iterdir())


@pytest.mark.parametrize("settings", [Beam(), DASK], ids=["inline", "dask"])
@pytest.mark.parametrize(
    ("transform", "expected"),
    [(in_windows, [1, 100]), (with_timestamps, [3, 25]), (with_state, [1, 2])],
)
def test_what_the_translation_lacks_is_left_to_beam(settings, transform, expected, tmp_path):
    assert results_of(data_pipeline(settings, pieces=1), transform, tmp_path) == expected


@pytest.mark.parametrize("settings", [Beam(), DASK], ids=["local", "dask"])
def test_a_users_pipeline_is_beams_own(settings, tmp_path):
    pipeline = user_pipeline(settings)
    assert type(pipeline.runner) is FnApiRunner
    assert results_of(pipeline, with_a_schema, tmp_path) == [101]
