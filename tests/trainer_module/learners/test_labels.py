"""All learners together, on several labels and on tags."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.support import TINY_TASK, Project, batch
from trainer_module.export.served import ServedModel
from trainer_module.metrics.tags import tag_lists

pytestmark = pytest.mark.slow
TASK = {**TINY_TASK, "learners": None, "trees": {"rounds": 60, "learning_rate": 0.2, "folds": 2}}


def orders(rows, seed):
    """`price` follows from the number, `late` from the text, and `abroad` from the category."""
    random = np.random.default_rng(seed)
    weight, city = random.normal(size=rows), random.choice(["Oslo", "Bern", "Rome"], rows)
    mood = random.choice(["it has still not come", "thanks for the quick work"], rows)
    note = [f"order {random.integers(10**6)}: {text} as of today" for text in mood]
    features = pd.DataFrame({"weight": weight, "city": city, "note": note})
    return features, 100 + 20 * weight, np.char.startswith(mood, "it"), city == "Rome"


def trained(folder, table, label):
    data = {"path": "data.csv", "label": label, "known_in_advance": ["weight", "city", "note"]}
    result = Project(folder, table, data=data, task=TASK).run(through="Trainer")
    new, *truth = orders(200, 1)
    return ServedModel(result.model_dir).predict(batch(**new.to_dict("list"))), truth


def test_each_label_is_learned_from_its_own_column(tmp_path):
    features, price, late, abroad = orders(600, 0)
    table = features.assign(price=price, late=np.where(late, "yes", "no"), abroad=abroad * 1)
    outputs, (price, late, abroad) = trained(tmp_path, table, ["late", "price", "abroad"])
    assert abs(outputs["prediction_price"] - price).mean() < 2
    assert ((outputs["prediction_late"] == b"yes") == late).all()
    assert abs(outputs["probability_abroad"] - abroad).max() < 0.2


def test_each_tag_is_learned_from_its_own_column(tmp_path):
    def tags(price, late, abroad):
        names = np.array(["abroad", "dear", "late"])
        return [names[own].tolist() for own in np.c_[abroad, price > 110, late]]

    features, *truth = orders(600, 0)
    table = features.assign(tags=list(map(json.dumps, tags(*truth))))
    outputs, truth = trained(tmp_path, table, "tags")
    predicted = tag_lists(outputs["prediction"]).to_pylist()
    assert sum(own == true for own, true in zip(predicted, tags(*truth), strict=True)) >= 190
