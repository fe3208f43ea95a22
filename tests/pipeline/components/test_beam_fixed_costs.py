import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, TypeOptions
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import core

from pipeline.components.beam.fixed_costs import SAMPLING_PERIOD_MS
from pipeline.components.beam.pipelines import local_pipeline


class Timed(beam.DoFn):
    def process(self, path, at=beam.DoFn.TimestampParam):
        path.write_text(str(statesampler.get_current_tracker().sampling_period_ms))


def test_a_pipeline_neither_imports_ipython_nor_waits_long_for_its_timer(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    with local_pipeline() as pipeline:
        _ = pipeline | beam.Create([tmp_path / "period"], reshuffle=False) | beam.ParDo(Timed())
    assert (tmp_path / "period").read_text() == str(SAMPLING_PERIOD_MS)
    assert "IPython" not in sys.modules


def test_a_method_s_arguments_are_right_whatever_an_earlier_caller_did_with_them():
    for _ in range(2):
        arguments, defaults = core.get_function_arguments(Timed(), "process")
        assert (arguments, defaults) == (["path", "at"], [beam.DoFn.TimestampParam])
        arguments.clear()


def test_a_kept_view_of_the_options_sees_later_changes():
    options = local_pipeline().options
    view = options.view_as(DirectOptions)
    options.view_as(TypeOptions).view_as(DirectOptions).direct_num_workers = 3
    assert options.view_as(DirectOptions) is view
    assert view.direct_num_workers == 3
