"""What a cluster is sent. The clusters themselves are in tests/services."""

import pickle
import shutil

import pytest

from headrace_common.errors import ConfigError
from pipeline.components import transform
from pipeline.components.beam import translation
from pipeline.components.beam.pipelines import data_pipeline, pipeline_options
from pipeline.components.beam.shipping import ShippedTask
from pipeline.data.examples.joined_spans import runs_of
from pipeline.workspace.config.deployment import Beam
from pipeline.workspace.config.loader import load
from tests.support import REPOSITORY, TINY_TASK, Project, customers, summary
from trainer_module.data.dataset import Shard
from trainer_module.tasks.registry import parse_settings, task_class
from trainer_module.train_settings import ACCELERATOR_VARIABLE
from trainer_module.training.devices import detect

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"use_public_ips": "false"}, False),
        ({"no_use_public_ips": "true"}, False),
        ({"use_public_ips": "True"}, True),
    ],
)
def test_a_switch_can_be_turned_on_and_off(given, expected):
    options = pipeline_options(Beam(options={"runner": "DataflowRunner", **given}))
    assert options.get_all_options()["use_public_ips"] is expected


def test_options_need_a_runner_unless_they_are_for_dataflow_on_vertex(tmp_path):
    project = Project(tmp_path, customers(10), beam={"options": {"max_num_workers": "8"}})
    with pytest.raises(ConfigError, match=r"beam\.options: name a runner"):
        load(project.path).require_valid()
    config = load(project.path, ["vertex={project: p, region: r, image: i, dataflow: true}"]).config
    assert isinstance(data_pipeline(config.beam, pieces=1).runner, translation.InlineRunner)


def test_headraces_own_stages_are_all_translated(tmp_path, monkeypatch):
    """One that was left to Beam would be slow on small data, and would not reach Dask."""
    monkeypatch.setattr(translation, "FnApiRunner", None)
    assert Project(tmp_path, customers()).run(through="Evaluator").metrics


def test_a_task_reaches_a_worker_that_has_none_of_its_files(tmp_path):
    (folder := tmp_path / "code").mkdir()
    shutil.copy(REPOSITORY / "examples/own_task/quantile_task.py", folder / "shipped_base.py")
    (folder / "mine.py").write_text(
        "from shipped_base import QuantileTask\nclass Mine(QuantileTask): ..."
    )
    shipped = ShippedTask.of(parse_settings({"type": f"{folder}/mine.py:Mine"}))
    assert shipped.settings.type == f"{folder}/mine.py:Mine"
    shutil.rmtree(folder)
    assert task_class(pickle.loads(pickle.dumps(shipped)).settings.type).__name__ == "Mine"


def test_a_window_that_moves_on_keeps_all_but_its_outer_runs():
    shards = [
        Shard(split="train", source="data", file=f"{n}", rows=10, span=f"{n}") for n in range(401)
    ]
    before, after = (runs_of(own, 300, lambda s: s.span) for own in (shards[:-1], shards[1:]))
    assert [shard for run in after for shard in run] == shards[1:]
    assert 4 < len(after) < 30
    assert len([run for run in after if run not in before]) <= 2


def test_analyzers_that_wait_for_each_other_run_on_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(transform, "pieces_in", lambda *_: 2)
    (tmp_path / "features.py").write_text(
        "import tensorflow_transform as tft\n"
        "def more(columns):\n"
        "    scaled = tft.scale_to_z_score(columns['visits'])\n"
        "    return {'above': scaled - tft.min(scaled)}\n"
    )
    project = Project(
        tmp_path, customers(), task={**TINY_TASK, "preprocessing": "features.py:more"}
    )
    assert summary(project.run(through="Transform"), "Transform").endswith("features")


@pytest.mark.parametrize("ordered", ["gpu", "tpu"])
def test_a_machine_that_was_ordered_with_an_accelerator_never_falls_back(ordered):
    assert detect({ACCELERATOR_VARIABLE: ordered}, has_gpu=lambda: False) == ordered
