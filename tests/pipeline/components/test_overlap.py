"""Test files that share rows, or groups, with the training files."""

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import DataError
from pipeline.workspace.metadata.store import Store
from tests.support import Project, customers


def generated(folder, train, test, **data):
    files = {"train": "train.csv", "test": "test.csv"}
    project = Project(folder, data={"files": files, "label": "churn", **data})
    project.write(train, "train.csv")
    project.write(test, "test.csv")
    project.run(through="ExampleGen")
    return project


def test_rows_that_training_has_are_left_out_and_counted(tmp_path):
    train, new = customers(), customers(80, seed=2)
    project = generated(
        tmp_path, train, pd.concat([train[:40], new]).sample(frac=1, random_state=0)
    )
    assert sorted(project.examples("test").spend) == sorted(new.spend)
    notes = Store(project.root).stages(project.last.run)["ExampleGen"].record.notes
    assert "Left out 40 test rows that the training files have too." in notes


def test_a_test_file_that_is_all_known_is_refused(tmp_path):
    with pytest.raises(DataError, match="The test files have only rows that the training files"):
        generated(tmp_path, customers(), customers()[:100])


def test_groups_that_training_has_are_left_out(tmp_path):
    train = customers().assign(home=np.arange(600) // 3)
    test = customers(120, seed=1).assign(home=190 + np.arange(120) // 3)
    project = generated(tmp_path, train, test, split={"by": ["home"]})
    assert len(project.examples("test")) == 90


def test_equal_rows_are_natural_among_few_values(tmp_path):
    train, test = (customers(n, seed)[["plan", "churn"]] for n, seed in ((600, 0), (100, 1)))
    assert len(generated(tmp_path, train, test).examples("test")) == 100
