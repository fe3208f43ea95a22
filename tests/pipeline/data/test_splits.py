import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipeline.data import splits
from pipeline.data.tables.row_keys import row_keys
from pipeline.workspace.config.data import Data, Split
from tests.support import batch

SEEDED = settings(max_examples=100, deadline=None, derandomize=True, database=None)
SCHEMA = pa.schema({"n": pa.float64(), "s": pa.string()})
ROWS = st.lists(
    st.fixed_dictionaries({"n": st.floats(-9, 9) | st.none(), "s": st.text("a1. ") | st.none()}),
    min_size=1,
)


def keys_of(rows, columns=("n", "s")):
    return row_keys(pa.RecordBatch.from_pylist(rows, SCHEMA), columns).tolist()


@SEEDED
@given(ROWS, ROWS)
def test_a_row_s_key_depends_on_nothing_but_its_values(rows, others):
    keys = keys_of(rows)
    assert keys_of([*others, *rows[::-1]], ("s", "n"))[len(others) :] == keys[::-1]
    assert keys_of(rows + rows) == keys + keys


def test_keys_never_change_between_releases():
    assert keys_of([{"n": 1.5, "s": "a"}, {"n": None, "s": None}]) == [
        17203317077849976042,
        9544778988686716378,
    ]


def test_a_key_survives_a_change_of_type_but_not_a_swap_of_values():
    typed = batch(
        a=[2134.0, None], b=[True, False], c=pa.array([0, 86_400_000], pa.timestamp("ms"))
    )
    text = batch(a=["2134", "NA"], b=["yes", "FALSE"], c=["1970-01-01", "1970-01-02"])
    assert row_keys(typed, "abc").tolist() == row_keys(text, "abc").tolist()
    assert len(set(row_keys(batch(a=[1.0, 2.0], b=[2.0, 1.0]), "ab"))) == 2


def test_shares_are_met_and_folds_partition_the_rest():
    keys = row_keys(batch(id=np.arange(50_000.0)), ["id"])
    plain = splits.by_hash(keys, Split())
    assert np.bincount(plain) / len(keys) == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    folds = np.array([splits.by_hash(keys, Split(folds=4, fold=k)) for k in (1, 2, 3, 4)])
    assert ((folds == splits.TEST) == (plain == splits.TEST)).all()
    assert ((folds == splits.EVAL).sum(axis=0) == (plain != splits.TEST)).all()
    assert (folds == splits.EVAL).mean(axis=1) == pytest.approx([0.2] * 4, abs=0.01)


@SEEDED
@given(st.lists(st.integers(0, 30), min_size=3))
def test_a_split_by_time_has_no_overlap_and_no_empty_part(moments):
    assume(len(set(moments)) >= 3)
    times = np.array(moments, float)
    chosen = splits.by_time(times, splits.time_borders(times, Data(path="a.csv")))
    train, evaluation, test = (times[chosen[name]] for name in ("train", "eval", "test"))
    assert train.max() < evaluation.min() <= evaluation.max() < test.min()
