"""Runs Python modules as real processes, forked from one that has imported the frameworks."""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "trainer_module",
        "pipeline.components.dag",
        "tfx.dsl.compiler.compiler",
        "tfx.orchestration.portable.launcher",
        "tfx.orchestration.kubeflow.v2.container.kubeflow_v2_run_executor",
    ]
)


def run_module(module, *arguments, cwd):
    """As `python -m`. Returns what was printed, and fails unless the exit code is 0."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        words = [module, *map(str, arguments)]
        process = _PROCESSES.Process(target=_as_main, args=(words, cwd, out, err))
        process.start()
        process.join(600)
        process.kill()
        assert process.exitcode == 0, f"{words[:3]}: {out.read_text()}{err.read_text()[-3000:]}"
        return out.read_text()


def command(project, name, *arguments):
    return run_module("pipeline.cli.main", name, project.path.name, *arguments, cwd=project.folder)


def json_of(project, name, *arguments):
    return json.loads(command(project, name, *arguments, "--json"))


def _as_main(words, cwd, out, err):
    os.chdir(cwd)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
