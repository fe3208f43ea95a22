"""`data.label` as a list of columns."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from headrace_common.errors import DataError
from pipeline.workspace.config.data import Data
from tests.labels import Read, table_with

ROWS = 400
RANDOM = np.random.default_rng(2)
AMOUNT, IS_LATE = RANDOM.normal(50, 5, ROWS).round(3), RANDOM.random(ROWS) < 0.3
BOTH = ["late", "amount"]


def test_a_list_of_one_is_the_plain_name_and_no_name_may_repeat():
    assert Data(path="t.csv", label=["y"]).model_dump()["label"] == "y"
    with pytest.raises(ValidationError, match='lists "y" more than once'):
        Data(path="t.csv", label=["y", "z", "y"])
    with pytest.raises(ValidationError, match="only if it is the only label"):
        Data(path="t.csv", label=["y", "z"], types={"y": "tags"})


@pytest.mark.parametrize(
    "words", [("no", "yes"), ("N", "Y"), ("False", "True"), ("f", "t"), ("0", "1")]
)
def test_a_yes_or_no_keeps_its_spelling_and_the_labels_their_order(tmp_path, words):
    table = table_with(amount=AMOUNT, late=np.where(IS_LATE, *words[::-1]))
    read = Read(tmp_path, table, label=BOTH)
    late, amount = read.written()[0].several
    assert (late.name, tuple(late.classes)) == ("late", words)
    assert late.class_counts[words[1]] < late.class_counts[words[0]]
    assert (amount.mean, amount.deviation) == pytest.approx((50, 5), abs=0.7)
    assert [own.classes for own in read.survey.dataset().label.several] == [list(words), []]
    assert [column.name for column in read.survey.dataset().features()] == ["a", "b"]


def test_other_whole_numbers_are_numbers_and_other_words_need_a_map(tmp_path):
    table = table_with(stars=np.arange(ROWS) % 3, late=np.where(IS_LATE, "late", "on time"))
    with pytest.raises(DataError, match='number or a yes or no, but "late" has "'):
        Read(tmp_path, table, label=["stars", "late"])
    read = Read(tmp_path, label=["stars", "late"], label_map={"late": "yes", "on time": "no"})
    assert [own.classes for own in read.written()[0].several] == [[], ["no", "yes"]]


def test_a_row_that_lacks_any_label_is_left_out(tmp_path):
    table = table_with(amount=AMOUNT, late=IS_LATE.astype(float))
    table.loc[:2, "amount"], table.loc[2:3, "late"] = None, None
    _, (note,), part = Read(tmp_path, table, label=BOTH).written()
    assert sum(part.rows.values()) == ROWS - 4
    assert "4 rows" in note and '"amount" is empty in 3' in note and '"late" is empty in 2' in note


@pytest.mark.parametrize("value", ["no", 0, 2.5])
def test_a_constant_label_is_refused_by_name(tmp_path, value):
    with pytest.raises(DataError, match='label "late"'):
        Read(tmp_path, table_with(amount=AMOUNT, late=value), label=BOTH[::-1]).written()


def test_a_leak_of_the_second_label_is_found_even_if_the_first_is_live(tmp_path):
    table = table_with(amount=AMOUNT, late=IS_LATE, cents=AMOUNT * 100)
    live = Read(tmp_path, table, label="late", ignore=["amount"]).layout
    (doubt,) = Read(tmp_path, live=live, label=BOTH).survey.doubts
    assert '"cents" alone predicts "amount"' in doubt


def test_the_second_label_can_decide_the_split(tmp_path):
    days = pd.date_range("2023-01-01", periods=ROWS)
    table = table_with(late=IS_LATE, amount=(AMOUNT - 50).cumsum(), day=days)
    assert Read(tmp_path, table, label=BOTH).layout.split.time == "day"
    by_customer = table.assign(customer=np.arange(ROWS) % 80, late=IS_LATE[np.arange(ROWS) % 80])
    (doubt,) = Read(tmp_path, by_customer, label=BOTH).survey.doubts
    assert '"customer"' in doubt and '"day"' in doubt
