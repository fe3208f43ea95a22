"""Which prediction a label belongs to."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from headrace_common.errors import DataError
from pipeline.data.row_ids import row_ids
from pipeline.data.tables.formats.opening import open_table
from pipeline.evaluation.monitoring.join import Join
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.retries import without_retries
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.monitor import Monitor
from pipeline.workspace.records.layout import ColumnLayout, Layout, TagSpelling
from pipeline.workspace.records.prediction_log import ID, Logged
from trainer_module.data.dataset import Label, as_batch

LAYOUT = Layout(columns=[ColumnLayout(name="y", type="number", role="label")])


def logged(second, ids, x=0.1, output=0.5, version=1):
    count = len(ids)
    rows = Logged(
        {"x": pa.array(np.resize(x, count))},
        pa.array([own if own is None else str(own) for own in ids], pa.string()),
        {"prediction": np.full(count, output)},
    )
    return as_batch(rows.table(version, np.full(count, second), ()))


@pytest.fixture
def joined(tmp_path):
    """The ids 0 to 99 are their own labels."""
    (path := tmp_path / "labels.csv").write_text(
        "id,y\n" + "".join(f"{n},{n}\n" for n in range(100))
    )

    def joined(*log, **settings):
        labels = Labels([open_table(path, ReadOptions())], ["id"], LAYOUT, Label(name="y"))
        join = Join(labels, log, ["x"], Monitor(id="id", **settings))
        return [join.labels_for(rows).to_pylist() for rows in log], join.notes()

    return joined


@pytest.mark.parametrize(
    "again", [{}, {"output": 0.50001}, {"x": np.float32(0.1)}, {"version": 2, "output": 0.9}]
)
def test_a_label_goes_to_the_first_prediction_for_its_row(joined, again):
    found = joined(logged(2, [7, 8, 8], **again), logged(1, ["7.0", 200]))
    assert found == ([[None, 8, None], [7, None]], [])


@pytest.mark.parametrize("again", [{"x": 2.0}, {"output": 0.6}, {"x": 2.0, "version": 2}])
def test_an_id_with_different_predictions_needs_a_setting(joined, again):
    log = logged(1, [7, 8]), logged(2, [7, 7], **again)
    with pytest.raises(DataError, match=r'(?s)such as "7".*monitor\.id.*monitor\.rescored'):
        joined(*log)
    assert joined(*log, rescored="first")[0] == [[7, 8], [None, None]]
    assert joined(*log, rescored="last")[0] == [[None, 8], [None, 7]]


def test_a_few_ambiguous_labels_are_left_out(joined):
    (first, second), (note,) = joined(logged(1, range(100)), logged(2, [0], x=2.0))
    assert (first, second) == ([None, *range(1, 100)], [None])
    assert note.startswith("1 label of 100")


def test_only_equal_rows_with_equal_ids_are_retries():
    rows = logged(1, [1, 1, 2, 1, 1, None, None], x=[1.0, 2, 1, 1, 2, 1, 1])
    assert without_retries(rows, ["x"])[ID].to_pylist() == ["1", "1", "2", None, None]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (731000000000000001, "731000000000000001"),
        (Decimal("731000000000000001.00"), "731000000000000001"),
        (" 731000000000000001.0", "731000000000000001"),
        ("007", "007"),
        (17.0, "17"),
        ("2024-07-01T00:00:00Z", "2024-07-01"),
        (np.datetime64("2024-07-01T10:00", "ms"), "2024-07-01 10:00:00"),
        ("2024-07-01T10:00:00", "2024-07-01 10:00:00"),
        (7.31e17, None),
        (np.float32(2**25), None),
        ("7.31E+17", None),
        ("", None),
    ],
)
def test_an_id_has_one_spelling(cell, text):
    assert row_ids({"id": pa.array([cell])}).to_pylist() == [text]


def test_the_parts_of_an_id_do_not_run_together():
    a, b = pa.array(["x|y", "x", "x\\", "x"]), pa.array(["z", "y|z", "y|z", None])
    ids = row_ids({"a": a, "b": b})
    assert (len(ids.drop_null().unique()), ids[3].as_py()) == (3, None)
    assert ids == row_ids({"b": b, "a": a})


def labels_of(folder, values, classes):
    """For a team's own model, whose label is read as it is written."""
    rows = "".join(f"{number},{value}\n" for number, value in enumerate(values))
    (path := folder / "labels.csv").write_text(f"id,y\n{rows}")
    layout = Layout(columns=[ColumnLayout(name="y", type="category", role="label", dtype="string")])
    label = Label(name="y", class_counts=dict.fromkeys(classes, 1))
    labels = Labels([open_table(path, ReadOptions())], ["id"], layout, label)
    places = labels.find(pa.array(map(str, range(len(values)))))[1]
    return labels.values.take(places).to_pylist(), labels.unreadable


