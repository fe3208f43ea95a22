"""New spans of data with tags or with several labels."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.data.validation.drift import tag_drift
from pipeline.data.validation.profiles import profile_of
from pipeline.data.validation.span_review import Reviewer
from pipeline.workspace.records.spans import Span
from tests.labels import table_with, tag_lists
from tests.support import Project
from trainer_module.data.dataset import Column

COLUMNS = [Column(name="a", type="number"), Column(name="y", type="categories", role="label")]


def profile(number, shares):
    random = np.random.default_rng(number)
    lists = [[tag for tag, p in shares.items() if random.random() < p] for _ in range(500)]
    rows = pa.record_batch({"a": random.normal(size=500), "y": lists})
    return profile_of(Span(name=str(number), is_marked=True, source="data"), [rows], 500, COLUMNS)


def test_a_span_that_loses_a_tag_is_a_fault_and_drifts():
    usual = {"card": 0.4, "login": 0.7}
    known = [profile(number, usual) for number in range(4)]
    alike, broken = profile(4, usual), profile(5, {"login": 0.7})
    first, second = Reviewer(COLUMNS, 0.2).review([alike, broken], known)
    assert not first.faults and 'tagged "card" in 0%' in second.faults["y", "labels"]
    assert not tag_drift("y", known, [alike]).exceeds(0)
    assert tag_drift("y", known, [broken]).distance == pytest.approx(0.4, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["y", ["b", "late"]])
def test_the_data_stages_take_tags_and_several_labels(tmp_path, label):
    table = table_with(y=list(map(str, tag_lists())), late=["no", "no", "yes"] * 100)
    project = Project(tmp_path, table, data={"path": "data.csv", "label": label})
    project.run(through="ExampleValidator")
    schema = project.output("SchemaGen", "schema/schema.pbtxt").read_text()
    assert ('value: "card lost"' if label == "y" else 'value: "yes"') in schema
