"""A separate process, in which a model is tried before it is pushed.

A model may work only in the process that made it, as one that calls back into Python does. One
process serves all pushes of its parent, because importing TensorFlow takes seconds.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_KERAS_OPTIMIZERS = "keras.src.optimizers"

_loaders: dict[int, subprocess.Popen[bytes]] = {}
"""Keyed by the id of the parent, so that a forked parent starts its own."""


def start_loader(*modules: str) -> subprocess.Popen[bytes]:
    """Starts the process unless it is running, and has it import these modules meanwhile.

    It ends when its parent does.
    """
    if (loader := _loaders.get(os.getpid())) is None or loader.poll() is not None:
        _loaders[os.getpid()] = loader = subprocess.Popen(
            [sys.executable, "-P", __file__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
        )
    return loader


def run_elsewhere(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a module-level function in the other process, and returns its result.

    Raises `ChildProcessError` if the function raises an exception, or the process dies.
    """
    loader = start_loader()
    assert loader.stdin and loader.stdout
    try:
        pickle.dump((function, arguments), loader.stdin)
        loader.stdin.flush()
        result, failure = pickle.load(loader.stdout)
    except (EOFError, BrokenPipeError):
        raise ChildProcessError(f"its process ended with the code {loader.wait()}") from None
    except BaseException:  # The late answer would be mistaken for that of the next call.
        loader.kill()
        loader.wait()
        raise
    if failure:
        raise ChildProcessError(failure)
    return result


def _answer_until_the_end() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    gc.set_threshold(200_000, 20, 100)  # Importing makes millions of objects.
    os.dup2(2, 1)  # What libraries print must not mix with the answers.
    if (checkout := str(Path(__file__).parents[2])) not in sys.path:  # It may not be installed.
        sys.path.insert(0, checkout)
    # TensorFlow imports all of Keras for this module if it can. A SavedModel needs none of it.
    sys.modules[_KERAS_OPTIMIZERS] = None  # type: ignore[assignment]
    importlib.import_module("tensorflow")  # This overlaps with the parent's training.
    del sys.modules[_KERAS_OPTIMIZERS]
    for name in sys.argv[1:]:
        importlib.import_module(name)

    calls = os.fdopen(0, "rb")
    while calls.peek(1):
        try:
            function, arguments = pickle.load(calls)
            answer: tuple[Any, str] = function(*arguments), ""
        except Exception as error:
            answer = None, str(error).strip() or repr(error)
        pickle.dump(answer, answers)
        answers.flush()
    os._exit(0)  # Unloading TensorFlow takes seconds.


if __name__ == "__main__":
    _answer_until_the_end()
