"""Decides whether an interval clearly covers less in production than it promises."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.coverage import Share, coverage_if_scaled
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS, MetricWatch, change_point
from pipeline.evaluation.monitoring.falls import later_than, nearest_start
from pipeline.evaluation.monitoring.served import Served
from pipeline.workspace.records.monitoring import Alert
from pipeline.workspace.records.prediction_log import DATA_TIME, TIME
from trainer_module.metrics.base import Outputs

_BLOCKS = 40
# An interval may be too narrow by this factor. One of 80% may then cover 77%, or 69% over time.
_FACTOR, _FACTOR_OVER_TIME = 1.07, 1.25
_RISK = 0.003  # A check runs every day, so each must be surer than a single test.
_RISK_IF_CHOSEN = 2e-4  # These rows were chosen because they look bad.


def coverage_alerts(watch: MetricWatch, served: Served, last_learned: float) -> Iterator[Alert]:
    """Yields an alert for each interval that falls short, on the rows after `last_learned`.

    Coverage is compared with the promise and not with the gate's score, which may have been lucky,
    or may be that of the model before a refit.
    """
    if (logged := served.latest_labelled) is None:
        return
    if len(later := later_than(logged, last_learned)) >= FEWEST_LABELS:
        logged = later
    factor = _FACTOR_OVER_TIME if served.layout.split.time else _FACTOR
    for metric, promised in watch.scorecard.promises.items():
        label, own = watch.scorecard.label_of(metric), logged
        if label:
            own = logged.filter(served.scored(logged)[0][label].is_valid())
        if len(own) < FEWEST_LABELS:
            continue
        least = coverage_if_scaled(promised, 1 / factor)
        if found := _shortfall(watch, metric, least, *served.scored(own)):
            coverage, first = found
            times = own[DATA_TIME].to_numpy()
            start = nearest_start(times, first)
            since, since_value = served.clock.since(float(times[start]), own[TIME][start].as_py())
            yield Alert(
                kind="metric",
                message=f"{metric} is {coverage:.3g} on the latest {len(own) - first:,} labelled "
                f"rows of version {served.version}, and its interval promises {promised:g}.",
                since=since,
                since_value=since_value,
                metric=metric,
                label=label,
            )


def _shortfall(
    watch: MetricWatch, metric: str, least: float, rows: pa.RecordBatch, outputs: Outputs
) -> tuple[float, int] | None:
    """Returns the coverage from some row on, and that row, if it is clearly below `least`.

    It tests the rows since the misses rose, the latest window, and all rows.
    """
    card, count = watch.scorecard, len(rows)
    terms = card.terms(rows, outputs)
    places = np.arange(count) * FEWEST_LABELS // count
    parts = terms.grouped(places, FEWEST_LABELS)
    covered = np.array([card.value(metric, parts[n : n + 1].total()) for n in range(FEWEST_LABELS)])
    change = int(np.searchsorted(places, change_point(-np.nan_to_num(covered, nan=least))))
    risks = {min(change, count - FEWEST_LABELS): _RISK_IF_CHOSEN}
    risks |= dict.fromkeys((max(count - watch.window, 0), 0), _RISK)
    for first, risk in risks.items():
        blocks = np.arange(count - first) * _BLOCKS // (count - first)
        sums = terms[first:count].grouped(blocks, _BLOCKS)
        # An interval is calibrated on about as many rows as the test split has.
        share = Share.of(sums, card, metric, watch.test_rows, over_time=True)
        if share.range(risk / len(card.promises))[1] < least:
            return share.value, first
    return None
