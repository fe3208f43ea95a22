"""The server's prediction log, without a server."""

import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.serving.server.log import PredictionLog
from pipeline.workspace.records.prediction_log import (
    ID,
    Logged,
    expired_files,
    logged_files,
    logged_rows,
)
from tests.support import customers


def convert(texts):
    column = pa.array(texts, pa.string())
    return Logged({"x": column}, column, {"prediction": np.ones(len(texts))})


def ids_in(files):
    batches = logged_rows(files, lambda path, cause: pytest.fail(f"{path}: {cause}"))
    return [own for rows in batches for own in rows[ID].to_pylist()]


def test_a_log_that_cannot_be_written_fails_nobody_and_gc_takes_only_logs(tmp_path):
    (tmp_path / "2").write_text("in the way")
    with closing(PredictionLog(tmp_path, ["x"], (lost := []).append)) as log:
        for version in (1, 2):
            log.add(version, 1, convert, "a")
    (written,) = (tmp_path / "1").iterdir()
    assert "input.x" not in pd.read_parquet(written)
    assert (lost, expired_files(tmp_path, 1)) == ([1], [])
    old = written.rename(written.with_name("20200101T000000-0123456789ab.parquet"))
    customers(1).to_parquet(old.with_name("20200101T000000-ba9876543210.parquet"))
    assert expired_files(tmp_path, 1) == [old]


def test_a_call_that_cannot_be_converted_is_lost_alone(tmp_path):
    with closing(PredictionLog(tmp_path, [], (lost := []).append)) as log:
        for call in ("a", "b", 3, "d", "e"):
            log.add(1, 1, convert, call)
    assert (lost, ids_in(logged_files(tmp_path)[1])) == ([1], ["a", "b", "d", "e"])


def test_a_row_is_written_at_most_twice_and_read_once(tmp_path, monkeypatch):
    written, write = [], pq.ParquetWriter.write_table

    def counting(writer, rows):
        written.extend(rows[ID].to_pylist())
        write(writer, rows)

    monkeypatch.setattr(pq.ParquetWriter, "write_table", counting)
    with closing(PredictionLog(tmp_path, [], pytest.fail)) as log:
        for text in "abcde":
            log.add(1, 1, convert, text)
            log.flush()
        segments = {path: path.read_bytes() for path in logged_files(tmp_path)[1]}
        assert ids_in(list(segments)) == list("abcde")
    assert sorted(written) == sorted("abcde" * 2)
    assert len(logged_files(tmp_path)[1]) == 1
    assert ids_in(list(segments)) == list("abcde")  # A reader listed them before the merge.
    for path, content in segments.items():  # A server was killed before it had removed them.
        path.write_bytes(content)
    assert ids_in(logged_files(tmp_path)[1]) == list("abcde")


def test_long_rows_are_written_and_read_a_few_at_a_time(tmp_path):
    with closing(PredictionLog(tmp_path, [], pytest.fail)) as log:
        for number in range(400):
            log.add(1, 1, convert, f"{number:100000}", size=100_000)
    files = logged_files(tmp_path)[1]
    assert max(len(pd.read_parquet(file)) for file in files) < 100
    sizes = [len(rows) for rows in logged_rows(files, pytest.fail)]
    assert (sum(sizes), max(sizes) < 300) == (400, True)


def test_what_waits_for_a_stalled_disk_is_bounded_in_bytes(tmp_path):
    disk = threading.Event()

    def stalled(texts):
        disk.wait()
        return convert(texts)

    with closing(PredictionLog(tmp_path, [], (lost := []).append)) as log:
        for text in "abcde":
            log.add(1, 1, stalled, text, size=64 * 2**20)
        disk.set()
    assert (lost, ids_in(logged_files(tmp_path)[1])) == ([1, 1], list("abc"))


def test_a_flipped_bit_is_found(tmp_path):
    with closing(PredictionLog(tmp_path, [], pytest.fail)) as log:
        log.add(1, 1, convert, "some id")
    (file,) = logged_files(tmp_path)[1]
    file.write_bytes(file.read_bytes().replace(b"some id", b"some ie", 1))
    assert list(logged_rows([file], (damaged := {}).setdefault)) == []
    assert list(damaged) == [file]
