"""The label, its type and the floors that `init` writes."""

import itertools
import re

import numpy as np
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from pipeline.components.checks import check
from pipeline.project import starter
from pipeline.workspace.config.loader import load
from tests import media
from tests.labels import table_with, tag_lists

RANDOM, ROWS = np.random.default_rng(3), 200
LABELS = {
    "rare yes": {"y": RANDOM.choice(["no", "yes"], ROWS, p=[0.96, 0.04])},
    "rare no": {"y": RANDOM.choice(["no", "yes"], ROWS, p=[0.04, 0.96])},
    "classes": {"y": RANDOM.choice(["a", "b", "c"], ROWS, p=[0.94, 0.03, 0.03])},
    "small numbers": {"y": RANDOM.random(ROWS) / 100},
    "common tags": {"y": tag_lists(ROWS, share=0.95)},
    "rare tags": {"y": tag_lists(ROWS, share=0.1)},
    "several": {"y": RANDOM.random(ROWS), "late: x": RANDOM.choice(["no", "yes"], ROWS)},
}


def initialised(folder, table, *labels):
    table.to_csv(folder / "t.csv", index=False)
    return starter.init(str(folder / "t.csv"), labels, (), None, folder / "t.yaml", None, ())


def best_constant_score(metric, truth):
    if metric == "micro_f1":
        truth = MultiLabelBinarizer().fit_transform(truth)
        answers = itertools.product([0, 1], repeat=truth.shape[1])
        return max(metrics.f1_score(truth, [own] * ROWS, average="micro") for own in answers)
    if metric == "f1":
        return max(metrics.f1_score(truth, [own] * ROWS, average="macro") for own in set(truth))
    if metric == "auc":
        return metrics.roc_auc_score(truth, [0.5] * ROWS)
    return getattr(metrics, f"{metric}_score")(truth, [truth.mean()] * ROWS)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    media.save(path := folder / "0.png", media.noise(RANDOM))
    return {"path": [str(path)] * ROWS}


@pytest.mark.parametrize("has_images", [False, True])
@pytest.mark.parametrize("case", LABELS)
def test_a_constant_fails_each_suggested_floor(tmp_path, images, case, has_images):
    labels = LABELS[case]
    path = initialised(tmp_path, table_with(**labels, **(images if has_images else {})), *labels)
    path.write_text(re.sub(r"(?m)^# (gate:|  floors:|  ceilings:)", r"\1", path.read_text()))
    gate = check(load(path)).config.gate
    assert len(gate.floors) == len(labels) and not gate.ceilings
    for (key, floor), (name, truth) in zip(gate.floors.items(), labels.items(), strict=True):
        assert best_constant_score(key.removesuffix(f"_{name}"), truth) < floor < 1


@pytest.mark.parametrize(("given", "label"), [("a, b", ("a", "b")), ("x,y", "x,y")])
def test_commas_separate_labels_unless_a_column_has_that_name(tmp_path, given, label):
    path = initialised(tmp_path, table_with(**{"x,y": RANDOM.random(ROWS)}), given)
    assert load(path).config.data.label == label


def test_init_writes_the_type_of_tags_that_are_in_doubt(tmp_path):
    lists = tag_lists(tags=["clear", "haze", "primary", "road", "water"])
    path = initialised(tmp_path, table_with(y=list(map(" ".join, lists))), "y")
    assert check(load(path)).survey.classes == ["clear", "haze", "primary", "road", "water"]
    assert "write category" in path.read_text()
