"""An export is registered in a real MLflow server by the manual's own lines, and loaded back."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.mlflow_models import added_by_predict, exported
from tests.services.programs import SERVICES, Server, free_port
from tests.stored.test_release import StoredProject
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow

_LOAD_BACK = """
import json, shutil, sys
import pandas as pd

shutil.rmtree("exported")
model = mlflow.pyfunc.load_model("models:/model/1", dst_path=sys.argv[2])
model.predict(pd.read_csv(sys.argv[1])).to_parquet("answers.parquet")
version = mlflow.MlflowClient().get_model_version("model", "1")
stored = mlflow.get_logged_model(version.source.removeprefix("models:/"))
found = {
    "tags": version.tags,
    "model_metrics": {metric.key: metric.value for metric in stored.metrics},
    "run_metrics": mlflow.get_run(version.run_id).data.metrics,
    "params": stored.params,
    "code": sys.modules["pipeline"].__file__,
}
json.dump(found, open("found.json", "w"))
"""


def test_an_export_registers_with_its_metrics_and_lineage_and_loads_back(tmp_path):
    for name in ("project", "server", "elsewhere", "download"):
        (tmp_path / name).mkdir()
    port, elsewhere = free_port(), tmp_path / "elsewhere"
    environment = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "no_proxy": "127.0.0.1",
    }
    command = [SERVICES / "mlflow/bin/mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
    project = StoredProject(tmp_path / "project", "tabular")
    exported(project)
    (project.folder / "exported").rename(elsewhere / "exported")
    manual = (REPOSITORY / "docs/mlflow.md").read_text()
    [lines] = re.findall(r"```python\n([^`]*register_model[^`]*)```", manual)
    script = [lines + _LOAD_BACK, project.folder / "data.csv", tmp_path / "download"]

    with closing(Server(command, port, tmp_path / "server", env=environment)):
        environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        subprocess.run([sys.executable, "-c", *script], cwd=elsewhere, env=environment, check=True)

    assert_frame_equal(pd.read_parquet(elsewhere / "answers.parquet"), added_by_predict(project))
    found, record = (
        json.loads((elsewhere / "found.json").read_text()),
        project.registry.live().record,
    )
    assert found["model_metrics"] == found["run_metrics"] == pytest.approx(record.metrics)
    assert (found["tags"]["headrace.version"], found["tags"]["headrace.run"]) == ("3", record.run)
    assert found["params"]["data.label"] == "churn"
    assert found["code"].startswith(str(tmp_path / "download"))
