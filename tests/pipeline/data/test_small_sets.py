from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.data.small_sets import placements
from pipeline.data.splits import by_hash
from pipeline.workspace.config.data import Split
from tests.support import Project, customers
from trainer_module.data.dataset import SPLITS

SPLIT = Split(eval=0.1, test=0.2)


def placed(keys, classes):
    moved = placements(keys, pa.array(classes), SPLIT, ())
    hashed = by_hash(keys, SPLIT, ())
    return [moved.get(str(key), SPLITS[index]) for key, index in zip(keys, hashed, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_each_small_class_is_shared_out_exactly_in_any_order(seed):
    keys = np.random.default_rng(seed).integers(2**63, size=73, dtype=np.uint64)
    classes = np.repeat(["common", "rare"], [70, 3])
    found = placed(keys, classes)
    assert Counter(found[:70]) == {"train": 49, "eval": 7, "test": 14}
    assert sorted(found[70:]) == ["eval", "test", "train"]
    assert placed(keys[::-1], classes[::-1]) == found[::-1]


def test_a_large_class_is_left_to_the_hash():
    keys = np.random.default_rng(0).integers(2**63, size=500, dtype=np.uint64)
    assert placements(keys, pa.array(["a"] * 500), SPLIT, ()) == {}


def test_no_row_changes_its_split_once_a_model_is_live(tmp_path):
    project = Project(tmp_path, customers(150))
    assert project.run().verdict == "pushed"
    before = {split: set(project.examples(split).spend) for split in SPLITS}
    project.write(pd.concat([customers(150), customers(30, seed=1)]))
    project.run(through="ExampleGen")
    assert all(before[split] <= set(project.examples(split).spend) for split in SPLITS)
