"""A few of the injections that `python -m benchmarks.faults` makes."""

import json

import pytest

from benchmarks.faults.harness import Harness
from headrace_common.errors import ConfigError


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return Harness(tmp_path_factory.mktemp("faults"), seed=0)


@pytest.mark.parametrize("fault", ["kill in a push", "kill in a rollback", "full disk"])
@pytest.mark.slow
def test_the_live_model_survives_and_the_same_command_finishes(harness, fault):
    assert "operation" in harness.inject(fault)


def test_a_root_of_a_newer_format_is_refused(project):
    project.run(through="ExampleGen")
    (project.root.path / "format.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(
        ConfigError, match="has format version 2, and this Headrace knows only up to 1"
    ):
        project.check()
    for command in ("runs", "versions", "rollback", "gc"):
        assert "format version 2" in project.command(command).stderr
    (project.root.path / "format.json").write_text("")
    with pytest.raises(ConfigError, match="format.json is damaged"):
        project.check()
