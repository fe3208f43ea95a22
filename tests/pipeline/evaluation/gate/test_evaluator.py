"""The gate inside a pipeline, on a split by time."""

import numpy as np
import pytest

from pipeline.workspace.records.verdict import Verdict
from tests.support import Project, customers


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    data = {"path": "data.csv", "label": "churn", "ignore": ["day"], "split": {"time": "day"}}
    table = customers(1500).assign(day=np.arange(1500) // 10)
    project = Project(tmp_path_factory.mktemp("gate"), table, data=data)
    assert project.run().verdict == "pushed"
    return project


def test_a_threshold_that_never_says_yes_is_rejected(live):
    result = live.run("task.threshold=0.9999999")
    assert result.verdict == "rejected"
    assert result.reasons[0].startswith('the model predicts "no" for every test row')
    assert result.reasons[1].startswith("the predicted classes' f1")
    verdict = Verdict.read(live.output("Evaluator", "blessing/verdict.json"))
    assert verdict.slices[0].difference.value == 0
    assert "f1 of each of 2 classes" in result.report.read_text()


def test_a_label_map_that_swaps_the_classes_is_rejected(live):
    result = live.run("data.label_map={yes: no, no: yes}")
    assert result.verdict == "rejected"
    assert 'changed meaning: data.label_map now reads "yes" as "no"' in result.reasons[0]
