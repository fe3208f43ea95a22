"""Tables as exports, spreadsheets and data lakes keep them."""

import datetime as dt
import json

import deltalake
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from headrace_common.errors import DataError
from headrace_common.progress import watched_by
from pipeline.data.dated_folders import span_pattern
from tests.pipeline.data.tables.test_reader import columns_of, inspect
from tests.support import Notes

PIERS = {"pier": ["east", "west", "south"], "boats": [4, 7, 9]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with watched_by(notes := Notes()):
            return columns_of(tmp_path / name, **options), str(notes)

    return read


def workbook(path, rows, merged=(), formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    for cell, shown in (formats or {}).items():
        book.active[cell].number_format = shown
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("pier,boats\neast,4\nwest,7\nsouth,9\nGrand Total,20\n", "rows of totals: 1"),
        ("pier,boats\neast,4\npier,boats\nwest,7\nsouth,9\n", "repeated headers: 1"),
        ("pier,boats\neast,4\nwest,7\nsouth,9\nSource: the harbour\n", "footnotes: 1"),
        ("# pier, count\n# by hand\npier,boats\neast,4\nwest,7\nsouth,9\n", ""),
    ],
)
def test_rows_that_are_no_data_are_left_out_with_a_note(read, text, note):
    columns, notes = read(text)
    assert columns == PIERS
    assert note in notes


def test_a_company_called_total_stays(read):
    columns, notes = read("firm,staff\nShell,3\nTotal,11\nEni,4\nBP,8\n")
    assert (columns["firm"], notes) == (["Shell", "Total", "Eni", "BP"], "")


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "wrapped"])
def test_a_json_document_gives_its_records(read, orient):
    frame = pd.DataFrame(PIERS)
    wrapped = json.dumps({"status": "ok", "result": {"items": frame.to_dict("records")}}, indent=1)
    text = wrapped if orient == "wrapped" else frame.to_json(orient=orient)
    assert read(text, "t.json")[0] == PIERS


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("item,cost\na,£3.10\nb,€4.00\nc,£1.00\n", "mixes the units £ and €"),
        ("item;cost\na;2.400\nb;815\nc;12.000\n", "data.decimal"),
        ("item;cost\n" + "a;7\n" * 400_000 + "b;3,100\n", "data.decimal"),
        ("item,born\na,25/03/60\nb,26/03/61\n", "data.last_year"),
    ],
    ids=["currencies", "points", "late comma", "years"],
)
def test_what_is_ambiguous_is_asked(read, text, remedy):
    with pytest.raises(DataError, match=remedy):
        read(text)


def test_values_at_the_edge_of_their_type(read):
    columns, notes = read("until,ratio,code\n9999-12-31,-inf,012.5\n2020-01-02,1.5,250.0\n")
    assert columns["until"][0] == dt.datetime(9999, 12, 31)
    assert (columns["ratio"], columns["code"]) == ([None, 1.5], ["012.5", "250.0"])
    assert '"ratio": 1' in notes


def test_a_type_does_not_depend_on_the_first_rows(read):
    lines = ["not known,x"] * 30_000 + [f"{n}.5,y" for n in range(30_000)]
    columns, _ = read("\n".join(["depth,kind", *lines]))
    assert columns["depth"][29_999:30_002] == [None, 0.5, 1.5]


def test_western_text_is_read_and_its_encoding_is_named_with_a_value(read):
    columns, note = read("city,n\nKöln,1\nBesançon,2\nÅs,3\n".encode("cp1252"))
    assert columns["city"] == ["Köln", "Besançon", "Ås"]
    assert all(word in note for word in ("Windows-1252", "öln", "data.encoding"))


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", ["Киев", "Одесса"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("gbk", ["天津", "南京"]),
        ("cp1250", ["Białystok", "Częstochowa"]),
        ("cp1254", ["Eskişehir", "Diyarbakır"]),
        ("cp850", ["Düsseldorf", "Nürnberg"]),
    ],
)
def test_another_code_page_must_be_named(read, encoding, cities):
    content = "city,n\n{},1\n{},2\n".format(*cities).encode(encoding)
    with pytest.raises(DataError, match=r"data\.encoding"):
        read(content)
    assert read(content, encoding=encoding) == ({"city": cities, "n": [1, 2]}, "")


@pytest.mark.parametrize(
    "word", ["£5", "25°C", "sí", "não", "Größe", "it’s", "m²", "blåbær", "Ísafjörður"]
)
def test_a_single_western_word_is_read(read, word):
    assert read(f"x,n\n{word} x,1\n".encode("cp1252"))[0]["x"] == [f"{word} x"]


