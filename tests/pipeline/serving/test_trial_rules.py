"""Who answers a row in a trial, and when a canary is withdrawn."""

import os
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from headrace_common.durations import moment_of
from pipeline.data.row_ids import row_ids
from pipeline.registry.staging import Staged
from pipeline.registry.turns import default_length
from pipeline.serving.batch.media_extras import box_filter
from pipeline.serving.batch.scoring import Scores
from pipeline.serving.server.trials.calls import ids_in
from pipeline.serving.server.trials.lanes import MOST_WAITING_BYTES, Lane, Task
from pipeline.serving.server.trials.limits import CanaryLimits
from pipeline.serving.side_process import CallError, ProcessLostError, SideProcess
from pipeline.serving.trial import (
    Trial,
    entity_of,
    has_new_nan,
    label_difference,
    mixed,
    output_difference,
)
from pipeline.workspace.config.data import Split
from pipeline.workspace.records.time_step import step_in_days
from trainer_module.data.dataset import Label


def test_each_trial_takes_its_own_share_of_the_ids():
    ids = list(map(str, range(20_000)))
    first, second = (Trial(run, 0.1, 1, None, None, None) for run in "ab")
    assert first.chooses(ids).mean() == pytest.approx(0.1, abs=0.01)
    assert (first.chooses(ids) & second.chooses(ids)).mean() == pytest.approx(0.01, abs=0.005)
    assert not Trial("a", 0.999, 1, None, None, None).chooses([None]).any()


@pytest.mark.parametrize("value", [17, -3, 17.0, "17.0", " a ", "A-b_1", "a|b", "", None, "1e+17"])
def test_a_request_and_a_file_give_a_row_the_same_id(value):
    for given in ({"id": [value]}, {"z": [value], "a": [5]}):
        assert ids_in(given) == row_ids({n: pa.array(v) for n, v in given.items()}).to_pylist()


@pytest.mark.parametrize(
    ("columns", "split", "entity"),
    [
        (["customer", "month"], {"time": "month"}, ["customer"]),
        (["shop", "item", "month"], {"time": "month"}, ["shop", "item"]),
        (["customer", "order"], {"by": ["customer"]}, ["customer"]),
        (["customer", "order"], {"by": ["customer", "shop"]}, ["customer", "order"]),
        (["month"], {"time": "month"}, ["month"]),
    ],
)
def test_a_canary_is_assigned_by_the_entity(columns, split, entity):
    assert entity_of(columns, Split(**split), None) == entity


@pytest.mark.parametrize(
    ("dates", "kind", "setting", "end"),
    [
        ("01-01 01-02 01-03", "datetime", None, "03-02"),
        ("01-01 01-08 03-01", "datetime", None, "03-02"),
        ("01-01 01-15 01-29", "datetime", None, "03-14"),
        ("01-01 02-01 03-01", "datetime", None, "04-30"),
        ("01-01 04-01 07-01", "datetime", None, "10-31"),
        ("01-01 02-01 03-01", "number", None, "03-02"),
        ("01-01 02-01 03-01", "datetime", "1w", "02-07"),
    ],
)
def test_a_trial_lasts_three_of_the_datas_steps_and_at_least_30_days(dates, kind, setting, end):
    times = ([moment_of(f"2026-{date}")] * 2 for date in dates.split())
    periods = dict(zip(("train", "eval", "test"), times, strict=True))
    layout = SimpleNamespace(split=Split(time="t"), by_name={"t": SimpleNamespace(type=kind)})
    step = step_in_days(layout, SimpleNamespace(details={"periods": periods}))
    terms = SimpleNamespace(default_days=default_length(step))
    staged = Staged(terms, None, None, datetime(2027, 1, 31, tzinfo=UTC))
    assert f"{staged.deadline(setting):%Y-%m-%d}" == f"2027-{end}"


