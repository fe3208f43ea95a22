"""Finds the components of a project's TFX pipeline, with the arguments that each is given."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from pipeline.project.from_tfx.code_reader import CodeReader, Function
from pipeline.project.from_tfx.project_files import ProjectFiles
from pipeline.project.from_tfx.values import Opaque, is_known
from trainer_module.tasks.tfx.eval_config import messages, parsed

_MAY_START_A_PIPELINE = re.compile(rb"Trainer\b|Runner\b|create_pipeline|init_components")
_DIRECTIONS = ("HIGHER_IS_BETTER", "LOWER_IS_BETTER", "UNKNOWN")


@dataclass(frozen=True)
class TfxPipeline:
    """The library calls that one file would make. Without a file, there are none."""

    files: ProjectFiles
    file: Path | None = None
    calls: tuple[Opaque, ...] = ()

    def component(self, *names: str) -> Opaque | None:
        """Returns the first call that makes one of these classes."""
        return next((call for call in self.calls if call.last_name in names), None)

    def has(self, component: str) -> bool:
        """A Tuner counts only if the Trainer takes hyperparameters, and does not import them."""
        given = self.argument("Trainer", "hyperparameters")
        is_imported = isinstance(given, Opaque) and "Importer" in (given.owner or given).last_name
        is_used = component != "Tuner" or (given and not is_imported)
        return bool(self.component(component) and is_used)

    def argument(self, component: str, *path: str) -> Any:
        """Returns a component's argument, or an argument of that, or None if it is not given."""
        found: Any = self.component(component)
        for name in path:
            given = found.kwargs if isinstance(found, Opaque) else found
            found = given.get(name) if isinstance(given, dict) else None
        return found

    @property
    def example_gen(self) -> Opaque | None:
        return next((call for call in self.calls if call.last_name.endswith("ExampleGen")), None)

    def data(self) -> Path | None:
        call = self.example_gen or Opaque()
        given = [*call.args[:1], call.kwargs.get("input_base"), call.kwargs.get("input")]
        return next(filter(None, map(self.files.at, given)), None)

    def module(self, component: str, function: str) -> Path | None:
        """Returns the file that a component gets as `module_file`, or by a function's path."""
        if isinstance(dotted := self.argument(component, function), str):
            return self.files.at(dotted.rpartition(".")[0].replace(".", "/") + ".py")
        return self.files.at(self.argument(component, "module_file"))

    def modules_for(self, component: str, function: str) -> list[Path]:
        """Returns that file or, if the code leaves it open, the files that have the function."""
        if named := self.module(component, function):
            return [named]
        fitting = self.files.modules_with(function)
        beside = [file for file in fitting if self.file and file.is_relative_to(self.file.parent)]
        return beside or fitting

    def eval_config(self) -> Any:
        """Returns the Evaluator's EvalConfig, or None if reading the code does not give it."""
        given = self.argument("Evaluator", "eval_config") or self.component("EvalConfig")
        try:
            if isinstance(given, Opaque) and given.last_name in ("Parse", "Merge"):
                return parsed(_plain(given.args[0]))
            return messages()["EvalConfig"](**_plain(given))
        except (TypeError, ValueError, LookupError, text_format.Error, json_format.Error):
            return None


def best_pipeline(files: ProjectFiles, only: Path | None) -> tuple[TfxPipeline, list[Path]]:
    """Returns the pipeline of which the most can be read, and the other files that define one."""
    code = files.code(".py", ".ipynb")
    candidates = (
        [only] if only else [f for f in code if _MAY_START_A_PIPELINE.search(f.read_bytes())]
    )
    found = [own for file in candidates if (own := _pipeline_in(file, files))]

    def merit(own: TfxPipeline) -> tuple[Any, ...]:
        name, steps = Path(own.file or ""), own.argument("Trainer", "train_args", "num_steps")
        known = [own.module("Trainer", "run_fn"), own.data(), own.eval_config() is not None]
        is_local = "local" in name.stem or "beam" in name.stem
        return (
            sum(map(bool, known)),
            is_known(steps),
            name.suffix == ".py",
            is_local,
            -len(name.stem),
        )

    best = max(found, key=merit, default=TfxPipeline(files))
    return best, [own.file for own in found if own.file and own is not best and merit(own)[0] > 1]


def _pipeline_in(file: Path, files: ProjectFiles) -> TfxPipeline | None:
    """Reads the file as a script. If that makes no Trainer, it reads each function too."""
    reader = CodeReader([file.parent, files.folder])
    functions = [own for own in reader.read(file).names.values() if isinstance(own, Function)]
    while not any(call.last_name == "Trainer" for call in reader.calls):
        if not functions:
            return None
        reader.call(functions.pop())  # A function is usually defined after those that it calls.
    return TfxPipeline(files, file, tuple(reader.calls))


def _plain(value: Any) -> Any:
    """Returns the calls that make protocol buffers as dicts. Raises `ValueError` if it cannot."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Opaque) and value.last_name in _DIRECTIONS:
        return value.last_name
    if isinstance(value, Opaque) and value.is_call and not (value.args or value.is_changed):
        if value.last_name in (*messages(), "DoubleValue", "BoolValue", "Int32Value"):
            return _plain(dict(value.kwargs))
    elif is_known(value):
        return value
    raise ValueError("Only running the code gives this value.")