@pytest.mark.parametrize("written", [["1", "0"], ["yes", "no"], ["Y", "N"], ["TRUE", " No"]])
def test_labels_are_spelled_as_the_classes_are(tmp_path, written):
    assert labels_of(tmp_path, [*written, "pending"], ["No", "Yes"]) == (["Yes", "No"], 1)


def test_a_new_class_counts_and_labels_of_no_class_are_refused(tmp_path):
    assert labels_of(tmp_path, ["A", "d"], ["a", "b", "c"]) == (["a", "d"], 0)
    with pytest.raises(DataError, match='such as "gone", but the model\'s classes are "left"'):
        labels_of(tmp_path, ["gone", "stayed"] * 100, ["left", "stayed"])


def read_labels(folder, columns, label, *texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.csv").write_text(text)
    files = [open_table(folder / f"{n}.csv", ReadOptions()) for n in range(len(texts))]
    labels = Labels(files, ["id"], Layout(columns=columns), label)
    return labels.values.take(labels.find(pa.array(list("12345")))[1]).to_pylist(), labels


def test_each_of_several_labels_arrives_by_itself(tmp_path):
    columns = [
        ColumnLayout(name="days", type="number", role="label"),
        ColumnLayout(name="late", type="category", role="label"),
    ]
    label = Label.of_several(
        [Label(name="days"), Label(name="late", class_counts={"No": 1, "Yes": 1})]
    )
    first, later = "id,days,late\n1,3,\n2,soon,1\n3,5,pending\n4,,\n", "id,late\n1,no\n2,N\n"
    values, labels = read_labels(tmp_path, columns, label, first, later)
    assert [tuple(own.values()) for own in values] == [(3, "No"), (None, "No"), (5, None)]
    assert (labels.repeated, labels.unreadable) == (1, 2)
    (note,) = read_labels(tmp_path, columns, label, "id,days,Late?\n1,3,no\n")[1].notes
    assert '"Late?" a misspelling' in note
    with pytest.raises(DataError, match='has no column "days"'):
        read_labels(tmp_path, columns, label, "id,other\n1,2\n")


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        (["card|fee", "Fee|fee", "new|card", ""], [[]]),
        (["card; fee", "fee", "new;card", ""], [[]]),
        (["card fee", "fee", "new card", ""], [[]]),
        (["['card', 'fee']", "['FEE']", "['new', 'card']", "[]", ""], [[]]),
        (["{card,fee}", "{fee}", "{new,card}", ""], []),
    ],
)
def test_tags_are_read_in_any_spelling_and_new_ones_are_named(tmp_path, cells, last):
    column = ColumnLayout(
        name="y", type="categories", role="label", tags=TagSpelling(separators="|")
    )
    label = Label(name="y", has_tags=True, class_counts={"card": 1, "fee": 1})
    text = "id,y\n" + "".join(f'{number},"{cell}"\n' for number, cell in enumerate(cells, 1))
    values, labels = read_labels(tmp_path, [column], label, text)
    assert values == [["card", "fee"], ["fee"], ["new", "card"], *last]
    assert '1 tag that the model does not know, such as "new"' in labels.notes[0]
