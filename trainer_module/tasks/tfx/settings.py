"""The settings of `task.type: tfx`. Nothing here imports TensorFlow or the user's module."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, JsonValue, PositiveInt, model_validator

from headrace_common.base_models import ConfigPath
from headrace_common.errors import SettingError
from headrace_common.user_code import function_problem
from trainer_module.data.dataset import Column
from trainer_module.task_settings import Needs, SupervisedSettings
from trainer_module.tasks.tfx.functions import import_folders, names_in

FUNCTIONS = {"transform": "preprocessing_fn", "trainer": "run_fn", "tuner": "tuner_fn"}
"""The function that TFX calls in each module, by the setting that names the module's file."""


def _python_file(path: str) -> str:
    if not path.endswith(".py"):
        raise ValueError("expected a Python file, such as penguin_utils.py")
    return path


ModuleFile = Annotated[ConfigPath, AfterValidator(_python_file)]


class TfxSettings(SupervisedSettings):
    """Runs the modules of an existing TFX pipeline, with no edit to them."""

    has_network: ClassVar[bool] = False

    type: str = "tfx"
    module_file: ModuleFile | None = None
    """The module that has `run_fn`, and perhaps `preprocessing_fn` and `tuner_fn`."""
    transform: ModuleFile | None = None
    """The module that has `preprocessing_fn`, if that is not `module_file`."""
    trainer: ModuleFile | None = None
    """The module that has `run_fn`, if that is not `module_file`."""
    tuner: ModuleFile | None = None
    """The module that has `tuner_fn`, if that is not the one that has `run_fn`."""
    project_folder: ConfigPath = "."
    """The folder from which the modules import packages and read files by relative paths. The
    default is the config's folder."""
    label_key: str | None = None
    """The output of `preprocessing_fn` that is the label, where Transform makes the label."""
    custom_config: dict[str, JsonValue] | None = None
    """What the modules get as `custom_config`."""
    eval_config: ConfigPath | None = None
    """A TFMA EvalConfig. Its thresholds are further checks of the gate."""
    eval_steps: PositiveInt | None = None
    """What `run_fn` and `tuner_fn` get as `eval_steps`."""
    default_steps: bool = True
    """With false, `train_steps` and `eval_steps` are None unless the config sets them, as they are
    in TFX when `TrainArgs` and `EvalArgs` have no `num_steps`."""
    hyperparameters: ConfigPath | None = None
    """The JSON file of an earlier search, such as a Tuner's best_hyperparameters.txt. `run_fn` gets
    its content, unless `tune` searches anew."""
    keras: Literal["auto", 2, 3] = "auto"
    """The version of Keras that the modules are written for."""
    inputs: Literal["auto", "dense", "sparse"] = "auto"
    """How `preprocessing_fn` gets the columns that no row lacks: as dense tensors, or as the sparse
    ones that SchemaGen's `infer_feature_shape=False` gives. A curated schema decides for itself."""
    examples: Literal["auto", "transformed", "raw"] = "auto"
    """What `train_files` and `eval_files` hold: the examples after `preprocessing_fn`, or the raw
    ones, for a `run_fn` that applies the transform graph itself."""

    @model_validator(mode="before")
    @classmethod
    def _in_config_folder(cls, given: Any) -> Any:
        """States the default, because only stated settings reach another process."""
        if not isinstance(given, dict):
            return given
        keras = {"keras": int(given["keras"])} if given.get("keras") in ("2", "3") else {}
        return {"project_folder": ".", **given, **keras}

    @model_validator(mode="after")
    def _names_a_trainer(self) -> Self:
        if not (self.module_file or self.trainer):
            problem = "is required: name the file that has run_fn, here or as task.trainer."
            raise ValueError(SettingError("module_file", problem))
        return self

    def module_of(self, key: str) -> Path | None:
        """Returns the file for `transform`, `trainer` or `tuner`, or None if there is no such."""
        if given := getattr(self, key):
            return Path(given)
        if key == "trainer":
            return Path(self.module_file or "")
        shared = map(Path, filter(None, [self.trainer, self.module_file]))
        return next((file for file in shared if FUNCTIONS[key] in self._names_in(file)), None)

    def import_folders(self, file: Path) -> Sequence[Path]:
        return import_folders(file, Path(self.project_folder))

    def needs(self) -> Needs:
        return Needs(as_written=True)

    def user_code(self) -> Sequence[str]:
        files = {function: self.module_of(key) for key, function in FUNCTIONS.items()}
        return [self.type, *(f"{file}:{function}" for function, file in files.items() if file)]

    def with_code_in(self, folder: str) -> Self:
        keys = "module_file", *FUNCTIONS, "eval_config", "hyperparameters"
        paths = {key: getattr(self, key) for key in keys}
        moved = {
            key: f"{folder}/{Path(path).relative_to(self.project_folder)}"
            for key, path in paths.items()
            if path and Path(path).is_relative_to(self.project_folder)
        }
        return self.model_copy(update={**moved, "project_folder": folder})

    def files(self) -> Sequence[Path]:
        return [Path(file) for file in (self.eval_config, self.hyperparameters) if file]

    def stated_hyperparameters(self) -> dict[str, Any] | None:
        """Reads the file that `hyperparameters` names, or raises `SettingError`."""
        if not (file := self.hyperparameters):
            return None
        try:
            if isinstance(found := json.loads(Path(file).read_bytes()), dict):
                return found
            cause = "it is no JSON object"
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or f"it is not JSON ({error})"
        raise SettingError("task.hyperparameters", f"cannot read {file}: {cause}.")

    def column_problems(self, columns: Mapping[str, Column]) -> Iterator[SettingError]:
        for key, function in FUNCTIONS.items():
            file = self.module_of(key)
            if file and function not in (names := self._names_in(file)):
                problem = function_problem(f"{file}:{function}")
                problem = problem or f'{file} has no function "{function}".'
                if function == "run_fn" and "trainer_fn" in names:
                    problem += " Its trainer_fn needs tf.estimator, which TensorFlow has removed."
                yield SettingError(f"task.{key if getattr(self, key) else 'module_file'}", problem)
        if self.label_key and not self.module_of("transform"):
            yield SettingError("task.label_key", "needs a module that has a preprocessing_fn.")
        try:
            self.stated_hyperparameters()
        except SettingError as error:
            yield error
        if self.class_weights:
            yield SettingError("task.class_weights", "has no effect on a run_fn. Set them there.")

    def _names_in(self, file: Path) -> set[str]:
        return names_in(file, Path(self.project_folder))
