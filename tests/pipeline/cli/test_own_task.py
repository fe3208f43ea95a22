import json
import shutil

import numpy as np
import pytest

from headrace_common.errors import ConfigError
from tests.support import REPOSITORY, TINY_TASK, TINY_TRAIN, Project, customers

pytestmark = pytest.mark.slow

EXAMPLE = REPOSITORY / "examples" / "own_task" / "quantile_task.py"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    table = customers(2000)
    table["churn"] = table["spend"] + np.random.default_rng(7).normal(size=len(table))
    task = {**TINY_TASK, "type": "quantile_task.py:QuantileTask"}
    project = Project(
        tmp_path_factory.mktemp("own"), table, task=task, train={**TINY_TRAIN, "steps": 150}
    )
    shutil.copy(EXAMPLE, project.folder)
    project.run()
    return project


def test_the_example_task_is_short_and_hits_its_quantile(project):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    assert project.last.verdict == "pushed"
    assert project.last.metrics["coverage"] == pytest.approx(0.9, abs=0.05)


def test_the_run_archives_its_config_code_and_packages(project):
    archive = project.root.archive(project.last.run)
    assert json.loads((archive / "config.json").read_text())["task"]["quantile"] == 0.9
    assert (archive / "code" / EXAMPLE.name).read_text() == EXAMPLE.read_text()
    assert "tfx==1.21" in (archive / "packages.txt").read_text()


def test_its_own_settings_and_metrics_are_checked(project):
    with pytest.raises(
        ConfigError, match='task.quantil: is not a setting. Did you mean "quantile"'
    ):
        project.check("task.quantil=0.5")
    with pytest.raises(ConfigError, match='Did you mean "coverage"'):
        project.check("gate.floors.covrage=0.5")


def test_evaluate_scores_a_version_as_the_gate_did(project):
    done = project.command("evaluate", "--version", "live", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["scores"]["test"]["pinball"] == pytest.approx(
        project.last.metrics["pinball"]
    )


def test_overfitting_saves_nothing_and_reports_the_loss(project):
    before = sorted(project.root.trainings.iterdir())
    done = project.command("train", "--overfit", "1", "--json", "--set", "train.batch_size=4")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["final_loss"] < found["initial_loss"] / 2
    assert sorted(project.root.trainings.iterdir()) == before


def test_an_edited_helper_reruns_and_its_exception_shows_the_user_s_frames(project):
    (project.folder / "helper.py").write_text("def scale(x):\n    return x * {}['absent']\n")
    task = project.folder / EXAMPLE.name
    edited = EXAMPLE.read_text().replace("import tensorflow", "import helper\nimport tensorflow")
    task.write_text(edited.replace('batch["weight"]', 'helper.scale(batch["weight"])'))
    done = project.command("train", "--overfit", "1")
    assert done.returncode == 1
    assert "helper.py" in next(line for line in done.stderr.splitlines() if "Transform" in line)
    assert 'helper.py", line 2, in scale' in done.stderr
    assert "KeyError: 'absent'" in done.stderr
    assert "site-packages" not in done.stderr
