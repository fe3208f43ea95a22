"""When the metric in production counts as fallen."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.evaluation.monitoring.alerts import MetricWatch
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Ranking, log_loss

LABEL = Label(name="y", type="category", class_counts={"no": 1, "yes": 1})


def fall(signs):
    """Each sign stands for 500 rows. With -1 the model has the label's rule the wrong way round."""
    random = np.random.default_rng(0)
    odds = random.normal(0, 1.5, 500 * len(signs))
    is_yes = np.repeat(signs, 500) * odds + random.logistic(size=len(odds)) > 0
    rows, yes = pa.record_batch({"y": np.where(is_yes, "yes", "no")}), 1 / (1 + np.exp(-odds))
    card = Scorecard([Ranking(LABEL, "yes"), log_loss(LABEL)])
    outputs = {"probabilities": np.stack([1 - yes, yes], axis=1)}
    return MetricWatch(card, "auc", {"auc": 0.81}, 150, 0.02, 2000).fall(rows, outputs)


def test_a_collapse_within_the_window_does_not_hide_itself():
    found = fall([1, 1, 1, -1])
    assert found.score < 0.3
    assert found.first_row == pytest.approx(1500, abs=30)


def test_rows_like_the_test_split_are_no_fall():
    assert fall([1, 1, 1, 1]) is None
