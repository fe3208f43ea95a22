"""A time to predict is on the clock that training's times were on."""

import pandas as pd
import pyarrow as pa
import pytest

from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.reader import read
from tests.support import Project, customers

YEAR = pd.date_range("2024-01-01", periods=600, freq="877min", tz="UTC")
SUMMER = pd.date_range("2024-06-01", periods=600, freq="97min", tz="UTC")


def written(times, *zones):
    return [time.tz_convert(zones[n % len(zones)]).isoformat() for n, time in enumerate(times)]


def as_read(folder, trained, given):
    """The UTC time that the model gets, or the reason against the row."""
    project = Project(folder, data={"path": "data.parquet", "label": "churn"})
    customers().assign(at=trained).to_parquet(folder / "data.parquet")
    layout = project.check().survey.layout
    customers(1).assign(at=[given]).to_parquet(path := folder / "new.parquet")
    (chunk,) = read(open_table(path, layout.options), layout, for_prediction=True)
    return (
        chunk.bad_rows[0].reason
        if chunk.bad_rows
        else chunk.rows["at"].cast(pa.string())[0].as_py()
    )


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (written(SUMMER, "America/Denver"), "2025-07-01T11:00:00", "2025-07-01 17:00"),
        (written(SUMMER, "America/Denver"), pd.Timestamp("2025-07-01 11:00"), "2025-07-01 17:00"),
        (written(SUMMER, "America/Denver"), "2025-07-01T19:00:00+02:00", "2025-07-01 17:00"),
        (written(SUMMER, "Asia/Kolkata"), "1 Jul 2025 11:00", "2025-07-01 05:30"),
        (written(YEAR, "Europe/Berlin"), "2026-01-15 11:00", "2026-01-15 10:00"),
        (written(YEAR, "Europe/Berlin"), "2026-07-15 11:00", "2026-07-15 09:00"),
        (YEAR.tz_convert("Asia/Tokyo"), "2026-07-15 11:00", "2026-07-15 02:00"),
        (YEAR, "2026-07-15 11:00", "2026-07-15 11:00"),
        (written(YEAR, "UTC"), "2026-07-15T11:00:00+02:00", "2026-07-15 09:00"),
        (written(YEAR, "Asia/Tokyo", "Europe/Rome"), "2026-07-15 11:00", "has no offset"),
        (written(YEAR, "Asia/Tokyo", "Europe/Rome"), "2026-07-15T11:00Z", "2026-07-15 11:00"),
        (YEAR.tz_localize(None), "2026-07-15T11:00:00-06:00", "training's times had none"),
        (YEAR.tz_localize(None), "2026-07-15T11:00:00Z", "2026-07-15 11:00"),
        (YEAR.strftime("%Y-%m-%d"), "2026-07-15T00:00:00+02:00", "2026-07-15 00:00"),
    ],
    ids=range(14),
)
def test_the_hour_keeps_its_meaning(trained, given, expected, tmp_path):
    assert expected in as_read(tmp_path, trained, given)
