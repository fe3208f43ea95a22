"""Measures how often a trial ends in a promotion or a withdrawal, over 30 daily looks.

The verdicts come from the monitor's own `decide`. Only the sums behind them are added up here, for
all days at once, and a test checks that they equal the monitor's.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import lightgbm
import numpy as np
import pandas as pd
from scipy import optimize, signal

from pipeline.evaluation.gate.tally import BUCKETS
from pipeline.evaluation.trials.decision import decide
from pipeline.evaluation.trials.sequential import Paired, block_starts
from pipeline.workspace.config.gate import Gate

DAYS, GATE = 30, Gate()
GAINS = (-2, 0, 5, 10)
"""By how many times the tolerance the candidate is truly better."""
BINS = 16
WIDTHS = {"accuracy": 4, "f1": 4, "auc": 2 * BINS, "rmse": 2}
HALF_HOURS = 48


class Traffic(NamedTuple):
    """A trial's rows in the order of time. An answer is a probability, or for RMSE the error."""

    times: np.ndarray
    groups: np.ndarray
    slices: np.ndarray
    labels: np.ndarray
    candidate: np.ndarray
    live: np.ndarray


def sums_of(
    metric: str, labels: np.ndarray, answers: np.ndarray, cells: np.ndarray, count: int
) -> np.ndarray:
    """Returns the metric's sums for each of `count` cells, given the cell of each row."""
    if metric == "rmse":
        return np.stack([np.bincount(cells, own, count) for own in (None, answers**2)], -1)
    bins = WIDTHS[metric] // 2
    columns = 2 * np.minimum(answers * bins, bins - 1).astype(int) + labels
    return np.bincount(cells * 2 * bins + columns, None, count * 2 * bins).reshape(count, -1)


def score_of(metric: str, sums: np.ndarray) -> np.ndarray:
    no, yes = sums[..., 0::2], sums[..., 1::2]
    if metric == "rmse":
        return np.sqrt(yes[..., 0] / no[..., 0])
    if metric == "auc":
        return (yes * (no.cumsum(-1) - no / 2)).sum(-1) / (yes.sum(-1) * no.sum(-1))
    if metric == "f1":
        return 2 * yes[..., 1] / (2 * yes[..., 1] + yes[..., 0] + no[..., 1])
    return (no[..., 0] + yes[..., 1]) / sums.sum(-1)


