import unicodedata

import openpyxl
import pyarrow as pa
import pytest

from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.layouts import training_spellings
from pipeline.data.tables.reader import read
from pipeline.data.tables.row_keys import possible_keys, row_keys
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.records.category_spelling import CategorySpelling, in_form, respelled
from pipeline.workspace.records.layout import ColumnLayout, Layout
from tests.support import Project, customers
from trainer_module.data.tokens import masked

WHOLE, APART = "Z\u00fcrich", "Zu\u0308rich"
LAYOUT = Layout(
    columns=[ColumnLayout(name="shop", type="category"), ColumnLayout(name="note", type="text")]
)


def rows_of(shops, note=""):
    return pa.RecordBatch.from_pydict({"shop": shops, "note": [note] * len(shops)})


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_unicode_forms_are_python_s(form):
    texts = [WHOLE, APART, "\u212b", "\u1112\u1161\u11ab", "\ud55c", "e\u0302\u0323", "plain"]
    expected = [unicodedata.normalize(form, text) for text in texts]
    assert in_form(pa.array([*texts, None]), form).to_pylist() == [*expected, None]


@pytest.mark.parametrize(
    ("known", "given", "read_as"),
    [
        (["15", WHOLE], ["15.0", "15.00", "15,0", APART, None], ["15", "15", "15", WHOLE, None]),
        (["15.0", APART], ["15", WHOLE, "16"], ["15.0", APART, "16"]),
        (["15", "15.0", WHOLE, APART], ["15.0", "15", APART, WHOLE], None),
        (["007", "2.1", "1"], ["007.0", "2.10", "1.000", "1,000"], None),
        (["007", "3", "Pro"], ["7", "03", "PRO", "pro", "8"], ["007", "3", "Pro", "Pro", "8"]),
        (["007", "07", "US", "Us"], ["7", "us"], None),
        ([masked("00501"), masked("Pro")], ["501", "PRO", "502"], ["00501", "Pro", "502"]),
    ],
)
def test_a_model_gets_the_spelling_that_it_knows(known, given, read_as):
    found = KnownCategories(LAYOUT, {"shop": known}).respelled(rows_of(given))
    assert found["shop"].to_pylist() == (read_as or given)


def test_a_text_gets_the_form_of_the_model_s_words():
    known = KnownCategories(LAYOUT, {"note": ["in", APART.lower()]})
    assert known.respelled(rows_of(["a"], f"In {WHOLE}"))["note"][0].as_py() == f"In {APART}"


def test_training_keeps_the_spelling_of_the_first_data():
    first = rows_of(["8.0", "9", "10", "10", "10.0", APART, "2.1", "2.10", "007"], WHOLE)
    spellings = training_spellings(LAYOUT, first, {})
    assert respelled(first, spellings).equals(
        rows_of(["8.0", "9", "10", "10", "10", APART, "2.1", "2.10", "007"], WHOLE)
    )
    later = rows_of(["8", "9.0", "11.0", WHOLE, None], APART)
    assert training_spellings(LAYOUT, later, spellings) == spellings
    assert respelled(later, spellings).equals(rows_of(["8.0", "9", "11", APART, None], WHOLE))


def test_a_respelled_row_is_still_found_by_the_key_that_it_was_written_with():
    written = rows_of([APART, "8.0"])
    example = respelled(written, {"shop": CategorySpelling(zeros="")})
    assert example["shop"].to_pylist() == [WHOLE, "8"]
    found = [keys.tolist() for keys in possible_keys(example, ["shop"])]
    assert row_keys(written, ["shop"]).tolist() in found


def read_after_decimal_commas(path, **options):
    column = ColumnLayout(name="x", type="number", decimal=",")
    layout = Layout(columns=[column], key_columns=["x"])
    chunk = next(read(open_table(path, ReadOptions(**options)), layout))
    assert not chunk.bad_rows
    return chunk


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x,n\n2.375,a\n", [2.375]),
        ('x,n\n"2,375",a\n', [2.375]),
        ('x,n\n2.375,a\n"0,5",b\n', [2375, 0.5]),
        ("x;n\n2.375;a\n", [2375]),
        ('{"x": 2.375, "n": [1]}\n', [2.375]),
        ('{"x": 2.375}\n{"x": "1.000,5"}\n{"x": "2,5"}\n', [2.375, 1000.5, 2.5]),
        ('{"x": 0.5}\n{"x": "2,375"}\n', [0.5, 2.375]),
    ],
)
def test_the_training_file_s_decimal_mark_bends_no_number(tmp_path, text, values):
    (tmp_path / "t").write_text(text)
    assert read_after_decimal_commas(tmp_path / "t").rows["x"].to_pylist() == values


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_workbook_s_number_has_no_spelling_and_keeps_its_key(tmp_path, options):
    book = openpyxl.Workbook()
    for row in (["x", "n"], [2.375, "a"], ["2,375", "b"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    chunk = read_after_decimal_commas(tmp_path / "t.xlsx", **options)
    assert chunk.rows["x"].to_pylist() == [2.375, 2.375]
    assert chunk.hashed["x"].to_pylist() == [2375, 2.375]


def test_files_from_two_exporters_train_one_category(tmp_path):
    project = Project(
        tmp_path, data={"path": "in", "label": "churn", "types": {"shop": "category"}}
    )
    project.write(customers(300).assign(shop=["8", WHOLE] * 150), "in/a.csv")
    project.write(customers(100, seed=1).assign(shop=["8.0", APART] * 50), "in/b.csv")
    project.run(through="ExampleGen")
    assert set(project.examples("train")["shop"]) == {"8", WHOLE}
