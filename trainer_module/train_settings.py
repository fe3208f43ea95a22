"""The `train` block of the config. Nothing here imports TensorFlow."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from headrace_common.base_models import ConfigPath, Name, Settings, Share
from headrace_common.durations import Length


def _with_literals(given: Any) -> Any:
    """Converts text to numbers and booleans, since Keras arguments declare no types."""
    if isinstance(given, dict):
        return {key: _with_literals(value) for key, value in given.items()}
    if isinstance(given, list):
        return [_with_literals(value) for value in given]
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            return json.loads(given.lower() if given.lower() in ("true", "false") else given)
        with contextlib.suppress(ValueError):
            return float(given)
    return given


ACCELERATOR_VARIABLE = "HEADRACE_ACCELERATOR"
"""Set to `gpu` or `tpu` on a cloud machine that has one, so that `auto` cannot pick the CPU."""


class KerasObject(Settings):
    """A Keras class by name. Its other keys are the arguments of its constructor."""

    model_config = ConfigDict(extra="allow")

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name_or_mapping(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else _with_literals(given)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Tpu(Settings):
    name: str | None = None
    """A TPU's name, a `grpc://` address, or `local`. The default is `$TPU_NAME`, then `local`."""
    zone: str | None = None
    """The default is `$TPU_ZONE`."""
    project: str | None = None
    """The default is `$TPU_PROJECT`."""


class StartingPoint(Settings):
    """Weights to fine-tune. `live` is short for `{version: live}`."""

    version: PositiveInt | Literal["live"] | None = None
    """A pushed version."""
    run: str | None = None
    """The id of an earlier run in this root."""
    step: NonNegativeInt | None = None
    """The checkpoint of that run. The default is its best."""
    checkpoint: ConfigPath | None = None
    """The folder of a checkpoint or of a version."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        return {"version": given} if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if [self.version, self.run, self.checkpoint].count(None) != 2:
            raise ValueError("give exactly one of version, run and checkpoint")
        if self.step is not None and self.run is None:
            raise ValueError("step needs run")
        return self


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f'"{text}" is not a regular expression: {error}') from None
    return text


def _equal_shares(given: Any) -> Any:
    return dict.fromkeys(map(str, given), 1) if isinstance(given, list) else given


Patterns = tuple[Annotated[str, AfterValidator(_pattern)], ...]


class TrainSettings(Settings):
    steps: PositiveInt | None = None
    """The default is to train until the eval split stops improving."""
    epochs: PositiveFloat | None = None
    """The length in passes over the train split, instead of `steps`."""
    minutes: PositiveFloat | None = None
    """A time limit for the whole run. The learners make the best model that fits in it."""
    least_steps: NonNegativeInt = 0
    """With `epochs`, the fewest steps, so that a small data set is trained long enough."""
    batch_size: PositiveInt = 256
    """The examples in one step, over all replicas together."""
    learning_rate: PositiveFloat = 0.002
    """The rate after warm-up, from which a schedule starts."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides the initial weights, the data order, augmentation and dropout."""

    optimizer: KerasObject = KerasObject(name="Adam")
    """A class in `keras.optimizers`."""
    loss: KerasObject | None = None
    """A class in `keras.losses`, instead of the task's own loss."""
    schedule: KerasObject | None = None
    """A class in `keras.optimizers.schedules`. The default is a constant rate."""
    warmup_steps: NonNegativeInt = 0
    """The rate rises in a straight line over these steps, and then the schedule starts."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay of every weight that has two or more dimensions."""
    clip_norm: PositiveFloat | None = None
    """The largest norm of all gradients together."""
    clip_value: PositiveFloat | None = None
    """The largest size of each gradient element."""
    average_decay: Share | None = None
    """Validates and exports a moving average of the weights, with this decay at each step."""
    sources: Annotated[
        dict[Name, PositiveFloat] | Literal["equal", "pooled"], BeforeValidator(_equal_shares)
    ] = "pooled"
    """The data sources to train on, each with its share of a batch. `equal` gives every source the
    same share, and `pooled` mixes their rows.
    """

    half_life: Length | None = None
    """With a split by time, the age at which a row counts half as much, such as `30d`. A month
    is the mean month of 30.44 days."""
    refit: bool | None = None
    """Fits a model that passed the gate again on all rows, and serves that one. By default it
    does so under a split by time, and where a table's default learners would gain from more rows.
    """

    validate_every: PositiveInt | None = None
    """The steps between validations. The default is about one epoch, within limits."""
    validation_batches: PositiveInt | dict[Name, PositiveInt] | None = None
    """Scores only this many batches of every validation set, or of the sets named."""
    monitor: str | None = None
    """The metric that picks the best weights: `auc`, or `holdout/auc` for a named set."""
    patience: PositiveInt | None = None
    """Stops after this many validations without a gain. With no length set, the default is 12."""
    export: Literal["best", "last"] = "best"
    """The weights that become the model."""

    init_from: StartingPoint | None = None
    """Weights to fine-tune."""
    trainable: Patterns = ()
    """Trains only the weights whose names match one of these regular expressions."""
    frozen: Patterns = ()
    """Does not train the weights whose names match one of these regular expressions."""

    device: Literal["auto", "cpu", "gpu", "tpu", "multi_worker"] = "auto"
    """`auto` looks at `$TF_CONFIG`, then at the TPU variables, then for GPUs."""
    gpus: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    """Which of the visible GPUs to use. The default is all."""
    memory_growth: bool = True
    """Takes GPU memory as it is needed, not all at once."""
    tpu: Tpu = Tpu()
    cpu_replicas: PositiveInt = 1
    """Splits the CPU into logical devices, to try distributed training without accelerators."""
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    """The precision of training. Weights and the export are always float32."""
    xla: bool = False
    """Compiles the forward and backward pass with XLA."""
    steps_per_loop: PositiveInt = 50
    """The most steps that run in one call to TensorFlow, and so between two log lines."""

    checkpoint_every: PositiveInt = 500
    """The steps between checkpoints."""
    checkpoint_minutes: PositiveFloat = 10
    """The longest time between two checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=1)] = 3
    """How many of the latest checkpoints are kept, besides the best."""
    keep_every_hours: PositiveFloat | None = None
    """Also keeps one checkpoint for each period of this length."""
    profile: tuple[PositiveInt, PositiveInt] | None = None
    """The first and last step of a profiler trace."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        if self.profile and self.profile[0] > self.profile[1]:
            raise ValueError("profile's first step comes after its last")
        if self.sources == {}:
            raise ValueError("sources names no data source")
        return self

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        """Returns these settings with a task's defaults for those that the user did not set."""
        given = self.model_dump(exclude_unset=True)
        if self.steps or self.epochs:
            lengths = ("steps", "epochs", "least_steps")
            defaults = {k: v for k, v in defaults.items() if k not in lengths}
        return self.model_validate({**defaults, **given})

    def shares(self, sources: Sequence[str]) -> dict[str, float]:
        """Returns each data source's share of a batch, or nothing if they are pooled."""
        if isinstance(self.sources, dict):
            return self.sources
        return dict.fromkeys(sources, 1.0) if self.sources == "equal" else {}

    def affecting_weights(self) -> dict[str, Any]:
        """Returns the settings whose change requires a new training."""
        incidental = {"checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}
        incidental |= {
            "keep_every_hours",
            "steps_per_loop",
            "memory_growth",
            "tpu",
            "gpus",
            "refit",
        }
        incidental |= set() if self.minutes else {"minutes"}
        return self.model_dump(mode="json", exclude=incidental)
