"""Data that breaks the live model cannot make a worse one look better."""

import shutil

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import DataError
from tests.support import Project, customers

pytestmark = pytest.mark.slow

TABLE = customers(1500)


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("broken"), TABLE)
    assert project.run().verdict == "pushed"
    return project


@pytest.fixture
def live(pushed, tmp_path):
    shutil.copytree(pushed.folder, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def test_a_shuffled_column_waits_for_accept_data(live):
    live.write(TABLE.assign(spend=np.random.default_rng(1).permutation(TABLE.spend)))
    result = live.run()
    assert result.verdict == "rejected"
    assert "has fallen from" in result.reasons[-1] and "--accept-data" in result.reasons[-1]
    assert live.run(accept_data=True).verdict == "pushed"


@pytest.mark.parametrize("change", [lambda x: x * 2.54, lambda x: x / 1.2, lambda x: x * 1.8 + 0.3])
def test_known_rows_in_another_unit_are_a_fault(live, change):
    live.write(TABLE.assign(spend=change(TABLE.spend).round(4)))
    with pytest.raises(DataError, match='have come back with the column "spend" times'):
        live.run(through="ExampleValidator")


def test_new_rows_that_have_drifted_are_no_fault(live):
    later = customers(1500, seed=1)
    live.write(pd.concat([TABLE, later.assign(spend=(later.spend * 1.6).round(4))]))
    assert live.run().verdict == "pushed"


def test_a_world_that_has_changed_gets_its_new_model(live):
    later = customers(4000, seed=1)
    live.write(pd.concat([TABLE, later.assign(spend=-later.spend)]))
    assert live.run().verdict == "pushed"
