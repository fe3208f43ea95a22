"""Measures what the interval from quantile 0.1 to 0.9 covers on new rows, with default settings.

The models also serve their quantiles as they were before the calibration, so one training gives
the figures before and after.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.running import run
from pipeline.project import backtesting
from pipeline.registry.versions import Registry
from pipeline.workspace.config.loader import load
from trainer_module.data.dataset import ARROW_TYPES, Label
from trainer_module.export.model_files import JUDGED_MODEL
from trainer_module.export.served import ServedModel
from trainer_module.metrics import objectives
from trainer_module.metrics.base import Mean, Metric
from trainer_module.tasks.heads.number import NumberHead
from trainer_module.tasks.tabular.settings import TabularSettings

LEVELS = [0.1, 0.9]
BEFORE = "before_"
METRICS = ("coverage", "interval_width", "pinball")
_LEAKS = ["casual", "registered", "instant"]
_outputs, _metrics = NumberHead.outputs, TabularSettings.metrics_of_one


def with_uncalibrated(head: NumberHead, members: Any, calibration: Any) -> dict[str, Any]:
    before = {BEFORE + name: own for name, own in _outputs(head, members, {}).items()}
    return _outputs(head, members, calibration) | before


def scores(truth: np.ndarray, outputs: dict[str, np.ndarray], prefix: str) -> np.ndarray:
    """Returns, for each row, whether it is covered, the width, and the pinball loss."""
    bands = np.column_stack([outputs[prefix + objectives.quantile_name(q)] for q in LEVELS])
    misses, levels = truth[:, None] - bands, np.array(LEVELS)
    pinball = np.maximum(levels * misses, (levels - 1) * misses).mean(axis=1)
    return np.column_stack([(misses[:, 0] >= 0) & (misses[:, 1] <= 0), np.ptp(bands, 1), pinball])


def with_metrics_before(settings: TabularSettings, label: Label) -> list[Metric]:
    def before(index: int, rows: pa.RecordBatch, outputs: dict[str, np.ndarray]) -> np.ndarray:
        if f"{BEFORE}prediction" not in outputs:  # This is a constant predictor.
            return np.zeros(len(rows))
        return scores(rows[label.name].to_numpy(), outputs, BEFORE)[:, index]

    more = [Mean(BEFORE + name, partial(before, index)) for index, name in enumerate(METRICS)]
    return [*_metrics(settings, label), *more]


def cells(model: Path, rows: pd.DataFrame, label: str) -> np.ndarray:
    """Returns the `scores` before and after the calibration, side by side."""
    served = ServedModel(model)
    given = {c.name: pa.array(rows[c.name]).cast(ARROW_TYPES[c.type]) for c in served.features}
    outputs = served.predict(pa.record_batch(given))
    return np.hstack([scores(rows[label].to_numpy(), outputs, prefix) for prefix in (BEFORE, "")])


def line(name: str, units: np.ndarray, note: str) -> str:
    """The sampling error is that of the mean over the units, which are rows or periods."""
    mean, error = units.mean(axis=0), units.std(axis=0, ddof=1) / np.sqrt(len(units))
    coverage = [f"{mean[n]:.1%} ± {100 * error[n]:.1f}" for n in (0, 3)]
    others = [f"{mean[n]:.4g}, {mean[n + 3]:.4g}" for n in (1, 2)]
    return f"| {' | '.join([name, *coverage, *others, note])} |"


def by_rows(name: str, rows: pd.DataFrame, label: str, folder: Path, seed: int) -> Iterator[str]:
    """Holds out a fifth of the rows. A refitted version also keeps the model before the refit."""
    new = rows.sample(frac=0.2, random_state=seed)
    # A row's split follows from its values, so a column that only holds the seed draws it anew.
    new, known = (own.assign(seed=seed) if seed else own for own in (new, rows.drop(new.index)))
    known.to_csv(folder / "rows.csv", index=False)
    settings = {
        "name": "model",
        "data": {"path": "rows.csv", "label": label, "split": {"by": []}},
        "task": {"quantiles": LEVELS},
        "train": {"refit": True},
    }
    result = run(settings, folder)
    live = Registry.of(load(folder / "model.yaml").require_valid()).live()
    assert live, result.reasons
    for kind, model in (("", live.folder / JUDGED_MODEL), (", refitted", live.folder)):
        yield line(name + kind, cells(model, new, label), f"{len(new):,} new rows")


def by_time(name: str, rows: pd.DataFrame, split: dict, folder: Path, periods: int) -> str:
    """Runs `backtest` over periods of 28 days."""
    rows.to_csv(folder / "rows.csv", index=False)
    settings = {
        "name": "model",
        "data": {"path": "rows.csv", "label": "cnt", "split": {"time": "time", **split}},
        "task": {"quantiles": LEVELS},
    }
    (folder / "model.yaml").write_text(json.dumps(settings))
    with mock.patch.object(TabularSettings, "metrics_of_one", with_metrics_before):
        found = backtesting.backtest(load(folder / "model.yaml"), periods, "28d")
    names = [prefix + name for prefix in (BEFORE, "") for name in METRICS]
    units = [[period.metrics[name] for name in names] for period in found.periods if period.version]
    (folder / "backtest.json").write_text(found.model_dump_json())
    rejected = [period.reasons for period in found.periods if period.verdict != "pushed"]
    causes = sum(any("gate.floors.coverage" in reason for reason in own) for own in rejected)
    note = f"{periods} periods, {len(rejected)} rejected, {causes} for coverage"
    return line(name, np.array(units), note)


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("work", type=click.Path(resolve_path=True, path_type=Path))
@click.argument("only", nargs=-1)
@click.option("--periods", default=8, help="How many periods each backtest replays.")
@click.option("--seed", default=0, help="Chooses the rows that are held out, and the split.")
def main(data: Path, work: Path, only: tuple[str, ...], periods: int, seed: int) -> None:
    """DATA has a folder for each public table. ONLY names the cases to run."""
    logging.disable(logging.WARNING)
    hours = pd.read_csv(data / "bike_sharing/hour.csv", parse_dates=["dteday"]).drop(columns=_LEAKS)
    means = dict.fromkeys(hours.columns.drop(["dteday", "hr"]), "mean")
    days = hours.groupby("dteday", as_index=False).agg(means | {"cnt": "sum"})
    days = days.rename(columns={"dteday": "time"})
    hours["time"] = hours.pop("dteday") + pd.to_timedelta(hours["hr"], "h")
    concrete = pd.read_csv(data / "tables/concrete.csv").rename(columns=str.strip)
    tables = {
        "concrete": (concrete, concrete.columns[-1]),
        "diamond": (pd.read_csv(data / "tables/diamond.csv"), "Price"),
        "bike_sharing": (hours.drop(columns="time"), "cnt"),
    }
    lengths = {"eval": "14d", "test": "28d"}
    series = {
        "days": (days, {}),
        "days_28d": (days, lengths),
        "hours": (hours, {}),
        "hours_28d": (hours, lengths),
    }
    print("| Case | Coverage before | After | Width | Pinball | |\n" + "|---" * 6 + "|")
    for name in only or [*tables, *series]:
        shutil.rmtree(folder := work / f"{name}-{seed}", ignore_errors=True)
        folder.mkdir(parents=True)
        with mock.patch.object(NumberHead, "outputs", with_uncalibrated):
            if name in tables:
                print(*by_rows(name, *tables[name], folder, seed), sep="\n", flush=True)
            else:
                print(by_time(name, *series[name], folder, periods), flush=True)


if __name__ == "__main__":
    main()
