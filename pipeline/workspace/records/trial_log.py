"""The log of a trial, in which each row has the outputs of both models.

It is a prediction log of its own, `<root>/predictions/trials/<run>/<live version>/`. The live
model's outputs have their usual names. The ordinary log has only the rows that it answered.
"""

from pathlib import Path

import numpy as np

from pipeline.workspace.records.root import Root
from trainer_module.metrics.base import Outputs

_CANDIDATE = "candidate."
ANSWERED_BY_CANDIDATE = "answered_by_candidate"


def trial_folder(root: Root, run: str) -> Path:
    """Returns the folder that stands in the place of `root.predictions` for this run's trial."""
    return root.predictions / "trials" / run


def paired(live: Outputs, candidate: Outputs, answered_by_candidate: np.ndarray) -> Outputs:
    """Joins both models' outputs for the same rows into the outputs of one logged row."""
    theirs = {_CANDIDATE + name: values for name, values in candidate.items()}
    return {**live, **theirs, ANSWERED_BY_CANDIDATE: answered_by_candidate}


def unpaired(outputs: Outputs) -> tuple[Outputs, Outputs, np.ndarray]:
    """Undoes `paired`."""
    live = {name: values for name, values in outputs.items() if not name.startswith(_CANDIDATE)}
    candidate = {n.removeprefix(_CANDIDATE): own for n, own in outputs.items() if n not in live}
    return live, candidate, live.pop(ANSWERED_BY_CANDIDATE)
