"""Finds the learners that `task.learners` names: built-in ones, or classes in the user's files."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from headrace_common.errors import SettingError, suggestion
from trainer_module.learners.base import Learner
from trainer_module.learners.network import NetworkLearner
from trainer_module.learners.trees.learner import TEXT, TreeLearner
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import user_class
from trainer_module.training.job import LEARNER_NAME, Result

BUILT_IN: dict[str, type[Learner]] = {own.name: own for own in (TreeLearner, NetworkLearner)}
_KEY = "task.learners"


def learner_classes(references: Iterable[str]) -> list[type[Learner]]:
    """Returns the learners in the order of fitting, which is the same however they are listed.

    Raises:
        SettingError: If a reference is not to a whole subclass of `Learner` with a free name.
    """
    given = set(references)
    classes = [learner for name, learner in BUILT_IN.items() if name in given]
    # A learner's choices are stored under its name, beside the other fields of the result.
    taken = {*BUILT_IN, TEXT, *Result.model_fields}
    for reference in sorted(given - set(BUILT_IN), key=lambda own: Path(own).name):
        learner = user_class(reference, Learner, _KEY)  # type: ignore[type-abstract]
        name = getattr(learner, "name", None)
        if not (isinstance(name, str) and re.fullmatch(LEARNER_NAME, name)):
            problem = 'needs a name of lower-case letters, digits and _, such as name = "linear".'
            raise SettingError(_KEY, f"{learner.__name__} {problem}")
        if name in taken:
            raise SettingError(
                _KEY, f'the name "{name}" is taken. Give {learner.__name__} another.'
            )
        taken.add(name)
        classes.append(learner)
    return classes


def learner_problems(task: TaskSettings) -> Iterator[SettingError]:
    """Imports the user's learners, and yields what is wrong with them or with their settings."""
    try:
        learners = {own.name: own for own in learner_classes(task.own_learners())}
    except SettingError as error:
        yield error
        return
    given = task.settings_of_learners()
    for name in sorted(given.keys() - learners):
        hint = suggestion(name, learners) if learners else ""
        problem = f'{_KEY} has no learner of your own named "{name}". {hint}'
        yield SettingError(f"task.learner_settings.{name}", problem.strip())
    for name, learner in learners.items():
        try:
            learner.settings_type.model_validate(given.get(name, {}))
        except ValidationError as error:
            for details in error.errors():
                key = ".".join(map(str, ("task.learner_settings", name, *details["loc"])))
                problem = f"{details['msg']}."
                if details["type"] == "extra_forbidden":
                    known = learner.settings_type.model_fields
                    problem = f"is not a setting. {suggestion(str(details['loc'][-1]), known)}"
                yield SettingError(key, problem)
