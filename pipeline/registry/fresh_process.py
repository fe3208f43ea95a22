"""The process in which a version is tried before it appears. It has TensorFlow and nothing else.

A model may work only beside the code that made it, as one that calls Python does. One such process
serves all pushes of its parent, because importing TensorFlow takes seconds.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

Call = tuple[str, dict[str, Any]]
"""A signature's name, and its inputs."""

_loaders: dict[int, subprocess.Popen[bytes]] = {}
"""By the process that started it, so that a forked one has its own."""


class LoadError(Exception):
    """The model does not load, or does not run."""


def start_loader() -> subprocess.Popen[bytes]:
    """It ends when its input closes, which is with this process at the latest."""
    if (loader := _loaders.get(os.getpid())) is None or loader.poll() is not None:
        _loaders[os.getpid()] = loader = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
        )
    return loader


def outputs_elsewhere(model: str, calls: Sequence[Call]) -> list[dict[str, Any]]:
    """Loads the model there as TF Serving does, and makes the calls."""
    loader = start_loader()
    assert loader.stdin and loader.stdout
    try:
        pickle.dump((model, calls), loader.stdin)
        loader.stdin.flush()
        answer = pickle.load(loader.stdout)
    except (EOFError, BrokenPipeError):
        raise LoadError(f"its process ended with the code {loader.wait()}") from None
    except BaseException:  # Its answer would be taken for that to the next question.
        loader.kill()
        loader.wait()
        raise
    if isinstance(answer, str):
        raise LoadError(answer)
    return answer


def _answer_until_the_end() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Libraries print too.
    import tensorflow as tf

    def outputs(model: str, calls: Sequence[Call]) -> list[dict[str, Any]]:
        found = []
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], model)
            for name, inputs in calls:
                signature = graph.signature_def[name]
                feed = {signature.inputs[key].name: value for key, value in inputs.items()}
                found.append(session.run({k: v.name for k, v in signature.outputs.items()}, feed))
        return found

    questions = os.fdopen(0, "rb")
    while questions.peek(1):
        try:
            answer: object = outputs(*pickle.load(questions))
        except Exception as error:
            answer = str(error).strip() or repr(error)
        pickle.dump(answer, answers)
        answers.flush()
    os._exit(0)  # Unloading TensorFlow takes seconds.


if __name__ == "__main__":
    _answer_until_the_end()
