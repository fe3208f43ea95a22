import datetime as dt
import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_common.errors import SettingErrors
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.tasks.tabular.derive.expressions import checked, parse
from trainer_module.tasks.tabular.features import Features
from trainer_module.tasks.tabular.settings import TabularSettings

COLUMNS = [
    Column(name="a", type="number"),
    Column(name="b (g)", type="number"),
    Column(name="class", type="category"),
    Column(name="at", type="datetime"),
    Column(name="y", type="number", role="label"),
]
ROWS = {
    "a": [19.99, None, -4],
    "b (g)": [2.0, 1.0, 0.0],
    "class": ["Öl-17", None, "x.y"],
    "at": [dt.datetime(2024, 2, 29, 13, 5, 30), None, dt.datetime(1969, 12, 31)],
}


def computed(expression, rows=ROWS):
    task = TabularSettings(derive={"made": expression, "twice": "2 * a"})
    features = Features(task, Dataset(columns=COLUMNS, label=Label(name="y")))
    return features.derived_from(pa.record_batch(rows))["made"].to_pylist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a / `b (g)`", [9.995, None, None]),
        ("log(a)", [math.log(19.99), None, None]),
        ("a == 19.99", [True, None, False]),
        ("0 < a <= 20 and not `b (g)` > 5", [True, None, False]),
        ("clip(-twice, -1, 5)", [-1, None, 5]),
        ("max(a, 0) ** 0", [1, None, 1]),
        ("default(a, `b (g)`)", [19.99, 1, -4]),
        ("'up' if a > 0 else class", ["up", None, "x.y"]),
        ("a is None", [False, True, False]),
        ("class not in ['x.y', 'z']", [True, None, False]),
        ("length(class)", [5, None, 3]),
        ("lower(prefix(class, 2)) + suffix(class, 1)", ["öl7", None, "x.y"]),
        ("contains(class, '.')", [False, None, True]),
        (r"matches(class, '^\pL+-')", [True, None, False]),
        (r"extract(class, '-(\d)')", ["1", None, None]),
        ("cross(class, `b (g)` * 50, a > 0)", ["Öl-17|100|1", None, "x.y|0|0"]),
        ("seconds(at - '2024-02-29') if year(at) > 2000 else 0", [47_130, None, 0]),
        ("at + 1", ["2024-03-01 13:05", None, "1970-01-01 00:00"]),
    ],
)
def test_values(expression, expected):
    assert computed(expression) == pytest.approx(expected)


@settings(max_examples=15, deadline=None)
@given(st.lists(st.datetimes(dt.datetime(1600, 1, 1)), min_size=1, max_size=30))
def test_the_calendar_is_pythons(moments):
    rows = {"at": pa.array(moments, pa.timestamp("ms")), "a": [0.0] * len(moments)}
    parts = "year(at), month(at), day(at), weekday(at), day_of_year(at), hour(at)"
    assert computed(f"cross({parts})", rows) == [
        f"{m.year}|{m.month}|{m.day}|{m.weekday()}|{m.timetuple().tm_yday}|{m.hour}"
        for m in moments
    ]


@pytest.mark.parametrize(
    ("derive", "problem"),
    [
        ({"x": "clas"}, 'no column "clas". Did you mean "class"'),
        ({"x": "a + class"}, 'cannot take the number "a", the text "class"'),
        ({"x": "z + 1", "z": "x"}, "cycle: . uses . uses ."),
        ({"x": "z", "z": "a / y"}, 'derive.z: "y" is the label'),
        ({"a": "at"}, "has a column of this name"),
        ({"x": "matches(class, '(?=x)')"}, "Invalid regular expression"),
    ],
)
def test_problems(derive, problem):
    with pytest.raises(SettingErrors, match=problem):
        checked(derive, {column.name: column for column in COLUMNS})


@pytest.mark.parametrize("text", ["__import__('os')", "a.real", "a[0]", "a b", "-" * 900 + "a"])
def test_nothing_but_expressions_is_taken(text):
    with pytest.raises(ValueError, match="no function|only columns|no expression|nested"):
        parse(text)


@pytest.mark.parametrize("form", ["({} in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9])", "(0 < {} < 1)"])
def test_nesting_that_multiplies_the_work_is_refused(form):
    text = "x"
    for _ in range(25):
        text = form.format(text)
    with pytest.raises(ValueError, match="over 5,000 operations"):
        parse(text)
    assert len(parse(f"x in {list(range(400))}").arguments) == 400
