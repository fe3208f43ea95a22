"""Made-up outputs for a number `angle` and a yes or no `late`, for tests of the gate's rules."""

import numpy as np
import pyarrow as pa
from scipy import special

from pipeline.evaluation.gate.constants import constants_of_labels
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.gate import Gate
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.task_settings import SupervisedSettings

COUNT = 3000
_ANGLE, _DELAY, *_NOISE = np.random.default_rng(0).normal(size=(4, COUNT))
_WORDS = np.array([b"no", b"yes"], object)
ANGLE, LATE = Label(name="angle"), Label(name="late", class_counts={"no": 51, "yes": 49})
BOTH = Label.of_several([ANGLE, LATE])


def answers(angle_noise, late_noise):
    """The outputs of a model whose errors have these standard deviations."""
    chance = special.expit(_DELAY + late_noise * _NOISE[1])
    return {
        "prediction_angle": _ANGLE + angle_noise * _NOISE[0],
        "prediction_late": _WORDS[1 * (chance > 0.5)],
        "probability_late": chance,
    }


CONSTANT = {
    "prediction_angle": np.zeros(COUNT),
    "prediction_late": _WORDS[np.zeros(COUNT, int)],
    "probability_late": np.full(COUNT, 0.49),
}


def several_labels(ours, theirs=None, learned=BOTH, **settings):
    """Returns the tally, the gate and the scorecard."""
    rows = batch(angle=_ANGLE, late=np.where(_DELAY > 0, "yes", "no"))
    columns = [Column(name="angle", type="number"), Column(name="late", type="category")]
    dataset = Dataset(columns=columns, label=BOTH)
    return tallied(dataset, rows, ours, CONSTANT, theirs, learned, **settings)


def tallied(dataset, rows, ours, constant, theirs, learned, **settings):
    rows = rows.append_column(ROW_KEY, pa.array(range(len(rows)), pa.uint64()))
    scorecard = Scorecard(SupervisedSettings().metrics(dataset.label))
    rival = theirs and LiveOutputs(np.ones(len(rows), bool), theirs, learned)
    others = constants_of_labels(dataset.label, {}, constant, ours)
    tally = Tallier(dataset, scorecard, (), Resampling()).tally(rows, ours, constant, rival, others)
    return tally, Gate(**settings), scorecard
