"""The model of the whole config. `loader` reads it, and `checks` compares it with the data."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from headrace_common.base_models import (
    ConfigPath,
    FunctionInFile,
    Name,
    Settings,
    from_config_folder,
)
from headrace_common.errors import SettingError, suggestion
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.deployment import Airflow, Beam, DatabaseUrl, Vertex
from pipeline.workspace.config.expectations import expecting
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.config.monitor import KeptFor, Monitor
from pipeline.workspace.config.notify import Notify
from pipeline.workspace.config.submission import Submission
from pipeline.workspace.config.tune import Tune
from pipeline.workspace.config.validation import Validation
from trainer_module.signature_settings import SignatureSettings
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import BUILT_IN, parse_settings
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.train_settings import TrainSettings


class Push(Settings):
    path: ConfigPath | None = None
    """The serving folder, which gets a numbered folder for each pushed model. The default is
    `serving` under the root."""
    trial: (
        Annotated[
            Literal["shadow"] | Annotated[float, Field(gt=0, lt=1)],
            expecting("shadow, or a share of the traffic such as 0.1"),
        ]
        | None
    ) = None
    """Stages a model that passes the gate, for a trial on live traffic. In the `shadow` it only
    scores the rows. With a share, it also answers that share of them."""
    trial_days: KeptFor | None = None
    """The days after which a trial that is still undecided ends, or a duration such as `3mo`. The
    default is three steps of the time that the data is split by, and at least 30 days."""
    approve: bool = False
    """Stages a model that passes the gate until `headrace promote` makes it live."""


def _task_settings(given: Any, info: ValidationInfo) -> Any:
    given = {"type": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    kind = str(given.get("type", "tabular"))
    file, _, class_name = kind.rpartition(":")
    if file.endswith(".py"):
        kind = f"{from_config_folder(file, info)}:{class_name}"
    elif kind not in BUILT_IN:
        choices = suggestion(kind, [*BUILT_IN, "my_task.py:MyTask"])
        raise ValueError(SettingError("type", f'there is no task "{kind}". {choices}'))
    return parse_settings({**given, "type": kind}, info.context)


AnyTask = Annotated[SerializeAsAny[TaskSettings], BeforeValidator(_task_settings)]


class Config(Settings):
    name: Name
    """The name of the pipeline, and of the model when it is served."""
    root: ConfigPath = ""
    """The folder for the pipeline's metadata, artifacts, logs and versions. The default is
    `runs/<name>`."""
    data: Data
    """Where the data is, how to read it, which column to predict and how to split the rows."""
    validation: Validation = Validation()
    """How new data is checked before a model is trained on it."""
    task: AnyTask = TabularSettings()
    """What to learn, and the model's own settings. The default is the tabular task."""
    train: TrainSettings = TrainSettings()
    """How to train: for how long, with which optimizer and on which device."""
    tune: Tune | None = None
    """Turns on a search for better settings before training."""
    submitted: Submission | None = None
    """A model that was trained elsewhere, as `headrace submit` sets it. It is judged in place of a
    model of the task's, and `train` and `tune` do not apply."""
    signature: SignatureSettings = SignatureSettings()
    """How to call a TFX module's model or a submitted one, where the model does not show it."""
    gate: Gate = Gate()
    """What a new model must achieve on the test split before it goes live."""
    monitor: Monitor | None = None
    """Turns on the log of predictions, and says how `headrace monitor` checks it."""
    push: Push = Push()
    """Where models that pass the gate are put for serving."""
    notify: Notify = Notify()
    """Which outcomes are posted to the webhook, if there is one."""
    components: FunctionInFile | None = None
    """A function that adds your own TFX components, written as `extra.py:components`."""
    metadata: DatabaseUrl | None = None
    """A PostgreSQL or MySQL URL for ML Metadata. The default is SQLite, under the root."""
    beam: Beam = Beam()
    """Where the stages that process the data run: on this machine or on a cluster."""
    airflow: Airflow = Airflow()
    """Settings for the DAG that `headrace compile --to airflow` writes."""
    vertex: Vertex | None = None
    """Settings for running the pipeline on Vertex AI."""

    @model_validator(mode="before")
    @classmethod
    def _with_default_root(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("root"):
            return {**given, "root": f"runs/{given.get('name')}"}
        return given

    @model_validator(mode="before")
    @classmethod
    def _without_training(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("submitted"):
            return {**given, "train": {"refit": False}, "tune": None}
        return given

    @model_validator(mode="after")
    def _with_runner_for_options(self) -> Self:
        has_runner = self.beam.runner or (self.vertex and self.vertex.dataflow)
        if self.beam.options and not has_runner:
            problem = "name a runner, such as DaskRunner, DataflowRunner or FlinkRunner."
            raise ValueError(SettingError("beam.options", problem))
        return self

    @property
    def serving_folder(self) -> Path:
        return Path(self.push.path) if self.push.path else Path(self.root, "serving")

    @property
    def refits(self) -> bool:
        """Whether the model is always fitted again on all rows after the gate.

        That is the default under a split by time, where it would otherwise miss the newest rows.
        """
        return bool(self.data.split.time) if self.train.refit is None else self.train.refit

    @property
    def may_refit(self) -> bool:
        """Whether the model is fitted again on all rows if its learning curve is still steep.

        Files that the user has set aside are never learned from unasked. Nor is the split on which
        quantiles are calibrated.
        """
        task, split, files = self.task, self.data.split, self.data.files
        is_set_aside = split.folds or (files and (files.eval or files.test))
        is_default = task.type == "tabular" and not getattr(task, "learners", None)
        is_open = self.train.refit is None and not (is_set_aside or task.quantile_levels())
        return is_default and is_open

    @property
    def logged_fields(self) -> list[str]:
        """The gate's slice columns, which the prediction log keeps beside the model's inputs."""
        parts = (part for spec in self.gate.slices for part in spec)
        names = dict.fromkeys(p if isinstance(p, str) else p.column for p in parts)
        derived = self.task.derive if isinstance(self.task, TabularSettings) else {}
        return [name for name in names if name not in derived]

    def to_json(self) -> str:
        """Returns only the settings that were given, because a task has defaults for `train`."""
        return self.model_dump_json(exclude_unset=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.model_validate_json(text)
