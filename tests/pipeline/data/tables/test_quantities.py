"""Long ids keep their digits, and what is no plain number is still no identifier."""

import datetime as dt
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace_common.errors import DataError
from pipeline.data.tables.values.offsets import offset_for
from tests.pipeline.data.tables.test_reader import columns_of
from tests.support import Project, customers

SECONDS = [int(n) for n in np.random.default_rng(0).integers(60, 86_400, 40)]
LONG = 731_000_000_000_000_001


def from_csv(folder, cells, **options):
    (folder / "t.csv").write_text("x,n\n" + "".join(f'"{cell}",1\n' for cell in cells))
    return columns_of(folder / "t.csv", **options)["x"]


def from_parquet(folder, values):
    pq.write_table(pa.table({"x": values}), folder / "t.parquet")
    return columns_of(folder / "t.parquet")["x"]


def clock(seconds):
    return dt.datetime(2000, 1, 1) + dt.timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "written",
    [
        lambda s: f"{clock(s):%H:%M:%S}",
        lambda s: f"{clock(s):%-I:%M:%S %p}",
        lambda s: f"{clock(s):%H:%M:%S}.000000+02",
        lambda s: f"0 days {clock(s):%H:%M:%S}",
        lambda s: f"PT{s // 3600}H{s // 60 % 60}M{s % 60}S",
        lambda s: f"{s // 3600}h {s // 60 % 60}m {s % 60}s",
        lambda s: f"{s // 60} min, {s % 60} sec",
        lambda s: f"{s} s",
    ],
)
def test_a_time_of_day_or_a_duration_is_its_seconds(written, tmp_path):
    assert from_csv(tmp_path, [*map(written, SECONDS), "NA"]) == [*SECONDS, None]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["9:30", "17:05:10", "12:00 am"], [34_200, 61_510, 0]),
        (["59:10", "1:02:03", "1:23.5"], [3550, 3723, 83.5]),
        (["2 days, 1:00:00", "-1 day, 23:00:00", "-0:30:00"], [176_400, -3600, -1800]),
    ],
)
@pytest.mark.parametrize("declared", ["number", "datetime"])
def test_a_declared_type_takes_them_too(cells, seconds, declared, tmp_path):
    assert from_csv(tmp_path, cells, types={"x": declared}) == seconds


def test_typed_times_and_a_workbook_s_are_seconds_too(tmp_path):
    times = [clock(seconds).time() for seconds in SECONDS]
    assert from_parquet(tmp_path, pa.array(times)) == SECONDS
    book, waits = openpyxl.Workbook(), [*SECONDS[1:], 100_000]
    book.active.append(["at", "waited"])
    for time, waited in zip(times, waits, strict=True):
        book.active.append([time, waited / 86_400])
        book.active.cell(book.active.max_row, 2).number_format = "h:mm:ss"
    book.save(tmp_path / "t.xlsx")
    assert columns_of(tmp_path / "t.xlsx") == {"at": SECONDS, "waited": pytest.approx(waits)}


def test_one_unit_is_left_off_and_another_is_refused(tmp_path):
    weights = [f"{n},5 kg" for n in range(1, 30)]
    assert from_csv(tmp_path, weights) == [n + 0.5 for n in range(1, 30)]
    table = customers().assign(load=[f"{n}.5 {'kg' if n % 3 else 'lb'}" for n in range(600)])
    with pytest.raises(DataError, match='"load" mixes the units kg, lb'):
        Project(tmp_path, table).check()


@pytest.mark.parametrize("form", ["{}A", "0{}kg", "P{}", "P{}M", "{}D", "2:{}"])
def test_codes_stay_codes(form, tmp_path):
    cells = [form.format(n) for n in range(100, 130)]
    assert from_csv(tmp_path, cells) == cells


@pytest.mark.parametrize("kind", [pa.decimal128(20), pa.decimal128(38, 9), pa.decimal256(50, 2)])
def test_long_decimal_ids_keep_every_digit(kind, tmp_path):
    ids = pa.array([Decimal(LONG), Decimal(LONG + 1), Decimal(7), None], kind)
    assert from_parquet(tmp_path, ids) == [str(LONG), str(LONG + 1), "7"]
    assert len(set(from_csv(tmp_path, [f"{LONG}.00", f"{LONG + 1}.00"]))) == 2


def test_dates_in_eight_digits_stay_apart_in_float32():
    days = np.array([20_220_103.0, 20_230_315, 20_241_231])
    offset = offset_for(days)
    assert len(np.unique((np.arange(20_250_101, 20_250_131) - offset).astype(np.float32))) == 30
    assert offset_for(np.append(days, 20_250_105), offset) == offset
    assert offset_for(np.array([3.0, 1_000, 60_000, 900_000_001])) == 0


def test_an_endless_time_is_missing(tmp_path):
    times = pa.array([0, 2**63 - 1, -(2**63) + 1], pa.timestamp("us"))
    assert from_parquet(tmp_path, times) == [dt.datetime(1970, 1, 1), None, None]


def role_and_type(folder, cells):
    column = Project(folder, customers().assign(x=cells)).check().survey.layout.by_name["x"]
    return column.role, column.type


@pytest.mark.parametrize(
    ("words", "space", "count"),
    [
        ("房间 早餐 很好 太差 安静 方便 服务 价格 干净 失望".split(), "", 5),  # noqa: SIM905
        ("ห้อง อาหาร ดี แย่ เงียบ สะดวก บริการ ราคา สะอาด แพง".split(), "", 5),  # noqa: SIM905
        ([f"word{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh"], " ", 3),
    ],
)
def test_a_short_text_is_a_text(words, space, count, tmp_path):
    drawn = np.random.default_rng(0).choice(words, (600, count))
    assert role_and_type(tmp_path, list(map(space.join, drawn))) == ("feature", "text")


def test_an_id_with_words_is_still_an_identifier(tmp_path):
    ids = [f"order no {number}" for number in range(600)]
    assert role_and_type(tmp_path, ids) == ("identifier", "category")


def test_a_measurement_with_varied_limits_is_asked_about(tmp_path):
    cells = [f"{'<' * (number % 4 == 0)}{number / 7:.3f}" for number in range(600)]
    with pytest.raises(DataError, match='"x" has numbers, and also "<'):
        role_and_type(tmp_path, cells)


def test_the_end_of_a_day_is_a_time(tmp_path):
    seconds = [3_600 * hour for hour in range(1, 25)]
    closes = pa.array([1_000_000 * n for n in seconds]).view(pa.time64("us"))
    pq.write_table(pa.table({"closes": closes}), tmp_path / "t.parquet")
    assert columns_of(tmp_path / "t.parquet")["closes"] == seconds


@pytest.mark.parametrize(("cell", "reason"), [("x", "is not a number"), ("1e39", "is too large")])
def test_a_bad_row_is_named_beside_an_infinite_time(cell, reason, tmp_path):
    ends = pa.array([2**63 - 1] * 20).view(pa.timestamp("us"))
    pq.write_table(pa.table({"ends": ends, "fee": ["1"] * 19 + [cell]}), tmp_path / "t.parquet")
    with pytest.raises(DataError, match=reason):
        columns_of(tmp_path / "t.parquet")


def test_amounts_may_have_spaces_between_thousands_and_a_currency_word(tmp_path):
    amounts = [150 * n + 0.5 for n in range(1, 21)]
    cells = (f"{amount:,.2f} zł".replace(",", " ").replace(".", ",") for amount in amounts)
    (path := tmp_path / "t.csv").write_text("kwota;n\n" + "".join(f"{c};1\n" for c in cells))
    assert columns_of(path)["kwota"] == amounts
