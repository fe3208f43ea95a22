"""The wording of the gate's reasons, notes and summary. Nothing here decides a verdict."""

import math
from collections.abc import Iterator, Sequence

from headrace_common.errors import counted, listing
from pipeline.evaluation.gate.comparison import Comparison
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.slices import SliceKey, slice_name
from pipeline.workspace.records.verdict import Difference, Finding, LabelScore
from trainer_module.metrics.names import COST, SAVINGS

NOTHING_TO_BEAT = (
    "there is nothing to judge the model by, because no version is live and the task has no "
    "constant predictor; set gate.floors or gate.ceilings"
)
LOSSES_ADDED_UP = (
    "that is the best earlier version, which is checked so that losses cannot add up; to accept "
    "the loss, use `headrace promote`"
)
LIVE_IS_FLATTERED = (
    "the split has changed, and the live model was trained on rows related to today's test rows, "
    "so its score is too good; if the candidate is good enough, use `headrace promote`"
)
LIVE_KNOWS_THE_ROWS = (
    "the live model was submitted as having learned from the test rows, so its score is too good; "
    "add newer rows or, if the candidate is good enough, use `headrace promote`"
)
COMPARED_ON_KNOWN_ROWS = (
    "Too few test rows are new to the live model, so it is scored on rows that it learned from. "
    "That favours it."
)

_FEW_GROUPS = 10
_LABELS_IN_A_SUMMARY = 4
_MOST_ROWS_WORTH_NAMING = 10**9


def in_slice(key: SliceKey, reason: str) -> str:
    return f"in {slice_name(key)}, {reason}" if key else reason


def against_bound(
    key: SliceKey, metric: str, score: float, bound: float, is_floor: bool, passed: bool
) -> str:
    kind, miss = ("floor", "is below") if is_floor else ("ceiling", "is above")
    relation = "meets" if passed else "does not meet" if math.isnan(score) else miss
    return in_slice(key, f"{metric} {score:.4g} {relation} the {kind} of {bound:g}")


def slice_bounds_hold(checked: int, slices: int) -> str:
    reason = f"the slice floors and ceilings are met in {checked:,} of {counted(slices, 'slice')}"
    return reason if checked == slices else f"{reason}; the rest are too small or have no score"


def against_constant(evidence: Evidence, found: Comparison, rows: int, passed: bool) -> str:
    metric, relation = evidence.metric, "beats" if passed else "does not clearly beat"
    reason = f"{metric} {found.score:.4g} {relation} the constant predictor's {found.other:.4g}"
    reason += f" on {counted(rows, 'row')}"
    if passed:
        return reason
    if math.isnan(found.gain):
        return (
            f"{reason}: {metric} is undefined on the test rows, as happens when they all have one "
            "class; add rows of the other classes"
        )
    if found.gain <= 0 and metric == COST:
        return (
            f"{reason}: with these costs, it is no dearer to give every row the same answer; "
            "check task.costs, or give the model better features or more rows"
        )
    if found.gain <= 0:
        return (
            f"{reason}: what the model has learned does not hold on the test rows; it needs "
            "better features, more rows or a longer training"
        )
    remedy = _rows_to_settle(rows, found.margin(evidence.risk), found.gain)
    if found.buckets < min(_FEW_GROUPS, rows / 2):
        remedy = (
            f"the rows form only {counted(found.buckets, 'independent group')}; add more groups"
        )
    elif evidence.tally.has_time_blocks:
        remedy = "the model's lead comes and goes over time; use a longer data.split.test"
    floor = "or set a good enough score in gate.floors or ceilings, which replaces this check"
    return f"inconclusive: {reason}: {remedy}; {floor}"


def one_class_only(evidence: Evidence, name: str) -> str:
    if COST in evidence.scorecard.names:
        why = "check task.costs and task.threshold; if they are right, it needs better features"
        return f'the model predicts "{name}" for every test row; {why}'
    remedies = "another task.threshold, " * ("auc" in evidence.scorecard.names)
    remedies += "task.class_weights: balanced, or more train.steps"
    return f'the model predicts "{name}" for every test row; try {remedies}'


def one_answer_only(evidence: Evidence) -> str:
    answer = {"tag": "tags", "label": "values"}.get(evidence.tally.part, "number")
    return (
        f"the model predicts the same {answer} for every test row; "
        "it needs better features or a longer training"
    )


def one_answer_for(own: LabelScore) -> str:
    return (
        f'for the label "{own.name}", the model gives every test row the same answer; '
        "try another task.threshold, or more train.steps"
    )


