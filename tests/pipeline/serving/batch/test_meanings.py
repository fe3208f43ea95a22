"""A value to predict means what it meant in training, and a long text costs what is read of it."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.layout import ColumnLayout, Layout
from tests.support import TINY_TASK, TINY_TREES, Project

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("known", "given", "read"),
    [
        (["Yes", "No", "Unknown"], ["true", "false", "maybe"], ["Yes", "No", "maybe"]),
        (["Y", "N", "U"], ["true", "1"], ["Y", "1"]),
        (["True", "False", "Partly"], ["true", "0", "yes"], ["True", "False", "True"]),
        (["T", "S"], ["true"], ["true"]),
        (["None", "Attached"], [None], ["None"]),
        (["None", "NA"], [None], [None]),
    ],
)
def test_a_json_type_is_the_one_word_that_it_can_be(known, given, read):
    layout = Layout(columns=[ColumnLayout(name="x", type="category")])
    rows = pa.record_batch({"x": pa.array(given, pa.string())})
    assert KnownCategories(layout, {"x": known}, ["x"]).respelled(rows)[0].to_pylist() == read
    assert KnownCategories(layout, {"x": known}).respelled(rows)[0].null_count == rows[0].null_count


@pytest.fixture(scope="module")
def rents(tmp_path_factory):
    """A missing lift costs 300. Four remarks are long enough to fill the model of text alone."""
    random = np.random.default_rng(0)
    area, lift = random.integers(40, 161, 800), random.choice([1, 2, np.nan], 800)
    view = random.choice(["sea", "wall"], 800)
    remark = [f"flat {number} looks at the {seen}" for number, seen in enumerate(view)]
    remark[:4] = [text + " and so on" * 300_000 for text in remark[:4]]
    rent = 10 * area - 300 * np.isnan(lift) + 200 * (view == "sea") + random.normal(0, 10, 800)
    table = pd.DataFrame({"area": area, "lift": lift, "remark": remark, "rent": rent.round()})
    task = TINY_TASK | TINY_TREES | {"learners": ["trees", "network"]}
    data = {"path": "data.csv", "label": "rent"}
    project = Project(tmp_path_factory.mktemp("rents"), table, data=data, task=task)
    assert project.run().verdict == "pushed"
    return project


def predicted(project, *changes, **options):
    rows = [{"area": 100, "lift": 1, "remark": "flat 9 looks at the wall"} | own for own in changes]
    (path := project.folder / "new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return pd.read_csv(project.predict(path, "predicted.csv", **options))


def test_a_missing_number_is_typical_unless_training_has_shown_what_it_means(rents):
    usual, no_area, no_lift = predicted(rents, {}, {"area": None}, {"lift": None}).prediction
    assert (no_area - usual, no_lift - usual) == pytest.approx((0, -300), abs=80)


def test_long_texts_crowd_out_no_rows_and_are_explained_by_what_is_read(rents):
    assert "learns from" not in str(rents.notes)
    unread = " ".join(f"tail{number}" for number in range(300_000))
    remark = f"flat 9 looks at the sea{' and so on' * 2_000} {unread}"
    (words,) = predicted(rents, {"remark": remark}, explain=True).words_remark
    assert "sea" in words and "tail" not in words


@pytest.mark.parametrize(("others", "read"), [(0, " good"), (1000, "Good")])
def test_a_teams_own_model_gets_its_spelling_if_all_of_its_categories_are_known(others, read):
    layout = Layout(columns=[ColumnLayout(name="x", type="category", dtype="string")])
    known = KnownCategories(layout, {"x": [" good", *map(str, range(others))]})
    assert known.respelled(pa.record_batch({"x": ["Good"]}))[0].to_pylist() == [read]
