"""Compares a label that `preprocessing_fn` makes with the one that a version has learned.

An analyzer such as `tft.scale_to_z_score` gives the label another scale in each run. The version's
predictions are then converted, or it would lose against any candidate once the mean had moved.
If an edit has changed the label instead, the model's callers must be told before it goes live.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER, LabelMaker
from pipeline.evaluation.gate.relabelling import LabelChange
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.version_folder import VersionRecord
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Dataset, bundles, row_groups

Rescaling = Callable[[np.ndarray], np.ndarray]

_POINTS = 65
_MOST_ERROR, _MOST_SHIFT = 0.05, 0.1  # As shares of the label's deviation.
_MOST_MOVED_ROWS = 0.02


def label_change(
    root: Root, record: VersionRecord, examples: Path, made: Mapping[str, Any] | None
) -> LabelChange | None:
    """Applies the version's graph to some of today's train rows, and compares the two labels.

    `made` is today's record of how the label is made, or None if it is a column of the data.
    """
    read, earlier = record.stages["ExampleGen"], record.layout.label
    if not ((then := read.details.get("made_label")) or made):
        return None
    dataset = Dataset.of_examples(examples)
    name, is_number = dataset.label.name, not dataset.label.classes
    if not (then and made):
        cause = f'the label was "{earlier.name}" and is "{name}", and Transform makes only one'
        return LabelChange(new_meaning=cause) if is_number else None
    is_edited = made["code"] != then["code"]
    if not (is_edited or is_number):
        return None
    fetch(graph := stage_folder(root, "ExampleGen", read) / "examples" / GRAPH_FOLDER)
    has_sources = {column.name for column in dataset.columns}.issuperset(then["columns"])
    if not (has_sources and graph.exists() and is_number == (earlier.type == "number")):
        return None
    rows = next(bundles(row_groups(examples, dataset.shards_of("train")))).load()
    maker = LabelMaker(graph, then["key"], then["columns"], dataset.columns)
    labels = maker.labels(rows, earlier.type)
    theirs, ours = (
        own.filter(labels.is_valid()).to_numpy(zero_copy_only=False) for own in (labels, rows[name])
    )
    if is_edited and (example := difference(theirs, ours)):
        return LabelChange(new_meaning=f'the module has changed, and now makes "{name}" {example}')
    return LabelChange(rescale=conversion(theirs, ours)) if is_number else None


def difference(theirs: np.ndarray, ours: np.ndarray) -> str | None:
    """Returns an example, if the labels differ by more than new rows would move an analyzer."""
    if ours.dtype == object:
        differing = np.flatnonzero(theirs != ours)
        if len(differing) <= _MOST_MOVED_ROWS * len(ours):
            return None
        return f'"{ours[differing[0]]}" where it was "{theirs[differing[0]]}"'
    gaps = np.abs(theirs - ours)
    if not len(gaps) or gaps.mean() <= _MOST_SHIFT * np.std(ours):
        return None
    row = np.argsort(gaps)[len(gaps) * 3 // 4]
    return f"{ours[row]:.4g} where it was {theirs[row]:.4g}"


def conversion(theirs: np.ndarray, ours: np.ndarray) -> Rescaling | None:
    """Returns the function from one label to the other, or None if they are equal or unrelated."""
    known, rows = np.unique(theirs, return_index=True)
    if len(known) < 2 or np.array_equal(theirs, ours):
        return None
    chosen = np.unique(np.linspace(0, len(known) - 1, _POINTS).astype(int))
    line = make_interp_spline(known[chosen], ours[rows[chosen]], k=1)
    return line if np.std(line(theirs) - ours) <= _MOST_ERROR * np.std(ours) else None
