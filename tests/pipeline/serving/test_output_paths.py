import json
import os

import click
import pytest

from headrace_common.errors import ConfigError
from headrace_common.locations import MIRROR
from pipeline.cli.main import main
from pipeline.serving.output_paths import require_safe
from pipeline.workspace.config.loader import load
from tests.support import headrace

FILES = (
    "tables/a.csv",
    "days/2024-05-01/a.csv",
    "held/a.csv",
    "far/linked.csv",
    "far/folder/a.csv",
    "schema.pbtxt",
    "helper.py",
    "earlier.csv",
    "models/3/saved_model.pb",
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x\n")
    (tmp_path / "task.py").write_text("import helper\n")
    (tmp_path / "tables/b.csv").symlink_to("../far/linked.csv")
    (tmp_path / "tables/more").symlink_to("../far/folder")
    (tmp_path / "alias").symlink_to("tables")
    os.link(tmp_path / "held/a.csv", tmp_path / "hard.csv")
    sources = {"a": "tables", "b": "days/{YYYY}-{MM}-{DD}/*.csv", "c": "deep/**/part-*.csv"}
    settings = {
        "name": "m",
        "root": ".",
        "push": {"path": "models"},
        "task": "task.py:Mine",
        "validation": {"schema": "schema.pbtxt"},
        "data": {
            "label": "y",
            "sources": {**sources, "d": "s3://bucket/rows"},
            "validation_sets": {"held": "held/a.csv"},
        },
    }
    (tmp_path / "m.yaml").write_text(json.dumps(settings))
    return tmp_path


def check(project, output, *overrides, is_folder=False):
    config = load(project / "m.yaml", overrides).require_valid()
    require_safe(project / output, config, project / "m.yaml", is_folder)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("tables/a.csv", "is read as training data, by data.sources.a"),
        ("tables/sub/new.html", "would be read as training data"),
        ("alias/new.csv", "data.sources.a"),
        ("far/linked.csv", "data.sources.a"),
        ("far/folder/new.csv", "data.sources.a"),
        ("far/../tables/new.csv", "data.sources.a"),
        ("days/2031-01-02/new.csv", "data.sources.b"),
        ("deep/a/b/part-1.csv", "data.sources.c"),
        ("cache/headrace-mirror/s3/bucket/rows/new.csv", "data.sources.d"),
        ("held/a.csv", "data.validation_sets.held"),
        ("hard.csv", "data.validation_sets.held"),
        ("m.yaml", "is the config"),
        ("schema.pbtxt", "is the schema"),
        ("task.py", "is your code"),
        ("helper.py", "is your code"),
        ("metadata.sqlite", "belongs to the root"),
        ("artifacts/Trainer/x.csv", "belongs to the root"),
        ("models/3/saved_model.pb", "belongs to the served versions"),
        ("models/4/x.csv", "belongs to the served versions"),
        ("far", "it is not a file"),
        ("earlier.csv/sub/x.csv", "earlier.csv is not a folder"),
    ],
)
def test_an_output_that_would_do_harm_is_refused(project, output, message):
    with pytest.raises(ConfigError, match=message):
        check(project, output)


@pytest.mark.parametrize(
    "output",
    [
        "earlier.csv",
        "new/folder/out.csv",
        "tables/_out.csv",
        "tables/dag.py",
        "tables-scored/a.csv",
        "days/2024-05-01/report.html",
        "days/scored/a.csv",
        "deep/a/out.csv",
        "held/b.csv",
        "far/other.csv",
        "cache/headrace-mirror/s3/bucket/rows-scored/a.csv",
        "n" * 245 + ".csv",
    ],
    ids=lambda name: name[-30:],
)
def test_any_other_output_is_allowed(project, output):
    before = set(project.rglob("*"))
    check(project, output)
    assert set(project.rglob("*")) - {project / "cache", project / "cache" / MIRROR} == before


def test_a_folder_of_masks_stays_out_of_the_images(project):
    with pytest.raises(ConfigError, match="would be read as training data"):
        check(project, "tables/_masks", "task=segmentation", is_folder=True)
    check(project, "masks", "task=segmentation", is_folder=True)


@pytest.mark.parametrize("command", [["report"], ["compile", "--to", "airflow"]])
def test_a_command_leaves_the_training_data_alone(project, command):
    done = headrace(*command, "m.yaml", "-o", "held/a.csv", cwd=project)
    assert done.returncode == 2 and "is read as training data" in done.stderr
    assert (project / "held/a.csv").read_text() == "x\n"


@pytest.mark.parametrize("path", ["a\0.csv", "n" * 256, "d/" * 2_500, ""], ids=len)
@pytest.mark.parametrize(
    "command",
    [
        "predict m.yaml PATH -o o.csv",
        "predict m.yaml i.csv -o PATH",
        "report m.yaml -o PATH",
        "schema m.yaml -o PATH",
        "compile m.yaml --to airflow -o PATH",
        "init PATH",
        "init a.csv -o PATH",
        "inspect PATH",
        "lineage m.yaml PATH",
        "lineage m.yaml --file PATH",
        "evaluate m.yaml --checkpoint PATH",
        "runs PATH",
    ],
)
def test_an_impossible_path_is_a_usage_error(command, path):
    assert_refused([path if word == "PATH" else word for word in command.split()])


@pytest.mark.parametrize("value", ["inf", "nan", "-1", "1e308"])
@pytest.mark.parametrize(
    "option", ["serve --max-body-mb", "evaluate --interval", "evaluate --timeout"]
)
def test_a_number_must_be_finite(option, value):
    assert_refused([*option.split(), value, "m.yaml"])


def assert_refused(arguments):
    """Only parses: a command that ran would end this process."""
    with pytest.raises(click.BadParameter) as refusal:
        main.get_command(None, arguments[0]).make_context(arguments[0], arguments[1:])
    assert refusal.value.exit_code == 2 and len(refusal.value.format_message()) < 200
