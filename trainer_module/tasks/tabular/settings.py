"""The settings of the tabular task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationInfo,
    WithJsonSchema,
)

from headrace_common.base_models import FunctionInFile, Settings, Share
from headrace_common.errors import SettingError, SettingErrors, suggestion
from headrace_common.user_code import function_problem
from trainer_module.data.dataset import Column, Label
from trainer_module.metrics import names
from trainer_module.metrics.names import NON_NEGATIVE, Objective
from trainer_module.task_settings import (
    AFTER_TRANSFORM,
    Needs,
    SearchSpace,
    SupervisedSettings,
    beside_config,
    is_user_code,
)
from trainer_module.tasks.tabular.derive import expressions

if TYPE_CHECKING:
    from trainer_module.metrics.base import Metric

Booster = Literal["lightgbm", "extra_trees", "catboost"]
MOST_LEAVES = 256  # The served graph numbers a tree's leaves with one byte.
_LEARNERS = ("trees", "network")


def _learner(given: str, info: ValidationInfo) -> str:
    if is_user_code(given):
        return beside_config(given, info)
    if given not in _LEARNERS:
        hint = suggestion(given, [*_LEARNERS, "my_learner.py:MyLearner"]).rstrip(".")
        raise ValueError(f'there is no learner "{given}". {hint}')
    return given


_LEARNER_SCHEMA = {"type": "string", "anyOf": [{"enum": [*_LEARNERS]}, {"pattern": r"\.py:\w+$"}]}
Learners = Annotated[
    tuple[Annotated[str, AfterValidator(_learner), WithJsonSchema(_LEARNER_SCHEMA)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


def _expression(text: str) -> str:
    expressions.parse(text)
    return text


class TreeSettings(Settings):
    """The settings of the boosted trees. Those left unset follow from the size of the table."""

    boosters: Annotated[tuple[Booster, ...], Field(min_length=1)] = (
        "lightgbm",
        "extra_trees",
        "catboost",
    )
    """The libraries to blend by held-out loss. `extra_trees` is LightGBM with random splits."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The step size of boosting. The default rises with the rows."""
    leaves: Annotated[int, Field(ge=2, le=MOST_LEAVES)] | None = None
    """The most leaves in a tree. The default rises with the rows."""
    leaf_rows: PositiveInt | None = None
    """The fewest rows in a leaf of LightGBM's."""
    column_share: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The share of columns that each of LightGBM's nodes chooses from."""
    l2: NonNegativeFloat = 1.0
    """The penalty on a leaf's value."""
    rounds: PositiveInt = 1500
    """The most rounds. Boosting stops earlier when the held-out loss does not fall."""
    folds: Annotated[int, Field(ge=1, le=20)] | None = None
    """How many models are bagged. The default is 5 for a small table, and 1 for a large one."""
    max_cells: Annotated[int, Field(ge=1000)] = 30_000_000
    """The most rows times columns. From a larger table, trees learn from a random sample."""


class TabularSettings(SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.003,
        "weight_decay": 0.01,
        "average_decay": 0.99,
    }

    learners: Annotated[Learners | None, AFTER_TRANSFORM] = None
    """What is fitted and blended: `trees`, `network`, or your own as `my_learner.py:MyLearner`.
    The default is the first two."""
    learner_settings: Annotated[dict[str, dict[str, Any]], AFTER_TRANSFORM] = {}
    """The settings of each of your own learners, under its name."""
    trees: Annotated[TreeSettings, AFTER_TRANSFORM] = TreeSettings()
    objective: Objective | None = None
    """The loss, if the label is a number. The default is `squared`."""
    quantiles: Annotated[tuple[Share, ...], Field(max_length=20), AFTER_TRANSFORM] = ()
    """Quantiles of a numeric label to predict, each as an output such as `quantile_0.1`."""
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
        usual = super().metric_names(classes)
        return usual if classes else names.for_number(self.objective, self.quantiles)

    def metrics_of_one(self, label: Label) -> Sequence["Metric"]:
        from trainer_module.metrics.objectives import metrics_for

        return (
            super().metrics_of_one(label)
            if label.classes
            else metrics_for(label, self.objective, self.quantiles)
        )

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        for name in ("objective", "quantiles") if classes else ():
            if getattr(self, name):
                yield SettingError(f"task.{name}", "needs a label that is a number.")
        if list(self.quantiles) != sorted(set(self.quantiles)):
            yield SettingError("task.quantiles", "must be in rising order, with none repeated.")

    def network_search_space(self) -> SearchSpace:
        if self.type != "tabular":  # A user's subclass may build a model that ignores these.
            return {}
        return {
            "task.dropout": {"low": 0.0, "high": 0.5},
            "task.layers": [[128, 128], [64], [256, 256], [128, 128, 128]],
            "task.bins": [8, 32, 64],
        }

    def own_learners(self) -> Sequence[str]:
        return list(filter(is_user_code, self.learners or ()))

    def settings_of_learners(self) -> Mapping[str, Mapping[str, Any]]:
        return self.learner_settings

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
