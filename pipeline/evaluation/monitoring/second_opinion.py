"""Scores an earlier version on the logged rows behind an alert, to decide on a rollback."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from headrace_common.errors import listing
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.comparison import Comparison, standard_error
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS, MetricWatch, Watched
from pipeline.evaluation.monitoring.served import Served
from pipeline.registry.versions import Version
from trainer_module.metrics.base import Outputs
from trainer_module.task import Task


def is_better(
    earlier: Version,
    served: Served,
    logged: pa.RecordBatch,
    watch: MetricWatch,
    task: Task,
    risk: float,
) -> tuple[bool, str]:
    """Returns whether to go back to `earlier`, judging by these rows, and the reason in words."""
    rows, ours = served.scored(logged)
    model = Baseline(earlier, False, served.layout, as_served=True)
    try:
        learned = {own.name for own in model.label.each}
        if lacking := [f'"{own.name}"' for own in watch.label.several if own.name not in learned]:
            return False, f"version {earlier.number} does not predict {listing(lacking)}"
        _, theirs = model.score(rows, task)
    except ValueError as error:
        return False, f"version {earlier.number} cannot be scored on the logged rows: {error}"
    return judged(watch, rows, ours, theirs, (earlier.number, served.version), risk)


def judged(
    watch: MetricWatch,
    rows: pa.RecordBatch,
    ours: Outputs,
    theirs: Outputs,
    versions: tuple[int, int],
    risk: float,
) -> tuple[bool, str]:
    """Compares the two versions' outputs by the gate's paired test, over blocks of time.

    The earlier version must be clearly better in a score that has fallen, on the rows since it
    fell. On the latest rows it must not be clearly worse in any watched score, so that a rollback
    neither trades one label for another nor answers a fall that is over.
    """

    def compared(group: Sequence[Watched], places: np.ndarray) -> Iterator[Comparison]:
        earlier, live = (
            watch.estimates(group, *watch.taken(rows, own, places, group[0].label))
            for own in (theirs, ours)
        )
        differences = (earlier.leaving_one_out - live.leaving_one_out).T
        for watched, a, b, own in zip(group, earlier.scores, live.scores, differences, strict=True):
            gain = watch.scorecard.gain(watched.metric, a, b)
            yield Comparison(a, b, gain, standard_error(own), len(own))

    def in_words(watched: Watched, found: Comparison, which: str) -> str:
        return (
            f"on {which} rows, version {versions[0]} has {watched.name} {found.score:.4g}, and "
            f"version {versions[1]} has {found.other:.4g}"
        )

    if not (falls := watch.falls(rows, ours)):
        return False, "no score has fallen on the rows that are new to both versions"
    groups, reasons = list(watch.groups(rows)), []
    for fall in falls:
        places = next(own for group, own in groups if fall.watched in group)
        places = places[places >= fall.first_row]
        (found,) = compared([fall.watched], places)
        reasons.append(in_words(fall.watched, found, f"those {len(places):,}"))
        if found.gain > found.margin(risk / len(falls)):
            break
    else:
        return False, reasons[0]
    count = max(min(watch.window, len(places) // 2), FEWEST_LABELS)
    for group, places in groups:
        if len(latest := places[-count:]) < FEWEST_LABELS:
            continue
        for watched, found in zip(group, compared(group, latest), strict=True):
            margin = found.margin(risk / len(watch.watched))
            if -found.gain > max(margin, watch.tolerance_of(watched)):
                but = in_words(watched, found, f"the latest {len(latest):,}")
                return False, f"{reasons[-1]}; but {but}"
    return True, reasons[-1]
