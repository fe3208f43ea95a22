"""The predictors that give every row the same answer, and the checks that a model is none of them.

The train split's commonest class may be the test split's rarest, and a model that always names
another would beat it. So the constants are also chosen with the test rows' own labels. The level
of a number in the future is the exception: nobody could know it, so the model's average stands in.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace_common.errors import counted
from pipeline.evaluation.gate.comparison import compare, rows_to_settle
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Check
from trainer_module.data.dataset import Dataset, joined, row_groups
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.classification import class_ids
from trainer_module.metrics.objectives import quantile_name

Answer = dict[str, Any]
"""The outputs for one row."""

_MOST_ROWS = 1_000_000
_FEW_GROUPS = 10
_LEAST_SPREAD = 1e-3


def constant_answers(examples: Path, quantiles: Sequence[float], is_future: bool) -> list[Answer]:
    """Among them is the best constant for each built-in metric of a class or a number."""
    dataset = Dataset.of_examples(examples)
    label = dataset.label
    if not (label.name and dataset.column(label.name).is_plain) or (
        is_future and not label.classes
    ):
        return []
    names, step = [label.name, *filter(None, [dataset.weight])], dataset.rows("test") // _MOST_ROWS
    groups = row_groups(examples, dataset.shards_of("test"))
    rows = joined([group.load(names)[:: step + 1] for group in groups])
    if not len(rows := rows.filter(rows[label.name].is_valid())):
        return []
    weights = rows[dataset.weight].to_numpy() + 1e-30 if dataset.weight else np.ones(len(rows))
    if label.classes:
        counts = np.bincount(
            class_ids(rows[label.name], label.classes), weights, len(label.classes)
        )
        named = label.classes if len(counts) == 2 else [label.classes[counts.argmax()]]
        return [{"prediction": name, "probabilities": counts / counts.sum()} for name in named]
    truth = rows[label.name].to_numpy()
    median, *bands = np.quantile(truth, [0.5, *quantiles], method="inverted_cdf", weights=weights)
    centres = [np.average(truth, weights=weights), median]
    if truth.min() >= 0:
        centres.append(np.expm1(np.average(np.log1p(truth), weights=weights)))
    by_name = dict(zip(map(quantile_name, quantiles), bands, strict=True))
    return [{"prediction": centre, **by_name} for centre in centres]


def constant_outputs(answers: Sequence[Answer], own: Outputs, model: Outputs) -> list[Outputs]:
    """The task's `own` constant outputs with each answer, or else with the model's averages."""
    numbers = {
        name for name, values in model.items() if values.ndim == 1 and values.dtype.kind == "f"
    }
    if not answers and "prediction" in numbers & own.keys():
        answers = [{name: model[name].mean(dtype=float) for name in numbers & own.keys()}]
    return [_repeated(answer, own) for answer in answers]


def _repeated(answer: Answer, own: Outputs) -> Outputs:
    count, kind = len(own["prediction"]), own["prediction"].dtype.kind
    if own["prediction"].ndim > 1 or isinstance(answer["prediction"], str) != (kind == "O"):
        return own
    return own | {
        name: np.array([value], object if isinstance(value, str) else float).repeat(count, axis=0)
        for name, value in answer.items()
    }


def best_constant(tally: Tally, scorecard: Scorecard, metric: str) -> str | None:
    """No model could beat the recall of one that always says yes, so that is no bar."""

    def merit(model: str) -> float:
        gain = scorecard.gain(metric, tally.scores(model, OVERALL, scorecard)[metric], 0)
        return -math.inf if math.isnan(gain) else gain

    return max(tally.constants[: 1 if metric == "recall" else None], key=merit, default=None)


def beats_constant(tally: Tally, scorecard: Scorecard, metric: str, risk: float) -> Iterator[Check]:
    if not (constant := best_constant(tally, scorecard, metric)):
        return
    found = compare(tally, CANDIDATE, constant, OVERALL, scorecard, metric)
    rows, margin = tally.rows(constant, OVERALL), found.margin(risk)
    passed = found.gain - margin > 0
    relation = "beats" if passed else "is not shown to beat"
    reason = f"{metric} {found.score:.4g} {relation} the constant predictor's {found.other:.4g}"
    reason += f" on {counted(rows, 'row')}"
    if passed:
        yield Check(passed=True, reason=reason)
    elif math.isnan(found.gain):
        cause = (
            f"the test rows give no {metric}, as when all have one class; add rows of the others"
        )
        yield Check(passed=False, reason=f"{reason}: {cause}")
    elif found.gain <= 0:
        cause = "what it has learned does not hold on the test rows; it needs better features"
        yield Check(passed=False, reason=f"{reason}: {cause}, more rows or a longer training")
    else:
        remedy = rows_to_settle(rows, margin, found.gain)
        if found.buckets < min(_FEW_GROUPS, rows / 2):
            remedy = f"they are only {counted(found.buckets, 'independent group')}; add more groups"
        elif tally.has_time_blocks:
            remedy = "its lead comes and goes over time; use a longer data.split.test"
        reason = (
            f"inconclusive: {reason}: {remedy}, or state what is enough in gate.floors or ceilings"
        )
        yield Check(passed=False, reason=reason, is_conclusive=False)


def is_no_constant(tally: Tally, gate: Gate, scorecard: Scorecard) -> Iterator[Check]:
    """A constant can meet a bound, and a good ranking can hide it. Floors of 0 ask for nothing."""
    if gate.floors and max(gate.floors.values()) <= 0:
        return
    totals = tally.sums[CANDIDATE, OVERALL].total()
    counts, by_class = scorecard.confusion(totals), scorecard.by_class(totals)
    if counts is not None and by_class and np.count_nonzero(by_class.support) > 1:
        if len(said := np.flatnonzero(counts.sum(axis=0))) == 1:
            settings = "task.threshold, " * ("auc" in scorecard.names) + "task.class_weights"
            problem = f'the model predicts "{by_class.classes[said[0]]}" for every test row'
            yield Check(passed=False, reason=f"{problem}; see {settings} and train.steps")
    elif tally.extremes and tally.extremes[1] - tally.extremes[0] < _LEAST_SPREAD:
        problem = "the model predicts the same number for every test row"
        yield Check(
            passed=False, reason=f"{problem}; it needs better features or a longer training"
        )
