import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_common.errors import DataError, SettingError
from pipeline.data.tables.formats import limits, streams
from pipeline.data.tables.formats.opening import open_input
from pipeline.data.tables.formats.partitions import tables_at_argument
from pipeline.data.tables.inspection import Inspection
from pipeline.workspace.config.data import Data

CLEAN = "name,size\nJosé,1.5\nZoë €,0\n"
CLEAN_ROWS = {"name": ["José", "Zoë €"], "size": [1.5, 0]}


def inspect(path, **options):
    data = Data(path=str(path), label="", **options)
    return Inspection(
        [open_input(file, data.read_options) for file in tables_at_argument(str(path))], data
    )


def columns_of(path, **options):
    return pa.Table.from_batches(list(inspect(path, **options).batches())).to_pydict()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return columns_of(tmp_path / name, **options)

    return read


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", text)
    return buffer.getvalue()


SAME_AS_CLEAN = {
    "semicolons": "name;size\nJosé;1,5\nZoë €;0\n",
    "tabs": "name\tsize\nJosé\t1,5\nZoë €\t0\n",
    "pipes": "name|size\nJosé|1,5\nZoë €|0",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Sales report\n\n" + CLEAN,
    "title with a comma": "Sales, as of May, 2024\n" + CLEAN,
    "padded title": "Sales report,\n,\n" + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "empty rows": "\nname,size\n\nJosé,1.5\n,\n  \nZoë €,0\n\n\n",
    "spaces and quotes": ' name , "size"\n "José", 1.5\n"Zoë €" ,0\n',
    "trailing separators": "name,size,\nJosé,1.5,\nZoë €,0,\n",
    "trailing separators below": "name,size\nJosé,1.5,\nZoë €,0,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
    "json lines": gzip.compress(
        '{"name": "José", "size": 1.5}\n\n{"size": 0, "name": "Zoë €"}'.encode()
    ),
    "mixed json lines": '{"name": "José", "size": "1.5"}\n{"name": "Zoë €", "size": 0}\n',
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_an_ordinary_file_reads_as_the_clean_one(read, form):
    assert read(SAME_AS_CLEAN[form]) == CLEAN_ROWS


def test_names_come_from_the_config_where_there_is_no_header(read):
    for text in ("José,1.5\nZoë €,0\n", "A note\nJosé,1.5\nZoë €,0\n", CLEAN):
        assert read(text, columns=["name", "size"]) == CLEAN_ROWS
    assert read("1,5;2,5\n3,5;4,5\n", columns=["a", "b"]) == {"a": [1.5, 3.5], "b": [2.5, 4.5]}
    with pytest.raises(SettingError, match="data.columns: t.csv seems to have no header"):
        read("José,1.5\nZoë €,0\n")
    assert list(read("country,2019,2020\nDE,1,2\nFR,3,4\n")) == ["country", "2019", "2020"]


def test_the_smallest_cases(read):
    assert read("a;b\n1,5;2\n") == {"a": [1.5], "b": [2]}
    assert read('"a,x", b\n1,2\n') == {"a,x": [1], "b": [2]}
    assert read("x\n1.5\n?\nNA\nnan\n2.5\n") == {"x": [1.5, None, None, None, 2.5]}
    assert read("x\n1,5\n2,5\n3\n") == {"x": [1.5, 2.5, 3]}


def test_awkward_cells_stay_intact(read):
    long = "x" * 200_000
    cells = read(f'a,b\n5" nail,1\n"two\nlines",2\n{long},3\n"Hi" she said,4\n"a ""b""",5\n')["a"]
    assert cells == ['5" nail', "two\nlines", long, '"Hi" she said', 'a "b"']
    messages = ['"Hello', 'you said "no"', 'the end"', '"all of it"']
    assert (
        read("k\ttext\n" + "".join(f"{i}\t{m}\n" for i, m in enumerate(messages)))["text"]
        == messages
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["DE", "NA", "FR", ""], ["DE", "NA", "FR", None]),
        (["02134", "10001"], ["02134", "10001"]),
        (["2024_01", "2024_02"], ["2024_01", "2024_02"]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["1,234.5", "12", "-1,000,000"], [1234.5, 12, -1e6]),
        (["1.234,5", "7"], [1234.5, 7]),
        (["1 234,5", "−2", "(3)", "1e3"], [1234.5, -2, -3, 1000]),
        (["TRUE", "true", "yes", "No", "NA"], [True, True, True, False, None]),
        (["$12", "-$1,200.50", "$ 3"], [12, -1200.5, 3]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["03/04/2024", "25/04/2024"], [dt.datetime(2024, 4, 3), dt.datetime(2024, 4, 25)]),
        (
            ["3/4/24 1:05 PM", "4/25/24 12:00 AM"],
            [dt.datetime(2024, 3, 4, 13, 5), dt.datetime(2024, 4, 25)],
        ),
        (
            ["03.04.2024", "5 Apr 2024", "April 6, 2024"],
            [dt.datetime(2024, 4, day) for day in (3, 5, 6)],
        ),
        (
            ["2024-04-03T01:30:00+02:00", "2024-04-03T00:00:00.5Z"],
            [dt.datetime(2024, 4, 2, 23, 30), dt.datetime(2024, 4, 3, 0, 0, 0, 500_000)],
        ),
    ],
    ids=str,
)
def test_values_are_read_as_people_mean_them(read, cells, values):
    assert read("x,n\n" + "".join(f'"{cell}",1\n' for cell in cells))["x"] == values


