"""The metric `cost`, and the decisions that make it least."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse, special

from headrace_common.base_models import Record
from trainer_module.cost_settings import Cells, MistakeCosts
from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import ClassScores, Mean, Metric, Outputs, SparseMetric
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.classification import Decisions, Ranking, class_ids
from trainer_module.metrics.sums import Totals
from trainer_module.metrics.tags import TagDecisions

_CURVE_POINTS = 150


class CostMatrix(Record):
    """The cost of each true and predicted class, stored sparsely for labels with many classes."""

    extras: list[tuple[int, int, float]] = []
    """A true class, a predicted class, and how much more that costs than the usual 0 or 1."""

    @classmethod
    def of(cls, cells: Cells, classes: Sequence[str]) -> Self:
        at = {name: position for position, name in enumerate(classes)}
        return cls(extras=[(at[a], at[b], cost - (a != b)) for (a, b), cost in cells.items()])

    def costs(self, truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
        """Returns each row's cost. A prediction that is no class counts as the dearest mistake."""
        extras, is_unknown = self._sparse(classes + 1), predicted == classes
        dearest = np.maximum(extras.max(axis=1).toarray().ravel(), 0)
        stated = extras[truth, predicted] if len(truth) else np.zeros(0)
        return np.where(is_unknown, 1 + dearest[truth], (truth != predicted) + stated)

    def cheapest(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns, for each row, the position of the class with the least expected cost."""
        if not self.extras:
            return probabilities.argmax(axis=1)
        return (probabilities - probabilities @ self._sparse(probabilities.shape[1])).argmax(axis=1)

    def two_costs(self, positive: int) -> tuple[float, float]:
        """Returns how much more than a right answer a false positive and a false negative cost."""
        cells, negative = 1 - np.eye(2) + self._sparse(2).toarray(), 1 - positive
        regrets = cells - cells.diagonal()[:, None]
        return float(regrets[negative, positive]), float(regrets[positive, negative])

    def break_even(self, positive: int) -> float:
        """Returns the chance of the positive class at which both answers cost the same."""
        false_positive, false_negative = self.two_costs(positive)
        return false_positive / (false_positive + false_negative)

    def _sparse(self, size: int) -> sparse.csr_array:
        true, predicted, extra = np.array(self.extras).reshape(-1, 3).T
        return sparse.csr_array((extra, (true.astype(int), predicted.astype(int))), (size, size))


class Cost(SparseMetric):
    """The mean cost of the predicted classes. With two classes, it also charts other thresholds."""

    names = lower_is_better = (names.COST,)

    def __init__(self, label: Label, positive: str | None, matrix: CostMatrix) -> None:
        self._label, self._positive, self._matrix = label, positive, matrix
        self._mean = Mean(self.names[0], self.row_losses)
        self._ranking = None if positive is None else Ranking(label, positive)
        self.width = Mean.width + Ranking.width

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        classes = self._label.classes
        truth, said = (
            class_ids(v, classes) for v in (rows[self._label.name], outputs["prediction"])
        )
        return self._matrix.costs(truth, said, len(classes))

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        own = self._mean.terms(rows, outputs)
        if not self._ranking:
            return own
        return sparse.hstack([sparse.coo_array(own), self._ranking.terms(rows, outputs)])

    def values_of(self, totals: Totals) -> Sequence[float]:
        return self._mean.values_of(totals.part(0, Mean.width))

    def charts(self, totals: Totals) -> Sequence[Chart]:
        if not self._ranking or self._positive is None:
            return ()
        scores, negatives, positives = self._ranking.histogram(
            totals.part(Mean.width, Ranking.width)
        )
        if not len(scores):
            return ()
        positive = self._label.classes.index(self._positive)
        false_positive, false_negative = self._matrix.two_costs(positive)
        both = np.array([1 - positive, positive])
        if_right = self._matrix.costs(both, both, 2) @ [negatives.sum(), positives.sum()]
        # The axis is one of log-odds, because uneven costs put the threshold near 0 or 1.
        reach = max(abs(np.log(false_positive / false_negative)) + 2.5, 5)
        thresholds = special.expit(np.linspace(-reach, reach, _CURVE_POINTS))
        flagged = np.searchsorted(-scores, -thresholds, "right")
        alarms, hits = (np.r_[0, counts.cumsum()][flagged] for counts in (negatives, positives))
        total = if_right + false_positive * alarms + false_negative * (positives.sum() - hits)
        costs = total / (negatives.sum() + positives.sum())
        return [
            Chart(
                title="Cost by threshold",
                x_label="Threshold",
                y_label="Cost for each row",
                series=[Series(x=thresholds.tolist(), y=costs.tolist())],
                x_is_probability=True,
                marked_constant=names.THRESHOLD,
            )
        ]


class LikeliestClass(Decisions):
    """The accuracy of the likeliest class, which the costs do not move as they move `accuracy`."""

    names = (names.TOP_1_ACCURACY,)  # type: ignore[assignment]

    def __init__(self, label: Label) -> None:
        super().__init__(label, None)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        likeliest = np.array(self._label.classes, object)[outputs["probabilities"].argmax(axis=1)]
        return super().terms(rows, {"prediction": likeliest})

    def values_of(self, totals: Totals) -> Sequence[float]:
        return super().values_of(totals)[:1]

    def charts(self, totals: Totals) -> Sequence[Chart]:
        return ()


class TagCost(Metric):
    """The mean cost of a row's wrong and missed tags, all added up."""

    names = lower_is_better = (names.COST,)

    def __init__(self, label: Label, costs: MistakeCosts) -> None:
        self._label, self._costs, self._decisions = label, costs, TagDecisions(label)
        self.width = self._decisions.width

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        return self._decisions.terms(rows, outputs)

    def values(self, sums: np.ndarray) -> Sequence[float]:
        return [self._by_tag(sums).sum() / sums[-1]]

    def by_class(self, totals: Totals) -> ClassScores:
        """Returns the share of the cheaper constant answer's cost that is saved on each tag."""
        sums, costs = totals.dense(self.width), self._costs
        true = self._decisions.counts(sums)[1, :-1]
        constant = np.minimum(costs.false_negative * true, costs.false_positive * (sums[-1] - true))
        savings = np.where(constant > 0, 1 - self._by_tag(sums)[:-1] / constant, np.nan)
        return ClassScores(names.SAVINGS, self._label.classes, savings, true)

    def _by_tag(self, sums: np.ndarray) -> np.ndarray:
        hits, true, predicted = self._decisions.counts(sums)
        wrong, missed = np.maximum(predicted - hits, 0), np.maximum(true - hits, 0)
        return self._costs.false_positive * wrong + self._costs.false_negative * missed
