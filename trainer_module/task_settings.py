"""The base classes of the config's `task` block. Nothing here imports TensorFlow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, PositiveFloat, ValidationInfo, model_validator

from headrace_common.base_models import Record, Settings, Share, from_config_folder
from headrace_common.errors import ConfigError, SettingError, suggestion
from trainer_module import cost_settings
from trainer_module.cost_settings import Costs, MistakeCosts
from trainer_module.data.dataset import Column, Label
from trainer_module.metrics import names

if TYPE_CHECKING:
    from trainer_module.metrics.base import Metric
    from trainer_module.metrics.costs import CostMatrix

SearchSpace = dict[str, list[Any] | dict[str, Any]]
"""As `tune.space` is written: for each dotted key, its choices or its `low`, `high` and `log`."""

_CODE_KEYS = ("type", "preprocessing", "learners", "estimator")
"""The settings that may name the user's code."""
_POSITIVE_WORDS = ("1", "true", "yes", "y", "t")
AFTER_TRANSFORM = "after Transform"
"""Annotates a setting that `Task.preprocess` does not read, so that Transform stays cached."""
NO_DECISION: dict[str, Any] = {"threshold": "auto", "costs": None}
"""The settings that only turn probabilities into the predicted class, with their defaults."""
_NEARLY_HALF = 0.45


class Needs(Record):
    """What a task requires of the examples that ExampleGen writes."""

    kind: str = "table"
    label: bool = True
    """Whether rows without a label are left out."""
    fewest_frames: int = 0
    offsets: bool = False
    """Whether a number that float32 would blur is given as its distance from a typical value."""
    as_written: bool = False
    """Whether a table's columns keep the types and the spelling of TFX's own ExampleGen."""
    label_key: str | None = None
    """The output of a TFX module's `preprocessing_fn` that is the label."""
    named: list[str] | None = None
    """The texts in a TFX module's code, if it takes only the columns that it names."""
    as_frame: bool = False
    """Whether the model gets a DataFrame, whose dtypes follow how the files write the values."""
    mentioned: list[str] = []
    """The texts in the code of such a model. It gets the identifiers that are among them."""
    numeric_label: bool = False
    """Whether the label is a number even if it has only a few whole values."""
    numbered_classes: bool = False
    """Whether a label that counts up from 0 or 1 has classes, however many they are."""
    least_label: float | None = None
    measures: list[str] = []
    """The columns that are read in their own types, but must never reach the model."""
    inputs: list[str] = []
    """The columns that derived ones are made from, which are read even if they are ignored."""


class TaskSettings(Settings):
    """The settings of a task. A subclass declares each setting as a pydantic field.

    A config with an unknown key or a value of the wrong type is refused before anything runs.
    """

    reads: ClassVar[str] = "table"
    """The kind of data: `table`, `images`, `boxes`, `tiles` or `episodes`."""
    has_network: ClassVar[bool] = True
    """Whether Headrace's own training loop makes the model, and so leaves checkpoints."""
    train_defaults: ClassVar[dict[str, Any]] = {}
    """The `train` settings that suit this task, where they differ from the general defaults."""

    type: str = "tabular"
    """A built-in task, or your own as `my_task.py:MyTask`."""

    @property
    def takes_late_labels(self) -> bool:
        """Whether a logged prediction and a label that arrives later are enough to score it."""
        return self.reads == "table" or self.type in ("image_classification", "detection")

    def needs(self) -> Needs:
        """Returns what the task requires of the examples."""
        return Needs(kind=self.reads)

    def defaults_for_training(self) -> dict[str, Any]:
        """Returns `train_defaults`. Override this if they depend on other settings."""
        return self.train_defaults

    def files(self) -> Sequence[Path]:
        """Returns the files that the model is built from. A change in one trains it again."""
        return ()

    def revisions(self) -> Mapping[str, str]:
        """Returns the revision of each download, by name. Another one trains the model again."""
        return {}

    def user_code(self) -> Sequence[str]:
        """Returns the task's type, and then the user's other code, each as `file.py:name`."""
        found = [self.type]
        for key in _CODE_KEYS[1:]:
            given: Any = getattr(self, key, None)
            found += filter(is_user_code, given if isinstance(given, list | tuple) else [given])
        return found

    def with_code_in(self, folder: str) -> Self:
        """Returns these settings for a machine that has the user's files in this folder."""
        moved = moved_code(dict(self), lambda reference: f"{folder}/{Path(reference).name}")
        return self.model_copy(update=moved)

    def require_network(self, command: str) -> None:
        """Raises `ConfigError` for `command` if a team's own code trains the model."""
        if not self.has_network:
            lacking = f"Headrace's own network, which task.type {self.type} lacks"
            raise ConfigError(f"{command} needs {lacking}.")

    def import_folders(self, file: Path) -> Sequence[Path]:
        """Returns the folders in which one of the user's files finds the modules it imports."""
        return [file.parent]

    def own_learners(self) -> Sequence[str]:
        """Returns the user's learners, each as `file.py:Class`."""
        return ()

    def settings_of_learners(self) -> Mapping[str, Mapping[str, Any]]:
        """Returns the settings of the user's learners by their names, not yet validated."""
        return {}

    def network_search_space(self) -> SearchSpace:
        """Returns the settings of the task's network that `tune` varies by default."""
        return {}

    def local_paths(self) -> Mapping[str, str]:
        """Returns the paths that the settings name, by key. Every worker must reach them."""
        return {}

    def quantile_levels(self) -> Sequence[float]:
        """Returns the quantiles of the label that the model predicts, such as 0.1 and 0.9."""
        return ()

    def positive_class(self, label: Label) -> str | None:
        """Returns the class that scores and thresholds refer to, if the label has two."""
        return None

    def derived_columns(self) -> Mapping[str, str]:
        """Returns the expression of each column that the task computes."""
        return {}

    def column_problems(self, columns: Mapping[str, Column]) -> Iterator[SettingError]:
        """Yields an error for each setting that does not fit a table with these columns."""
        yield from ()

    def for_transform(self) -> dict[str, Any]:
        """Returns the settings that belong in Transform's cache key."""
        fields = self.__class__.model_fields.items()
        later = {name for name, field in fields if AFTER_TRANSFORM in field.metadata}
        return self.model_dump(mode="json", exclude={"type", *later})

    def metric_names(self, classes: Sequence[str]) -> Sequence[str] | None:
        """Returns the metrics for a label with these classes, or None if only the task knows."""
        return None

    def metric_names_for(self, label: Label) -> Sequence[str] | None:
        """Does what `metric_names` does, also for tags and for several labels."""
        return self.metric_names(label.classes)

    def label_problems(self, label: Label) -> Iterator[SettingError]:
        """Does what `problems` does, also for tags and for several labels."""
        return self.problems(label.classes)

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        """Yields an error for each setting that does not fit the label.

        Args:
            classes: The label's classes. It is empty if the label is a number.
        """
        yield from ()


