"""The settings of `task.type: estimator`. Nothing here imports the user's file."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from pydantic import PositiveFloat

from headrace_common.base_models import FunctionInFile
from headrace_common.errors import SettingError
from headrace_common.user_code import function_problem
from trainer_module.data.dataset import Column
from trainer_module.task_settings import Needs, SupervisedSettings

SIGNING_KEY_VARIABLE = "HEADRACE_SIGNING_KEY"


class EstimatorSettings(SupervisedSettings):
    """Fits your own scikit-learn estimator or Pipeline on each run."""

    has_network: ClassVar[bool] = False

    type: str = "estimator"
    estimator: FunctionInFile
    """A function that returns the unfitted estimator, written as `mine.py:make`."""
    max_megabytes: PositiveFloat = 1000
    """The largest DataFrame that `fit` is given. From more rows, it gets a random sample."""

    def needs(self) -> Needs:
        return Needs(as_frame=True)

    def column_problems(self, columns: Mapping[str, Column]) -> Iterator[SettingError]:
        if problem := function_problem(self.estimator):
            yield SettingError("task.estimator", problem)
