"""Suggests floors for the gate, for the config that `init` writes.

Each is one that a model fails if it gives every row the same answer. A floor on accuracy would not
do, because the commonest class alone may pass it, and nor would a ceiling in the label's unit.
"""

import json
import re

import numpy as np
import pyarrow as pa

from trainer_module.data.dataset import Label
from trainer_module.metrics.names import output_name

_MOST_LABELS_SHOWN = 6


def floor_lines(label: Label, tags: pa.Array | None = None) -> list[str]:
    """Returns the commented lines of a `gate` block. `tags` has the cells of a label of tags."""
    floors = _for_tags(tags) if tags is not None else _for_one(label)
    if label.several:
        floors = {
            output_name(metric, own.name): floor
            for own in label.several[:_MOST_LABELS_SHOWN]
            for metric, floor in _for_one(own).items()
        }
    listed = ", ".join(f"{_as_key(metric)}: {floor}" for metric, floor in floors.items())
    return ["# gate:", f"#   floors: {{{listed}}}"]


def _for_one(label: Label) -> dict[str, float]:
    """A constant has an R² of at most 0, an AUC of 0.5, and a mean F1 under 1 / classes."""
    if not label.classes:
        return {"r2": 0.3}
    return {"f1": 0.5} if label.classes[2:] else {"auc": 0.7}


def _for_tags(cells: pa.Array) -> dict[str, float]:
    """Goes half way from the best constant, which names some of the commonest tags, to 1."""
    cells = cells.drop_null()
    counts = np.sort(cells.flatten().value_counts().field("counts").to_numpy())[::-1]
    predicted = len(cells) * np.arange(1, len(counts) + 1)
    constant = float((2 * counts.cumsum() / (predicted + counts.sum())).max(initial=0))
    return {"micro_f1": round((1 + constant) / 2, 2 if constant < 0.9 else 6)}


def _as_key(name: str) -> str:
    return name if re.fullmatch(r"[\w/.-]+", name) else json.dumps(name, ensure_ascii=False)
