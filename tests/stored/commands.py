"""Commands that must succeed."""

import json

from tests.processes import forked


def run_module(module, *arguments, cwd):
    """As `python -m`. Returns what was printed, and fails unless the exit code is 0."""
    done = forked(module, *arguments, cwd=cwd)
    assert done.returncode == 0, f"{done.args[:3]}: {done.stdout}{done.stderr[-3000:]}"
    return done.stdout


def command(project, name, *arguments):
    return run_module("pipeline.cli.main", name, project.path.name, *arguments, cwd=project.folder)


def json_of(project, name, *arguments):
    return json.loads(command(project, name, *arguments, "--json"))
