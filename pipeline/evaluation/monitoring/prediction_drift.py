"""Finds drift in an image model's mix of predicted classes, and in its embedding."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.workspace.records.reference import PredictionMix
from trainer_module.metrics.charts import Chart, Series

_OTHER_MIX, _OTHER_AMOUNT, _OTHER_CENTRE = 0.15, 2, 0.5
_MOST_BARS = 15


def drift_in(
    then: PredictionMix, now: PredictionMix, classes: Sequence[str], source: str
) -> Iterator[str | Chart]:
    """Yields notes and their charts. `source` says what `then` was measured on."""
    sampling = 1 / then.rows + 1 / now.rows
    before, after = np.array(then.amounts), np.array(now.amounts)
    if before.sum() and len(before) == len(after):
        factor = _OTHER_AMOUNT * (1 + 3 * math.sqrt(sampling / before.sum()))
        if not before.sum() / factor < after.sum() < before.sum() * factor:
            yield (
                f"The model finds about {after.sum():.2g} objects in an image, against "
                f"{before.sum():.2g} in {source}."
            )
        if after.sum():
            shares = before / before.sum(), after / after.sum()
            yield from _mix_drift(*shares, classes, sampling, source)
    if then.variance and len(then.centre) == len(now.centre):
        squared = float(np.square(np.subtract(now.centre, then.centre)).sum()) / then.variance
        if squared > _OTHER_CENTRE**2 + 4 * sampling:
            yield (
                f"The embeddings show drift from those of {source}: their centre has moved by "
                f"{math.sqrt(squared):.2g} times their spread."
            )


def _mix_drift(
    before: np.ndarray, after: np.ndarray, classes: Sequence[str], sampling: float, source: str
) -> Iterator[str | Chart]:
    pooled, changes = (before + after) / 2, np.abs(after - before)
    if changes.sum() / 2 <= _OTHER_MIX + np.sqrt(pooled * (1 - pooled) * sampling).sum() / 2:
        return
    shown = np.argsort(-changes, kind="stable")[:_MOST_BARS]
    yield (
        f'The mix of predicted classes shows drift: "{classes[shown[0]]}" has '
        f"{after[shown[0]]:.0%}, against {before[shown[0]]:.0%} in {source}."
    )
    pairs = (("then", before), ("now", after))
    yield Chart(
        title="Predicted classes",
        kind="bars",
        names=[classes[index] for index in shown],
        series=[Series(name=name, y=shares[shown].tolist()) for name, shares in pairs],
        x_label="Share",
    )
