"""Detects labels that changed meaning. Against those, any candidate beats the live model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headrace_common.errors import listing
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import LIVE, PAIRED, Tally
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import TOP_1_ACCURACY, output_name

_ADVICE = "if that is intended, tell the model's callers and use `headrace promote`"
_INVERTED_AUC = 0.35
_MOST_OF_A_CLASS = 2 / 3
_FEWEST_ROWS = 5


class LabelChange(NamedTuple):
    """How a label that a TFX module makes differs from the one that a version learned."""

    rescale: Callable[[np.ndarray], np.ndarray] | None = None
    """Converts the version's predictions to today's scale."""
    new_meaning: str | None = None
    """What shows that the label means something else now."""

    @property
    def reason(self) -> str | None:
        return self.new_meaning and f"the labels changed meaning: {self.new_meaning}; {_ADVICE}"


def remapped_labels(before: Layout, learned: Label, now: Layout, label: Label) -> str | None:
    """Returns a reason if the config gives a label another meaning than the live model learned."""
    if before.media.cuts != now.media.cuts and before.media.cuts and now.media.cuts:
        return f"the labels changed meaning, because data.cuts did; {_ADVICE}"
    changes, learned_as = [], {own.name: own for own in learned.several}
    for written in {**before.label_map, **now.label_map}:
        old, new = (layout.label_map.get(written, written) for layout in (before, now))
        is_used = any(
            learned_as.get(own.name, learned).class_counts.get(old) and new in own.class_counts
            if own.classes
            else written in before.label_map and written in now.label_map
            for own in label.several or [label]
        )
        if is_used and old != new:
            changes.append(f'"{written}" as "{new}", not "{old}"')
    if changes:
        return f"the labels changed meaning: data.label_map now reads {listing(changes)}; {_ADVICE}"
    return None


def swapped_labels(tally: Tally, scorecard: Scorecard, risk: float) -> str | None:
    """Returns a reason if the labels seem to have been swapped in the data itself.

    The sign is a live model that is wrong in the same way on most rows.
    """
    totals = tally.sums[LIVE, OVERALL].total()
    # Costs may rightly send a whole class to another, so the likeliest classes are used then.
    behind, evidence = TOP_1_ACCURACY * (TOP_1_ACCURACY in scorecard.names), None
    rankings = [name for name in scorecard.guards or scorecard.names if _is_auc(name, scorecard)]
    if rankings:
        for name in rankings:
            found = compare(tally, LIVE, PAIRED, OVERALL, scorecard, name)
            if found.score + found.margin(risk / len(rankings)) < _INVERTED_AUC:
                evidence = f"the live model ranks them backwards, with {name} {found.score:.4g}"
    elif (counts := scorecard.confusion(totals, behind)) is not None and (
        by := scorecard.by_class(totals)
    ):
        cells = counts.tocoo()
        larger = np.maximum(counts.sum(axis=1)[cells.row], counts.sum(axis=0)[cells.col])
        is_moved = (cells.row != cells.col) & (cells.data > _MOST_OF_A_CLASS * larger)
        is_moved &= cells.data >= _FEWEST_ROWS
        pairs = zip(cells.row[is_moved], cells.col[is_moved], strict=True)
        moves = [f'"{by.classes[true]}" as "{by.classes[said]}"' for true, said in pairs]
        # One confused class may be a weakness of the model. A swap involves at least two.
        if len(moves) > 1:
            evidence = f"the live model consistently classifies {listing(moves)}"
    return evidence and f"the labels seem to have changed meaning: {evidence}; {_ADVICE}"


def _is_auc(name: str, scorecard: Scorecard) -> bool:
    label = scorecard.guards.get(name)
    return name == (output_name("auc", label) if label else "auc")