def test_only_outputs_of_one_form_share_a_response():
    two, three = (Label(name="y", class_counts=dict.fromkeys(own, 1)) for own in ("ab", "abc"))
    assert not label_difference(two, Label(name="y", class_counts={"a": 5, "b": 9}))
    assert "other classes" in label_difference(two, three)
    assert "another label" in label_difference(two, Label(name="y"))
    live, theirs = {"prediction": np.zeros(2, np.float32)}, {"prediction": np.ones(2)}
    assert not output_difference(live, theirs)
    assert output_difference(live, theirs | {"prediction_low": np.ones(2)})
    assert output_difference(*[{"embedding": np.ones((2, 4))}] * 2)
    both = mixed(live, theirs, np.array([False, True]))["prediction"]
    assert (both.tolist(), both.dtype) == ([0, 1], np.float32)


def test_nan_counts_against_the_candidate_only_where_the_live_model_has_none():
    sound, first, second = ({"p": np.array(own)} for own in ([1.0, 1], [np.nan, 1], [1, np.inf]))
    assert has_new_nan(sound, first)
    assert has_new_nan(first, second)
    assert not has_new_nan(first, first)


def test_each_image_is_held_to_the_threshold_of_the_detector_that_answered(monkeypatch):
    monkeypatch.setattr("pipeline.serving.batch.media_extras._threshold_of", lambda m: m.least)
    kind = SimpleNamespace(prediction_form="boxes")
    live, canary = (SimpleNamespace(least=own, source_type=kind) for own in (0.6, 0.3))
    boxes = {"prediction": np.full((2, 1), b"cat", object), "scores": np.full((2, 1), 0.5)}
    kept = box_filter(SimpleNamespace(model=live, canary=canary), None)
    found = kept(Scores(boxes, boxes, np.array([False, True]), {}))
    assert found["prediction"].tolist() == [[b""], [b"cat"]]


@pytest.mark.parametrize(
    ("seconds", "live_seconds", "withdrawn_at"),
    [
        ([0.2] * 20, 0.003, 8),
        ([2] * 20, 0.003, 3),
        ([0.04] * 20, 0.001, None),
        ([0.8] * 20, 0.2, None),
        ([3, *[0.3] * 4, *[0.004] * 5] * 5, 0.003, None),
    ],
)
def test_only_a_lasting_delay_withdraws_a_canary(seconds, live_seconds, withdrawn_at):
    limits = CanaryLimits()
    found = (call for call, own in enumerate(seconds, 1) if limits.timed(own, live_seconds))
    assert next(found, None) == withdrawn_at


def test_only_frequent_refusals_withdraw_a_canary():
    limits = CanaryLimits()
    assert not any(limits.screened(n % 50 == 0) for n in range(1000))
    assert any(limits.screened(n % 10 == 0) for n in range(50))


def test_rows_for_a_hanging_candidate_take_bounded_memory():
    scored, goes_on = [], threading.Event()
    lane = Lane(lambda tasks: (goes_on.wait(), scored.extend(tasks)), 100, 0)
    taken = [lane.put(Task(b"", 1, MOST_WAITING_BYTES // 4, {}, 0, print)) for _ in range(6)]
    assert taken == [True] * 4 + [False] * 2
    goes_on.set()
    lane.end(60)
    assert len(scored) == 4


def test_a_side_process_outlives_an_error_and_reports_its_own_end():
    process = SideProcess(eval, "eval")
    process.wait_until_loaded()
    with pytest.raises(CallError, match="division by zero"):
        process.call("1 / 0", 60)
    assert process.call("__import__('os').getppid()", 60) == os.getpid()
    with pytest.raises(ProcessLostError, match="ended with the code 3"):
        process.call("__import__('os')._exit(3)", 60)
    process.close()
    with pytest.raises(CallError, match="no such model"):
        (process := SideProcess(exec, "raise OSError('no such model')")).wait_until_loaded()
    process.close()
