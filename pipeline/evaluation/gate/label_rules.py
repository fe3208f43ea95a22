"""The gate's rules for a model with several labels, so that none can hide behind the others."""

from collections.abc import Iterator

from headrace_common.errors import counted
from pipeline.evaluation.gate import reasons
from pipeline.evaluation.gate.evidence import Evidence
from pipeline.workspace.records.verdict import Check


def holds_up_in_each_label(evidence: Evidence) -> Iterator[Check]:
    """No label that both models predict may be clearly worse by more than `class_tolerance`."""
    known = [own for own in evidence.labels if not own.is_new]
    if not (known and evidence.tally.is_compared) or evidence.label_swap:
        return
    for own in known:
        if own.finding == "worse" and own.difference:
            loss = reasons.is_worse(evidence, own.metric, own.difference)
            yield Check(passed=False, reason=f'for the label "{own.name}", {loss}')
    findings = [own.finding for own in known]
    if "worse" not in findings:
        labels = counted(len({own.name for own in known}), "label")
        reason = reasons.none_is_worse(
            evidence, findings, f"{counted(len(known), 'score')} of {labels}"
        )
        yield Check(
            passed=True, reason=reason, is_conclusive=set(findings) <= {"better", "no worse"}
        )


def no_label_loses_to_a_constant(evidence: Evidence) -> Iterator[Check]:
    """No label may be clearly worse than its best constant by more than `class_tolerance`.

    A label that the data cannot predict scores as its constant does. It is named, and passes.
    A floor or a ceiling on one of a label's own metrics replaces this check for that label.
    """
    gate = evidence.gate
    if gate.floors and max(gate.floors.values()) <= 0:
        return
    bounded = {evidence.scorecard.label_of(metric) for metric in (*gate.floors, *gate.ceilings)}
    judged = [own for own in evidence.labels if own.against_constant and own.name not in bounded]
    for own in judged:
        if own.against_constant != "better":
            passed = own.against_constant != "worse"
            reason = reasons.label_against_constant(own)
            yield Check(passed=passed, reason=reason, is_conclusive=not passed)
    if judged and all(own.against_constant == "better" for own in judged):
        yield Check(passed=True, reason=reasons.labels_beat_constants(judged))
