"""A refitted model has seen the test rows. If it still does worse on them, it is broken."""

from pathlib import Path

import numpy as np

from pipeline.config.gate import Gate
from pipeline.gate.comparison import compare
from pipeline.gate.resampling import Resampling
from pipeline.gate.slices import OVERALL
from pipeline.gate.tallier import LiveOutputs, Tallier
from pipeline.gate.tally import LIVE, PAIRED, Tally
from pipeline.records.evaluated_rows import EvaluatedRows
from pipeline.records.verdict import Check
from trainer_module.dataset import bundles, row_groups
from trainer_module.metrics.base import Scorecard
from trainer_module.served import ServedModel
from trainer_module.task import Task


def check_refit(
    task: Task, examples: Path, refitted: Path, judged: Path, gate: Gate
) -> tuple[Check, EvaluatedRows]:
    dataset, scorecard, tally = task.dataset, task.scorecard(), Tally()
    tallier = Tallier(dataset, scorecard, (), Resampling())
    ours, theirs = ServedModel.at(refitted), ServedModel.at(judged)
    for bundle in bundles(row_groups(examples, dataset.shards_of("test"))):
        outputs = ours.predict(rows := bundle.load())
        other = LiveOutputs(np.ones(len(rows), bool), theirs.predict(rows), dataset.label)
        own = tallier.tally(rows, outputs, None, other)
        own.sample = EvaluatedRows.first_of(rows, outputs)
        tally = Tally.merged([tally, own])
    assert tally.sample
    return refit_check(tally, scorecard, gate), tally.sample


def refit_check(tally: Tally, scorecard: Scorecard, gate: Gate) -> Check:
    """A loss counts unless it is both within the tolerance and within what chance gives."""
    metric = gate.metric or scorecard.names[0]
    found = compare(tally, PAIRED, LIVE, OVERALL, scorecard, metric)
    tolerance = gate.tolerance * (abs(found.other) if metric in scorecard.relative else 1)
    passed = (
        found.gain >= -min(tolerance, found.margin(1 - gate.confidence)) and not tally.not_finite
    )
    scores = f"{metric} {found.score:.4g} on the test rows, which it has seen"
    if passed:
        return Check(passed=True, reason=scores)
    reason = (
        f"the refitted model is broken: it has {scores}, and the judged model {found.other:.4g}"
    )
    return Check(passed=False, reason=reason)