@pytest.mark.parametrize("rows_before", [0, 3_000])
def test_a_nul_byte_is_refused_with_its_line(read, rows_before):
    with pytest.raises(DataError, match=f"line {rows_before + 2:,}: has NUL bytes"):
        read("a,b\n" + "1,x\n" * rows_before + "2,y\0z\n3,x\n")


FLATS = [["street", "area", "rent"], *([f"s{n}", 40 + n, 500 + 7 * n] for n in range(12))]


@pytest.mark.parametrize(
    "above",
    [
        [["Author:", "Ann"], ["Date:", "May"], []],
        [[None, "in euro"]],
        [["Rents", "Q3", "draft"], []],
    ],
)
@pytest.mark.parametrize(
    "below",
    [[[], ["Provisional"], ["Ask the office"]], [[], ["Checked", "by Ann"], [], [None, "x"]]],
)
def test_notes_around_a_table_are_left_out(read, tmp_path, above, below):
    rows = [*above, *FLATS, *below]
    expected = {name: [row[index] for row in FLATS[1:]] for index, name in enumerate(FLATS[0])}
    assert columns_of(workbook(tmp_path / "t.xlsx", rows)) == expected
    lines = (",".join(str(cell or "") for cell in [*row, "", "", ""][:3]) for row in rows)
    assert read("\n".join(lines))[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        'a,n,b\nx,1,p\nx,2,p\nx,3,p\n"two\nlines",4,p\ny,,q\n',
        "a,n,b\n\nx,1,p\n\nx,2,p\n\nx,3,p\n\nx,4,p\n\ny,,q\n",
        "a,n,b,c\nx,1,p,r\nx,2,p,r\nx,3,p,r\nx,4,p,r\n\ny,,q,r\n",
    ],
    ids=["below a cell of two lines", "double-spaced", "too full for a note"],
)
def test_a_last_row_without_its_number_is_no_note(read, text):
    assert read(text)[0]["n"] == [1, 2, 3, 4, None]


def test_a_second_table_below_is_refused_and_rows_with_gaps_are_kept(tmp_path):
    second = [[], ["Summary"], ["side", "mean"], ["east", 44], ["west", 47]]
    with pytest.raises(DataError, match="row 15: a second table starts here"):
        columns_of(workbook(tmp_path / "t.xlsx", [*FLATS, *second]))
    gaps = [["s12", None], [], ["s13", 61], ["s14", 62]]
    assert len(columns_of(workbook(tmp_path / "u.xlsx", [*FLATS, *gaps]))["area"]) == 15


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    rows = [["coast", "pier", "full"], ["north", "a", 0.07], [None, "b", 0.5], ["south", "c", 1]]
    percents = dict.fromkeys(["C2", "C3", "C4"], "0%")
    columns = columns_of(workbook(tmp_path / "t.xlsx", rows, ["A2:A3"], percents))
    assert (columns["coast"], columns["full"]) == (["north", "north", "south"], [7, 50, 100])
    with pytest.raises(DataError, match='"half" has formulas'):
        columns_of(workbook(tmp_path / "u.xlsx", [["n", "half"], [1, "=A2/2"], [2, "=A3/2"]]))


def test_partition_folders_are_columns(tmp_path):
    pd.DataFrame(PIERS | {"port": ["a/b", "a/b", "c"]}).to_parquet(tmp_path, partition_cols="port")
    assert columns_of(tmp_path) == PIERS | {"port": ["a/b", "a/b", "c"]}


def test_a_delta_table_has_only_its_current_rows(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table(PIERS), partition_by="pier")
    deltalake.DeltaTable(tmp_path).delete("boats = 7")
    assert columns_of(tmp_path) == {"boats": [4, 9], "pier": ["east", "south"]}


def test_a_stray_table_is_named_with_the_way_to_leave_it_out(tmp_path):
    for name in "ab":
        pd.DataFrame(PIERS).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "legend.csv").write_text("field,meaning\npier,a place\n")
    with pytest.raises(DataError, match="legend.csv differs .* start its name with _"):
        inspect(tmp_path)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["2031-04/a.csv", "2031-05/b.csv"], "{YYYY}-{MM}"),
        (["day=2031-04-01/a.pq", "day=2031-04-02/a.pq"], "day={YYYY}-{MM}-{DD}"),
        (["2031-04/a.csv", "old/b.csv"], None),
    ],
)
def test_dated_folders_are_spans(names, pattern):
    assert span_pattern(names) == pattern


@pytest.mark.parametrize("word", ["Razem", "Toplam", "Всего"])
def test_a_total_in_another_language_is_left_out(read, word):
    assert read(f"shop,cost\na,3\nb,5\nc,9\n{word},17\n")[0]["cost"] == [3, 5, 9]
