"""Runs Python modules as real processes, forked from one that has imported the frameworks.

Importing TensorFlow and TFX takes longer than most commands do, and this way it happens once.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from multiprocessing.connection import Client, Listener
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
_CALLER = """
import os, sys
from multiprocessing.connection import Client

with Client(sys.argv[1]) as tests:
    tests.send((sys.argv[2:], os.getcwd(), dict(os.environ)))
    done = tests.recv()
print(done.stdout, end="", flush=True)
print(done.stderr, end="", file=sys.stderr, flush=True)
os.kill(os.getpid(), -done.returncode) if done.returncode < 0 else sys.exit(done.returncode)
"""


def forked(module, *arguments, cwd, env=None):
    """Runs a module as `python -m` would, and returns what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        words = [module, *map(str, arguments)]
        environment = env or dict(os.environ)
        process = _PROCESSES.Process(target=_as_main, args=(words, cwd, environment, out, err))
        process.start()
        process.join(600)
        process.kill()
        return subprocess.CompletedProcess(
            words, process.exitcode, out.read_text(), err.read_text()
        )


@contextmanager
def forking_command():
    """Yields a command line by which another program, such as Airflow, starts a forked headrace."""

    def answer(listener):
        while True:
            with listener.accept() as caller:
                if not (call := caller.recv()):
                    return
                arguments, cwd, env = call
                caller.send(forked("pipeline.cli.main", *arguments, cwd=cwd, env=env))

    with Listener() as listener:
        (thread := threading.Thread(target=answer, args=[listener], daemon=True)).start()
        try:
            yield [sys.executable, "-I", "-c", _CALLER, listener.address]
        finally:
            with Client(listener.address) as last:
                last.send(None)
            thread.join()


def _as_main(words, cwd, environment, out, err):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
