"""A table that is read for a TFX module has the values that TFX's own ExampleGen would give."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from pipeline.data.tables.values.cells import present
from tests.support import Project
from trainer_module.data.dataset import Column
from trainer_module.data.written_values import as_lists

ROWS = 60


def project_for(folder, table=None, **data):
    (folder / "module.py").write_text("def run_fn(fn_args): ...")
    data = {"path": "data.csv", "label": "y", "split": {"by": []}, **data}
    return Project(folder, table, data=data, task={"type": "tfx", "module_file": "module.py"})


def table_with(cells, label=("0", "1", "1")):
    noise = np.random.default_rng(0).normal(size=ROWS).round(3)
    return pd.DataFrame({"x": np.resize(cells, ROWS), "noise": noise, "y": np.resize(label, ROWS)})


def given(project, name):
    found = project.check().survey
    column = found.layout.by_name[name]
    return as_lists(found.sample[name], column, column.dtype).to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["02134", " 7"], [[2134], [7]]),
        (["17031081500", ""], [[17031081500], None]),
        (["1234567890123456789", "5"], [[1234567890123456789], [5]]),
        (["1.0", "2.5"], [[1.0], [2.5]]),
        (["1", "NA"], [[b"1"], [b"NA"]]),
        ([" Private", "?"], [[b" Private"], [b"?"]]),
        (["True", "False"], [[b"True"], [b"False"]]),
        (["240", "240.0", "x"], [[b"240"], [b"240.0"], [b"x"]]),
        (["2021-03-04", "2021-12-31"], [[b"2021-03-04"], [b"2021-12-31"]]),
        (["1/2/2021", "3/4/2021"], [[b"1/2/2021"], [b"3/4/2021"]]),
        (["$12", "$7"], [[b"$12"], [b"$7"]]),
    ],
)
def test_cells_keep_the_type_and_spelling_of_stock_tfx(tmp_path, cells, expected):
    found = given(project_for(tmp_path, table_with(cells)), "x")[: len(cells)]
    assert repr(found) == repr(expected)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (["0", "1"], [[0], [1]]),
        (["0.0", "1.0"], [[0.0], [1.0]]),
        (["Yes", "No"], [[b"Yes"], [b"No"]]),
        ([" >50K", " <=50K"], [[b" >50K"], [b" <=50K"]]),
    ],
)
def test_the_label_keeps_its_type_and_still_has_classes(tmp_path, label, expected):
    project = project_for(tmp_path, table_with(["a", "b", "c"], label))
    assert repr(given(project, "y")[:2]) == repr(expected)
    assert len(project.check().survey.classes) == 2


def test_an_identifier_is_a_feature_that_no_check_or_row_key_uses(tmp_path):
    found = project_for(tmp_path, table_with([f"u{n}" for n in range(ROWS)])).check().survey
    assert "x" in [column.name for column in found.dataset().features()]
    assert "x" not in [column.name for column in found.dataset().validated_columns]
    assert found.layout.key_columns == ["noise"]


def test_the_time_of_a_split_is_written_again_as_it_was(tmp_path):
    days = [f"{month}/{day}/2021" for month in (1, 11) for day in range(1, 31)]
    project = project_for(tmp_path, table_with(days), split={"time": "x"})
    assert project.check().survey.layout.by_name["x"].type == "datetime"
    assert given(project, "x") == [[day.encode()] for day in days]


def test_parquet_keeps_its_own_types_and_its_lists(tmp_path):
    table = pa.Table.from_pandas(table_with(["007", "8"], [0, 1, 1]))
    table = table.append_column("pixels", pa.array([[n, 0.5] for n in range(ROWS)]))
    parquet.write_table(table, tmp_path / "data.parquet")
    project = project_for(tmp_path, path="data.parquet")
    assert given(project, "x")[:2] == [[b"007"], [b"8"]]
    assert given(project, "pixels")[:2] == [[0.0, 0.5], [1.0, 0.5]]


def test_a_value_that_does_not_fit_the_schema_names_its_column(tmp_path):
    found = project_for(tmp_path, table_with(["1.5", "2"])).check().survey
    with pytest.raises(ValueError, match='the column "x" must hold int64 values'):
        as_lists(found.sample["x"], found.layout.by_name["x"], "int64")


def test_a_slice_of_texts_keeps_its_values():
    texts = pa.array(["first", "second", "", "NA", "last"])[1:]
    column = Column(name="x", type="category", dtype="string")
    assert as_lists(texts, column, "string").to_pylist() == [[b"second"], None, [b"NA"], [b"last"]]
    assert present(texts, ["NA"]).to_pylist() == ["second", "", None, "last"]
