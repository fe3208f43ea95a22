"""The compiled DAG under a real scheduler, with LocalExecutor and PostgreSQL."""

import os
import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest

from pipeline.workspace.metadata.runs import all_runs
from tests.services.postgresql import PASSWORD, cursor_on, postgresql
from tests.services.programs import SERVICES, Server, free_port
from tests.services.test_airflow import PROBE
from tests.serving import wait_until
from tests.support import Project, customers

pytestmark = pytest.mark.slow

AIRFLOW = SERVICES / "airflow/bin/airflow"


def test_two_scheduled_runs_with_a_killed_trainer_and_the_monitor(tmp_path, quick_command):
    settings = {
        "schedule": "* * * * *",
        "retries": 1,
        "retry_minutes": 0.01,
        "command": quick_command,
    }
    gate = {"floors": {"hits": 0.6}}
    project = Project(tmp_path, customers(), task=PROBE, gate=gate, airflow=settings, monitor={})
    options = ["--to", "airflow", "-o", "dags/model.py", "--set", "train.checkpoint_every=20"]
    assert project.command("compile", *options).returncode == 0
    (once := tmp_path / "once").touch()
    api = free_port()
    with postgresql() as port, cursor_on(port) as cursor:
        database = f"postgresql+psycopg2://ml:{quote(PASSWORD)}@127.0.0.1:{port}/postgres"
        airflow = {
            "DATABASE__SQL_ALCHEMY_CONN": database,
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": "1",
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{api}/execution/",
            "API_AUTH__JWT_SECRET": "only for this test" * 4,
        }
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {f"AIRFLOW__{name}": value for name, value in airflow.items()}
        env |= {"AIRFLOW_HOME": str(tmp_path), "no_proxy": "127.0.0.1,localhost"}
        env |= {"PROBE_SIGNAL": "SIGKILL@30", "PROBE_ONCE": str(once)}
        for command in (["db", "migrate"], ["dags", "reserialize"]):
            subprocess.run([AIRFLOW, *command], env=env, check=True, capture_output=True)

        def rows(query):
            cursor.execute(query)
            return cursor.fetchall()

        ended = "select run_id, run_type from dag_run where end_date is not null order by id"
        serving = [AIRFLOW, "api-server", "--host=127.0.0.1", f"--port={api}"]
        with (
            closing(Server(serving, api, tmp_path, env=env)),
            closing(Server([AIRFLOW, "scheduler", "--skip-serve-logs"], api, tmp_path, env=env)),
        ):
            wait_until(lambda: len(rows(ended)) >= 2, seconds=1200)
        runs = rows(ended)[:2]
        tasks = rows("select run_id, task_id, state, try_number from task_instance")

    assert [kind for _, kind in runs] == ["scheduled", "scheduled"]
    first, second = (
        {name: (state, n) for own, name, state, n in tasks if own == run} for run, _ in runs
    )
    assert first.pop("Trainer") == ("success", 2)
    assert set(first.values()) == set(second.values()) == {("success", 1)}
    assert "headrace_monitor" in second
    assert [run.status for run in all_runs(project.root)][:2] == ["pushed", "unchanged"]
