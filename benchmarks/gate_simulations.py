"""Simulates pairs of models whose true difference is known, and lets the gate judge them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import signal

from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Verdict
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Mean, Metric, Outputs, Scorecard
from trainer_module.metrics.classification import Decisions
from trainer_module.metrics.regression import Errors

SLICES, ROWS, DISAGREEMENT = 50, 2_000, 0.1
CLASSES, DAYS = 50, 150
ACCURACY = Mean("accuracy", lambda _, outputs: outputs["is_right"])
NUMBER = Label(name="y")


def verdict_of(
    rows: pa.RecordBatch,
    ours: Outputs,
    live: Outputs,
    metrics: Sequence[Metric],
    gate: Gate,
    label: Label = NUMBER,
    live_label: Label | None = None,
    time: str | None = None,
) -> Verdict:
    """Returns the gate's verdict on rows new to the live model. Missing keys are random."""
    if ROW_KEY not in rows.schema.names:
        keys = np.random.default_rng(0).integers(2**63, size=len(rows), dtype=np.uint64)
        rows = rows.append_column(ROW_KEY, pa.array(keys))
    column = Column(name=label.name, type="category" if label.classes else "number", role="label")
    resampling = Resampling.by_time(time, rows[time]) if time else Resampling()
    scorecard = Scorecard(metrics)
    tallier = Tallier(Dataset(columns=[column], label=label), scorecard, gate.slices, resampling)
    theirs = LiveOutputs(np.ones(len(rows), bool), live, live_label or label)
    return judge(tallier.tally(rows, ours, None, theirs), gate, scorecard, live_version=1)


def in_slices(seed: int, drop: float) -> Verdict:
    """Simulates equal models, except that the candidate is less accurate in one slice."""
    slices = np.arange(SLICES).repeat(ROWS)
    ours, live = _are_right(np.random.default_rng(seed), drop * (slices == 0))
    rows = pa.RecordBatch.from_pydict({"slice": slices})
    gate = Gate(slices=[["slice"]])
    return verdict_of(rows, {"is_right": ours}, {"is_right": live}, [ACCURACY], gate)


def in_classes(seed: int, drop: float) -> Verdict:
    """Simulates a drop in one class's recall. A wrong row gets any other class."""
    random, truth = np.random.default_rng(seed), np.arange(CLASSES).repeat(ROWS // 5)
    names = np.array([f"class {number}" for number in range(CLASSES)], object)
    ours, live = (
        names[(truth + ~is_right * random.integers(1, CLASSES, len(truth))) % CLASSES]
        for is_right in _are_right(random, drop * (truth == 0))
    )
    label = Label(name="y", class_counts=dict.fromkeys(names, 1))
    rows = pa.RecordBatch.from_pydict({"y": names[truth]})
    outputs = {"prediction": ours}, {"prediction": live}
    return verdict_of(rows, *outputs, [Decisions(label, None)], Gate(), label)


def over_time(seed: int, loss: float, by_blocks: bool = True) -> Verdict:
    """Simulates hourly errors, sliced by hour. Part of each model's error lasts for days."""
    random, hours = np.random.default_rng(seed), np.arange(24 * DAYS)

    def lasting() -> np.ndarray:
        return signal.lfilter([0.2], [1, -0.98], random.normal(size=len(hours)))

    shared = random.normal(size=len(hours)) + lasting()
    ours, live = ({"prediction": (shared + 0.07 * lasting()) * size} for size in (1 + loss, 1))
    rows = pa.RecordBatch.from_pydict({"y": np.zeros(len(hours)), "at": hours, "hour": hours % 24})
    time = "at" if by_blocks else None
    return verdict_of(rows, ours, live, [Errors(NUMBER)], Gate(slices=[["hour"]]), time=time)


def _are_right(random: np.random.Generator, drop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which rows the candidate gets right, and which the live model does."""
    draw, both_right = random.random(len(drop)), random.random(len(drop)) < 0.9
    disagreements = np.maximum(DISAGREEMENT, drop)
    only_live = draw < (disagreements + drop) / 2
    ours, live = (np.where(draw < disagreements, a, both_right) for a in (~only_live, only_live))
    return ours, live
