"""The outputs and the scores of a model with several labels.

Each label has the outputs and metrics that it would have alone, with its name at the end:
`prediction_angle` and `rmse_angle`. A yes or no has `probability_<label>`, the chance of yes.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import Metric, Outputs, RootMean, SparseMetric, count_rows
from trainer_module.metrics.charts import Chart
from trainer_module.metrics.classification import class_ids
from trainer_module.metrics.names import output_name
from trainer_module.metrics.sums import Totals

Value = TypeVar("Value")


def named_for(outputs: Mapping[str, Any], label: Label) -> dict[str, Any]:
    """Turns the outputs that a label would have alone into those that it has among several."""
    own = dict(outputs)
    if "probabilities" in own:
        own["probability"] = own.pop("probabilities")[:, 1]
    return {output_name(name, label.name): values for name, values in own.items()}


def own_values(values: Mapping[str, Value], label: Label) -> dict[str, Value]:
    """Returns the entries that end in the label's name, without that ending."""
    ending = output_name("", label.name)
    return {name.removesuffix(ending): own for name, own in values.items() if name.endswith(ending)}


def own_outputs(outputs: Outputs, label: Label) -> Outputs:
    """Undoes `named_for`: returns one label's outputs as a model of only that label gives them."""
    own = own_values(outputs, label)
    if "probability" in own:
        yes = own.pop("probability").astype(np.float64)
        own["probabilities"] = np.column_stack([1 - yes, yes])
    return own


def by_label(outputs: Outputs, label: Label) -> list[tuple[Label, Outputs]]:
    """Returns each label with its own outputs, whether there are several or only one."""
    left, found = dict(outputs), {}
    # `prediction_max_speed` also ends in `_speed`, so the longer name chooses first.
    for own in sorted(label.several, key=lambda own: -len(own.name)):
        found[own.name] = own_outputs(left, own)
        left = {
            n: values for n, values in left.items() if not n.endswith(output_name("", own.name))
        }
    return [(own, found[own.name]) for own in label.several] or [(label, outputs)]


def unanswered(label: Label, count: int) -> Outputs:
    """Returns outputs that stand for a label which a model lacks. Means over labels omit it."""
    if not label.classes:
        return {"prediction": np.full(count, np.nan)}
    return {"prediction": np.full(count, b"", object), "probabilities": np.full((count, 2), np.nan)}


def comparable(outputs: Outputs, theirs: Label, ours: Label) -> Outputs:
    """Rewrites the outputs of a model that learned `theirs`, as a model of `ours` would give them.

    Raises:
        ValueError: If the models cannot be compared.
    """
    by_name = {learned.name: (own, learned) for learned, own in by_label(outputs, theirs)}
    if not ours.several:
        return _in_order_of(*by_name.get(ours.name, (outputs, theirs)), ours)
    if not any(label.name in by_name for label in ours.several):
        raise ValueError(f'it predicts "{theirs.name}", and none of these labels')
    rewritten: Outputs = {}
    for label in ours.several:
        found = by_name.get(label.name)
        own = _in_order_of(*found, label) if found else unanswered(label, count_rows(outputs))
        rewritten |= named_for(own, label)
    return rewritten


def _in_order_of(outputs: Outputs, theirs: Label, ours: Label) -> Outputs:
    if theirs.name != ours.name:
        raise ValueError(f'it predicts "{theirs.name}", not "{ours.name}"')
    if theirs.kind != ours.kind:
        raise ValueError(f"it predicts {theirs.kind}")
    if not theirs.classes:
        return outputs
    if not set(theirs.classes) & set(ours.classes):
        raise ValueError(f"it knows none of the label's {theirs.kind}")
    places = {name: place for place, name in enumerate(theirs.classes)}
    padded = np.pad(outputs["probabilities"], [(0, 0), (0, 1)])
    return {**outputs, "probabilities": padded[:, [places.get(name, -1) for name in ours.classes]]}


def metrics_of_several(
    labels: Sequence[Label], metrics_of: Callable[[Label], Sequence[Metric]]
) -> list[Metric]:
    """Returns the means over the labels that `names.over_labels` lists, and each label's own."""
    each = [(label, metrics_of(label)) for label in labels]
    scored = [(label, [*own, _normalised_error(label)]) for label, own in each]
    overall = names.over_labels([label.classes for label in labels])
    has_costs = any(names.COST in own[0].names for _, own in each)
    means = [
        _MeanOverLabels(
            name, [_OfLabel(m, label) for label, own in scored for m in own if name in m.names]
        )
        for name in (names.with_cost(overall) if has_costs else overall)
    ]
    guarded = [
        _OfLabel(m, label, names.guarded(own[0].names[0])) for label, own in each for m in own
    ]
    return [*means, *guarded]


