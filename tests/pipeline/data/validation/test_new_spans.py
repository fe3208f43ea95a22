"""New spans in a pipeline, against a live model of four days that were split by time."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from headrace_common.errors import DataError
from pipeline.data.validation import profiles
from pipeline.registry import versions
from tests.support import Project, customers

pytestmark = pytest.mark.slow

DATA = {"path": "days/{SPAN}.csv", "label": "churn", "split": {"time": "at"}}


def day(number, rows=300):
    weekday = ["mo", "di", "mi", "do", "fr", "sa", "so"][number % 7]
    return customers(rows, seed=number).assign(at=number + np.arange(rows) / rows, tag=weekday)


def validate(project, *overrides, **options):
    project.run(*overrides, through="ExampleValidator", **options)
    return str(project.notes)


def refusal(project, *overrides):
    with pytest.raises(DataError) as refused:
        validate(project, *overrides)
    return str(refused.value).splitlines()[1:-1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The last of its days has no visits, which was accepted."""
    project = Project(tmp_path_factory.mktemp("days"), data=DATA)
    for number in (1, 2, 3):
        project.write(day(number), f"days/{number}.csv")
    project.write(day(4).assign(visits=None), "days/4.csv")
    (fault,) = refusal(project)
    assert '"visits" is missing in 100% of the newest span (4)' in fault
    assert project.run(accept_data=True).verdict == "pushed"
    return project


@pytest.fixture
def project(trained):
    yield trained
    for number in (5, 6, 7):
        (trained.folder / f"days/{number}.csv").unlink(missing_ok=True)


def test_a_healthy_day_passes_in_silence_and_only_it_is_read(project, monkeypatch):
    hashed, row_hashes = [], profiles.row_hashes
    project.write(day(5), "days/5.csv")
    assert validate(project).split("\ntrain ")[0] == "Read 1 of 5 files; the rest were cached."
    monkeypatch.setattr(profiles, "row_hashes", lambda r: hashed.append(len(r)) or row_hashes(r))
    validate(project, "validation.drift=block")
    assert hashed == []


def test_each_new_day_is_checked_by_itself(project):
    project.write(day(5).assign(spend=None), "days/5.csv")
    project.write(day(6).assign(churn="no"), "days/6.csv")
    project.write(day(7), "days/7.csv")
    missing, label = refusal(project)
    assert '"spend" is missing in 100% of span 5' in missing
    assert '"churn" is "no" in 100% of span 6' in label


def test_days_that_have_left_the_window_are_still_the_reference(project):
    project.write(day(5).assign(spend=lambda t: t["spend"] * 100), "days/5.csv")
    (fault,) = refusal(project, "data.window=1")
    assert '"spend" is far outside anything seen in span 5' in fault


def test_a_version_without_profiles_is_the_reference_by_its_statistics(project, tmp_path):
    shutil.copytree(project.root.path / "serving", tmp_path / "serving")
    (tmp_path / "serving" / ".latest.json").unlink()  # It has the checksum of the record.
    path = tmp_path / "serving" / "1" / versions.VERSION_FILE
    record = json.loads(path.read_text())
    del record["stages"]["ExampleValidator"]["details"]["spans"]
    path.write_text(json.dumps(record))
    settings = ("data.window=1", f"push.path={tmp_path / 'serving'}")
    project.write(day(6), "days/6.csv")
    assert "drift" not in validate(project, *settings)
    project.write(pd.concat([day(6).assign(spend=lambda t: t["spend"] / 100)] * 2), "days/6.csv")
    duplicates, units = refusal(project, *settings)
    assert "Duplicates are 50% of span 6" in duplicates
    assert '"spend" is far outside' in units


def test_drift_is_one_line_and_can_be_set_for_a_column(project):
    moved = day(5).assign(spend=lambda t: t["spend"] + 1.5, visits=lambda t: t["visits"] + 15)
    project.write(moved, "days/5.csv")
    assert "2 columns show drift from the training data of version 1 in span 5" in validate(project)
    (fault,) = refusal(project, "validation.drift=off", "validation.columns.spend.drift=block")
    assert '"spend" shows drift' in fault
    notes = validate(project, "validation.columns.spend.drift_threshold=0.9")
    assert '"visits" shows drift' in notes


@pytest.mark.parametrize("split", [{}, {"time": "at"}])
def test_added_rows_and_new_files_are_checked_without_span_marks(tmp_path, split):
    project = Project(tmp_path, data={"path": "all", "label": "churn", "split": split})
    old = pd.concat(map(day, range(6)))
    project.write(old, "all/a.csv")
    assert project.run().verdict == "pushed"
    project.write(pd.concat([old, day(6).assign(churn="no")]), "all/a.csv")
    project.write(day(7).assign(visits=lambda t: t["visits"] * 100), "all/b.csv")
    project.write(day(8), "all/c.csv")
    label, units = refusal(project)
    assert '"no" in 100% of the rows added to the file all/a.csv' in label
    assert '"visits" is far outside anything seen in the file all/b.csv' in units


def test_a_span_of_images_with_one_class_is_refused(tmp_path):
    random = np.random.default_rng(0)
    for span in range(4):
        for index in range(50):
            path = tmp_path / f"{span}/{'cat' if index % 2 or span == 2 else 'dog'}/{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)).save(path)
    project = Project(tmp_path, data={"path": "{SPAN}"}, task="image_classification")
    (fault,) = refusal(project)
    assert 'is "cat" in 100% of span 2' in fault


def test_a_feature_that_is_empty_in_the_train_split_is_named(tmp_path):
    files = {"train": "a.csv", "test": "b.csv"}
    project = Project(tmp_path, data={"files": files, "label": "churn"})
    project.write(customers(200).assign(depth=None), "a.csv")
    project.write(customers(100, seed=1).assign(depth=2.5), "b.csv")
    assert 'The column "depth" is empty in the train split' in validate(project)
