"""The prediction log on an object store."""

from contextlib import closing

import pytest

from pipeline.serving.server.log import PredictionLog
from pipeline.workspace.records.prediction_log import logged_files
from pipeline.workspace.storage import objects
from tests.pipeline.serving.server.test_log import convert, ids_in


def test_segments_may_be_merged_while_another_machine_fetches_them(bucket, monkeypatch):
    download = objects.download

    def after_a_merge(file, target):
        log.flush(merge_after_seconds=0)
        download(file, target)

    with closing(PredictionLog(bucket.on("server", "predictions"), [], pytest.fail)) as log:
        for text in "abc":
            log.add(1, 1, convert, text)
            log.flush()
        monkeypatch.setattr(objects, "download", after_a_merge)
        assert ids_in(logged_files(bucket.on("monitor", "predictions"))[1]) == list("abc")
    assert len(bucket.keys("predictions")) == 1
