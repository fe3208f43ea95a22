"""Adds up a trial's labelled rows in two of the gate's tallies: by group, and by block of time."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rival_rules import metric_of_predicted_classes
from pipeline.evaluation.gate.slices import OVERALL, SliceKey, slice_name
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import LIVE, PAIRED, SERVED, Tally
from pipeline.evaluation.trials.sequential import Paired
from pipeline.workspace.config.gate import Gate, Slicing
from trainer_module.data.dataset import ROW_KEY, Dataset, Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.names import DECISIONS


class TrialTallies:
    """`dataset` and `scorecard` are the candidate's. `live_label` is as the live model knows it."""

    def __init__(
        self, dataset: Dataset, scorecard: Scorecard, live_label: Label, gate: Gate
    ) -> None:
        self._dataset, self._scorecard, self._live_label = dataset, scorecard, live_label
        self._gate, self._by_group, self._by_time = gate, Tally(), Tally()
        is_known = gate.metric and gate.metric in scorecard.names
        self.metric = str(gate.metric) if is_known else next(iter(scorecard.names), "")

    def add(
        self,
        rows: pa.RecordBatch,
        candidate: Outputs,
        live: Outputs,
        groups: np.ndarray,
        blocks: np.ndarray,
        slices: Sequence[Slicing],
    ) -> None:
        """Adds labelled rows, given each one's group as a hash and its block of time as a number.

        The live model's outputs must be in the candidate's terms.
        """
        tallier = Tallier(self._dataset, self._scorecard, slices, Resampling())
        theirs = LiveOutputs(np.ones(len(rows), bool), live, self._live_label)

        def with_rows(tally: Tally, keys: np.ndarray) -> Tally:
            keyed = rows.append_column(ROW_KEY, pa.array(keys, pa.uint64()))
            return Tally.merged([tally, tallier.tally(keyed, candidate, None, theirs)])

        self._by_group = with_rows(self._by_group, groups)
        self._by_time = with_rows(self._by_time, blocks)

    def overall(self) -> Paired:
        if self._by_group.rows(LIVE, OVERALL):
            return self._paired("overall", PAIRED, OVERALL, self.metric)
        nan, none = math.nan, np.zeros(0)
        return Paired("overall", self.metric, 0, nan, nan, nan, nan, none, none)

    def slices(self) -> list[Paired]:
        """Returns the scores in each slice, and those of the answers if there are new classes.

        The other scores leave the new classes out, so they miss a candidate that overuses one.
        """
        tally, scorecard = self._by_group, self._scorecard
        keys = [key for key in tally.slices() if key and tally.rows(LIVE, key)]
        found = [self._paired(slice_name(key), PAIRED, key, self.metric) for key in keys]
        if tally.served == SERVED and set(DECISIONS) <= set(scorecard.names):
            metric = metric_of_predicted_classes(scorecard)
            found.append(self._paired("the predicted classes", SERVED, OVERALL, metric))
        return found

    def _paired(self, name: str, model: str, key: SliceKey, metric: str) -> Paired:
        tally, scorecard = self._by_group, self._scorecard

        def differences(own: Tally) -> np.ndarray:
            ours, theirs = (
                np.fromiter(own.leaving_one_out(each, key, scorecard, metric), float)
                for each in (model, LIVE)
            )
            return ours - theirs

        totals = tally.sums[LIVE, key].total()
        candidate = scorecard.value(metric, tally.sums[model, key].total())
        live, classes = scorecard.value(metric, totals), scorecard.by_class(totals)
        gate = self._gate.model_copy(update={"metric": metric})
        is_binary = len(self._dataset.label.classes) == 2 and metric != "accuracy"
        return Paired(
            name,
            metric,
            tally.rows(LIVE, key),
            candidate,
            live,
            scorecard.gain(metric, candidate, live),
            Evidence(tally, gate, scorecard, Rival.LIVE, "").tolerance_in(key, live),
            differences(tally),
            differences(self._by_time),
            scale=abs(live) if metric in scorecard.relative else 1,
            telling_rows=2 * classes.support.min() if classes and is_binary else math.inf,
        )