def test_na_is_missing_among_words_where_the_numbers_use_it_too(read):
    found = read("sex,region,mass\nmale,DE,NA\nNA,NA,1\nfemale,FR,2\n")
    assert (found["sex"][1], found["region"][1]) == (None, "NA")


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        (
            "x;n\n03/04/2024;1\n05/06/2024;1\n",
            "Set data.dates",
            {"dates": "month_first"},
            dt.datetime(2024, 3, 4),
        ),
        ("x;n\n1,234;1\n5,678;1\n", "Set data.decimal", {"decimal": ","}, 1.234),
        ("x;n\n$1;1\n€2;1\n", "mixes the units", {"types": {"x": "category"}}, "$1"),
        (
            "x;n\nsecret;1\n1;1\n2;1\n",
            'line 2, column "x".*\n.*data.missing',
            {"missing": ["secret"]},
            None,
        ),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(read, text, message, options, first):
    with pytest.raises(DataError, match=message):
        read(text)
    assert read(text, **options)["x"][0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,a\n1,2\n", '2 columns named "a"'),
        ("a,b\n", "only a header"),
        ("", "no data"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: expected 2 cells, found 3"),
        ("a,b,c\n1,2\n3,4\n", 'line 2, column "c": expected 3 cells, found 2'),
        ("a,b\n1,2\n3,1e40\n4,5\n", '"1e40" is too large'),
        ("a,b\n30/01/2024,2\n30/02/2024,2\n15/03/2024,2\n", '"30/02/2024" is not a date'),
        ("a,b\né,1\n".encode("utf-8-sig") + b"\xff,2\n", "line 3: this is not valid utf-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "Cannot read"),
        (gzip.compress(b"a,b\n" + b"1" * 2**25, mtime=0), "over the limit of 16 MB"),
        (",".join(f"c{i}" for i in range(10_001)) + "\n", "the limit is 10,000"),
        ('{"a": 1}\n{"a": \n', "line 2: expected one JSON object"),
        (b"PAR1\x15 and no more", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_broken_file_is_refused_by_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_decompression_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 2**20)
    with pytest.raises(DataError, match="unpacks to over 500 times its size"):
        read(bz2.compress(b"a,b\n" + b"1,2\n" * 2**19))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7", 'column "b": expected 2 cells, found 1'),
        ("7,abc", 'column "b": "abc" is not a number'),
        ("02134,1", 'column "a": "02134" would lose digits'),
    ],
)
def test_a_fault_on_line_900_000_is_found_there(read, line, message):
    text = "Title\na,b\n\n" + "12345,0.5\n" * 899_996 + line + "\n1,1\n"
    with pytest.raises(DataError, match=f"t.csv, line 900,000, {message}"):
        read(text)


def test_what_only_a_late_row_shows_still_counts(read):
    found = read(b"a,b,c\n" + b"x,01/02/2024,\n" * 90_000 + b"\xe9,25/02/2024,3\n")
    assert (found["a"][-1], found["b"][0], found["c"][-1]) == ("é", dt.datetime(2024, 2, 1), 3)


def test_parquet_types_are_converted_and_zeros_are_values(tmp_path):
    berlin = pa.array([0], pa.timestamp("ns", "Europe/Berlin"))
    table = {
        "time": berlin,
        "day": [dt.date(2024, 1, 2)],
        "price": [Decimal("0.10")],
        "kind": pa.array(["a"]).dictionary_encode(),
    }
    table |= {
        "int": [0],
        "float": [0.0],
        "flag": [False],
        "id": [2**62 + 1],
        "wait": [dt.timedelta(minutes=1)],
        "tags": [[1]],
    }
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    with pytest.raises(DataError, match='"tags" holds list.*data.ignore'):
        columns_of(tmp_path)
    assert {name: values[0] for name, values in columns_of(tmp_path, ignore=["tags"]).items()} == {
        "time": dt.datetime(1970, 1, 1),
        "day": dt.datetime(2024, 1, 2),
        "price": 0.1,
        "kind": "a",
        "int": 0,
        "float": 0,
        "flag": False,
        "id": str(2**62 + 1),
        "wait": 60,
        "tags": None,
    }


def test_a_workbook_keeps_dates_and_padded_codes(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Report"],
        [],
        ["zip", "day", "ok"],
        [2134, dt.date(2024, 4, 3), True],
        [10001, None, False],
    ):
        book.active.append(row)
    book.active["A4"].number_format = "00000"
    book.save(tmp_path / "t.xlsx")
    expected = {
        "zip": ["02134", "10001"],
        "day": [dt.datetime(2024, 4, 3), None],
        "ok": [True, False],
    }
    assert columns_of(tmp_path) == expected
    book.create_sheet("Other").append(["a", "b"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(SettingError, match="data.sheet: .*several sheets"):
        columns_of(tmp_path)
    assert columns_of(tmp_path, sheet="Sheet") == expected


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_tf_examples_are_a_table(tmp_path, compression):
    path = tmp_path / "train-00000"
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for name, size in (("José", [0.1]), ("Zoë", [])):
            features = {
                "name": {"bytes_list": {"value": [name.encode()]}},
                "size": {"float_list": {"value": size}},
            }
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    assert columns_of(path) == {"name": ["José", "Zoë"], "size": [0.1, None]}
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(DataError, match="record 2: the file ends inside it|Cannot read"):
        columns_of(path)


def test_a_folder_may_mix_formats_and_orders_and_hold_other_files(tmp_path):
    (tmp_path / "a.csv").write_text("size;name\n1,5;José\n")
    pq.write_table(pa.table({"name": ["Zoë €"], "size": [0]}), tmp_path / "b.parquet")
    for stray in ("_SUCCESS", ".hidden.csv", "README.txt", "a.csv.crc", "~$book.xlsx"):
        (tmp_path / stray).write_text("not,a\ntable")
    assert columns_of(tmp_path) == CLEAN_ROWS
    assert inspect(tmp_path).summary() == {
        "rows": 2,
        "columns": {
            "size": {"type": "number", "missing": 0, "mean": 0.75},
            "name": {"type": "category", "missing": 0, "distinct": 2},
        },
    }


WORDS = st.text("ab ,;|\t\"'\n\ré€", max_size=8).map(lambda text: f"<{text}>")
NUMBERS = st.floats(-1e9, 1e9) | st.none()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(WORDS, NUMBERS, WORDS), min_size=1, max_size=30),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252", "json"]),
    block_bytes=st.integers(48, 400),
)
def test_whatever_python_writes_is_read_back_wherever_the_blocks_end(
    tmp_path_factory, rows, separator, quoting, encoding, block_bytes
):
    names, text = ["first", "number", "last"], io.StringIO(newline="")
    if encoding == "json":
        text.writelines(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    else:
        csv.writer(text, delimiter=separator, quoting=quoting).writerows([names, *rows])
    path = tmp_path_factory.mktemp("property") / "t"
    path.write_bytes(text.getvalue().encode(encoding.replace("json", "ascii")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "FIRST_BLOCK_BYTES", 2 * block_bytes)
        patch.setattr(streams, "BLOCK_BYTES", block_bytes)
        types = {"first": "text", "number": "number", "last": "text"}
        # A random word such as "éé" does not look Western, so that code page must be named.
        found = columns_of(path, types=types, encoding=encoding if encoding == "cp1252" else None)
    assert list(zip(*found.values(), strict=True)) == rows
