"""Collects the candidate's mistakes for the report: its worst rows, and its bias over time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times
from trainer_module.data import arrays
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.tags import tag_lists

SHARD, POSITION = "__shard__", "__position__"
"""The columns by which a scored row is found again."""
WORST_SHOWN = 12

_LEAST_SCORE_NAMED = 0.3
_PERIODS = 24
_MOST_MOMENTS = 500


@dataclass(frozen=True)
class Mistake:
    loss: float
    row: pa.RecordBatch
    outputs: Outputs

    @property
    def rank(self) -> tuple[float, str, int]:
        return -self.loss, self.row[SHARD][0].as_py(), self.row[POSITION][0].as_py()


@dataclass
class Mistakes:
    worst: list[Mistake] = field(default_factory=list)
    errors: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For each numeric label: arrays whose columns are a time, a sum of errors and a count."""

    @classmethod
    def of(
        cls,
        rows: pa.RecordBatch,
        outputs: Outputs,
        losses: np.ndarray,
        dataset: Dataset,
        time: str | None,
    ) -> Self:
        found = cls()
        for index in np.argsort(-losses, kind="stable")[:WORST_SHOWN].tolist():
            if np.isfinite(losses[index]):
                own = {name: values[[index]] for name, values in outputs.items()}
                found.worst.append(Mistake(float(losses[index]), rows.take([index]), own))
        for label, answers in by_label(outputs, dataset.label):
            name, predicted = label.name, answers["prediction"]
            if not (name and dataset.column(name).type == "number" and predicted.ndim == 1):
                continue
            errors = predicted.astype(np.float64) - rows[name].to_numpy()
            times = as_times(rows[time]) if time else np.full(len(rows), np.nan)
            times[rows[time].is_null().to_numpy(False) if time else []] = np.nan
            lines = np.column_stack([times, errors, np.ones(len(rows))])
            found.errors[name] = [_in_periods(lines, _MOST_MOMENTS)]
        return found

    def add(self, other: "Mistakes") -> None:
        self.worst = sorted(self.worst + other.worst, key=lambda found: found.rank)[:WORST_SHOWN]
        for name, errors in other.errors.items():
            self.errors.setdefault(name, []).extend(errors)

    def bias(self, label: str) -> float | None:
        """Returns the mean of prediction minus label."""
        errors = self.errors.get(label)
        _, error, count = np.concatenate(errors).sum(axis=0) if errors else (0, 0, 0)
        return float(error / count) if count and np.isfinite(error) else None

    def bias_over(self, time: Column, label: str, title: str) -> list[Chart]:
        periods = _in_periods(np.concatenate(self.errors[label]), _PERIODS)
        times, errors, counts = periods[~np.isnan(periods[:, 0])].T
        series = [Series(x=times.tolist(), y=(errors / counts).tolist())]
        labels = {"x_label": time.name, "y_label": "Prediction minus label"}
        is_time = time.type == "datetime"
        chart = Chart(title=title, series=series, x_is_time=is_time, **labels)
        return [chart] if len(times) > 1 else []


def time_column(dataset: Dataset, split_time: str | None) -> str | None:
    return split_time or next((c.name for c in dataset.columns if c.type == "datetime"), None)


def labels_of(rows: pa.RecordBatch, dataset: Dataset) -> dict[str, pa.Array]:
    """Returns each label's displayable values, by name. Boxes and masks are summarised as text."""
    labels = dataset.label.several or [dataset.label]
    return {label.name: _labels(rows, label, dataset) for label in labels}


def predictions_of(rows: pa.RecordBatch, outputs: Outputs, dataset: Dataset) -> dict[str, pa.Array]:
    """Returns each label's displayable predictions, as `labels_of` does for its values."""
    each = by_label(outputs, dataset.label)
    return {label.name: _predictions(rows, own, label, dataset) for label, own in each}


def _labels(rows: pa.RecordBatch, label: Label, dataset: Dataset) -> pa.Array:
    if not label.name:
        return pa.nulls(len(rows), pa.string())
    cells, column = rows[label.name], dataset.column(label.name)
    if column.type == "categories" and not label.has_tags:
        return pa.array([_counts(names or ()) for names in cells.to_pylist()], pa.string())
    if column.type == "array":
        return pa.array([_shares(mask, dataset) for mask in arrays.of_column(cells)], pa.string())
    return cells


def _predictions(
    rows: pa.RecordBatch, outputs: Outputs, label: Label, dataset: Dataset
) -> pa.Array:
    predicted = outputs["prediction"]
    is_mask = bool(label.name) and dataset.column(label.name).type == "array"
    if label.has_tags:
        return tag_lists(predicted)
    if predicted.ndim == 1 and not (len(predicted) and np.ndim(predicted[0])):
        return pa.array(predicted, pa.string() if predicted.dtype == object else None)
    if "scores" in outputs and predicted.dtype == object:
        pairs = zip(predicted, outputs["scores"] >= _LEAST_SCORE_NAMED, strict=True)
        return pa.array([_counts(n.decode() for n in names[is_sure]) for names, is_sure in pairs])
    if is_mask:
        sizes = (mask.shape for mask in arrays.of_column(rows[label.name]))
        masks = (mask[tuple(map(slice, size))] for mask, size in zip(predicted, sizes, strict=True))
        return pa.array([_shares(mask, dataset) for mask in masks])
    return pa.array(
        [" ".join(f"{v:.6g}" for v in row) if row.ndim == 1 else "" for row in predicted]
    )


def _counts(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))


def _shares(mask: np.ndarray, dataset: Dataset) -> str:
    names = {code: name for name, code in dataset.label.codes.items()}
    counts = Counter(dict(zip(*np.unique(mask[mask >= 0], return_counts=True), strict=True)))
    return ", ".join(
        f"{names.get(c, c)}: {n / counts.total():.0%}" for c, n in counts.most_common(5)
    )


def _in_periods(lines: np.ndarray, count: int) -> np.ndarray:
    """Merges lines into periods of about equal size. Those without a time become one line."""
    times, errors, counts = lines.T
    known = times[~np.isnan(times)]
    starts = np.unique(np.quantile(known, np.arange(count) / count)) if len(known) else known
    period = np.where(np.isnan(times), 0, np.searchsorted(starts, times, side="right"))
    every = np.column_stack([np.bincount(period, v) for v in (times * counts, errors, counts)])
    sums = every[every[:, 2] > 0].astype(float)
    sums[:, 0] /= sums[:, 2]
    return sums
