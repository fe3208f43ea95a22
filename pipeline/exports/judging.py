"""Holds an export against its version on the test rows, with the gate's paired test."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError
from headrace_common.progress import watcher
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import checks_of
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import Tally
from pipeline.exports.base import Exported, Subject
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import Check
from trainer_module.data.dataset import Dataset
from trainer_module.metrics.base import Outputs
from trainer_module.task import Task

_ROUNDING = 1e-4
"""Outputs count as equal within this share of their size, or of 1."""
_LEAST_SIMILARITY = 0.97
"""The mean cosine that an export's embeddings must have with the version's."""
_MOST_TIMED_CALLS, _MOST_TIMED_SECONDS = 200, 1.0


@dataclass(frozen=True)
class Judgement:
    metric: str
    score: float | None
    version_score: float | None
    rows: int
    same_rows: int
    """For how many rows every output equals the version's, up to rounding."""
    checks: list[Check]
    seconds_a_row: float

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def judge(subject: Subject, exported: Exported, task: Task, gate: Gate) -> Judgement:
    """Scores both on the test split of the subject's examples. `task` is that of these examples."""
    layout, name = Layout.read(subject.examples / LAYOUT_FILE), f"version {subject.version.number}"
    version, scorecard = Baseline(subject.version, False, layout, as_served=True), task.scorecard()
    resampling = Resampling.of(gate.groups, layout, subject.examples)
    tallier = Tallier(task.dataset, scorecard, gate.slices, resampling)
    tally, agreement, first = Tally(), _Agreement(), None
    total = Dataset.of_examples(subject.examples).rows("test")
    for rows in subject.batches("test"):
        try:
            is_scored, theirs = version.score(rows, task)
        except ValueError as error:
            raise ConfigError(f"The export cannot be judged on today's rows: {error}.") from None
        ours = version.score(rows, task, exported.predict)[1]
        agreement.add(ours, theirs)
        first = first or version.features_of(rows[:1])
        sliced = _with_columns(rows, task.derived_columns(rows))
        own = tallier.tally(sliced, ours, None, LiveOutputs(is_scored, theirs, version.label))
        tally = Tally.merged([tally, own])
        watcher().advanced(agreement.rows, total, "test rows")
    if first is None:
        raise ConfigError("The export cannot be judged, because the test split has no rows.")

    no_worse = gate.model_copy(update={"require": "not_worse"})
    evidence = Evidence(tally, no_worse, scorecard, Rival.ORIGINAL, name)
    is_same = agreement.same_rows == agreement.rows
    checks = [] if is_same else checks_of(evidence) + agreement.checks(name)
    if exported.differs_only_in_decoding:  # Only a loss that chance does not explain counts.
        excused = {"passed": True}
        checks = [own if own.is_conclusive else own.model_copy(update=excused) for own in checks]
    return Judgement(
        metric=evidence.metric,
        score=evidence.overall.candidate[evidence.metric],
        version_score=(evidence.overall.live or {}).get(evidence.metric),
        rows=agreement.rows,
        same_rows=agreement.same_rows,
        checks=checks,
        seconds_a_row=_median_seconds(exported.call_for(first)),
    )


@dataclass
class _Agreement:
    """How far the export's outputs are the version's, whatever the labels say."""

    rows: int = 0
    same_rows: int = 0
    cosines: list[float] = field(default_factory=list)

    def add(self, ours: Outputs, theirs: Outputs) -> None:
        is_same = np.all([_are_same(ours[name], own) for name, own in theirs.items()], axis=0)
        self.rows, self.same_rows = self.rows + len(is_same), self.same_rows + int(is_same.sum())
        if "embedding" in theirs:  # These are unit vectors.
            self.cosines += (ours["embedding"] * theirs["embedding"]).sum(axis=1).tolist()

    def checks(self, version: str) -> list[Check]:
        """An embedding's metrics would not notice that it no longer fits the stored vectors."""
        if not self.cosines:
            return []
        mean = statistics.fmean(self.cosines)
        reason = f"the embeddings have a mean cosine of {mean:.4f} with {version}'s"
        passed = mean >= _LEAST_SIMILARITY
        return [Check(passed=passed, reason=f"{reason}, and need {_LEAST_SIMILARITY}")]


def _are_same(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Tells for each row whether one output is the same in both."""
    if theirs.dtype == object and isinstance(theirs.flat[0], np.ndarray):  # The shapes differ.
        return np.array([_are_same(a[None], b[None])[0] for a, b in zip(ours, theirs, strict=True)])
    if ours.shape != theirs.shape:
        return np.zeros(len(theirs), bool)
    is_float = theirs.dtype.kind == "f"
    is_same = np.isclose(ours, theirs, _ROUNDING, _ROUNDING) if is_float else ours == theirs
    return is_same.reshape(len(theirs), -1).all(axis=1)


def _with_columns(rows: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    for name, values in columns.items():
        rows = rows.append_column(name, values)
    return rows


def _median_seconds(call: Callable[[], Any]) -> float:
    call()  # The first call allocates.
    times: list[float] = []
    while len(times) < 3 or (len(times) < _MOST_TIMED_CALLS and sum(times) < _MOST_TIMED_SECONDS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
