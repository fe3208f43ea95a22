import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data.tables.formats.opening import open_table
from pipeline.serving.batch.column_types import TypedColumns, output_schema
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.records.layout import ColumnLayout, Layout

LAYOUT = Layout(columns=[ColumnLayout(name="shop", type="category")])


def typed(*paths):
    files = {(f := open_table(path, ReadOptions())): TypedColumns(f, LAYOUT) for path in paths}
    schema = output_schema(list(files.values()), LAYOUT)
    parts = [own.cast(batch, schema) for file, own in files.items() for batch in file.batches()]
    return pa.concat_tables(map(pa.table, parts))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "-3"], [1, None, -3]),
        (["1", "2.50", "NA"], [1.0, 2.5, None]),
        (["1.234,5", "7"], [1234.5, 7.0]),
        (["TRUE", "false"], [True, False]),
        (["25/04/2024", "03/04/2024"], [dt.date(2024, 4, 25), dt.date(2024, 4, 3)]),
        (["9999-12-31"], [dt.date(9999, 12, 31)]),
        (["2024-04-03 01:02:03.000004"], [dt.datetime(2024, 4, 3, 1, 2, 3, 4)]),
        (["2024-04-03T02:00:00+02:00"], [dt.datetime(2024, 4, 3, tzinfo=dt.UTC)]),
        (["02134", "10001"], None),
        (["038.9", "250.1"], None),
        (["1.1", "1.10"], None),
        (["+4930123", "+4940123"], None),
        (["12345678901234567890", "1"], None),
        (["0.12345678901234567890123", "1"], None),
        (["$12", "$13"], None),
        (["03/04/2024", "05/06/2024"], None),
        (["1,234", "5,678"], None),
        (["DE", "NA"], None),
    ],
    ids=str,
)
def test_text_gets_a_type_only_if_nothing_is_lost(tmp_path, cells, values):
    (tmp_path / "t.csv").write_text("x;shop\n" + "".join(f"{cell};7\n" for cell in cells))
    found = typed(tmp_path / "t.csv").to_pydict()
    assert [(type(v), v) for v in found["x"]] == [(type(v), v) for v in values or cells]
    assert set(found["shop"]) == {"7"}


def test_the_last_row_counts_for_a_type(tmp_path):
    rows = "1,1,1,2024-01-02\n" * 400_000 + "007,0.5,many,2024-01-02 10:00\n"
    (tmp_path / "t.csv").write_text("a,b,c,d\n" + rows)
    found = typed(tmp_path / "t.csv")
    assert found.schema.types == [pa.string(), pa.float64(), pa.string(), pa.timestamp("ms")]
    assert found.to_pandas().iloc[-1].tolist() == ["007", 0.5, "many", dt.datetime(2024, 1, 2, 10)]


def test_typed_input_stays_as_it_is_and_files_may_differ(tmp_path):
    table = pa.table(
        {
            "small": pa.array([1], pa.int8()),
            "digits": ["12"],
            "price": [Decimal("0.10")],
            "time": pa.array([1], pa.timestamp("ns", "Europe/Berlin")),
            "kind": pa.array(["a"]).dictionary_encode(),
            "tags": [[1, 2]],
        }
    )
    pq.write_table(table, tmp_path / "b.parquet")
    assert typed(tmp_path / "b.parquet").equals(pq.read_table(tmp_path / "b.parquet"))
    (tmp_path / "a.csv").write_text("small,other\n0.5,x\n")
    both = typed(tmp_path / "a.csv", tmp_path / "b.parquet")
    assert both["small"].to_pylist() == [0.5, 1]
    assert both["price"].to_pylist() == [None, Decimal("0.10")]


def test_json_s_strings_are_no_numbers(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": "12", "b": 12, "c": [1], "d": true}\n')
    assert typed(tmp_path / "t.jsonl").to_pylist() == [{"a": "12", "b": 12, "c": "[1]", "d": True}]
