"""The rules for a new span, without a pipeline."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.data.validation.column_settings import unknown_validation_columns
from pipeline.data.validation.profiles import profile_of
from pipeline.data.validation.row_hashes import count_repeats, row_hashes
from pipeline.data.validation.span_review import Reviewer
from pipeline.workspace.config.validation import Validation
from pipeline.workspace.records.input_files import Input, unchanged_spans
from pipeline.workspace.records.spans import Span
from trainer_module.data.dataset import Column


def month(index, rows=400):
    """Sales with seasons, heavy tails, and columns that move on under names that say nothing."""
    random = np.random.default_rng(index)
    warmth = 12 - 11 * np.cos(index * np.pi / 6)
    return pd.DataFrame(
        {
            "celsius": random.normal(warmth, 3.5, rows).round(1),
            "price": random.lognormal(3, 1.5, rows).round(2),
            "refund": random.lognormal(3, 1, rows).round(2) * (random.random(rows) < 0.1),
            "kilograms": random.normal(75, 10, rows).round(1),
            "serial": index * rows + random.permutation(rows),
            "at": 1.7e9 + 2.6e6 * (index + random.random(rows)),
            "a": index % 12 + 1,
            "b": 2023 + index // 12,
            "shop": random.choice(["north", "south"], rows),
            "y": random.choice(["kept", "returned", "lost"], rows, p=[0.75, 0.245, 0.005]),
        }
    )


def columns_of(table):
    return [
        Column(
            name=name,
            type="category" if dtype.kind == "O" else "number",
            role="label" if name == "y" else "feature",
        )
        for name, dtype in table.dtypes.items()
    ]


def reviews(known, new, sources=None):
    tables, profiles = [*known, *new], []
    columns = columns_of(tables[0])
    for index, table in enumerate(tables):
        span = Span(name=str(index), source=sources[index] if sources else "data")
        rows = pa.Table.from_pandas(table, preserve_index=False).to_batches(150)
        profiles.append(profile_of(span, rows, len(table), columns))
    return list(Reviewer(columns, 0.2).review(profiles[len(known) :], profiles[: len(known)]))


def faults(known, new, **options):
    return [fault for review in reviews(known, new, **options) for fault in review.faults.values()]


def scaled(name, factor, offset=0):
    return lambda table: table.assign(**{name: table[name] * factor + offset})


CORRUPTIONS = {
    'The label "y" is "kept" in 100%': lambda table: table.assign(y="kept"),
    'The label "y" is "returned" in 7': lambda table: table.replace(
        {"kept": "returned", "returned": "kept"}
    ),
    "Duplicates are 50%": lambda table: pd.concat([table, table]),
    "Duplicates are 33%": lambda table: pd.concat([table, table[:200]]),
    '"price" is far': scaled("price", 100),
    '"price" is far outside': scaled("price", 0.01),
    '"refund" is far': scaled("refund", 100),
    '"celsius" is far': scaled("celsius", 1.8, 32),
    '"celsius" is far outside': scaled("celsius", 1, 273.15),
    '"kilograms" is far': scaled("kilograms", 2.2046),
    '"kilograms" is far outside': scaled("kilograms", 0, -999),
    '"at" is far': scaled("at", 1000),
}


@pytest.mark.parametrize("live", [0, 1, 6])
def test_seasons_counters_and_years_are_no_fault(live):
    months = [month(index) for index in range(15)]
    assert faults(months[:live], months[live:]) == []
    assert faults(months[:1], [months[live + 7]]) == []


@pytest.mark.parametrize("live", [3, 13])
@pytest.mark.parametrize("expected", CORRUPTIONS)
def test_each_fault_is_found_alone_and_only_in_its_span(expected, live):
    new = [CORRUPTIONS[expected](month(live)), month(live + 1)]
    (fault,) = faults([month(index) for index in range(live)], new)
    assert expected in fault
    assert f"span {live}" in fault


@pytest.mark.parametrize("corrupt", [{0}, {3}, {2, 5}])
@pytest.mark.parametrize("kind", ["Duplicates are 50%", '"price" is far', next(iter(CORRUPTIONS))])
def test_with_nothing_live_the_majority_shows_which_spans_are_corrupt(kind, corrupt):
    months = [CORRUPTIONS[kind](month(i)) if i in corrupt else month(i) for i in range(6)]
    assert {int(r.profile.span.name) for r in reviews([], months) if r.faults} == corrupt


def test_small_spans_rare_classes_and_one_outlier_are_no_fault():
    known = [month(index) for index in range(3)]
    for seed in range(40):
        assert faults(known, [month(3).sample(1 + seed // 2, random_state=seed)]) == []
    outlier = month(3).replace({"lost": "kept"})
    outlier.loc[0, "price"] = 1e12
    assert faults(known, [outlier]) == []
    rare = [t.assign(y=np.where(t.index < 3, "fraud", "fine")) for t in known]
    assert faults(rare, [month(3).assign(y="fine")]) == []


def test_a_constant_number_is_a_fault_unless_the_label_is_mostly_that_anyway():
    amounts = [month(index).assign(y=lambda t: t["price"]) for index in range(2)]
    (fault,) = faults(amounts, [month(2).assign(y=0.0)])
    assert 'The label "y" is 0 in 100% of span 2' in fault
    claims = [t.assign(y=t["y"] * (t.index < 3)) for t in amounts]
    assert faults(claims, [month(2).assign(y=0.0)]) == []


def test_rows_that_always_repeated_are_no_fault_until_all_are_there_twice():
    def coarse(index, rows=400):
        table = month(index, rows)
        return table[["shop", "y"]].assign(kilograms=table["kilograms"] // 2)

    known = [coarse(index) for index in range(3)]
    assert faults(known, [coarse(3), coarse(4, rows=8000)]) == []
    (fault,) = faults(known, [pd.concat([coarse(3)] * 2)])
    assert "Duplicates are" in fault


def test_a_shuffled_copy_names_its_original():
    (fault,) = faults([month(0), month(1)], [month(0).sample(frac=1, random_state=0)])
    assert "span 2: a copy of span 0" in fault


@pytest.mark.parametrize("kind", ["Duplicates are 50%", next(iter(CORRUPTIONS))])
def test_one_accepted_span_does_not_excuse_the_next(kind):
    known = [month(0), month(1), CORRUPTIONS[kind](month(2))]
    assert kind in faults(known, [CORRUPTIONS[kind](month(3))])[0]


def test_a_span_is_held_against_its_own_source():
    yen = scaled("price", 150)
    known, sources = [month(0), yen(month(1))], ["us", "jp", "jp", "us"]
    (fault,) = faults(known, [yen(month(2)), yen(month(3))], sources=sources)
    assert 'span 3 of "us"' in fault


def test_calendar_columns_are_found_by_their_values_or_their_names():
    def dated(index):
        return month(index).assign(
            c=["Nov", "Dec", "Jan"][index],
            d=f"2024-W{index:02}",
            e=["syksy", "talvi", "kevät"][index],
            Wochentag=lambda t: t.index % 3 + index,
            hours_per_week=lambda t: t.index % 40,
            country="Germany" if index == 2 else "DE",
        )

    (review,) = reviews([dated(0), dated(1)], [dated(2)])
    assert review.calendar == {"a", "b", "c", "d", "e", "Wochentag"}
    assert review.counters() >= {"serial", "at"}
    assert not review.counters() & {"celsius", "price"}


def test_repeats_are_counted_across_steps_and_in_every_type():
    repeats = count_repeats(np.arange(100_001, dtype=np.uint64).repeat(3))
    assert (repeats.distinct, repeats.common_factor) == (100_001, 3)
    rows = pa.RecordBatch.from_pydict(
        {
            "image": pa.array([b"\xff", b"\xff", b"\xff", None], pa.large_binary()),
            "boxes": [["a", "b"], ["a", "b"], ["a"], []],
            "flag": [True, True, True, None],
        }
    )
    assert count_repeats(row_hashes(rows)).distinct == 3
    assert row_hashes(rows[1:]).tolist() == row_hashes(rows)[1:].tolist()


def test_a_moved_file_is_known_but_a_second_copy_and_a_renamed_span_are_new():
    def file(path, digest, span=None):
        return Input(path=path, sha256=digest, source="data", span=span)

    before = [
        file("a", "1"),
        file("b", "2"),
        file("c", "3"),
        file("s", "4", "1"),
        file("t", "5", "2"),
    ]
    now = [file("a", "1"), file("a2", "1"), file("moved", "2"), file("c", "9")]
    now += [file("elsewhere/s", "4", "1"), file("t", "5", "3")]
    assert {key.name for key in unchanged_spans(before, now)} == {"a", "moved", "1"}


def test_an_unknown_column_in_the_settings_gets_a_suggestion():
    settings = Validation(columns={"prise": {"drift": "off"}, "shop": {"drift": "block"}})
    (problem,) = unknown_validation_columns(settings, ["price", "shop"])
    assert problem.key == "validation.columns.prise"
    assert 'Did you mean "price"?' in problem.problem


def test_the_short_cut_for_a_span_like_the_nearest_hides_no_fault(monkeypatch):
    known = [month(index) for index in range(6)]
    changed = [
        month(6).assign(**{name: month(6)[name] * factor + offset})
        for name in ("celsius", "price", "refund", "kilograms")
        for factor, offset in ((1, 0), (1.8, 32), (2.2, 0), (8, 0), (30, 0), (0.1, 0), (0.01, 0))
    ]
    found = [faults(known, [table]) for table in changed]
    monkeypatch.setattr("pipeline.data.validation.ranges._is_like_the_nearest", lambda *_: False)
    assert found == [faults(known, [table]) for table in changed]
    assert any(found) and not all(found)
