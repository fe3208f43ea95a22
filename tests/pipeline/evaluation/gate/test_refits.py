import numpy as np
import pyarrow as pa
import pytest

from benchmarks.gate_simulations import ACCURACY, NUMBER
from pipeline.evaluation.gate.refits import refit_check
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.gate import Gate
from trainer_module.data.dataset import ROW_KEY, Column, Dataset
from trainer_module.metrics.base import Scorecard


@pytest.mark.parametrize(("accuracy", "passes"), [(0.95, True), (0.9, True), (0.85, False)])
def test_a_refit_that_does_worse_on_rows_that_it_has_seen_is_broken(accuracy, passes):
    random, card = np.random.default_rng(0), Scorecard([ACCURACY])
    luck, keys = random.random(2000), random.integers(2**63, size=2000, dtype=np.uint64)
    dataset = Dataset(columns=[Column(name="y", type="number", role="label")], label=NUMBER)
    judged = LiveOutputs(np.ones(2000, bool), {"is_right": luck < 0.9}, NUMBER)
    rows = pa.record_batch({"y": luck, ROW_KEY: keys})
    tally = Tallier(dataset, card, (), Resampling()).tally(
        rows, {"is_right": luck < accuracy}, None, judged
    )
    check = refit_check(tally, card, Gate())
    assert (check.passed, "is broken" in check.reason) == (passes, not passes)
