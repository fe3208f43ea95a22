"""Words the scores that have fallen as alerts, and works out since when each has been down."""

import numpy as np
import pyarrow as pa

from headrace_common.errors import counted
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS, Fall, MetricWatch
from pipeline.evaluation.monitoring.served import Served
from pipeline.workspace.records.monitoring import Alert
from pipeline.workspace.records.prediction_log import DATA_TIME, TIME

_MOST_ALERTS = 10


def later_than(logged: pa.RecordBatch, time: float) -> pa.RecordBatch:
    if time == -np.inf:  # Undated rows may stand there.
        return logged
    return logged[int(np.searchsorted(logged[DATA_TIME].to_numpy(), time, "right")) :]


def metric_alerts(
    watch: MetricWatch, served: Served, last_learned: float
) -> tuple[list[Alert], list[str]]:
    """Returns an alert for each watched score that has fallen, and notes.

    Rows up to `last_learned` are the past that the version was trained on. They say little about
    its future, so they are judged only while there are too few later ones.
    """
    if (logged := served.latest_labelled) is None:
        return [], []
    notes, later = [], later_than(logged, last_learned)
    if older := len(logged) - len(later):
        effect = "They are not checked for an alert."
        if len(later) < FEWEST_LABELS:
            effect = "Their scores may not hold for new rows."
        else:
            logged = later
        notes.append(
            f"Of the latest labelled rows, {older:,} are no later than the data that version "
            f"{served.version} was trained on. {effect}"
        )
    falls = watch.falls(*served.scored(logged))
    # The tags come last, with the one that lost most first.
    falls.sort(key=lambda own: 1 + own.score - own.watched.expected if own.watched.tag else 0)
    if more := falls[_MOST_ALERTS:]:
        notes.append(f"{counted(len(more), 'more score')} fell too.")
    return [_alert(fall, watch, served, logged) for fall in falls[:_MOST_ALERTS]], notes


def _alert(fall: Fall, watch: MetricWatch, served: Served, logged: pa.RecordBatch) -> Alert:
    watched, times = fall.watched, logged[DATA_TIME].to_numpy()
    first = nearest_start(times, fall.first_row)
    time = times[first] if fall.first_row else _fallen_since(fall, watch, served, times[0])
    since, since_value = served.clock.since(float(time), logged[TIME][first].as_py())
    return Alert(
        kind="metric",
        message=f"{watched.name} is {fall.score:.4g} ± {fall.margin:.2g} on the latest "
        f"{fall.rows:,} labelled rows of version {served.version}, and was "
        f"{watched.expected:.4g} at the gate.",
        since=since,
        since_value=since_value,
        metric=watched.metric,
        label=watched.label or watched.tag,
    )


def nearest_start(times: np.ndarray, row: int) -> int:
    """Returns the first row of `row`'s time, or of the next if `row` is among its last few.

    The change is found only to within some rows, and rows of one date have no order.
    """
    start, end = (int(np.searchsorted(times, times[row], side)) for side in ("left", "right"))
    return end if end < len(times) and end - row < row - start else start


def _fallen_since(fall: Fall, watch: MetricWatch, served: Served, first: float) -> float:
    """Follows a fall that is older than the checked rows back through the earlier periods."""
    watched, gain = fall.watched, watch.scorecard.gain
    halfway = (fall.score + watched.expected) / 2
    earlier = [own for own in served.periods() if own[0] <= first]
    for start, totals in reversed(earlier):
        if not gain(watched.metric, watch.scores([watched], totals)[0], halfway) < 0:
            break
        first = start
    return first