def gain_of(metric: str, candidate: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Returns the candidate's gain in multiples of the tolerance, given both models' sums."""
    ours, theirs = score_of(metric, candidate), score_of(metric, live)
    return (1 - ours / theirs if metric == "rmse" else ours - theirs) / GATE.tolerance


@cache
def _starts(steps: int, rows_a_step: int) -> np.ndarray:
    return block_starts(np.arange(steps).repeat(rows_a_step))


def looks(metric: str, traffic: Traffic, steps_a_day: int = 1) -> Iterator[list[Paired]]:
    """Yields each day's scores: overall, and then in each slice. RMSE is not sliced."""
    count, answers = traffic.slices.max() + 1, (traffic.candidate, traffic.live)

    def summed(cells: np.ndarray, *shape: int) -> np.ndarray:
        """Returns sums with the axes model, slice, time (cumulative) and the rest of `shape`."""
        size = int(np.prod(shape))
        cells = traffic.slices * size + cells
        both = [sums_of(metric, traffic.labels, own, cells, count * size) for own in answers]
        sums = np.reshape(both, (2, count, *shape, -1)).cumsum(2)
        return np.concatenate([sums.sum(1, keepdims=True), sums], 1) if count > 1 else sums

    days = traffic.times // steps_a_day
    by_group = summed(days * BUCKETS + traffic.groups % BUCKETS, DAYS, BUCKETS)
    by_time = summed(traffic.times, DAYS * steps_a_day)
    for day in range(DAYS):
        steps = (day + 1) * steps_a_day
        starts = _starts(steps, len(days) // (DAYS * steps_a_day))
        blocks = np.diff(by_time[:, :, np.r_[starts[1:], steps] - 1], axis=2, prepend=0)
        totals, groups = by_time[:, :, steps - 1], by_group[:, :, day]
        with np.errstate(divide="ignore", invalid="ignore"):
            candidate, live = score_of(metric, totals)
            rests = [
                np.subtract(*score_of(metric, totals[:, :, None] - own)) for own in (groups, blocks)
            ]
        is_used, is_error = [own[0].any(-1) for own in (groups, blocks)], metric == "rmse"
        rarest = np.minimum(totals[1, :, 0::2].sum(-1), totals[1, :, 1::2].sum(-1))
        yield [
            Paired(
                f"slice {n}",
                metric,
                int(totals[1, n, 0] if is_error else totals[1, n].sum()),
                candidate[n],
                live[n],
                (candidate[n] - live[n]) * (-1 if is_error else 1),
                GATE.tolerance * (live[n] if is_error else 1),
                rests[0][n][is_used[0][n]],
                rests[1][n][is_used[1][n]],
                scale=live[n] if is_error else 1,
                telling_rows=2 * rarest[n] if metric in ("auc", "f1") else np.inf,
            )
            for n in range(len(live))
        ]


def ending(scores: Iterable[list[Paired]], waits_for_time: bool) -> tuple[str, int]:
    """Returns how and on which day a trial ends, if `monitor --act` is called every day."""
    for day, (overall, *slices) in enumerate(scores, 1):
        if (verdict := decide(overall, slices, GATE, waits_for_time).verdict) != "undecided":
            return "withdrawn" if verdict == "worse" else "promoted", day
    return "expired", DAYS


@dataclass(frozen=True)
class Case:
    """Simulated traffic. Both models share most of their noise, as models of one table do."""

    title: str
    metric: str
    rows_a_day: int
    share_of_yes: float = 0.4
    lasting: float | None = None
    """If the candidate has good and bad days, the correlation between one day and the next."""
    customers: int = 0
    """If set, the rows come from so many customers, of whom the candidate suits some better."""
    slices: int = 1
    has_time_column: bool = False

    def traffic(self, random: np.random.Generator, skill: float, mixed: int = 0) -> Traffic:
        """With `mixed`, returns that many rows, each from a day and a customer of its own."""
        count = mixed or DAYS * self.rows_a_day
        days, luck = np.arange(count) // (1 if mixed else self.rows_a_day), np.zeros(count)
        groups = random.integers(
            count if mixed or not self.customers else self.customers, size=count
        )
        if (kept := self.lasting) is not None:
            shocks = random.normal(size=days[-1] + 101)
            luck += signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], shocks)[100:][days]
        if self.customers:
            luck += 3 * random.normal(size=groups.max() + 1)[groups]
        labels = (random.random(count) < self.share_of_yes).astype(int)
        shared, *own = random.standard_normal((3, count), np.float32)
        pairs = zip(
            (skill + 0.1 * luck, np.zeros(1)),
            (0.95 * shared + 0.31 * each for each in own),
            strict=True,
        )
        candidate, live = (
            noise * np.exp(-gain / 5)
            if self.metric == "rmse"
            else 1 / (1 + np.exp(-(1.5 + gain) * (labels - 0.5) - noise))
            for gain, noise in pairs
        )
        return Traffic(
            days, groups, random.integers(self.slices, size=count), labels, candidate, live
        )

    def skill_for(self, gain: float) -> float:
        """Finds the skill at which the candidate has this gain in the long run."""

        def excess(skill: float) -> float:
            rows = self.traffic(np.random.default_rng(0), skill, mixed=300_000)
            both = (sums_of(self.metric, rows.labels, own, 0 * rows.times, 1) for own in rows[-2:])
            return float(gain_of(self.metric, *both)[0]) - gain

        return float(optimize.brentq(excess, -0.5, 1.5, xtol=2e-3))

    def endings(self, gain: float, trials: int) -> list[tuple[str, int]]:
        random, skill = np.random.default_rng(1), self.skill_for(gain)
        each = (looks(self.metric, self.traffic(random, skill)) for _ in range(trials))
        return [ending(scores, self.has_time_column) for scores in each]


