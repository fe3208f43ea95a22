"""Measures how often the monitor alerts, on simulated months and on the seasons of real data."""

from pathlib import Path

import click
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.evaluation.monitoring.alerts import MetricWatch
from pipeline.workspace.config.monitor import Monitor
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.tasks.tabular.settings import TabularSettings

CLASSES = Label(name="y", class_counts={"no": 1, "yes": 1})
TEST_ROWS, ROWS_A_DAY, DAYS = 3_000, 500, 30
# How far apart the two classes' scores lie, for an AUC of 0.90 and of 0.85.
HEALTHY, FALLEN = 1.812, 1.466


def watch_of(label: Label, rows: pa.RecordBatch, outputs: Outputs) -> MetricWatch:
    card, settings = Scorecard(TabularSettings().metrics(label)), Monitor()
    expected = card.values(card.terms(rows, outputs).merged().total())
    return MetricWatch(
        card, card.names[0], expected, len(rows), settings.tolerance, settings.window
    )


def simulated(random: np.random.Generator, distances: np.ndarray) -> tuple[pa.RecordBatch, Outputs]:
    is_yes = random.random(len(distances)) < 0.4
    chance = 1 / (1 + np.exp(-random.normal(distances * (is_yes - 0.5))))
    names = np.array(CLASSES.classes, object)
    outputs = {"prediction": names[1 * (chance > 0.5)], "probabilities": np.c_[1 - chance, chance]}
    return pa.record_batch({"y": names[1 * is_yes]}), outputs


def alerts_on_any_day(
    watch: MetricWatch, rows: pa.RecordBatch, outputs: Outputs, step: int
) -> bool:
    ends = range(step, len(rows) + 1, step)
    return any(watch.falls(rows[:end], {n: v[:end] for n, v in outputs.items()}) for end in ends)


def bike_months(path: Path) -> list[bool]:
    """LightGBM stands for the model. It is retrained each month, and tested on the month before."""
    hours = pd.read_csv(path)
    month, alerts = 12 * hours["yr"] + hours["mnth"], []
    features = hours.drop(columns=["instant", "dteday", "casual", "registered", "cnt"])

    def scored(number: int, last_learned: int) -> tuple[pa.RecordBatch, Outputs]:
        known, own = month <= last_learned, month == number
        model = lightgbm.LGBMRegressor(verbosity=-1).fit(features[known], hours["cnt"][known])
        return pa.record_batch({"y": 1.0 * hours["cnt"][own].to_numpy()}), {
            "prediction": np.asarray(model.predict(features[own]))
        }

    for number in range(5, 25):
        watch = watch_of(Label(name="y"), *scored(number - 1, number - 2))
        alerts.append(alerts_on_any_day(watch, *scored(number, number - 1), step=24))
    return alerts


@click.command()
@click.option("--trials", default=100, show_default=True)
@click.option("--bikes", type=click.Path(exists=True, path_type=Path), help="UCI's hour.csv.")
def main(trials: int, bikes: Path | None) -> None:
    random, false_alarms, caught = np.random.default_rng(0), 0, 0
    for _ in range(trials):
        watch = watch_of(CLASSES, *simulated(random, np.full(TEST_ROWS, HEALTHY)))
        month = simulated(random, np.full(DAYS * ROWS_A_DAY, HEALTHY))
        false_alarms += alerts_on_any_day(watch, *month, step=ROWS_A_DAY)
        caught += bool(
            watch.falls(*simulated(random, np.repeat([HEALTHY, FALLEN], [5_000, 2_000])))
        )
    print(f"Months of daily checks with a false alarm: {false_alarms / trials:.1%}")
    print(f"Falls of 0.05 in AUC that 2,000 labels show: {caught / trials:.1%}")
    if bikes:
        alerts = bike_months(bikes)
        print(f"Months of bike sharing with an alert: {sum(alerts)} of {len(alerts)}")


if __name__ == "__main__":
    main()