def label_against_constant(own: LabelScore) -> str:
    if own.candidate is None or own.constant is None:
        return f'the label "{own.name}" is not judged, because {own.metric} is undefined'
    ours, theirs = f"{own.metric} {own.candidate:.4g}", f"a constant's {own.constant:.4g}"
    if own.against_constant != "worse":
        return f'the label "{own.name}" is not learned: {ours} does not clearly beat {theirs}'
    return (
        f'for the label "{own.name}", {ours} is clearly worse than {theirs}; it needs better '
        "features or more rows, or take it out of data.label"
    )


def labels_beat_constants(scores: Sequence[LabelScore]) -> str:
    each = (f"{own.metric} {own.candidate:.4g} against {own.constant:.4g}" for own in scores)
    return f"each label beats its constant: {listing(each)}"


def parts_of(evidence: Evidence) -> str:
    """Returns "classes", "tags" or "labels"."""
    return "classes" if evidence.tally.part == "class" else f"{evidence.tally.part}s"


def rival_has_no_score(evidence: Evidence) -> str:
    cause = "it was trained on all the test rows that it could be scored on"
    if evidence.tally.refused_rows:
        cause = "it fails on the new categories or missing values that the test rows have"
    if evidence.rival is Rival.OUTSIDE:
        cause = "its column is empty in the test split"
    cause = evidence.tally.live_failure or cause
    remedy = "" if "headrace promote" in cause else "; to push anyway, use `headrace promote`"
    return f"{evidence.rival_name} cannot be scored: {cause}{remedy}"


def against_rival(evidence: Evidence, found: Difference, passed: bool) -> str:
    finding, gain = evidence.overall.finding, evidence.gain
    is_over_time = evidence.tally.has_time_blocks
    scope = f"{_on_shared(evidence)}, " if evidence.tally.new_classes else ""
    ours = f"{scope}{evidence.metric} {found.candidate:.4g}"
    theirs = f"{evidence.rival_name}'s {found.live:.4g}"
    tolerance = f"the tolerance of {found.tolerance:.2g}"
    needs_gain = evidence.gate.require == "better"
    if finding == "undefined":
        return f"{ours} cannot be compared with {theirs}, because a score is undefined"
    if finding == "better":
        return f"{ours} is better than {theirs}, {found}"
    if finding == "worse":
        return scope + is_worse(evidence, evidence.metric, found)
    if needs_gain and gain <= 0:
        return f"{ours} is not better than {theirs}, {found}, and gate.require asks for a gain"
    if passed and finding == "no worse":
        if gain >= 0:
            return f"{ours} is at least as good as {theirs}, {found}"
        return f"{ours} is slightly worse than {theirs}, but within {tolerance}, {found}"

    relation = "looks better than" if gain > 0 else "looks worse than" if gain < 0 else "equals"
    too_little = "over too short a period" if is_over_time else "on too few rows"
    seen = f"{ours} {relation} {theirs}, but {too_little}"
    if passed:
        return f"{seen} to be sure; {found}" + f", within {tolerance}" * (gain < 0)
    doubt, room = f"tell whether the loss is within {tolerance}", gain + found.tolerance
    if needs_gain:
        doubt, room = "show the gain that gate.require asks for", gain
    remedy = _rows_to_settle(evidence.overall.compared_rows, found.margin, room)
    remedy = "a longer data.split.test may settle it" if is_over_time else remedy
    return f"inconclusive: {seen} to {doubt}; {found}; {remedy}"


def is_worse(evidence: Evidence, metric: str, found: Difference) -> str:
    return (
        f"{metric} {found.candidate:.4g} is worse than {evidence.rival_name}'s {found.live:.4g} "
        f"by more than the tolerance of {found.tolerance:.2g}, {found}"
    )


def of_predicted_classes(evidence: Evidence, metric: str, found: Difference, finding: str) -> str:
    return f"the predicted classes' {_compared(evidence, metric, found, finding)}"


def of_another_decision(evidence: Evidence, found: Difference) -> str:
    compared = _compared(evidence, evidence.metric, found, evidence.overall.finding)
    return f"the probabilities are the same, and {compared}"


def of_probabilities(evidence: Evidence, metric: str, found: Difference, finding: str) -> str:
    reason = f"the probabilities' {_compared(evidence, metric, found, finding)}"
    cause = "that model would probably cost less, if it decided by the same costs"
    return f"{reason}; {cause}" if finding == "worse" else reason


def _compared(evidence: Evidence, metric: str, found: Difference, finding: str) -> str:
    relation = {
        "better": "is better than",
        "no worse": "is within the tolerance of",
        "worse": "is worse than",
    }.get(finding, "is not clearly different from")
    return (
        f"{metric} {found.candidate:.4g} {relation} "
        f"{evidence.rival_name}'s {found.live:.4g}, {found}"
    )


