"""Builds the report's charts and tables from those of a run's outputs that still exist."""

import base64
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from headrace_common.durations import moment_of
from pipeline.data.validation.statistics import Statistics
from pipeline.evaluation.gate.exhibits import Exhibits
from pipeline.registry.trainings.trials import as_yaml
from pipeline.registry.versions import Version
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.origins import origins_of
from pipeline.workspace.records.reference import Reference
from pipeline.workspace.records.verdict import SliceScores, Verdict
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.names import COST, coverages, output_name

_MOST_POINTS = 300
_MOST_CURVES = 6
_MOST_PLOTTED_SLICES = 30


def plotted_slices(verdict: Verdict) -> list[SliceScores]:
    """Returns the whole split, followed by the compared slices from worst to best."""
    overall, *slices = verdict.slices
    sign = -1 if verdict.lower_is_better else 1
    differences = {
        index: (own.finding != "worse", sign * own.difference.value)
        for index, own in enumerate(slices)
        if own.difference and math.isfinite(own.difference.value) and own.finding != "too small"
    }
    worst = sorted(differences, key=differences.__getitem__)[:_MOST_PLOTTED_SLICES]
    is_compared = overall.difference and math.isfinite(overall.difference.value)
    return [overall, *(slices[index] for index in worst)] if is_compared else []


def learning_curves(log: list[dict[str, Any]], metric: str | None) -> Iterator[Chart]:
    for name in filter(None, ("loss", metric)):
        by_set = defaultdict(list)
        for entry in log:
            if entry.get(name) is not None and not entry["set"].startswith("train/"):
                by_set[entry["set"]].append((entry["step"], entry[name]))
        series = []
        for title, points in list(by_set.items())[:_MOST_CURVES]:
            steps, values = zip(*points[:: len(points) // _MOST_POINTS + 1], strict=True)
            series.append(Series(name=title, x=list(steps), y=list(values)))
        if series:
            yield Chart(title=f"{name} in training", x_label="Step", y_label=name, series=series)


def importance(path: Path) -> Iterator[Chart]:
    reference = Reference.read(path) if path.exists() else Reference()
    if top := reference.columns[:15]:
        yield Chart(
            title="Column importance",
            kind="bars",
            names=[own.column for own in top],
            series=[Series(y=[own.importance for own in top])],
            x_label=f"{reference.metric} lost when the column is shuffled",
        )


def tuning(details: dict[str, Any]) -> dict[str, Any]:
    return details | {"settings": as_yaml(details["trials"][details["best"]]["values"])}


def version_trend(versions: list[Version]) -> Iterator[Chart]:
    scores = {v.number: v.record.metrics for v in versions[-100:] if v.record and v.record.metrics}
    metric = next(iter(scores[max(scores)])) if scores else ""
    if metric == COST:  # A cost by other costs is another measure.
        costs = {
            v.number: v.record.config.get("task", {}).get("costs") for v in versions if v.record
        }
        scores = {n: own for n, own in scores.items() if costs[n] == costs[max(scores)]}
    points = {
        number: value for number, own in scores.items() if (value := own.get(metric)) is not None
    }
    if len(points) > 1:
        series = [Series(x=list(points), y=list(points.values()))]
        yield Chart(
            title=f"Test {metric} of each version", series=series, x_label="Version", y_label=metric
        )


def real_trend(found: Monitoring) -> Iterator[Chart]:
    """Yields a chart over time of the gate's metric, and of the first few coverages and labels."""
    is_date = isinstance(found.period, str)
    of_labels = [own.metric for own in found.by_label if output_name("", own.name) in own.metric]
    for metric in dict.fromkeys(
        [found.metric, *[*coverages(found.metrics), *of_labels][:_MOST_CURVES]]
    ):
        by_version, is_main = defaultdict(list), metric == found.metric
        for own in found.by_period:
            if own.period and own.metrics.get(metric) is not None and (own.interval or not is_main):
                start = moment_of(f"{own.period}-01" if found.period == "month" else own.period)
                by_version[own.version].append((start, own.metrics[metric], own.interval))
        series = []
        for version, points in list(by_version.items())[-7:]:
            x, y, intervals = map(list, zip(*points, strict=True))
            shown = intervals if is_main else []
            series.append(Series(name=f"version {version}", x=x, y=y, intervals=shown))
        if series:
            yield Chart(
                title=f"{metric} in production, {found.grouping}",
                series=series,
                y_label=metric,
                x_is_time=is_date,
            )


def pictures(exhibits: Exhibits, folder: Path) -> dict[str, list[str]]:
    return {
        title: [base64.b64encode((folder / name).read_bytes()).decode() for name in names]
        for title, names in exhibits.pictures.items()
    }


def worst_rows(exhibits: Exhibits, folder: Path, examples: Path | None) -> Iterator[dict[str, Any]]:
    for row in exhibits.worst:
        origin = origins_of(examples, row.shard, row.position, 1) if examples else {}
        name = f"{Path(origin['file'][0].as_py()).name}:{origin['line'][0]}" if origin else row.name
        picture = row.picture and base64.b64encode((folder / row.picture).read_bytes()).decode()
        yield row.model_dump() | {"name": name, "picture": picture}


def column_rows(
    statistics: Statistics, drift: list[dict[str, Any]], datetimes: Collection[str]
) -> Iterator[dict[str, Any]]:
    drift_of = {entry["column"]: entry for entry in drift}
    for name, column in sorted(statistics.columns.items()):
        numbers, texts = column.num_stats, column.string_stats
        if column.HasField("num_stats"):
            shown = _date if name in datetimes else _figure
            least, most, mean = map(shown, (numbers.min, numbers.max, numbers.mean))
            values = f"{least} to {most}, mean {mean}"
        else:
            commonest = ", ".join(entry.value[:30] for entry in texts.top_values[:3])
            values = f"{texts.unique:,} values: {commonest}"
        yield {
            "name": name,
            "missing": statistics.missing_share(name),
            "summary": values if statistics.present(name) else "",
            "drift": drift_of.get(name),
        }


def _date(milliseconds: float) -> str:
    moment = np.datetime64(round(milliseconds / 60_000) if math.isfinite(milliseconds) else 0, "m")
    return str(moment).replace("T", " ").removesuffix(" 00:00")


def _figure(value: float) -> str:
    """Formats a number. A large one keeps all its digits, because it may be a code or a time."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
