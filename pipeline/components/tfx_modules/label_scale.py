"""Converts a version's predictions to today's scale of a label that `preprocessing_fn` makes.

An analyzer such as `tft.scale_to_z_score` gives the label another scale in each run. Without the
conversion, the live model would lose against any candidate once the label's mean had moved.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER, LabelMaker
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.version_folder import VersionRecord
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Dataset, bundles, row_groups

Rescaling = Callable[[np.ndarray], np.ndarray]

_POINTS = 65
_MOST_ERROR = 0.05  # As a share of the label's deviation.


def rescaling_of(root: Root, record: VersionRecord, examples: Path) -> Rescaling | None:
    """Applies the version's graph to some of today's train rows, and compares the two labels."""
    read, dataset = record.stages["ExampleGen"], Dataset.of_examples(examples)
    made, names = read.details.get("made_label"), {column.name for column in dataset.columns}
    is_number = record.layout.label.type == "number" and not dataset.label.classes
    if not (made and is_number and names.issuperset(made["columns"])):
        return None
    fetch(graph := stage_folder(root, "ExampleGen", read) / "examples" / GRAPH_FOLDER)
    if not graph.exists():
        return None
    groups = row_groups(examples, dataset.shards_of("train"))
    rows = next(bundles(groups)).load()
    maker = LabelMaker(graph, made["key"], made["columns"], dataset.columns)
    theirs = maker.labels(rows, "number").to_numpy(zero_copy_only=False)
    return conversion(theirs, rows[dataset.label.name].to_numpy())


def conversion(theirs: np.ndarray, ours: np.ndarray) -> Rescaling | None:
    """Returns the function from one label to the other, or None if they are equal or unrelated."""
    theirs, ours = theirs[np.isfinite(theirs)], ours[np.isfinite(theirs)]
    known, rows = np.unique(theirs, return_index=True)
    if len(known) < 2 or np.array_equal(theirs, ours):
        return None
    chosen = np.unique(np.linspace(0, len(known) - 1, _POINTS).astype(int))
    line = make_interp_spline(known[chosen], ours[rows[chosen]], k=1)
    return line if np.std(line(theirs) - ours) <= _MOST_ERROR * np.std(ours) else None
