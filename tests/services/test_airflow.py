import ast
import os
import sqlite3
import subprocess

import pytest

from pipeline.workspace.metadata.runs import all_runs
from tests.services.programs import SERVICES
from tests.support import REPOSITORY, Project, customers

pytestmark = pytest.mark.slow

PROBE = {"type": f"{REPOSITORY}/tests/trainer_module/training/probe_task.py:ProbeTask"}


class Airflow:
    def __init__(self, home):
        self.home = home
        self.call("db", "migrate")

    def call(self, *arguments, **environment):
        environment |= {"AIRFLOW_HOME": str(self.home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [SERVICES / "airflow/bin/airflow", *arguments]
        return subprocess.run(
            command,
            env=inherited | environment,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=1200,
        )

    def run(self, project, *overrides, **environment):
        """Returns each task's state and number of tries, and what was printed."""
        settings = [word for override in overrides for word in ("--set", override)]
        compiled = project.command(
            "compile", "--to", "airflow", "-o", self.home / "dags/model.py", *settings
        )
        assert compiled.returncode == 0, compiled.stderr
        done = self.call("dags", "test", "model", **environment)
        with sqlite3.connect(self.home / "airflow.db") as database:
            latest = "select run_id from dag_run order by id desc limit 1"
            tasks = database.execute(
                f"select task_id, state, try_number from task_instance where run_id = ({latest})"
            )
            return {name: (state, tries) for name, state, tries in tasks}, done.stdout + done.stderr


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    return Airflow(tmp_path_factory.mktemp("airflow"))


@pytest.fixture(scope="module")
def project(tmp_path_factory, quick_command):
    folder = tmp_path_factory.mktemp("dag") / "it's $(a) {{ b }} folder"
    folder.mkdir()
    settings = {"airflow": {"schedule": "@daily", "retries": 1, "retry_minutes": 0.01}}
    settings["airflow"]["command"] = quick_command
    return Project(folder, customers(), task=PROBE, gate={"floors": {"hits": 0.6}}, **settings)


def test_a_killed_trainer_is_retried_and_resumes_within_one_run(airflow, project):
    (once := project.folder / "once").touch()
    tasks, printed = airflow.run(
        project, "train.checkpoint_every=20", PROBE_SIGNAL="SIGKILL@30", PROBE_ONCE=str(once)
    )
    assert tasks.pop("Trainer") == ("success", 2), printed[-4000:]
    assert (len(tasks), set(tasks.values())) == (8, {("success", 1)})
    assert "Resumed from step 20" in printed
    (run,) = all_runs(project.root)
    assert (run.status, len(run.stages), project.root.report(run.id).exists()) == (
        "pushed",
        9,
        True,
    )
    assert project.run().verdict == "unchanged"
    assert {stage.status for stage in project.last.stages[:-1]} == {"cached"}

    tree = ast.parse((airflow.home / "dags/model.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = [getattr(node, "module", node.names[0].name) for node in imports]
    assert {module.partition(".")[0] for module in modules} == {"airflow", "datetime"}


def test_a_rejected_model_is_a_skipped_push(airflow, project):
    tasks, printed = airflow.run(project, "gate.floors.hits=0.999")
    assert (tasks["Evaluator"], tasks["Pusher"]) == (("success", 1), ("skipped", 1)), printed[
        -4000:
    ]


def test_a_users_component_is_a_task_that_can_veto(airflow, project):
    own = f"components={REPOSITORY}/tests/pipeline/components/own_components.py:own"
    tasks, printed = airflow.run(project, own, AUDIT="no")
    states = [tasks[name][0] for name in ("Audit", "Smoke", "Pusher", "Announce")]
    assert states == ["success", "success", "skipped", "success"], printed[-4000:]
    assert (
        "Audit vetoed the push: legal said no"
        in all_runs(project.root)[-1].stages["Pusher"].summary
    )


def test_refused_data_is_not_tried_again(airflow, project):
    project.write(customers().assign(churn="yes"))
    tasks, printed = airflow.run(project, "airflow.command=[]")  # The default command.
    assert (tasks["ExampleGen"], tasks["Trainer"][0]) == (("failed", 1), "upstream_failed")
    assert "only one class" in printed
