"""The settings of the tabular task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from headrace_common.base_models import FunctionInFile, Share
from headrace_common.errors import SettingError, SettingErrors
from headrace_common.user_code import function_problem
from trainer_module.data.dataset import Column, Label
from trainer_module.learners.trees.settings import TreeSettings
from trainer_module.metrics import names
from trainer_module.task_settings import AFTER_TRANSFORM, Needs, SupervisedSettings, in_folder
from trainer_module.tasks.tabular.derive import expressions

if TYPE_CHECKING:
    from trainer_module.metrics.base import Metric

Objective = Literal["squared", "absolute", "log", "poisson", "tweedie"]
NON_NEGATIVE = ("log", "poisson", "tweedie")
Learners = Annotated[
    tuple[Literal["trees", "network"], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


def _expression(text: str) -> str:
    expressions.parse(text)
    return text


class TabularSettings(SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.003,
        "weight_decay": 0.01,
        "average_decay": 0.99,
    }

    learners: Annotated[Learners | None, AFTER_TRANSFORM] = None
    """What is fitted and blended: `trees`, `network`, or by default both."""
    trees: Annotated[TreeSettings, AFTER_TRANSFORM] = TreeSettings()
    objective: Objective | None = None
    """For a number. The default is `squared`."""
    quantiles: Annotated[tuple[Share, ...], Field(max_length=20), AFTER_TRANSFORM] = ()
    """For a number: adds an output such as `quantile_0.1` for each."""
    derive: dict[str, Annotated[str, AfterValidator(_expression)]] = {}
    """Columns to compute from others, inside the served graph, such as `share: paid / listed`."""
    preprocessing: FunctionInFile | None = None
    """A tf.Transform `preprocessing_fn` that adds features, as `features.py:preprocessing_fn`."""

    vocabulary_size: PositiveInt = 50_000
    """How many categories and words are told apart, over all columns together."""
    min_count: PositiveInt = 2
    """A category or word that the train split has fewer times is treated as unseen."""
    max_words: PositiveInt = 48
    """How many words of each text cell the network reads."""
    bins: Annotated[PositiveInt, AFTER_TRANSFORM] = 32
    """How many linear pieces encode each number."""
    embedding_size: Annotated[PositiveInt, AFTER_TRANSFORM] = 12
    """How many values stand for each column."""
    layers: Annotated[tuple[PositiveInt, ...], Field(min_length=1), AFTER_TRANSFORM] = (128, 128)
    """The width of each hidden layer."""
    members: Annotated[PositiveInt, AFTER_TRANSFORM] = 4
    """The size of the ensemble. Its members share all but their first layer."""
    dropout: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.2
    """The share of embedded values dropped in training."""

    def needs(self) -> Needs:
        # A user's task that builds on these settings gets each number as it is in the data.
        return Needs(
            offsets=self.type == "tabular",
            inputs=expressions.inputs_of(self.derive),
            numeric_label=bool(self.objective or self.quantiles),
            least_label=0 if self.objective in NON_NEGATIVE else None,
        )

    def metric_names(self, classes: Sequence[str]) -> Sequence[str] | None:
        usual = names.for_classes(len(classes))
        return usual if classes else names.for_number(self.objective, self.quantiles)

    def metrics(self, label: Label) -> Sequence["Metric"]:
        from trainer_module.metrics.objectives import metrics_for

        return (
            super().metrics(label)
            if label.classes
            else metrics_for(label, self.objective, self.quantiles)
        )

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        for name in ("objective", "quantiles") if classes else ():
            if getattr(self, name):
                yield SettingError(f"task.{name}", "needs a label that is a number.")
        if list(self.quantiles) != sorted(set(self.quantiles)):
            yield SettingError("task.quantiles", "they must rise.")

    def user_code(self) -> Sequence[str]:
        return [self.type, *filter(None, [self.preprocessing])]

    def with_code_in(self, folder: str) -> Self:
        moved = self.preprocessing and in_folder(self.preprocessing, folder)
        return super().with_code_in(folder).model_copy(update={"preprocessing": moved})

    def quantile_levels(self) -> Sequence[float]:
        return self.quantiles

    def derived_columns(self) -> Mapping[str, str]:
        return self.derive

    def column_problems(self, columns: Mapping[str, Column]) -> Iterator[SettingError]:
        try:
            expressions.checked(self.derive, columns)
        except SettingErrors as error:
            yield from error.problems
        if self.preprocessing and (problem := function_problem(self.preprocessing)):
            yield SettingError("task.preprocessing", problem)
