"""A label whose cells are lists of tags, in each form that people save."""

import json

import numpy as np
import pyarrow as pa
import pytest

from headrace_common.errors import ConfigError, DataError
from pipeline.data.tables.values import tags
from pipeline.data.tables.values.tag_inference import TagsInDoubtError, has_tags
from pipeline.project.inspecting import summary_of
from pipeline.workspace.records.layout import TagSpelling
from tests.labels import TAGS, Read, table_with, tag_lists
from tests.support import Project

LISTS = tag_lists()
PRINTED = {
    "json": json.dumps,
    "python": str,
    "tuple": lambda own: str(tuple(own)),
    "numpy": lambda own: np.array2string(np.array(own), max_line_width=20),
    "numpy scalars": lambda own: str(list(np.array(own))),
    "postgresql": lambda own: "{" + ",".join(f'"{t}"' if " " in t else t for t in own) + "}",
    **{mark: mark.join for mark in ("|", ";", ",", ", ", " | ", "\n")},
}
STORED = {
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path, orient="records"),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("form", PRINTED)
def test_printed_lists_need_no_setting(tmp_path, form):
    assert Read(tmp_path, table_with(y=list(map(PRINTED[form], LISTS)))).cells() == LISTS


@pytest.mark.parametrize("names", [[*TAGS[:2], 'a "b", c\\', "é|😀"], [7, 2, 31]])
@pytest.mark.parametrize("form", STORED)
def test_stored_lists_keep_their_items(tmp_path, form, names):
    lists = tag_lists(tags=names)
    STORED[form](table_with(y=[None, *lists]), tmp_path / f"data.{form}")
    read = Read(tmp_path, path=f"data.{form}")
    assert read.cells() == [None, *(list(map(str, own)) for own in lists)]
    label, notes, part = read.written()
    assert label.has_tags and label.classes == list(map(str, sorted(names)))
    assert label.rows == part.rows["train"] and notes == ["Left out 1 row without a label."]


def test_a_query_may_return_arrays(tmp_path):
    table_with(y=LISTS).to_parquet(tmp_path / "t.parquet")
    assert (
        Read(tmp_path, query="select * from 't.parquet'", query_folder=str(tmp_path)).cells()
        == LISTS
    )


def test_an_empty_cell_has_no_tags_unless_brackets_could_have_said_so(tmp_path):
    assert Read(tmp_path, table_with(y=["", "N/A", *map("|".join, LISTS)])).cells()[:2] == [
        [],
        None,
    ]
    assert Read(tmp_path, missing=[""]).cells()[0] is None
    assert Read(tmp_path, table_with(y=["", "[]", *map(str, LISTS)])).cells()[:2] == [None, []]


def test_tags_are_trimmed_mapped_and_listed_once():
    cells = pa.array([" a |b||a", '["x\\ny", null, "old"]', "e\u0301|drop", "[wip]"])
    done = tags.convert(cells, TagSpelling(separators="|"), {"old": "a", "b": "a", "drop": ""})
    assert done.values.to_pylist() == [["a"], ["x y", "a"], ["é"], ["[wip]"]]


def test_a_list_that_is_cut_off_is_a_bad_row(tmp_path):
    part = Read(tmp_path, table_with(y=[*map(str, LISTS), "['billing', 'log"])).written()[2]
    assert "is not a list of tags" in str(part.first_bad_rows[0]) and part.bad_count == 1


@pytest.mark.parametrize(
    "classes",
    [
        ["Washington, DC", "Seattle, WA", "Tacoma, WA", "Boston"],
        ["Washington, DC", "Washington", "Texas"],
        ["Portland, OR", "Portland, ME", "Salem, OR", "New York, New York", "Austin, TX"],
        ["Yes", "No", "Yes, often", "Yes, at times", "No, never"],
        ["Home|Garden", "Home|Kitchen", "Toys|Dolls"],
        ["good", "very good", "not good", "bad", "very bad", "not very bad"],
        ["[0, 10]", "[10, 20]", "[20, 50]"],
        ["(0, 10]", "(10, 20]"],
        ["[deleted]", "[kept]"],
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"],
        ["1,000", "2,500", "500", "12,000"],
    ],
)
def test_classes_with_marks_in_their_names_stay_classes(classes):
    assert not has_tags("y", pa.array(classes * 20))


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "b", "a,b"],
        ["billing|urgent", "login|urgent", "billing", "login"],
        ['["spam"]', "[]"],
        ["1,2,3", "2,3", "1", "3", "1,3"],
        ["[1 2]", "[3]"],
    ],
)
def test_few_combinations_can_show_tags(cells):
    assert has_tags("y", pa.array(cells * 20))


