"""Times of day, durations, units and infinite times, in outputs, requests and the log."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.batch.writers import writer_for
from pipeline.serving.server.log import PredictionLog
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.requests import BadRequestError, Request
from pipeline.serving.server.rows import Converter, from_canonical
from pipeline.serving.server.servable import Observers, Piece, Servable
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.records.prediction_log import inputs_in, logged_files, logged_rows
from tests.support import TINY_TREES, Project

INFINITY = 2**63 - 1


@pytest.mark.parametrize(
    ("kind", "counts", "texts"),
    [
        (pa.duration("us"), [90 * 10**6, -250_000], ["0:01:30", "-0:00:00.250000"]),
        (pa.duration("s"), [0, 129_601], ["0:00:00", "36:00:01"]),
        (pa.time32("s"), [3_600, 86_400], ["01:00:00", "24:00:00"]),
        (pa.timestamp("us"), [INFINITY, -INFINITY], ["infinity", "-infinity"]),
        (pa.timestamp("us", "Europe/Berlin"), [INFINITY], ["infinity"]),
        (pa.timestamp("s", "Europe/Berlin"), [253_402_300_799], ["9999-12-31T23:59:59Z"]),
        (pa.date32(), [2**31 - 1, 0, 2_932_897], ["infinity", "1970-01-01", "10000-01-01"]),
    ],
    ids=str,
)
def test_text_outputs_keep_the_meaning_of_a_time(tmp_path, kind, counts, texts):
    for path in (tmp_path / "out.csv", tmp_path / "out.jsonl"):
        with writer_for(path, {})(path) as write:
            write(pa.record_batch({"x": pa.array([0, *counts, None], kind)[1:]}))
    assert (tmp_path / "out.csv").read_text().splitlines() == ["x", *texts, ""]
    assert [json.loads(line)["x"] for line in path.read_text().splitlines()] == [*texts, None]


@pytest.mark.parametrize(
    ("column", "good", "bad", "reason"),
    [
        ({"zone": "several"}, "2024-03-01T10:00Z", "2024-03-01T10:00", "has no offset"),
        ({"zone": "unstated"}, "2024-03-01T10:00", b"2024-03-01T10:00+02:00", "has an offset"),
        ({"type": "number", "suffix": "kg"}, 12, "12 lb", "is not a number of kg"),
        ({"type": "number", "clock": "h:mm"}, "9:30", "noon", "is not a time of day"),
    ],
)
def test_the_server_says_why_it_refuses_a_value(column, good, bad, reason):
    layout = Layout(columns=[ColumnLayout(**{"name": "x", "type": "datetime"} | column)])
    text = bad.decode() if isinstance(bad, bytes) else bad
    with pytest.raises(BadRequestError) as refusal:
        Converter(layout, KnownCategories(layout, {})).converted({"x": [good, bad, bad]}, 0)
    assert str(refusal.value).startswith(f'Row 1: "x": "{text}" {reason}')


def test_a_time_that_its_offset_carries_into_the_year_10000_is_logged():
    layout = Layout(columns=[column := ColumnLayout(name="x", type="datetime")])
    given = {"x": ["9999-12-31T23:59:59-05:00", None, "1970-01-01T01:00:01+01:00"]}
    cells = Converter(layout, KnownCategories(layout, {})).converted(given, 0)["x"]
    logged = from_canonical(cells, column).cast(pa.int64())
    assert logged.to_pylist() == [253_402_318_799_000, None, 1_000]


def test_predict_and_the_server_log_the_same_values(tmp_path):
    random = np.random.default_rng(0)
    hours, minutes, kilos = (random.integers(1, high, 500) for high in (24, 60, 90))
    table = pd.DataFrame(
        {
            "start": [f"{hour:02}:30" for hour in hours],
            "took": [f"0:{minute:02}:00" for minute in minutes],
            "weight": [f"{kilo} kg" for kilo in kilos],
            "until": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(9, size=500), "D"),
            "churn": hours / 24 + minutes / 60 + kilos / 90 + random.normal(0, 0.2, 500) > 1.5,
        }
    )
    project = Project(tmp_path, table, task=TINY_TREES, monitor={"id": "id"})
    assert project.run().verdict == "pushed"
    loaded, texts = load(project.path), ["09:30", "0:20:00", "12 kg", "infinity"]
    row = {"id": "a", **dict(zip(table, texts, strict=False))}

    project.write(pd.DataFrame([row]), "new.csv")
    predict(loaded, str(tmp_path / "new.csv"), str(tmp_path / "out.parquet"), accept_data=True)
    assert pq.read_table(tmp_path / "out.parquet").select(list(row)).to_pylist() == [row]

    typed = {name: [value] for name, value in row.items()} | {
        "start": pa.array([34_200], pa.time32("s")),
        "took": pa.array([1_200_000], pa.duration("ms")),
        "until": pa.array([INFINITY], pa.timestamp("us")),
    }
    pq.write_table(pa.table(typed), tmp_path / "new.parquet")
    predict(loaded, str(tmp_path / "new.parquet"), str(tmp_path / "out.csv"), accept_data=True)
    predict(loaded, str(tmp_path / "out.csv"), str(tmp_path / "out.jsonl"), accept_data=True)

    with closing(PredictionLog(project.root.predictions, (), pytest.fail)) as log:
        observers = Observers(Metrics(), log, ["id"])
        with closing(Servable(project.registry.live(), observers, accept_data=True)) as servable:
            servable.answer([Piece(Request("serving_default", 1, [row]), 0, 1)])

    (rows,) = logged_rows(logged_files(project.root.predictions)[1], pytest.fail)
    expected = {"start": 34_200, "took": 1_200, "weight": 12, "until": None}
    assert pa.table(inputs_in(rows)).to_pylist() == [expected] * 4
    project.write(pd.DataFrame({"id": ["a"], "churn": [True]}), "labels.csv")
    found = monitor(loaded, str(tmp_path / "labels.csv"), False)
    assert (found.predictions, found.labelled) == (4, 1)
