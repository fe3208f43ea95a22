import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.tables.file_groups import MOST_FILES_ALONE, grouped, read_together
from pipeline.data.tables.formats import delimited, parquet, streams
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.reader import read
from pipeline.workspace.config.data import ReadOptions
from tests.support import Project, customers
from trainer_module.data.dataset import Dataset


@pytest.fixture
def small_sections(monkeypatch):
    monkeypatch.setattr(streams, "FIRST_BLOCK_BYTES", 700)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 300)
    monkeypatch.setattr(delimited, "SECTION_BYTES", 1000)
    monkeypatch.setattr(parquet, "SECTION_ROWS", 100)


def rows_and_places(batches):
    return [pair for b in batches for pair in zip(b.rows.to_pylist(), b.places(), strict=True)]


def require_equal_in_sections(path, least):
    table = open_table(path, ReadOptions())
    sections = table.sections()
    assert len(sections) >= least
    pieces = [batch for section in sections for batch in table.batches_in(section)]
    assert rows_and_places(pieces) == rows_and_places(table.batches())


@pytest.mark.parametrize("start", ["", "\ufeff", "Sales of 2026\n\n"])
@pytest.mark.parametrize("cell", ["plain", '"two\nlines, ""quoted"""', "Zürich", '"a\n1,b\n2,c"'])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_sections_of_a_csv_give_its_rows_and_lines(tmp_path, small_sections, start, cell, end):
    lines = ["number,text", *(f"{number},{cell}" for number in range(600))]
    (path := tmp_path / "a.csv").write_bytes((start + end.join(lines)).encode())
    require_equal_in_sections(path, 3)


def test_a_stray_quote_does_not_lead_to_a_cut_inside_a_cell(tmp_path, small_sections):
    cells = ["plain"] * 300 + ['5" disk'] + ['"a\nb"'] * 600
    (path := tmp_path / "a.csv").write_text("n,text\n" + "".join(f"1,{c}\n" for c in cells))
    require_equal_in_sections(path, 2)


def test_an_earlier_span_is_not_searched_for_its_sections_again(
    tmp_path, small_sections, monkeypatch
):
    monkeypatch.setattr("pipeline.data.tables.file_groups._SMALL_BYTES", 1)
    project = Project(tmp_path, data={"path": "days/{SPAN}.csv", "label": "churn"})
    project.write(customers(150, seed=1), "days/1.csv")
    project.run(through="ExampleGen")
    searched, find = [], delimited.DelimitedFile.sections
    monkeypatch.setattr(
        delimited.DelimitedFile,
        "sections",
        lambda file: searched.append(file.path.name) or find(file),
    )
    project.write(customers(150, seed=2), "days/2.csv")
    project.run(through="ExampleGen")
    assert searched == ["2.csv"]
    assert "Read 1 of 2 files" in str(project.notes)
    assert sum(len(project.examples(split)) for split in ("train", "eval", "test")) == 300


def test_the_sections_of_parquet_give_its_rows(tmp_path, small_sections):
    pq.write_table(pa.table(customers()), path := tmp_path / "a.parquet", row_group_size=70)
    require_equal_in_sections(path, 5)


def test_many_small_files_are_joined_but_new_ones_stay_apart(tmp_path):
    files = [InputFile(tmp_path / f"{number:03}.csv") for number in range(200)]
    for file in files:
        file.path.write_text("a\n1\n")
    assert len(grouped(files[:MOST_FILES_ALONE], (), list)) == MOST_FILES_ALONE
    assert len(grouped(files, (), list)) < 5
    groups = grouped(files, {file.path for file in files} - {files[77].path}, list)
    assert (files[77],) in groups
    assert len(groups) < 6
    assert sorted(file.path for group in groups for file in group) == [f.path for f in files]


def test_a_corrupt_file_among_many_small_ones_is_refused_by_name(tmp_path):
    project, table = Project(tmp_path, data={"path": "parts", "label": "churn"}), customers(2400)
    for number in range(80):
        project.write(table[30 * number :][:30], f"parts/{number:03}.csv")
    assert project.run().verdict == "pushed"
    assert len(Dataset.of_examples(project.output("ExampleGen", "examples")).shards) < 10
    project.write(customers(200, 1).eval("spend = spend * 1000"), "parts/040-late.csv")
    with pytest.raises(DataError, match="parts/040-late.csv"):
        project.run()


@pytest.mark.parametrize("odd", ["1.5", '"2,5"', "oops", "#N/A", "1.200.000"])
def test_small_files_read_together_give_what_each_gives_alone(tmp_path, odd):
    project = Project(tmp_path, customers())
    layout = project.check().survey.layout
    for name, spend in (("a", "0.25"), ("b", odd), ("c", "3")):
        (tmp_path / f"{name}.csv").write_text(
            f"spend,plan,visits,churn\n\n{spend},pro,1,yes\n,,,\n1,plus,2,no\n"
        )
    files = [open_table(tmp_path / f"{name}.csv", ReadOptions()) for name in "abc"]

    def told(chunks):
        rows, bad = [], []
        for chunk in chunks:
            owners = [0] * len(chunk.rows) if chunk.owners is None else chunk.owners
            rows += zip(
                [chunk.files[n] for n in owners],
                chunk.places(),
                chunk.rows.to_pylist(),
                strict=True,
            )
            bad += chunk.bad_rows
        return rows, bad

    assert told(read_together(files, layout)) == told(c for f in files for c in read(f, layout))
