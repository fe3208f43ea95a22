"""The checks of a refitted model, which has trained on the test rows and cannot be judged on them.

If it still does worse on those rows than the judged model, it is broken.

If the served live model beat the judged candidate, its newer training rows may be the only reason.
A trial finds out: the candidate is fitted on the same rows as that model, and both are scored on
the rest.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from pipeline.data.examples.parts import batches_of, link_or_copy
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.label_rules import holds_up_in_each_label
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import LIVE, PAIRED, Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.evaluated_rows import EvaluatedRows
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import Check, Verdict
from trainer_module.data.dataset import Dataset, bundles, row_groups
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import without_decision
from trainer_module.task import Task


def check_refit(
    task: Task, examples: Path, refitted: Path, judged: Path, gate: Gate
) -> tuple[Check, EvaluatedRows]:
    """Scores the refitted and the judged model on the test rows. Returns the check and a sample."""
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
    """Fails a refit that loses to the judged model by more than the tolerance or than chance.

    A cost moves too much by chance for so strict a check, so the probabilities are scored instead.
    """
    metric = without_decision(gate.metric or scorecard.names[0], scorecard.names)
    found = compare(tally, PAIRED, LIVE, OVERALL, scorecard, metric)
    tolerance = gate.tolerance * (abs(found.other) if metric in scorecard.relative else 1)
    passed = (
        found.gain >= -min(tolerance, found.margin(1 - gate.confidence)) and not tally.not_finite
    )
    scores = f"{metric} {found.score:.4g} on the test rows, which it was trained on"
    if passed and (loss := _loss_in_a_label(tally, scorecard, gate, "the judged model")):
        return Check(passed=False, reason=f"the refitted model is broken: {loss}")
    if passed:
        return Check(passed=True, reason=scores)
    reason = (
        f"the refitted model is broken: it has {scores}, "
        f"but the model before the refit has {found.other:.4g}"
    )
    return Check(passed=False, reason=reason)


def is_trial_due(verdict: Verdict, gate: Gate) -> bool:
    """Returns whether the served live model beat the candidate by more than the tolerance."""
    found = verdict.served.difference if verdict.served else None
    if not (found and verdict.served and verdict.served.compared_rows >= gate.min_slice_rows):
        return False
    return (-found.value if verdict.lower_is_better else found.value) < -found.tolerance


def write_trial_examples(examples: Path, live: Baseline, folder: Path) -> None:
    """Copies the examples to `folder`, without the test rows that the live model never saw."""
    dataset, shards = Dataset.of_examples(examples), []
    for shard in dataset.shards:
        (target := folder / shard.file).parent.mkdir(exist_ok=True)
        if shard.split != "test":
            link_or_copy(examples / shard.file, target)
            shards.append(shard)
            continue
        with pq.ParquetWriter(target, pq.read_schema(examples / shard.file)) as writer:
            for rows in batches_of(examples / shard.file):
                if len(seen := rows.filter(~live.are_unseen(rows))):
                    writer.write_batch(seen)
        if count := pq.read_metadata(target).num_rows:
            shards.append(shard.model_copy(update={"rows": count}))
    dataset.model_copy(update={"shards": shards}).write(folder / "dataset.json")


def check_trial(task: Task, examples: Path, trial: Path, live: Baseline, gate: Gate) -> Check:
    """Fails a trial that loses to the served live model by more than both tolerance and chance."""
    dataset, scorecard, tally = task.dataset, task.scorecard(), Tally()
    resampling = Resampling.of(gate.groups, Layout.read(examples / LAYOUT_FILE), examples)
    tallier, model = Tallier(dataset, scorecard, (), resampling), ServedModel.at(trial)
    for bundle in bundles(row_groups(examples, dataset.shards_of("test"))):
        theirs = LiveOutputs(*live.score(rows := bundle.load(), task), live.label)
        tally = Tally.merged([tally, tallier.tally(rows, model.predict(rows), None, theirs)])
    metric = gate.metric or scorecard.names[0]
    found = compare(tally, PAIRED, LIVE, OVERALL, scorecard, metric)
    tolerance = gate.tolerance * (abs(found.other) if metric in scorecard.relative else 1)
    passed = found.gain >= -max(tolerance, found.margin(1 - gate.confidence))
    reason = (
        f"trained on the same rows as the served live model, the candidate has {metric} "
        f"{found.score:.4g} against that model's {found.other:.4g}, on the "
        f"{tally.rows(LIVE, OVERALL):,} rows that neither was trained on"
    )
    if passed and (loss := _loss_in_a_label(tally, scorecard, gate, "the served live model")):
        passed, reason = False, loss
    return Check(
        passed=passed,
        reason=reason if passed else f"the refit would be worse than what is live: {reason}",
    )


def _loss_in_a_label(tally: Tally, scorecard: Scorecard, gate: Gate, rival_name: str) -> str:
    """Describes each of several labels that is clearly worse than the rival's."""
    checks = holds_up_in_each_label(Evidence(tally, gate, scorecard, Rival.SERVED, rival_name))
    return "; ".join(check.reason for check in checks if not check.passed)