def is_user_code(value: object) -> bool:
    """Returns whether a setting's value has the form `file.py:name`."""
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def beside_config(reference: str, info: ValidationInfo) -> str:
    """Makes the path in `file.py:name` absolute, from the config's folder."""
    file, _, name = reference.rpartition(":")
    return f"{from_config_folder(file, info)}:{name}"


def moved_code(task: Mapping[str, Any], move: Callable[[str], str]) -> dict[str, Any]:
    """Returns the settings that may name the user's code, with `move` applied to each file."""

    def moved(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return move(value) if is_user_code(value) else value

    return {key: moved(task[key]) for key in _CODE_KEYS if task.get(key)}


class UnloadedSettings(TaskSettings):
    """The settings of a user's task, which are checked once its file is imported."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _with_whole_paths(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """A task that builds on the tabular one may name learners or a `preprocessing_fn`."""
        return given | moved_code(given, lambda reference: beside_config(reference, info))


class SupervisedSettings(TaskSettings):
    """The settings of a task that predicts classes or numbers for each example."""

    positive: Annotated[str | None, AFTER_TRANSFORM] = None
    """With two classes, the one that precision, recall and the threshold refer to."""
    class_weights: Annotated[
        Literal["balanced"] | dict[str, PositiveFloat] | None, AFTER_TRANSFORM
    ] = None
    """How much each class counts in the loss; `balanced` makes all count the same in total."""
    calibrated: Annotated[bool, AFTER_TRANSFORM] = True
    """Whether the served probabilities undo `class_weights`. The predicted class never does."""
    threshold: Annotated[Share | Literal["auto", "best_f1"], AFTER_TRANSFORM] = "auto"
    """The probability from which the positive class is predicted. `auto` is 0.5, or `best_f1`
    on the eval split when under a tenth of the rows are positive or 0.5 hardly finds a class.
    With `costs`, it is the cheapest threshold."""
    costs: Annotated[Costs | None, AFTER_TRANSFORM] = None
    """What mistakes cost: `false_positive` and `false_negative`, or a cost for each true class and
    then predicted class. The model predicts the cheapest class, and the gate uses `cost`."""

    @property
    def has_decision(self) -> bool:
        """Whether `threshold` or `costs` is set."""
        return any(getattr(self, name) != default for name, default in NO_DECISION.items())

    def cost_cells(self, label: Label) -> cost_settings.Cells:
        """Returns the costs that are stated for this label, by true and predicted class."""
        return cost_settings.cells_of(self.costs or {}, label.classes, self.positive_class(label))

    def cost_matrix(self, label: Label) -> "CostMatrix":
        from trainer_module.metrics.costs import CostMatrix

        return CostMatrix.of(self.cost_cells(label), label.classes)

    def positive_class(self, label: Label) -> str | None:
        if len(label.classes) != 2 or label.has_tags:
            return None
        affirmative = [name for name in label.classes if name.lower() in _POSITIVE_WORDS]
        rarer = min(reversed(label.classes), key=label.class_counts.__getitem__)
        return self.positive or (affirmative[0] if len(affirmative) == 1 else rarer)

    def metrics(self, label: Label) -> Sequence["Metric"]:
        """Returns the task's metrics. They are here so that `monitor` needs no TensorFlow."""
        from trainer_module.metrics.costs import TagCost
        from trainer_module.metrics.labels import metrics_of_several
        from trainer_module.metrics.tags import tag_metrics

        if label.several:
            return metrics_of_several(label.several, self.metrics_of_one)
        if label.has_tags and isinstance(self.costs, MistakeCosts):
            return [TagCost(label, self.costs), *tag_metrics(label)]
        return tag_metrics(label) if label.has_tags else self.metrics_of_one(label)

    def metrics_of_one(self, label: Label) -> Sequence["Metric"]:
        """Returns the metrics of one class or one number."""
        from trainer_module.metrics.classification import Decisions, Ranking, log_loss
        from trainer_module.metrics.costs import Cost, LikeliestClass
        from trainer_module.metrics.regression import Errors

        if not label.classes:
            return [Errors(label)]
        positive = self.positive_class(label)
        ranking = [Ranking(label, positive)] if positive is not None else []
        usual = [*ranking, Decisions(label, positive), log_loss(label)]
        if not self.costs:
            return usual
        likeliest = [LikeliestClass(label)] if len(label.classes) > 2 else []
        return [Cost(label, positive, self.cost_matrix(label)), *usual, *likeliest]

    def metric_names(self, classes: Sequence[str]) -> Sequence[str] | None:
        return names.for_classes(len(classes), bool(self.costs))

    def metric_names_for(self, label: Label) -> Sequence[str] | None:
        if label.has_tags:
            return (*[names.COST] * bool(self.costs), *names.TAG_DECISIONS, *names.LOG_LOSS)
        if not label.several:
            return self.metric_names(label.classes)
        own = (
            names.output_name(name, one.name)
            for one in label.several
            for name in self.metric_names(one.classes) or ()
        )
        means = names.over_labels(classes := [one.classes for one in label.several])
        return (*(names.with_cost(means) if self.costs and any(classes) else means), *own)

    def label_problems(self, label: Label) -> Iterator[SettingError]:
        if not (label.several or label.has_tags):
            yield from self.problems(label.classes)
            yield from self._doubt_about_positive(label)
            return
        if isinstance(self.costs, dict):
            problem = f"takes false_positive and false_negative for {label.kind}, and no matrix."
            yield SettingError(cost_settings.KEY, problem)
            return
        if not self.has_network:
            problem = f"{self.type} predicts one class or one number, but data.label has"
            yield SettingError("task.type", f"{problem} {label.kind}.")
        refused = [key for key in ("positive", "class_weights") if getattr(self, key)]
        for key in refused:
            problem = f"does not apply to {label.kind}. Each yes or no gets its own threshold."
            yield SettingError(f"task.{key}", problem)
        # A setting such as `objective` or `threshold` applies to the labels that it suits.
        rest = self.model_copy(update=dict.fromkeys(refused))
        kinds = [label.classes, ["no", "yes"]] if label.has_tags else []
        first, *others = (list(rest.problems(c)) for c in kinds or (n.classes for n in label.each))
        for found in first:
            if all(found.key in {error.key for error in own} for own in others):
                yield found

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        if self.costs:
            yield from cost_settings.cost_problems(self.costs, classes)
        if self.class_weights and not classes:
            yield SettingError("task.class_weights", "needs classes, but the label is a number.")
        if self.threshold != "auto" and len(classes) not in (1, 2):
            yield SettingError("task.threshold", "needs a label with two classes.")
        if self.positive is not None and len(classes) not in (1, 2):
            yield SettingError("task.positive", "needs a label with two classes.")
        weighted = self.class_weights if isinstance(self.class_weights, dict) else {}
        named = [("task.positive", self.positive), *(("task.class_weights", c) for c in weighted)]
        for key, name in named:
            if name is not None and classes and name not in classes:
                yield SettingError(key, f'there is no class "{name}". {suggestion(name, classes)}')

    def _doubt_about_positive(self, label: Label) -> Iterator[SettingError]:
        """Which of two even classes is the rarer may change with the data, and swap the costs."""
        costs, counts = self.costs, label.class_counts
        is_uneven = isinstance(costs, MistakeCosts) and costs.threshold != 0.5
        is_named = self.positive or sum(name.lower() in _POSITIVE_WORDS for name in counts) == 1
        are_alike = len(counts) == 2 and min(counts.values()) >= _NEARLY_HALF * sum(counts.values())
        if is_uneven and are_alike and not is_named:
            why = '"{}" and "{}" are about equally common'.format(*counts)
            yield SettingError("task.positive", f"say which class the costs call positive: {why}.")
