"""A change of only the threshold or the costs keeps the trained model."""

import numpy as np
import pytest

from pipeline.components.deciding import for_training
from pipeline.evaluation.gate.recorded_scores import recorded_scores
from pipeline.registry.lineage.trace import backward
from pipeline.registry.retention import Rule, collect
from pipeline.workspace.config.loader import load
from tests.support import (
    TINY_TRAIN,
    TINY_TREES,
    Project,
    batch,
    customers,
    in_a_session,
    ran,
    summary,
)

COSTS = "task.costs={false_positive: 10, false_negative: 90}"
ROWS = {"spend": np.linspace(-2, 2, 300), "plan": ["pro"] * 300, "visits": [1.0] * 300}


def test_training_sees_the_decision_only_if_it_depends_on_it(tmp_path):
    def seen(*overrides):
        task = for_training(
            load(Project(tmp_path).path, [COSTS, "task.threshold=0.2", *overrides]).config
        ).task
        return task.threshold, bool(task.costs)

    assert seen() == ("auto", False)
    assert seen("train.monitor=f1") == (0.2, False)
    assert seen("train.monitor=cost") == (0.2, True)
    (tmp_path / "mine.py").write_text("def add(columns): return columns.costs")
    assert seen("task.preprocessing=mine.py:add") == (0.2, True)


@pytest.mark.slow
def test_new_costs_and_thresholds_keep_the_tuned_and_refitted_model(tmp_path):
    table = customers(2500)
    table["spend"] += np.random.default_rng(1).normal(size=len(table))
    tune = {"trials": 1, "space": {"task.trees.l2": [1, 2]}}
    project = Project(
        tmp_path, table, task=TINY_TREES, train=TINY_TRAIN | {"refit": True}, tune=tune
    )
    first = project.run()
    before, old = project.served().predict(batch(**ROWS)), project.registry.live()

    result = project.run(COSTS)
    assert (result.verdict, ran(result)) == ("pushed", ["Evaluator", "Pusher"])
    assert "kept the trained model, because only task.costs changed" in summary(result, "Trainer")
    live, model = project.registry.live(), project.served()
    after, threshold = model.predict(batch(**ROWS)), model.description.calibration["threshold"]
    assert np.array_equal(after["probabilities"], before["probabilities"])
    assert threshold < 0.25
    is_flagged = after["probabilities"][:, 1] >= threshold
    by_tf_serving = in_a_session(live.folder, "serving_default", ROWS)
    assert (by_tf_serving["prediction"] == b"yes").tolist() == is_flagged.tolist()
    assert backward(live, project.root, [])["training"]["run"] == first.run
    assert f"served: {threshold:.3g}" in result.report.read_text()
    restated = recorded_scores(
        old, project.check(COSTS).config.task, model.description.dataset.label
    )
    assert restated["cost"] == pytest.approx(project.verdict().slices[0].live["cost"])

    removed, _ = collect(project.root, project.registry, {}, Rule(1, 1, 0), dry_run=False)
    assert any("/Trainer/" in path for path in removed)
    again = project.run(through="Trainer")
    assert "kept the trained model" in summary(again, "Trainer")
    assert "threshold" not in summary(again, "Trainer")
