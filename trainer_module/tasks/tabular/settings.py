"""The settings of the tabular task."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PositiveInt

from trainer_module.task_settings import AFTER_TRANSFORM, Needs, SupervisedSettings


class TabularSettings(SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.003,
        "weight_decay": 0.01,
        "average_decay": 0.99,
    }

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
        return Needs(offsets=self.type == "tabular")
