"""Scores an earlier version on the logged rows behind an alert, to decide on a rollback."""

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import BUCKETS, CANDIDATE, LIVE, Tally
from pipeline.evaluation.monitoring.served import Served
from pipeline.registry.versions import Version
from trainer_module.data.dataset import ROW_KEY
from trainer_module.task import Task


def is_better(
    earlier: Version, served: Served, logged: pa.RecordBatch, task: Task, risk: float
) -> tuple[bool, str]:
    """Returns whether `earlier` is clearly better on these rows, and the scores in words.

    It uses the gate's paired test, over blocks of time.
    """
    rows, outputs = served.scored(logged)
    try:
        _, theirs = Baseline(earlier, False, served.layout, as_served=True).score(rows, task)
    except ValueError as error:
        return False, f"version {earlier.number} cannot be scored on the logged rows: {error}"
    blocks = pa.array(np.arange(len(rows)) * BUCKETS // len(rows), pa.uint64())
    rows, tally = rows.drop_columns(ROW_KEY).append_column(ROW_KEY, blocks), Tally()
    for model, own in ((CANDIDATE, theirs), (LIVE, outputs)):
        tally.add(model, rows, served.scorecard.terms(rows, own), ())
    found = compare(tally, CANDIDATE, LIVE, OVERALL, served.scorecard, served.metric)
    return found.gain > found.margin(risk), (
        f"on those {len(rows):,} rows, version {earlier.number} has {served.metric} "
        f"{found.score:.4g}, and version {served.version} has {found.other:.4g}"
    )