def none_is_worse(evidence: Evidence, findings: Sequence[Finding], parts: str) -> str:
    """Describes slices or classes of which none is clearly worse. `parts` is like "7 slices"."""
    sure = findings.count("no worse") + findings.count("better")
    if sure == len(findings):
        return f"no worse than {evidence.rival_name} in all {parts}"
    counts = {
        "no worse": sure,
        "with too few rows to be sure": findings.count("inconclusive"),
        "not judged": findings.count("too small") + findings.count("undefined"),
    }
    listed = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    return f"not clearly worse than {evidence.rival_name} in any of {parts}: {listed}"


def new_classes_are_rare(evidence: Evidence) -> str:
    return f"there are too few test rows to judge {_new_classes(evidence)}"


def against_guessing(
    evidence: Evidence, metric: str, score: float, guess: float, passed: bool
) -> str:
    relation = "beats" if passed else "does not beat"
    new = _new_classes(evidence)
    return f"for {new}, {metric} {score:.4g} {relation} random guessing ({guess:.2g})"


def summary(main: Evidence, others: Sequence[Evidence], live_is_refitted: bool) -> str:
    """Returns the line that a run prints for the Evaluator."""
    score = main.overall.candidate[main.metric]
    line = f"{main.metric} {math.nan if score is None else score:.4g}"
    if found := main.overall.difference:
        if main.tally.new_classes:
            line += f"; {found.candidate:.4g} {_on_shared(main)}"
        line += f", {'live before its refit' if live_is_refitted else 'live'} {found.live:.4g}"
        line += f", {found}"
    for other in others:
        if (found := other.overall.difference) and other.rival is Rival.OUTSIDE:
            line += f", baseline {found.live:.4g}"
        elif found and other.rival is Rival.SERVED:
            line += (
                f"; live as served {found.live:.4g} against the candidate's {found.candidate:.4g}, "
                f"on the {other.overall.compared_rows:,} rows that neither was trained on"
            )
    return f"{line}; {listing(_of_labels(main), _LABELS_IN_A_SUMMARY)}" if main.labels else line


def notes(evidence: Evidence) -> Iterator[str]:
    """Yields what the user should know about the scores, although it decides nothing."""
    if evidence.tally.is_compared and (seen := evidence.tally.seen_rows):
        rows = counted(seen, "test row")
        yield f"The comparison leaves out {rows} that the live model was trained on."
    if evidence.tally.is_compared and (refused := evidence.tally.refused_rows):
        yield (
            f"The comparison leaves out {counted(refused, 'test row')} with new categories or "
            "missing values, because the live model fails on such rows."
        )
    if lost := evidence.tally.lost_outputs:
        outputs = listing(f'"{name}"' for name in lost)
        yield f"data.label has changed, so this model does not give its callers {outputs}."
    for finding, heading in (
        ("too small", "Slices with too few rows to judge"),
        ("undefined", f"Slices not judged, because {evidence.metric} is undefined on their rows"),
    ):
        if names := [slice_name(own.key) for own in evidence.slices if own.finding == finding]:
            yield f"{heading}: {listing(names)}."
    if missed := [
        f'"{own.name}"' for own in evidence.classes if own.candidate == 0 and own.metric != SAVINGS
    ]:
        yield f"The model never predicts {listing(missed)} correctly on the test rows."
    for own in evidence.labels:
        if own.is_unlearned:
            yield f"T{label_against_constant(own)[1:]}."


def _new_classes(evidence: Evidence) -> str:
    names = evidence.tally.new_classes
    listed = listing((f'"{name}"' for name in names), most=3)
    return f"the new {evidence.tally.part if len(names) == 1 else parts_of(evidence)} {listed}"


def _on_shared(evidence: Evidence) -> str:
    return f"on the {parts_of(evidence)} that both models know"


def _of_labels(evidence: Evidence) -> Iterator[str]:
    """Describes the first score of each of several labels."""
    first = {own.name: own for own in reversed(evidence.labels)}
    for own in reversed(first.values()):
        live = f" (live {own.difference.live:.4g})" if own.difference else ""
        yield f"{own.metric} {math.nan if own.candidate is None else own.candidate:.4g}{live}"


def _rows_to_settle(rows: int, margin: float, room: float) -> str:
    """Says how many rows would narrow `margin` to `room`. It narrows with their square root."""
    needed = rows * (margin / room) ** 2 if room else math.inf
    if not needed < _MOST_ROWS_WORTH_NAMING:
        return f"{counted(rows, 'row')} cannot settle it, and nor could any likely number more"
    digits = 1 - int(math.log10(needed))
    rounded = math.ceil(needed * 10**digits) / 10**digits
    return f"about {rounded:,.0f} test rows would settle it, and there are {rows:,}"
