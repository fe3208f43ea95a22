"""Rows that depend on each other choose the split, and independent rows leave it alone."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import simulated_tables as tables
from benchmarks.honest_scores import trial
from headrace_common.errors import DataError
from pipeline.project.starter import init
from pipeline.workspace.config.loader import load
from tests.support import TINY_TREES, Project, customers


def survey(folder, table, **data):
    return Project(folder, table, data={"path": "data.csv", "label": "y", **data}).check().survey


def patients(seed=0, count=120, each=6, name="patient_id"):
    """The label is a coin toss for each patient, whose measurements hardly change."""
    random = np.random.default_rng(seed)
    traits = random.normal(size=(count, 3)).repeat(each, axis=0)
    table = pd.DataFrame(traits + random.normal(0, 0.05, traits.shape), columns=["a", "b", "c"])
    ids, flags = random.permutation(count) + 5000, random.choice(["ill", "well"], count)
    return table.round(3).assign(**{name: ids.repeat(each)}, y=flags.repeat(each))


def readings(seed=0, rows=700):
    random = np.random.default_rng(seed)
    days = pd.date_range("2023-01-01", periods=rows)
    level = random.normal(size=rows).cumsum().round(3)
    return pd.DataFrame({"taken": days, "wind": random.normal(size=rows).round(3), "y": level})


@pytest.mark.parametrize("name", tables.INDEPENDENT)
def test_independent_rows_are_split_row_by_row_and_nothing_is_asked(name, tmp_path):
    for seed in (1000, 1001):
        found = survey(tmp_path, tables.INDEPENDENT[name](np.random.default_rng(seed)).known)
        assert (found.layout.split.by, found.layout.split.time, found.doubts) == ((), None, [])


@pytest.mark.parametrize(
    ("name", "change", "data"),
    [
        ("patient_id", lambda table: table, {}),
        ("patient_id", lambda table: table, {"ignore": ["patient_id"]}),
        ("patient_id", lambda table: table.sample(frac=1, random_state=0), {}),
        ("patient_id", lambda table: table.assign(patient_id="P" + table.patient_id.map(str)), {}),
        ("akte", lambda table: table, {}),
    ],
    ids=["numbered", "ignored", "shuffled", "text", "under a name that says nothing"],
)
def test_an_entity_s_rows_stay_together(name, change, data, tmp_path):
    found = survey(tmp_path, change(patients(name=name)), **data)
    assert (found.layout.split.by, found.doubts) == ((name,), [])
    assert any(f'share a value of "{name}"' in note for note in found.notes)


def test_the_id_of_a_group_is_no_feature(tmp_path):
    features = survey(tmp_path, patients()).dataset().features()
    assert [column.name for column in features] == ["a", "b", "c"]


@pytest.mark.parametrize("data", [{}, {"ignore": ["taken"]}])
def test_a_series_is_split_by_time_in_any_order_of_rows(data, tmp_path):
    found = survey(tmp_path, readings().sample(frac=1, random_state=0), **data)
    assert (found.layout.split.time, found.doubts) == ("taken", [])


@pytest.mark.parametrize(
    "dates",
    [
        lambda days: {"week": days.isocalendar().week.to_numpy() + 100 * days.isocalendar().year},
        lambda days: {"opened": days},
    ],
)
def test_shops_that_each_have_a_course_of_their_own_are_split_by_time(dates, tmp_path):
    random, weeks = np.random.default_rng(0), pd.date_range("2020-01-06", periods=80, freq="7D")
    sales = random.normal(size=(80, 30)).cumsum(axis=0)
    sales -= sales.mean(axis=1, keepdims=True)
    times = {name: np.asarray(own) for name, own in dates(weeks.repeat(30)).items()}
    table = pd.DataFrame({**times, "shop": np.tile(np.arange(30), 80), "y": sales.ravel().round(2)})
    assert survey(tmp_path, table).layout.split.time == next(iter(times))


@pytest.mark.parametrize("form", ["{year}-{month:02}", "{year}Q{quarter}", "Q{quarter} {year}"])
def test_months_and_quarters_are_times(form, tmp_path):
    table = readings(rows=2000)
    periods = [form.format(year=d.year, month=d.month, quarter=d.quarter) for d in table.taken]
    assert survey(tmp_path, table.assign(taken=periods)).layout.split.time == "taken"


def test_a_date_in_three_columns_is_found_in_any_order_of_rows(tmp_path):
    table = readings(rows=1000).sample(frac=1, random_state=0)
    days = table.pop("taken").dt
    (doubt,) = survey(tmp_path, table.assign(year=days.year, month=days.month, day=days.day)).doubts
    assert "a column with the whole date" in doubt


def test_near_copies_that_no_column_names_are_asked_about(tmp_path):
    table = patients(count=200).drop(columns="patient_id")
    table["pulse"] = np.random.default_rng(1).normal(size=len(table)).round(3)
    (doubt,) = survey(tmp_path, table).doubts
    assert "near copies" in doubt and "data.split.by" in doubt
    assert (
        survey(tmp_path, table.assign(y=np.where(table.a + table.b > 0, "ill", "well"))).doubts
        == []
    )


def test_a_stated_split_is_kept(tmp_path):
    found = survey(tmp_path, patients(), split={"by": []}, ignore=["patient_id"])
    assert (found.layout.split.by, found.doubts) == ((), [])


def test_customers_over_time_could_be_split_either_way_so_it_asks(tmp_path):
    random = np.random.default_rng(0)
    who, day = np.tile(np.arange(40), 60), np.arange(60).repeat(40)
    spend = 3 * random.normal(size=40)[who] + 2 * random.normal(size=60).cumsum()[day]
    table = pd.DataFrame(
        {
            "customer_id": [f"c{number}" for number in who],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "x": random.normal(size=len(who)).round(3),
            "y": (spend + random.normal(size=len(who))).round(3),
        }
    )
    with pytest.raises(DataError, match="set data.split.by to it.*set data.split.time"):
        survey(tmp_path, table).require_no_doubts()
    assert survey(tmp_path, table, split={"time": "date"}).doubts == []


@pytest.mark.parametrize(
    ("table", "by", "time"), [(patients(), ("patient_id",), None), (readings(), (), "taken")]
)
def test_init_writes_the_split_that_it_found(table, by, time, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    path = init(str(tmp_path / "t.csv"), "y", (), None, tmp_path / "t.yaml", None, ())
    split = load(path).require_valid().data.split
    assert (tuple(split.by or ()), split.time) == (by, time)


def test_the_score_of_repeated_customers_holds_on_new_ones_only_with_the_split(tmp_path):
    simulated = [tables.customers_who_are_alike(np.random.default_rng(n)) for n in range(3)]
    assert sum(trial(table, tmp_path).holds for table in simulated) >= 2
    assert not any(trial(table, tmp_path, split={"by": []}).holds for table in simulated)


def test_a_coin_toss_for_each_patient_is_not_pushed(tmp_path):
    project = Project(tmp_path, patients(), data={"path": "data.csv", "label": "y"})
    assert project.run().verdict != "pushed"
    train, test = (set(project.examples(split).patient_id) for split in ("train", "test"))
    assert test and not train & test


def test_a_root_moves_to_another_split_without_judging_a_model_on_its_training_rows(tmp_path):
    table = customers().assign(shop=np.arange(600) % 60)
    project = Project(tmp_path, table)
    assert project.run().verdict == "pushed"
    learned = set(project.examples("train").spend)
    project.run("data.split.by=[shop]")
    verdict = project.verdict()
    unseen = sum(spend not in learned for spend in project.examples("test").spend)
    assert 0 < verdict.slices[0].compared_rows <= unseen < len(project.examples("test"))


def months_of_customers(leaves):
    """Each of 300 customers has a row a month. With `leaves`, the rows end at the first yes."""
    random = np.random.default_rng(0)
    months = pd.date_range("2024-01-01", periods=12, freq="MS")
    table = pd.DataFrame({"customer": np.repeat([f"c{n}" for n in range(300)], 12)})
    table = table.assign(month=np.tile(months, 300), x=random.normal(size=3600).round(3))
    table["y"] = random.random(3600) < 0.08
    is_after = table.groupby("customer")["y"].cumsum() - table["y"] > 0
    return table[~(is_after & leaves)]


@pytest.mark.parametrize(
    ("leaves", "types", "role"),
    [(True, {}, "identifier"), (False, {}, "feature"), (True, {"customer": "category"}, "feature")],
)
def test_the_id_of_a_customer_whose_rows_end_with_churn_is_no_feature(
    leaves, types, role, tmp_path
):
    found = survey(tmp_path, months_of_customers(leaves), split={"time": "month"}, types=types)
    assert found.layout.by_name["customer"].role == role


@pytest.mark.parametrize(
    ("change", "by", "time"),
    [
        (lambda rows: rows, (), "month"),
        (lambda rows: rows[rows["month"] < "2024-05"], ("customer",), None),
        (
            lambda rows: rows.drop(columns="month").sample(frac=1, random_state=0),
            ("customer",),
            None,
        ),
    ],
    ids=["a year", "four months", "no dates"],
)
def test_a_customer_s_later_rows_do_not_tell_the_test_split_who_stayed(change, by, time, tmp_path):
    layout = survey(tmp_path, change(months_of_customers(leaves=True))).layout
    assert (layout.split.by, layout.split.time) == (by, time)
    assert layout.by_name["customer"].role == "identifier"
    layout = survey(tmp_path, change(months_of_customers(leaves=False))).layout
    assert (layout.split.by, layout.split.time) == ((), None)


def test_such_an_id_is_left_out_although_the_live_model_takes_it(tmp_path):
    table = months_of_customers(leaves=True)
    table["x"] += 2 * table["y"]
    data = {"path": "data.csv", "label": "y", "split": {"by": []}}
    project = Project(tmp_path, table, data=data, task=TINY_TREES)
    assert project.run().verdict == "pushed"
    layout = project.check("data.split={time: month}").survey.layout
    assert layout.by_name["customer"].role == "identifier"


def test_repeated_texts_stay_together_and_nothing_is_asked(tmp_path):
    random = np.random.default_rng(0)
    numbers = np.r_[np.arange(900), random.integers(0, 150, 300)]
    table = pd.DataFrame(
        {
            "body": [
                f"please help me with the matter number {n} as soon as you can" for n in numbers
            ],
            "wait": random.normal(size=1200).round(4),
            "y": np.where(random.random(900)[numbers] < 0.5, "bug", "billing"),
        }
    )
    found = survey(tmp_path, table)
    assert (found.layout.split.by, found.doubts) == (("body",), [])
