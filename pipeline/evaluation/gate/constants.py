"""Constant predictors, which give every row the same answer. A candidate must beat the best.

The constants are also chosen with the test rows' own labels. Otherwise, if the train split's
commonest class were rare in the test split, a model that always named another class would win. The
exception is a number under a split by time: nobody could know its future level, so the candidate's
own average prediction is used.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import Tally
from trainer_module.cost_settings import MistakeCosts
from trainer_module.data.dataset import Dataset, Label, joined, row_groups
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.classification import class_ids
from trainer_module.metrics.labels import by_label, named_for
from trainer_module.metrics.objectives import quantile_name
from trainer_module.metrics.tags import SEPARATOR, tag_matrix
from trainer_module.task_settings import SupervisedSettings, TaskSettings

Answer = dict[str, Any]
"""The outputs for one row."""

_MOST_ROWS = 1_000_000


def constant_answers(
    examples: Path, label: Label, settings: TaskSettings, is_future: bool
) -> list[Answer]:
    """Returns constants among which is the best for each built-in metric of one label."""
    dataset = Dataset.of_examples(examples)
    if not (label.has_tags or dataset.column(label.name).is_plain) or (
        is_future and not label.classes
    ):
        return []
    names, step = [label.name, *filter(None, [dataset.weight])], dataset.rows("test") // _MOST_ROWS
    groups = row_groups(examples, dataset.shards_of("test"))
    rows = joined([group.load(names)[:: step + 1] for group in groups])
    if not len(rows := rows.filter(rows[label.name].is_valid())):
        return []
    weights = rows[dataset.weight].to_numpy() + 1e-30 if dataset.weight else np.ones(len(rows))
    priced = settings if isinstance(settings, SupervisedSettings) and settings.costs else None
    if label.has_tags:
        costs = priced.costs if priced and isinstance(priced.costs, MistakeCosts) else None
        return _constant_tags(rows[label.name], weights, label.classes, costs)
    if label.classes:
        counts = np.bincount(
            class_ids(rows[label.name], label.classes), weights, len(label.classes)
        )
        cheapest = priced.cost_matrix(label).cheapest(counts[None]).tolist() if priced else []
        # The cheapest comes first, so that those of several labels are tried together.
        chosen = [*cheapest, *(range(2) if len(counts) == 2 else [counts.argmax()])]
        named = [label.classes[position] for position in dict.fromkeys(chosen)]
        return [{"prediction": name, "probabilities": counts / counts.sum()} for name in named]
    truth, quantiles = rows[label.name].to_numpy(), settings.quantile_levels()
    median, *bands = np.quantile(truth, [0.5, *quantiles], method="inverted_cdf", weights=weights)
    centres = [np.average(truth, weights=weights), median]
    if truth.min() >= 0:
        centres.append(np.expm1(np.average(np.log1p(truth), weights=weights)))
    by_name = dict(zip(map(quantile_name, quantiles), bands, strict=True))
    return [{"prediction": centre, **by_name} for centre in centres]


def _constant_tags(
    cells: pa.Array, weights: np.ndarray, tags: Sequence[str], costs: MistakeCosts | None
) -> list[Answer]:
    """Names the commonest tags: as many as are best for micro-F1 or cost, all, one, and none."""
    shares = (weights @ tag_matrix(cells, tags))[:-1] / weights.sum()
    order = np.argsort(-shares, kind="stable")
    f1 = shares[order].cumsum() / (np.arange(1, len(tags) + 1) + shares.sum())
    cheapest = (shares >= costs.threshold).sum() if costs else 0
    return [
        {"prediction": SEPARATOR.join(tags[tag] for tag in order[:count]), "probabilities": shares}
        for count in dict.fromkeys([f1.argmax() + 1, len(tags), 1, 0, cheapest])
    ]


def constants_of_labels(
    label: Label, answers: Mapping[str, Sequence[Answer]], own: Outputs, model: Outputs
) -> list[Outputs]:
    """Does what `constant_outputs` does, for one label or several. `answers` are by label."""
    pairs = zip(by_label(own, label), by_label(model, label), strict=True)
    each = [constant_outputs(answers.get(one.name, ()), a, b) for (one, a), (_, b) in pairs]
    if not label.several:
        return each[0]
    combined: list[Outputs] = [dict(own) for _ in range(max(map(len, each)))]
    for one, constants in zip(label.several, each, strict=True):
        for outputs, constant in zip(combined, constants, strict=False):
            outputs |= named_for(constant, one)
    return combined


def constant_outputs(answers: Sequence[Answer], own: Outputs, model: Outputs) -> list[Outputs]:
    """Returns one batch of outputs for each answer, shaped like the task's `own` constant outputs.

    Without answers, it returns one batch that repeats the averages of the `model`'s outputs.
    """
    numbers = {
        name for name, values in model.items() if values.ndim == 1 and values.dtype.kind == "f"
    }
    if not answers and "prediction" in numbers & own.keys():
        averaged = (name for name in numbers if name in own or name.startswith("quantile_"))
        answers = [{name: model[name].mean(dtype=float) for name in averaged}]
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
    """Returns the tally's name for the constant that scores best, or None if it has none.

    For recall, always saying yes does not count, because no model could beat that.
    """

    def merit(model: str) -> float:
        gain = scorecard.gain(metric, tally.scores(model, OVERALL, scorecard)[metric], 0)
        return -math.inf if math.isnan(gain) else gain

    if metric == "recall":
        return next((model for model in tally.constants if merit(model) < 1), None)
    return max(tally.constants, key=merit, default=None)
