import json

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import ConfigError, DataError
from tests.support import Project, customers
from trainer_module.data.dataset import SPLITS, Dataset


def read(project, *overrides):
    project.run(*overrides, through="ExampleGen")
    return pd.concat([project.examples(split).assign(split=split) for split in SPLITS])


def split_by_spend(table):
    return table.drop_duplicates("spend", keep=False).set_index("spend")["split"].to_dict()


def test_rows_keep_their_split_when_rows_files_and_columns_are_added(project):
    before = split_by_spend(read(project))
    table = (
        customers()
        .assign(extra=np.arange(600) % 7, churn=customers(seed=2)["churn"])
        .iloc[::-1, ::-1]
    )
    project.write(table)
    project.write(customers(seed=5).assign(extra=1, spend=lambda t: t["spend"] + 100), "more.csv")
    assert before.items() <= split_by_spend(read(project, "data.path=*.csv")).items()


def test_copies_of_a_row_share_a_split_whatever_their_id(project):
    project.write(pd.concat([customers(), customers()[:200]]).assign(row_id=range(800)))
    assert (read(project).groupby(["spend", "plan", "visits"])["split"].nunique() == 1).all()


def test_no_group_is_in_two_splits_and_too_few_groups_are_refused(project):
    assert (read(project, "data.split.by=visits").groupby("visits")["split"].nunique() == 1).all()
    project.write(customers().assign(shop="one"))
    with pytest.raises(DataError, match="split came out empty.*distinct values of shop"):
        read(project, "data.split.by=shop")


def test_a_split_by_time_trains_on_the_past(project):
    project.write(
        customers().assign(
            day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) % 50, "D")
        )
    )
    days = read(project, "data.split.time=day").groupby("split")["day"]
    assert days.max()["train"] < days.min()["eval"] <= days.max()["eval"] < days.min()["test"]
    assert days.size().to_dict() == {"train": 420, "eval": 60, "test": 120}


def test_explicit_files_and_a_misspelt_label(tmp_path):
    project = Project(
        tmp_path, data={"files": {"train": "a.csv", "test": "b.csv"}, "label": "churn"}
    )
    project.write(customers().replace({"yes": ">50K", "no": "<=50K"}), "a.csv")
    project.write(customers(100, seed=1).replace({"yes": ">50K.", "no": "<=50K"}), "b.csv")
    with pytest.raises(
        DataError, match=r'">50K\." in .*b.csv is likely a misspelling of ">50K" in .*a.csv'
    ):
        read(project)
    table = read(project, 'data.label_map={">50K.": ">50K"}')
    assert set(table["churn"]) == {">50K", "<=50K"}
    assert (table["split"] == "test").sum() == 100
    assert (table["split"] == "eval").sum() > 30


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Yes", "Yes", "TRUE", "No", "No", "false"], ["No", "Yes"]),
        (["1", "0", "1.0", "10", "2", "0"], ["0", "1", "2", "10"]),
        (["0.5", "1", "2", "3", "4", "5"], []),
    ],
)
def test_labels_keep_the_user_s_spelling(project, labels, classes):
    project.write(customers().assign(churn=labels * 100))
    read(project)
    assert Dataset.of_examples(project.output("ExampleGen", "examples")).label.classes == classes


def test_one_class_is_refused_and_unlabelled_rows_are_counted(project):
    project.write(customers().assign(churn="yes"))
    with pytest.raises(DataError, match='only one class, "yes"'):
        read(project)
    project.write(customers().assign(churn=["yes", "no", "", "?"] * 150))
    assert len(read(project)) == 300
    assert "Left out 300 rows without a label" in str(project.notes)


def test_bad_rows_stop_the_run_unless_allowed_and_then_are_kept(project):
    with (project.folder / "data.csv").open("a") as file:
        file.write("abc,pro,1,yes\n0.5,pro\n")
    with pytest.raises(DataError, match=r'(?s)line 602, column "spend".*data.max_bad_rows'):
        read(project)
    with pytest.raises(DataError, match="0.33% of the rows"):
        read(project, "data.max_bad_rows=0.001")
    assert len(read(project, "data.max_bad_rows=0.01")) == 600
    (kept,) = (project.root.path / "bad_rows").iterdir()
    rows = {row["place"]: row for row in map(json.loads, kept.read_text().splitlines())}
    assert (rows["line 602"]["reason"], rows["line 603"]["row"]) == (
        '"abc" is not a number',
        "0.5,pro",
    )


@pytest.mark.parametrize(
    ("pattern", "folder"),
    [("d/{YYYY}-{MM}-{DD}/*.csv", "d/2024-01-{:02d}"), ("span-{SPAN}/*", "span-{}")],
)
def test_a_window_of_spans_reads_only_the_new_one(tmp_path, pattern, folder):
    project = Project(tmp_path, data={"path": pattern, "window": 3, "label": "churn"})
    for day in (7, 8, 9, 10):
        project.write(customers(100, seed=day).assign(visits=day), f"{folder.format(day)}/part.csv")
    project.write(customers(0), f"{folder.format(11)}/part.csv")
    assert set(read(project)["visits"]) == {8, 9, 10}
    assert "11 has no data" in str(project.notes)

    parts = {path: path.stat().st_mtime_ns for path in project.root.parts.glob("*/part.json")}
    project.write(customers(100, seed=12).assign(visits=12), f"{folder.format(12)}/part.csv")
    assert set(read(project)["visits"]) == {9, 10, 12}
    assert "Read 1 of 3 files" in str(project.notes)
    assert all(path.stat().st_mtime_ns == time for path, time in parts.items())
    with pytest.raises(ConfigError, match="no span with data matches"):
        project.check("data.path=other/{SPAN}/*.csv")


def test_a_damaged_cell_stops_no_run_in_an_identifier_and_is_shown_elsewhere(project):
    table = customers().assign(row=range(1, 601)).astype(str)
    table.loc[159, "row"] = "\x1160"
    project.write(table)
    project.run(through="ExampleGen")
    assert sum(len(project.examples(split)) for split in ("train", "eval", "test")) == 600
    table.loc[159, "visits"] = "\x1b[2J7"
    project.write(table)
    done = project.command("run")
    assert (done.returncode, r'"\x1b[2J7" is not a number' in done.stderr) == (3, True)
