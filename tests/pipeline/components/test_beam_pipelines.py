import time

import apache_beam as beam

from pipeline.components.beam_pipelines import local_pipeline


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
