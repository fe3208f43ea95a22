"""The main program of a `ModuleProcess`. It answers calls until its parent ends."""

import gc
import importlib
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from headrace_common.errors import HeadraceError
from pipeline.components.light_imports import light_imports
from pipeline.components.tfx_modules import importing
from pipeline.components.tfx_modules.failures import Failure, without_step

_PRELOADED = (
    "pipeline.components.tfx_modules.preprocessing",
    "pipeline.components.tfx_modules.training",
    "tfx.components",
)


def _end_with_parent(lifeline: int, scratch: Path) -> None:
    """Waits until the parent's end of the pipe closes, which even a kill of the parent does."""
    os.read(lifeline, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _answer_calls(project: Path, calls: int, answers: int) -> None:
    gc.set_threshold(200_000, 20, 100)  # Importing and tracing make millions of objects.
    with light_imports():
        importing.set_up(project)
        for name in _PRELOADED:
            importlib.import_module(name)
    gc.freeze()  # Keras asks for full collections, which can then pass over the libraries.

    with os.fdopen(calls, "rb") as incoming, os.fdopen(answers, "wb") as outgoing:
        while incoming.peek(1):
            result: Any
            try:
                function, arguments = pickle.load(incoming)
                result = function(*arguments)
            except HeadraceError as error:
                result = without_step(error)
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                result = Failure.of(error)
            outgoing.write(pickle.dumps((result, importing.files_used())))
            outgoing.flush()


def main() -> None:
    _checkout, project, scratch, *pipes = sys.argv[1:]
    del sys.argv[1:]  # A module may parse its flags.
    calls, answers, lifeline = map(int, pipes)
    for pipe in (calls, answers, lifeline):
        os.set_inheritable(pipe, False)
    threading.Thread(target=_end_with_parent, args=[lifeline, Path(scratch)], daemon=True).start()
    _answer_calls(Path(project), calls, answers)
