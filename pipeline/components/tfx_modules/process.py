"""The process in which a run calls the user's modules. Nothing here imports TensorFlow.

A process has one version of Keras for its whole life, and most modules need another than Headrace.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pipeline.components.tfx_modules.failures import Failure, ModuleError
from pipeline.components.tfx_modules.sources import plain_keras_version
from pipeline.workspace.config.config import Config
from trainer_module.tasks.tfx.settings import TfxSettings
from trainer_module.train_settings import TrainSettings

T = TypeVar("T")

STOCK_KERAS = 3
"""The version of Keras for a module whose code shows none. It is the one that TFX itself uses."""

_PROGRAM = """
import sys
if sys.argv[1] not in sys.path:  # Headrace may run from a checkout that is not installed.
    sys.path.insert(0, sys.argv[1])
from pipeline.components.tfx_modules.worker import main
main()
"""


class ModuleProcess:
    """A process that has TensorFlow, one version of Keras, and the user's project on its path.

    It ends with its parent, however that ends, and takes the processes that it started with it.

    Attributes:
        keras: The version of Keras.
        files_used: The user's files that the modules have imported or read so far.
    """

    def __init__(self, project: Path, keras: int, environment: Mapping[str, str]) -> None:
        self.keras, self.files_used = keras, set[Path]()
        self._scratch = tempfile.TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True)
        (calls, to_child), (from_child, answers), (lifeline, held) = (os.pipe() for _ in range(3))
        theirs = calls, answers, lifeline
        given = map(str, (Path(__file__).parents[3], project, self._scratch.name, *theirs))
        legacy = str(int(keras == 2))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, *given],
            stdin=subprocess.DEVNULL,
            cwd=self._scratch.name,
            env={**os.environ, **environment, "TF_USE_LEGACY_KERAS": legacy, "MPLBACKEND": "Agg"},
            pass_fds=theirs,
            start_new_session=True,
        )
        for descriptor in theirs:
            os.close(descriptor)
        self._calls, self._answers = os.fdopen(to_child, "wb"), os.fdopen(from_child, "rb")
        self._lifeline = os.fdopen(held, "wb")

    def call(self, what: str, function: Callable[..., T], *arguments: Any) -> T:
        """Calls one of Headrace's module-level functions there, and returns its result.

        The function can import a user's file with `importing.module_at`. `what` names the work for
        an error message, as "run_fn in trainer.py" does.

        Raises:
            ModuleError: The function raised an unexpected exception, or the process died.
            HeadraceError: The function raised it.
        """
        try:
            pickle.dump((function, arguments), self._calls)
            self._calls.flush()
            result, files = pickle.load(self._answers)
        except (EOFError, BrokenPipeError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=5)
            raise ModuleError(what, Failure(f"Its process {_ending(self.end())}.")) from None
        except BaseException:
            self.end()
            raise
        self.files_used |= files
        if isinstance(result, Failure):
            raise ModuleError(what, result)
        if isinstance(result, Exception):
            raise result
        return result

    @property
    def is_running(self) -> bool:
        return not self._lifeline.closed

    def end(self) -> int:
        """Ends the process and those that it started, and returns its exit code."""
        if self.is_running:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            for pipe in (self._calls, self._answers, self._lifeline):
                with suppress(BrokenPipeError):
                    pipe.close()
            self._scratch.cleanup()
        return self._process.returncode


_processes: dict[tuple[str, int], ModuleProcess] = {}
"""By run and version of Keras. A run's stages share one, since its imports take many seconds."""


def process_of(config: Config, run: str, keras: int | None = None) -> ModuleProcess:
    """Returns the run's process, and starts it if need be. By default the code decides `keras`."""
    task = config.task
    assert isinstance(task, TfxSettings)
    key = run, keras or plain_keras_version(task) or STOCK_KERAS
    if key not in _processes or not _processes[key].is_running:
        end_process()
        _processes[key] = ModuleProcess(Path(task.project_folder), key[1], _devices(config.train))
    return _processes[key]


@contextmanager
def started_early(config: Config, run: str) -> Iterator[None]:
    """Lets a TFX module's process do its imports while the run does its own. Ends it afterwards."""
    try:
        if isinstance(config.task, TfxSettings):
            process_of(config, run)
        yield
    finally:
        end_process()


def end_process() -> None:
    """Frees the process's memory and devices. A later call starts another."""
    while _processes:
        _processes.popitem()[1].end()


def _devices(train: TrainSettings) -> dict[str, str]:
    """Returns the variables by which the process sees only the GPUs that the config allows."""
    if train.device == "cpu":
        return {"CUDA_VISIBLE_DEVICES": "-1"}
    variables = {"TF_FORCE_GPU_ALLOW_GROWTH": str(train.memory_growth).lower()}
    if train.gpus:
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = dict(enumerate(given.split(","))) if given else {}
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible.get(n, str(n)) for n in train.gpus)
    return variables


def _ending(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, most likely because it ran out of memory"
    return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
