import json
import subprocess
import sys

import ml_metadata
import pytest

from pipeline.components.runners.unchanged import Shortcut
from pipeline.project import running
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.connection import connection_config
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.stages import RunOptions
from tests.support import Project, customers

WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = None; import pipeline.cli.main as m; m.main()"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unchanged"), customers())
    assert running.run(load(project.path), "local", False, False).verdict == "pushed"
    return project


def test_it_needs_no_tensorflow_and_is_recorded_as_tfx_would(project):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "run", "--json", project.path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    quick, slow = json.loads(done.stdout), json.loads(project.run().model_dump_json())
    store = ml_metadata.MetadataStore(connection_config(project.root))

    def told(result):
        context = store.get_context_by_type_and_name("pipeline_run", result["run"])
        executions = sorted(store.get_executions_by_context(context.id), key=lambda e: e.id)
        paths = {
            a.custom_properties["path"].string_value
            for a in store.get_artifacts_by_context(context.id)
        }
        lineage = [
            (e.type_id, e.last_known_state, len(store.get_events_by_execution_ids([e.id])))
            for e in executions
        ]
        stages = [stage | {"seconds": 0} for stage in result["stages"]]
        return result | {"run": "", "report": "", "stages": stages}, lineage, paths

    assert told(quick) == told(slow)
    assert [run.status for run in all_runs(project.root)] == ["pushed", "unchanged", "unchanged"]
    pages = [project.root.report(result["run"]).read_text() for result in (quick, slow)]
    assert pages[0].count("<svg") == pages[1].count("<svg") > 0


def test_any_change_goes_the_long_way(project):
    def is_taken(*overrides):
        return Shortcut(project.check(*overrides), RunOptions()).take("never") is not None

    assert not is_taken("gate.tolerance=0.3")
    model = next(project.root.artifacts.glob("Trainer/*/model/**/saved_model.pb"))
    for file in (project.folder / "data.csv", model):
        content = file.read_bytes()
        file.write_bytes(content + b"0.5,pro,3,yes\n")
        assert not is_taken()
        file.write_bytes(content)
    assert is_taken()