def _normalised_error(label: Label) -> Metric:
    """Returns the RMSE in the label's standard deviations. A yes counts as 1, and a no as 0."""

    def squared(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        if not label.classes:
            error = outputs["prediction"].astype(np.float64) - rows[label.name].to_numpy()
            return (error / label.deviation) ** 2
        no, yes = (count + 0.5 for count in label.class_counts.values())
        error = outputs["probabilities"][:, 1] - (class_ids(rows[label.name], label.classes) == 1)
        return error**2 * (no + yes) ** 2 / (no * yes)

    return RootMean(names.NORMALISED_ERROR, squared, lower_is_better=True)


class _OfLabel(SparseMetric):
    """A metric of one label, applied to the outputs of a model that has several."""

    def __init__(self, metric: Metric, label: Label, guarded: Sequence[str] = ()) -> None:
        def renamed(given: Sequence[str]) -> tuple[str, ...]:
            return tuple(output_name(name, label.name) for name in given)

        self.metric, self._label, self.width = metric, label, metric.width
        self.names, self.lower_is_better = renamed(metric.names), renamed(metric.lower_is_better)
        self.intervals = {output_name(n, label.name): v for n, v in metric.intervals.items()}
        self.guards = dict.fromkeys(renamed([n for n in guarded if n in metric.names]), label.name)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        if not rows[self._label.name].null_count:
            return self.metric.terms(rows, own_outputs(outputs, self._label))
        places, known = self._known(rows, outputs)
        if not len(places):
            return sparse.coo_array((len(rows), self.width))
        own = sparse.coo_array(self.metric.terms(*known))
        return sparse.coo_array((own.data, (places[own.row], own.col)), (len(rows), self.width))

    def values_of(self, totals: Totals) -> Sequence[float]:
        return self.metric.values_of(totals) if totals.values.any() else [np.nan] * len(self.names)

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        losses, (places, known) = np.full(len(rows), np.nan), self._known(rows, outputs)
        if len(places):
            losses[places] = self.metric.row_losses(*known)
        return losses

    def _known(
        self, rows: pa.RecordBatch, outputs: Outputs
    ) -> tuple[np.ndarray, tuple[pa.RecordBatch, Outputs]]:
        """Returns the rows that have this label. In production, some labels arrive later."""
        places = np.flatnonzero(rows[self._label.name].is_valid().to_numpy(zero_copy_only=False))
        own = {name: values[places] for name, values in own_outputs(outputs, self._label).items()}
        return places, (rows if len(places) == len(rows) else rows.take(places), own)

    def charts(self, totals: Totals) -> Sequence[Chart]:
        name = self._label.name

        def renamed(chart: Chart) -> Chart:
            marked = chart.marked_constant and output_name(chart.marked_constant, name)
            return chart.model_copy(
                update={"title": f"{chart.title}: {name}", "marked_constant": marked}
            )

        return list(map(renamed, self.metric.charts(totals)))


class _MeanOverLabels(SparseMetric):
    """The mean of one score, over the labels for which the rows give it a value. Costs add up."""

    def __init__(self, name: str, metrics: Sequence[_OfLabel]) -> None:
        self.names, self._metrics = (name,), metrics
        self.lower_is_better = (name,) if name in metrics[0].metric.lower_is_better else ()
        *self._starts, self.width = itertools.accumulate((m.width for m in metrics), initial=0)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        return sparse.hstack([sparse.coo_array(m.terms(rows, outputs)) for m in self._metrics])

    def values_of(self, totals: Totals) -> Sequence[float]:
        scores = np.array(
            [
                own.values_of(totals.part(start, own.width))[own.metric.names.index(self.names[0])]
                for own, start in zip(self._metrics, self._starts, strict=True)
            ]
        )
        if self.names == (names.COST,):
            return [scores.sum()]
        return [np.nansum(scores) / np.float64(np.count_nonzero(~np.isnan(scores)))]

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        each = np.array([own.row_losses(rows, outputs) for own in self._metrics])
        known = np.ma.masked_array(each, np.isnan(each))
        return (known.sum if self.names == (names.COST,) else known.mean)(axis=0).filled(np.nan)
