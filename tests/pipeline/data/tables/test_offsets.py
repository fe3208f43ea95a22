import numpy as np
import pytest

from pipeline.data.tables.values.offsets import offset_for
from tests.support import Project, customers

RANDOM = np.random.default_rng(0)
SECONDS = 1_800_000_000.0 + RANDOM.integers(0, 3_600, 5_000)


@pytest.mark.parametrize(
    "values",
    [
        SECONDS,
        -SECONDS,
        SECONDS[:200],
        1_000 * SECONDS + RANDOM.integers(0, 1_000, 5_000),
        np.r_[SECONDS, np.zeros(3_000), np.nan, np.inf],
        20_240_100.0 + RANDOM.integers(1, 31, 500),
        np.array([2.0**24, 2.0**24 + 1]),
        1_013.25 + RANDOM.normal(0, 1e-3, 500),
    ],
)
def test_an_offset_keeps_apart_what_float32_would_merge(values):
    shifted = (values - offset_for(values)).astype(np.float32)
    assert len(np.unique(values.astype(np.float32))) < 0.6 * len(np.unique(values))
    assert len(np.unique(shifted)) == len(np.unique(values))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.normal(size=20_000),
        RANDOM.normal(-87.65, 0.02, 20_000),
        1.0 * RANDOM.integers(0, 2_000_000_000, 20_000),
        np.array([2023.0, 2024.0]),
        np.array([0.3, 0.1 + 0.2, 0.5]),
        np.array([0.3, 0.1 + 0.2]),
        np.array([1e300, 2e300, np.nan]),
        np.full(9, 1_800_000_001.0),
    ],
)
def test_an_ordinary_column_has_none(values):
    assert offset_for(values) == 0


def test_an_offset_stays_until_the_values_have_moved_too_far_from_it():
    first = offset_for(SECONDS)
    assert offset_for(SECONDS + 86_400, first) == first
    assert offset_for(SECONDS + 1e9, first) == first + 1e9


def test_a_user_s_task_gets_numbers_as_they_are(tmp_path):
    project = Project(tmp_path, customers().assign(at=SECONDS[:600]))
    (tmp_path / "mine.py").write_text(
        "from trainer_module.tasks.tabular.task import TabularTask\nclass Mine(TabularTask): ..."
    )
    assert project.check().survey.layout.by_name["at"].offset
    assert not project.check("task.type=mine.py:Mine").survey.layout.by_name["at"].offset
