"""Reads the TFMA EvalConfig that `task.eval_config` names. Nothing here imports TensorFlow."""

import importlib
import importlib.util
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from headrace_common.errors import SettingError
from trainer_module.task_settings import TaskSettings, is_user_code
from trainer_module.tasks.tfx.settings import TfxSettings

KEY = "task.eval_config"

_RUN_USER_FILE = """
import os, runpy, sys
file, name, project, output = sys.argv[1:]
sys.path[:1] = [project, os.path.dirname(file)]
sys.argv[:] = [file]
members = runpy.run_path(file, run_name="eval_config")
if name not in members:
    sys.exit(f'it has no variable or function "{name}"')
found = members[name]() if callable(members[name]) else members[name]
if type(found).__name__ != "EvalConfig":
    sys.exit(f"{name} gives a {type(found).__name__}, not an EvalConfig")
with open(output, "wb") as stream:
    stream.write(found.SerializeToString())
"""


@cache
def messages() -> dict[str, Any]:
    """Returns the classes of TFMA's config messages, by name.

    Their generated file is run by itself, because importing TFMA would import TensorFlow.
    """
    importlib.import_module("google.protobuf.wrappers_pb2")
    package = importlib.util.find_spec("tensorflow_model_analysis")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).with_name("proto") / "config_pb2.py"))


def eval_config_of(task: TaskSettings) -> Any:
    """Returns the task's EvalConfig, which is empty if the task names none.

    Raises:
        SettingError: If it cannot be read.
    """
    if not (isinstance(task, TfxSettings) and (given := task.eval_config)):
        return messages()["EvalConfig"]()
    file, _, name = given.rpartition(":") if is_user_code(given) else (given, "", "")
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise SettingError(KEY, f"cannot read {file}: {error.strerror}.") from None
    if name:
        return _from_code(file, name, task.project_folder, content)
    if file.endswith(".py"):
        raise SettingError(KEY, f"name its variable or function, as in {file}:eval_config.")
    try:
        return parsed(content.decode("utf-8-sig"))
    except (text_format.ParseError, json_format.ParseError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise SettingError(KEY, f"{file} is not an EvalConfig: {cause}") from None


def parsed(text: str) -> Any:
    """Parses an EvalConfig in text format or JSON. It may be the file that an Evaluator wrote."""
    if not text.lstrip().startswith("{"):
        return text_format.Parse(text, messages()["EvalConfig"]())
    if '"evalConfig"' in text:
        return json_format.Parse(text, messages()["EvalRun"]()).eval_config
    return json_format.Parse(text, messages()["EvalConfig"]())


def model_spec(eval_config: Any) -> Any:
    """Returns the `ModelSpec` of the candidate, which is empty if there is none."""
    candidates = (spec for spec in eval_config.model_specs if not spec.is_baseline)
    return next(candidates, messages()["ModelSpec"]())


def stated_label_key(task: TaskSettings) -> str | None:
    """Returns `task.label_key`, or else the EvalConfig's, which may also name a raw column."""
    if not isinstance(task, TfxSettings):
        return None
    return task.label_key or model_spec(eval_config_of(task)).label_key or None


def stated_output(task: TaskSettings) -> str | None:
    """Returns the EvalConfig's `prediction_key`, which names the model's output to score."""
    return model_spec(eval_config_of(task)).prediction_key or None


@cache
def _from_code(file: str, name: str, project: str, _content: bytes) -> Any:
    """Runs the file in a process of its own, because its imports may clash with Headrace's."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "eval_config.pb")
        command = [sys.executable, "-B", "-c", _RUN_USER_FILE, file, name, project, str(output)]
        done = subprocess.run(
            command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if output.exists():
            return messages()["EvalConfig"].FromString(output.read_bytes())
    lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it ended early"]
    places = [line.strip() for line in lines if line.startswith(f'  File "{Path(file).parent}')]
    raise SettingError(KEY, f"{places[-1] if places else file}: {lines[-1]}")
