"""Simulates tables whose rows are independent or related, each with a set of truly new rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

Random = np.random.Generator
ROWS, NEW_ROWS = 2_000, 20_000


class Simulated(NamedTuple):
    known: pd.DataFrame
    new: pd.DataFrame
    settings: dict[str, Any] = {}
    """Of `data`, besides the path and the label `y`."""


def _coins(random: Random, odds: Any) -> np.ndarray:
    return np.where(odds + random.logistic(size=len(odds)) > 0, "yes", "no")


def _plain(random: Random, rows: int = ROWS + NEW_ROWS) -> pd.DataFrame:
    columns = {name: random.normal(size=rows).round(3) for name in ("a", "b", "c")}
    return pd.DataFrame(columns | {"age": random.integers(18, 80, rows)})


def _cut(table: pd.DataFrame, rows: int = ROWS) -> Simulated:
    return Simulated(table[:rows], table[rows:])


def two_classes(random: Random) -> Simulated:
    table = _plain(random)
    return _cut(table.assign(y=_coins(random, 2 * table.a + table.b * table.c)))


def a_number(random: Random) -> Simulated:
    table = _plain(random)
    return _cut(table.assign(y=5 * table.a + table.age / 10 + random.normal(size=len(table))))


def small_with_a_rare_class(random: Random) -> Simulated:
    table = _plain(random)
    return _cut(table.assign(y=_coins(random, 3 * table.a - 4)), 400)


def a_category_that_decides(random: Random) -> Simulated:
    product = random.integers(0, 30, len(table := _plain(random)))
    teams = np.where(random.random(len(table)) < 0.99, product % 3, (product + 1) % 3)
    return _cut(table.assign(product=[f"p{n}" for n in product], y=[f"team {n}" for n in teams]))


def shops_that_differ(random: Random) -> Simulated:
    shop, (level, size) = (
        random.integers(0, 40, len(table := _plain(random))),
        random.normal(size=(2, 40)),
    )
    sales = 2 * level[shop] + table.a + random.normal(size=len(table))
    return _cut(table.assign(shop_id=shop, floor_area=size[shop].round(2), y=sales))


def few_columns(random: Random) -> Simulated:
    deck, sex = random.integers(0, [[4], [2]], (2, ROWS + NEW_ROWS))
    return _cut(pd.DataFrame({"deck": deck, "sex": sex, "y": _coins(random, deck + 2 * sex - 2.5)}))


def dates_that_are_features(random: Random) -> Simulated:
    days = random.integers(0, 20_000, len(table := _plain(random)))
    table["born"] = pd.Timestamp("1950-01-01") + pd.to_timedelta(days, "D")
    table["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(table)), "h")
    table["year"] = random.integers(2000, 2025, len(table))
    return _cut(
        table.assign(y=_coins(random, table.a + days / 5_000 - 2 + (table.year - 2012) / 8))
    )


def _customers(random: Random, own_effect: float, name: str = "customer_id") -> Simulated:
    """Simulates customers with ten rows each, and traits by which a model can recognise them."""
    traits = _plain(random, (ROWS + NEW_ROWS) // 10)
    odds = (traits.a + own_effect * random.normal(size=len(traits))).repeat(10).to_numpy()
    table = traits.loc[traits.index.repeat(10)].reset_index(names=name)
    table[["a", "b", "c"]] += random.normal(0, 0.05, (len(table), 3)).round(3)
    return _cut(table.assign(y=_coins(random, 2 * odds)))


def customers_who_are_alike(random: Random) -> Simulated:
    return _customers(random, own_effect=1)


def customers_with_an_ignored_id(random: Random) -> Simulated:
    return _customers(random, own_effect=1)._replace(settings={"ignore": ["customer_id"]})


def customers_under_another_name(random: Random) -> Simulated:
    return _customers(random, own_effect=1, name="kunde")


def accounts_with_one_label(random: Random) -> Simulated:
    account = np.arange(len(table := _plain(random))) // 8
    flag = random.random(account.max() + 1) < 0.5
    table["a"] += flag[account] / 2
    return _cut(table.assign(account=account + 1000, y=np.where(flag[account], "yes", "no")))


def _series(random: Random, memory: float) -> Simulated:
    table = _plain(random, ROWS + ROWS // 5)
    level = signal.lfilter([0.5], [1, -memory], random.normal(size=len(table)))
    table["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(table)), "D")
    return _cut(table.assign(y=4 * table.a + level + random.normal(size=len(table)) / 2))


def days_with_a_short_memory(random: Random) -> Simulated:
    return _series(random, 0.9)


def days_that_wander(random: Random) -> Simulated:
    return _series(random, 0.995)


def shops_with_their_own_courses(random: Random) -> Simulated:
    table, shops = _plain(random, ROWS + ROWS // 5), 20
    level = signal.lfilter([0.5], [1, -0.9], random.normal(size=(shops, len(table) // shops)))
    weeks, table["shop"] = np.divmod(np.arange(len(table)), shops)
    table["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * weeks, "D")
    return _cut(table.assign(y=4 * table.a + level.T.ravel() + random.normal(size=len(table)) / 2))


INDEPENDENT: dict[str, Callable[[Random], Simulated]] = {
    "Two classes": two_classes,
    "A number": a_number,
    "400 rows, with a rare class": small_with_a_rare_class,
    "A product that decides its team": a_category_that_decides,
    "40 shops that differ": shops_that_differ,
    "Two columns with eight combinations": few_columns,
    "A date of birth and a year that predict": dates_that_are_features,
}
DEPENDENT: dict[str, Callable[[Random], Simulated]] = {
    "200 customers, ten rows each": customers_who_are_alike,
    "The same, with the id ignored": customers_with_an_ignored_id,
    "The same, with the id called `kunde`": customers_under_another_name,
    "250 numbered accounts, one label each": accounts_with_one_label,
    "Days whose level lasts for weeks": days_with_a_short_memory,
    "Days whose level wanders for a year": days_that_wander,
    "20 shops over 100 weeks, each with its own level": shops_with_their_own_courses,
}