@pytest.mark.parametrize(
    "cells",
    [
        ["Home", "Home|Garden", "Toys"],
        ["red,dress", "red,shirt", "blue,dress", "blue,shirt"],
        list(map(" ".join, tag_lists(tags=["clear", "haze", "primary", "road", "water"]))),
    ],
)
def test_cells_that_could_be_either_need_a_type(tmp_path, cells):
    cells = (list(filter(None, cells)) * 40)[:300]
    with pytest.raises(TagsInDoubtError, match=r"data\.types.*tags or category"):
        Read(tmp_path, table_with(y=cells))
    assert Read(tmp_path, types={"y": "category"}).cells() == cells
    split = [cell.replace("|", " ").replace(",", " ").split() for cell in cells]
    assert Read(tmp_path, types={"y": "tags"}).cells() == split


@pytest.mark.parametrize("cells", [["[0, 1, 0]", "[1, 1, 0]"], ["[0.5, 0.1]", "[0.2, 0.9]"]])
def test_vectors_are_not_taken_for_tags(cells):
    with pytest.raises(DataError, match="a column of its own"):
        has_tags("y", pa.array(cells))


@pytest.mark.parametrize("accept_data", [False, True])
def test_the_live_model_keeps_its_kind_of_label(tmp_path, accept_data):
    table = table_with(y=["a", "b", "a|b"] * 30)
    classes, tagged = Read(tmp_path, table, types={"y": "category"}).layout, Read(tmp_path).layout
    assert Read(tmp_path, None, classes, accept_data).cells()[2] == "a|b"
    assert Read(tmp_path, table[table.y != "a|b"], tagged, accept_data).cells()[0] == ["a"]


def test_too_many_tags_and_constant_ones_are_refused(tmp_path):
    with pytest.raises(DataError, match="over 1,000 tags"):
        Read(tmp_path, table_with(y=[f'["t{n}"]' for n in range(1001)]))
    with pytest.raises(DataError, match='"y" has the same tags in every row'):
        Read(tmp_path, table_with(y=['["a"]'] * 60)).written()
    assert Read(tmp_path, table_with(y=['["a"]', "[]"] * 30)).written()[0].classes == ["a"]


def test_a_rare_tag_reaches_every_split(tmp_path):
    lists = [own + [f"rare{n % 8}"] * (n < 40) for n, own in enumerate(LISTS)]
    counts = Read(tmp_path, table_with(y=list(map(str, lists)))).written()[2].labels["y"].classes
    for split, wanted in {"train": 3, "eval": 1, "test": 1}.items():
        assert {counts[split].get(f"rare{n}") for n in range(8)} == {wanted}


def test_a_column_that_gives_one_tag_away_is_a_leak(tmp_path):
    table = table_with(y=list(map("|".join, LISTS)), paid=["refund" in own for own in LISTS])
    (doubt,) = Read(tmp_path, table).survey.doubts
    assert '"paid" alone predicts the tag "refund"' in doubt
    assert not Read(tmp_path, table.drop(columns="paid")).survey.doubts


def test_rows_of_one_customer_with_the_same_tags_share_a_split(tmp_path):
    table = table_with(y=np.repeat(list(map(str, LISTS[:100])), 5), customer=np.arange(500) // 5)
    assert Read(tmp_path, table).layout.split.by == ("customer",)


def test_inspect_counts_the_tags(tmp_path):
    table_with(y=LISTS).to_parquet(path := tmp_path / "t.parquet")
    found = summary_of(str(path), ["data.label=y"])["columns"]["y"]
    assert found == {"type": "tags", "missing": 0, "distinct": len(TAGS)}


@pytest.mark.parametrize("label", ["y", ["a", "b"]])
def test_an_estimator_refuses_tags_and_several_labels(tmp_path, label):
    (tmp_path / "mine.py").write_text("def make(): ...")
    project = Project(
        tmp_path,
        table_with(y=list(map(str, LISTS))),
        data={"path": "data.csv", "label": label},
        task={"type": "estimator", "estimator": "mine.py:make"},
        train={},
    )
    with pytest.raises(ConfigError, match="predicts one class or one number"):
        project.check()


def test_a_second_mark_separates_only_if_its_parts_are_tags(tmp_path):
    typed = [("; " if n % 9 else ", ").join(own) for n, own in enumerate(LISTS)]
    assert Read(tmp_path, table_with(y=typed)).cells() == LISTS
    towns = tag_lists(tags=["Washington, DC", "Boston", "Salem, OR"])
    live = Read(tmp_path, table_with(y=list(map("|".join, towns))))
    assert live.cells() == towns
    alone = [own[:1] for own in towns]
    assert Read(tmp_path, table_with(y=list(map("".join, alone))), live.layout).cells() == alone
