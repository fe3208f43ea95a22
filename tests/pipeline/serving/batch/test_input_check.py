import numpy as np
import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.data.validation.partial_statistics import PartialStatistics
from pipeline.data.validation.statistics import Statistics
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.input_check import InputCheck
from pipeline.workspace.records.layout import ColumnLayout, Layout

DAY = 86_400_000
TYPES = {"price": "number", "month": "number", "epoch": "number", "sold": "datetime"}


def sales(rows, seed, days_later=0):
    random = np.random.default_rng(seed)
    days = 19_723 + days_later + random.integers(0, 50, rows)
    sold = (days * DAY).astype("datetime64[ms]")
    return {
        "price": pa.array(random.lognormal(3, 1.5, rows), mask=random.random(rows) < 0.1),
        "month": sold.astype("datetime64[M]").astype(int) % 12 + 1.0,
        "epoch": days * 86_400.0,
        "sold": sold,
        "cohort": sold.astype("datetime64[M]").astype(str),
        "colour": random.choice(["Red", "Green", "Blue"], rows),
        "zip": np.char.zfill((random.integers(0, 40, rows) * 2_000 + 134).astype(str), 5),
        "customer": np.char.add("c", random.integers(0, 6_000, rows).astype(str)),
    }


@pytest.fixture(scope="module")
def findings():
    train, partial = pa.RecordBatch.from_pydict(sales(5_000, 0)), PartialStatistics()
    statistics = Statistics(partial.statistics([partial.accumulate([train])]))
    names = train.schema.names
    layout = Layout(columns=[ColumnLayout(name=n, type=TYPES.get(n, "category")) for n in names])
    known = KnownCategories(
        layout, {name: list(statistics.category_counts(name)) for name in names}
    )

    def findings(columns, schema=None):
        check = InputCheck(layout, statistics, schema or schema_pb2.Schema(), known)
        rows = pa.RecordBatch.from_pydict(columns)
        for start in range(0, len(rows), 300):
            check.add(rows[start : start + 300])
        return check.findings()

    return findings


@pytest.mark.parametrize("rows", [1, 3, 10, 30, 20_000])
def test_healthy_input_gets_no_word_however_late(findings, rows):
    for seed in range(1, 2 if rows > 100 else 40):
        assert findings(sales(rows, seed, days_later=100 * seed + 200)) == []


def test_a_few_odd_rows_prove_nothing(findings):
    odd = {"price": pa.nulls(2, pa.float64()), "colour": ["Teal", "Pink"]}
    assert findings(sales(2, 1) | odd) == []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("price", lambda v: pa.nulls(len(v), v.type), "is missing in 100% of the rows"),
        ("price", lambda v: v.to_numpy(False) * 10_000, "far outside anything seen"),
        ("price", lambda v: [-1e12, *v.to_pylist()[1:]], "under 1% of its values, such as -1e+12"),
        ("epoch", lambda v: v * 1000, "far outside anything seen"),
        ("sold", lambda v: np.zeros_like(v), "such as 1970-01-01. Training had 2024-01-01 to"),
        (
            "colour",
            lambda v: np.char.add(v, "ish"),
            "unseen categories in 100% of its values, such",
        ),
    ],
)
def test_a_fault_is_named_with_its_column(findings, name, change, message):
    rows = sales(1_000, 1)
    (found,) = findings(rows | {name: change(rows[name])})
    assert found.startswith(f'The column "{name}"') and message in found


def test_a_schema_may_allow_more_missing_values(findings):
    rows = sales(1_000, 1) | {"price": [1.0, None] * 500}
    lenient = schema_pb2.Schema(feature=[{"name": "price", "presence": {"min_fraction": 0.3}}])
    assert findings(rows) and not findings(rows, lenient)
