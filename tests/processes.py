"""Runs Python modules as real processes, forked from one that has imported the frameworks.

Importing TensorFlow and TFX takes longer than most commands do, and this way it happens once.
"""

import multiprocessing
import os
import runpy
import subprocess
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


def forked(module, *arguments, cwd):
    """Runs a module as `python -m` would, and returns what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        words = [module, *map(str, arguments)]
        process = _PROCESSES.Process(target=_as_main, args=(words, cwd, {**os.environ}, out, err))
        process.start()
        process.join(600)
        process.kill()
        return subprocess.CompletedProcess(
            words, process.exitcode, out.read_text(), err.read_text()
        )


def _as_main(words, cwd, environment, out, err):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
