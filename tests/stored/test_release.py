"""What releases stored and offered still works. `record_release` and `record_trees` made it."""

import ast
import graphlib
import inspect
import json
import pkgutil
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.services.vertex_stand_in import Vertex
from tests.stored import interface
from tests.stored.commands import command, json_of, run_module
from tests.support import Project

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).with_name("a971550")
RELEASED = json.loads((RELEASE / "interface.json").read_text())
TASKS = [*interface.BUILT_IN_TASKS, "own_task"]


class StoredProject(Project):
    def __init__(self, folder, task, release=RELEASE):
        super().__init__(folder)
        with tarfile.open(release / f"{task}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in 3.11.4.
            archive.extractall(folder)
        for file in folder.glob("*.py"):  # The own task used a path that no manual had promised.
            file.write_text(file.read_text().replace(".tasks.settings ", ".task_settings "))
        self.recorded = json.loads((folder / "recorded.json").read_text())

    def moved(self, text):
        """A compiled file names the folder in which it was recorded."""
        return text.replace(self.recorded["folder"], str(self.folder))

    def dag_constants(self):
        """Read without running the DAG, because Airflow has an environment of its own."""
        statements = ast.parse((self.folder / "dag.py").read_text()).body
        assigned = {ast.unparse(s.targets[0]): s for s in statements if isinstance(s, ast.Assign)}
        return [ast.literal_eval(assigned[name].value) for name in ("CONFIG", "UPSTREAM")]

    def require_recorded_predictions(self, prefix):
        name = self.recorded["output"]
        again = self.predict(self.folder / self.recorded["input"], prefix + name)
        require_alike(again, self.folder / name)


def require_alike(now, then):
    """The output may have gained columns and files."""
    if then.is_dir():
        for file in then.iterdir():
            require_alike(now / file.name, file)
    elif then.suffix == ".csv":
        expected = pd.read_csv(then)
        assert len(expected)
        pd.testing.assert_frame_equal(pd.read_csv(now)[expected.columns], expected, atol=1e-4)
    elif then.suffix == ".npz":
        for name, expected in np.load(then).items():
            # Frames are rounded to bytes, so another processor may tip a pixel by one.
            tolerance = 1 if expected.dtype == np.uint8 and expected.ndim == 4 else 1e-4
            found = np.load(now)[name].ravel().tolist()
            assert found == pytest.approx(expected.ravel().tolist(), abs=tolerance)
    else:
        assert now.stat().st_size


def lost(released, now):
    return sorted(set(released) - set(now))


@pytest.mark.parametrize("task", TASKS)
def test_a_root_predicts_alike_trains_on_gates_and_rolls_back(task, tmp_path):
    project = StoredProject(tmp_path, task)
    recorded = project.recorded
    steps, live = recorded["steps"], recorded["live_version"]
    project.require_recorded_predictions("before-")

    result = project.run(f"train.steps={steps + 2}", resume=True)
    assert f"step {steps}" in str(project.notes)
    assert (result.verdict, result.version) == ("pushed", live + 1)
    for split, keys in recorded["row_keys"].items():
        assert sorted(project.examples(split)["__row_key__"]) == keys
    verdict = json.loads(project.output("Evaluator", "blessing/verdict.json").read_text())
    overall = verdict["slices"][0]
    assert verdict["live_version"] == live
    assert overall["compared_rows"] == len(recorded["row_keys"]["test"])
    scores = {name: overall["live"][name] for name in recorded["metrics"]}
    assert scores == pytest.approx(recorded["metrics"], abs=1e-3)

    command(project, "rollback")
    assert json_of(project, "versions")[-1]["copy_of"] == live
    project.require_recorded_predictions("after-")


def test_a_root_with_trees_a_refit_and_a_log_predicts_alike_is_monitored_and_trains_on(tmp_path):
    project = StoredProject(tmp_path, "trees", RELEASE.with_name("c4767c6"))
    require_alike(project.predict(tmp_path / "later.csv", "again.csv"), tmp_path / "predicted.csv")
    found, recorded = json_of(project, "monitor"), project.recorded
    assert (found["predictions"], found["labelled"]) == (300, recorded["labelled"])
    assert found["metrics"] == pytest.approx(recorded["metrics"])

    project.write(
        pd.concat([pd.read_csv(tmp_path / n, dtype=str) for n in ("data.csv", "later.csv")])
    )
    result = project.run("gate.tolerance=0.1")
    assert (result.verdict, result.version, project.verdict().live_version) == ("pushed", 2, 1)
    assert project.registry.live().is_refitted
    command(project, "rollback")
    require_alike(project.predict(tmp_path / "later.csv", "back.csv"), tmp_path / "predicted.csv")


def test_a_root_keeps_its_history(tmp_path):
    project = StoredProject(tmp_path, "tabular")
    assert [run["status"] for run in json_of(project, "runs")] == ["pushed", "pushed", "unchanged"]
    versions = [(v["action"], v["copy_of"]) for v in json_of(project, "versions")]
    assert versions == [("pushed", None), ("pushed", None), ("rollback", 1)]
    assert json_of(project, "lineage", "2")["verdict"]["against_version"] == 1
    report = command(project, "report", "--version", "2", "--rebuild")
    assert "<svg" in Path(report.strip()).read_text()


def test_the_stages_of_a_compiled_dag_run(tmp_path):
    project = StoredProject(tmp_path, "own_task")
    config, upstream = project.dag_constants()
    project.write(pd.read_csv(tmp_path / "data.csv")[:-30])
    for stage in graphlib.TopologicalSorter(upstream).static_order():
        arguments = [stage, "--run=manual__1", f"--config-json={project.moved(config)}"]
        run_module("pipeline.cli.main", "stage", *arguments, cwd=tmp_path)
    traced = json_of(project, "lineage")
    assert (traced["version"], traced["run"]) == (2, "model-manual__1")
    assert traced["verdict"]["against_version"] == 1


def test_the_containers_of_a_compiled_vertex_spec_run(tmp_path):
    project = StoredProject(tmp_path, "own_task")
    project.write(pd.read_csv(tmp_path / "data.csv")[:-30])
    with closing(Vertex(tmp_path)) as vertex:
        vertex.run_pipeline(json.loads(project.moved((tmp_path / "vertex.json").read_text())))
    traced = json_of(project, "lineage")
    assert (traced["version"], traced["verdict"]["against_version"]) == (2, 1)


@pytest.mark.parametrize("task", interface.BUILT_IN_TASKS)
def test_each_task_s_compiled_config_is_valid(task, tmp_path):
    project = StoredProject(tmp_path, task)
    spec = json.loads(project.moved((tmp_path / "vertex.json").read_text()))["pipelineSpec"]
    configs = {project.moved(project.dag_constants()[0])}
    for stage in spec["root"]["dag"]["tasks"].values():
        given = {k: v["runtimeValue"]["constant"] for k, v in stage["inputs"]["parameters"].items()}
        assert inspect.isclass(pkgutil.resolve_name(given["stage"]))
        configs.add(given["config"])
    for config in configs:
        project.path.write_text(config)
        assert project.check().config.task.type == task


def test_every_command_takes_what_it_took_and_needs_no_more():
    now = interface.command_line()
    for name, released in RELEASED["commands"].items():
        assert lost(released["accepts"], now[name]["accepts"]) == [], name
        assert set(now[name]["requires"]) <= set(released["requires"]), name


def test_every_config_key_takes_what_it_took():
    assert lost(RELEASED["config_keys"], interface.config_keys()) == []


def test_every_json_key_is_still_printed(tmp_path):
    now = interface.json_keys(StoredProject(tmp_path, "tabular"))
    for name, released in RELEASED["json_keys"].items():
        assert lost(released, now[name]) == [], name


def test_every_route_answers_as_it_did(tmp_path):
    row, expected = RELEASED["served"]["row"], RELEASED["served"]["answer"]
    now, answer = interface.routes(StoredProject(tmp_path, "tabular"), row)
    for path, released in RELEASED["routes"].items():
        assert lost(released, now[path]) == [], path
    assert answer["prediction"] == expected["prediction"]
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_every_public_name_imports_and_takes_the_arguments_that_it_took():
    for path, released in RELEASED["python_names"].items():
        now = interface.parameters(path)
        if released is not None:
            kept, added = now[: len(released)], now[len(released) :]
            pairs = zip(released, kept, strict=True)
            assert all(new in (old, f"{old}=") for old, new in pairs), path
            assert all(new.endswith("=") for new in added), path
