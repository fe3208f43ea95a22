"""The settings of the tabular task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, PositiveInt

from trainer_module.dataset import Column
from trainer_module.derive import expressions
from trainer_module.errors import SettingError, SettingErrors
from trainer_module.settings import FunctionInFile
from trainer_module.user_code import function_problem
from trainer_module.task_settings import AFTER_TRANSFORM, Needs, SupervisedSettings


def _expression(text: str) -> str:
    expressions.parse(text)
    return text


class TabularSettings(SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.003,
        "weight_decay": 0.01,
        "average_decay": 0.99,
    }

    derive: dict[str, Annotated[str, AfterValidator(_expression)]] = {}
    """Columns to compute from others, inside the served graph, such as `share: paid / listed`."""
    preprocessing: FunctionInFile | None = None
    """A tf.Transform `preprocessing_fn` that adds features, as `features.py:preprocessing_fn`."""

    vocabulary_size: PositiveInt = 50_000
    """How many categories and words are told apart, over all columns together."""
    min_count: PositiveInt = 2
    """A category or word that the train split has fewer times is treated as unseen."""
    max_words: PositiveInt = 48
    """How many words of each text cell are read."""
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
        return Needs(offsets=self.type == "tabular", inputs=expressions.inputs_of(self.derive))

    def user_code(self) -> Sequence[str]:
        return [self.type, *filter(None, [self.preprocessing])]

    def derived_columns(self) -> Mapping[str, str]:
        return self.derive

    def column_problems(self, columns: Mapping[str, Column]) -> Iterator[SettingError]:
        try:
            expressions.checked(self.derive, columns)
        except SettingErrors as error:
            yield from error.problems
        if self.preprocessing and (problem := function_problem(self.preprocessing)):
            yield SettingError("task.preprocessing", problem)
