"""A column that gives the label away holds the first push. One that truly predicts it does not."""

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import DataError
from tests.support import Project, customers

RANDOM = np.random.default_rng(3)
TABLE = customers()
HAS_LEFT = (TABLE.churn == "yes").to_numpy()
DATA = {"path": "data.csv", "label": "churn"}


def doubts(folder, table, **data):
    return Project(folder, table, data=DATA | data).check().survey.doubts


@pytest.mark.parametrize(
    "leak",
    [
        np.where(HAS_LEFT, "closed", "open"),
        HAS_LEFT * RANDOM.integers(1, 90, 600),
        np.where(HAS_LEFT, RANDOM.choice(["price", "moved", "service"], 600), None),
        np.where(HAS_LEFT, pd.date_range("2024-01-01", periods=600).astype(str), None),
        (HAS_LEFT + RANDOM.normal(0, 0.05, 600)).round(3),
        HAS_LEFT ^ (RANDOM.random(600) < 0.01),
    ],
    ids=["a copy", "0 until then", "empty until then", "a date", "with noise", "with mistakes"],
)
def test_a_leak_is_asked_about_until_it_is_ignored_or_confirmed(leak, tmp_path):
    table = TABLE.assign(after=leak)
    (doubt,) = doubts(tmp_path, table)
    assert doubt.startswith('The column "after" alone predicts "churn"')
    assert doubts(tmp_path, table, ignore=["after"]) == []
    assert doubts(tmp_path, table, known_in_advance=["after"]) == []


def test_the_parts_of_a_sum_are_named_together(tmp_path):
    net, tax = RANDOM.integers(1, 500, (2, 600))
    (doubt,) = doubts(tmp_path, TABLE.assign(net=net, tax=tax, churn=net + tax))
    assert doubt.startswith('The columns "net", "tax" together predict')


@pytest.mark.parametrize("form", [lambda y: y * 100, np.log, lambda y: y / (TABLE.visits + 1)])
def test_the_label_in_another_form_is_a_leak(form, tmp_path):
    price = np.exp(5 + TABLE.spend + RANDOM.normal(size=600)).round(2)
    table = TABLE.assign(other=form(price).round(4), visits=TABLE.visits + 1, churn=price)
    (doubt,) = doubts(tmp_path, table)
    assert '"other"' in doubt


def test_a_status_with_several_values_for_each_class_is_a_leak(tmp_path):
    status = [f"state {number}" for number in RANDOM.integers(0, 5, 600) + 5 * HAS_LEFT]
    assert '"account_status"' in doubts(tmp_path, TABLE.assign(account_status=status))[0]


@pytest.mark.parametrize("teams", [2, 5])
def test_a_category_that_decides_the_class_is_no_leak(teams, tmp_path):
    product = RANDOM.integers(0, 20, 600)
    table = TABLE.assign(
        product=[f"p{n}" for n in product], churn=[f"t{n % teams}" for n in product]
    )
    assert doubts(tmp_path, table) == []


def test_nothing_is_pushed_before_the_answer_and_a_live_column_is_not_asked_about_again(tmp_path):
    project = Project(tmp_path, TABLE.assign(state=np.where(HAS_LEFT, "closed", "open")))
    with pytest.raises(DataError, match='"state" alone predicts'):
        project.run()
    assert project.registry.live() is None
    assert project.run("data.known_in_advance=[state]").verdict == "pushed"
    assert project.check().survey.doubts == []
    project.write(TABLE.assign(state="open", refund=HAS_LEFT * 5))
    assert '"refund"' in project.check().survey.doubts[0]


def test_a_number_whose_ranges_take_turns_is_a_cause_and_no_leak(tmp_path):
    hour = RANDOM.uniform(0, 24, 600).round(2)
    table = TABLE.assign(hour=hour, churn=np.where((hour > 9) & (hour < 17), "yes", "no"))
    assert not doubts(tmp_path, table)