CASES = (
    Case("Accuracy, 50 rows a day", "accuracy", 50),
    Case("Accuracy, 2,000 rows a day", "accuracy", 2_000),
    Case("AUC, 200 rows a day", "auc", 200),
    Case("F1, 500 rows a day, 5% positive", "f1", 500, share_of_yes=0.05),
    Case("RMSE, 200 rows a day", "rmse", 200),
    Case(
        "Accuracy, 500 rows a day, good and bad days",
        "accuracy",
        500,
        lasting=0,
        has_time_column=True,
    ),
    Case("The same without a time column", "accuracy", 500, lasting=0),
    Case(
        "RMSE, 500 rows a day, days correlated by 0.5",
        "rmse",
        500,
        lasting=0.5,
        has_time_column=True,
    ),
    Case(
        "RMSE, 500 rows a day, days correlated by 0.8",
        "rmse",
        500,
        lasting=0.8,
        has_time_column=True,
    ),
    Case("Accuracy, 500 rows a day from 200 customers", "accuracy", 500, customers=200),
    Case(
        "RMSE, with those customers and days correlated by 0.5",
        "rmse",
        500,
        lasting=0.5,
        has_time_column=True,
        customers=200,
    ),
    Case("Accuracy, 1,000 rows a day in 20 slices", "accuracy", 1_000, slices=20),
)


def electricity_pairs(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Every ten days, yields the next 60 days' labels and the answers of two LightGBM models.

    As in retraining, the candidate learns the last eight weeks. The live model is ten days older.
    """
    table = pd.read_csv(path)
    labels, features = table.pop("class").to_numpy(), table.to_numpy()
    window, ahead, models = 56 * HALF_HOURS, 2 * DAYS * HALF_HOURS, list[lightgbm.Booster]()
    for start in range(window, len(table) - ahead, 10 * HALF_HOURS):
        known = lightgbm.Dataset(features[start - window : start], labels[start - window : start])
        settings = {"objective": "binary", "verbosity": -1, "num_threads": 1, "num_leaves": 15}
        models = [lightgbm.train(settings, known, 50), *models[:1]]
        if len(models) == 2:
            rows = features[start : start + ahead]
            candidate, live = (np.asarray(own.predict(rows, num_threads=1)) for own in models)
            yield labels[start : start + ahead], candidate, live


def with_gain(
    random: np.random.Generator, metric: str, gain: float, labels: np.ndarray, *answers: np.ndarray
) -> Traffic:
    """Turns random answers of one model around, until the gain over all 60 days is `gain`.

    Returns the first 30 days. The models' own good and bad days stay as they were.
    """
    both, count = [own.copy() for own in answers], len(labels)
    totals = [sums_of(metric, labels, own, np.zeros(count, int), 1) for own in both]
    spoilt = int(gain_of(metric, *totals)[0] < gain)
    order, each = random.permutation(count), np.arange(count)
    before, after = (
        sums_of(metric, labels[order], own[order], each, count)
        for own in (both[spoilt], 1 - both[spoilt])
    )
    totals[spoilt] = totals[spoilt] + (after - before).cumsum(0)
    turned = order[: abs(gain_of(metric, *totals) - gain).argmin() + 1]
    both[spoilt][turned] = 1 - both[spoilt][turned]
    steps = each[: DAYS * HALF_HOURS]
    return Traffic(
        steps, random.permutation(steps), 0 * steps, *(own[steps] for own in (labels, *both))
    )


def in_a_row(title: str, by_gain: Iterable[list[tuple[str, int]]]) -> str:
    cells = [title]
    for gain, endings in zip(GAINS, by_gain, strict=True):
        shares = Counter(outcome for outcome, _ in endings)
        promoted, withdrawn = (shares[own] / len(endings) for own in ("promoted", "withdrawn"))
        day = np.median([day for _, day in endings])
        cells.append(
            f"{promoted:.1%}, day {day:.0f}" if gain > 0 else f"{promoted:.1%} / {withdrawn:.1%}"
        )
    return f"| {' | '.join(cells)} |"


@click.command()
@click.option("--trials", default=300, show_default=True, help="For each simulated case and gain.")
@click.option(
    "--electricity", type=click.Path(exists=True, path_type=Path), help="Harries's elec.csv."
)
def main(trials: int, electricity: Path | None) -> None:
    print(f"Promoted / withdrawn, or promoted and the median last day, at {GAINS} tolerances:")
    pairs, random = (
        list(electricity_pairs(electricity)) if electricity else [],
        np.random.default_rng(2),
    )
    for metric in ("accuracy", "auc") if pairs else ():
        by_gain = (
            [
                ending(looks(metric, with_gain(random, metric, gain, *pair), HALF_HOURS), True)
                for pair in pairs * 3
            ]
            for gain in GAINS
        )
        print(in_a_row(f"Electricity, {metric}, {len(pairs)} months", by_gain), flush=True)
    for case in CASES:
        print(in_a_row(case.title, (case.endings(gain, trials) for gain in GAINS)), flush=True)


if __name__ == "__main__":
    main()
