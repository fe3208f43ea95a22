import subprocess
import sys

import pytest

from trainer_module.train_settings import TrainSettings
from trainer_module.training.keras_names import USUAL_NAMES, keras_class, problems


def test_keras_has_every_name_that_is_accepted_without_asking_it():
    for setting, names in USUAL_NAMES.items():
        assert tuple(keras_class(setting, name).__name__ for name in names) == names


def test_usual_names_are_checked_without_tensorflow():
    program = """
import sys
from trainer_module.train_settings import TrainSettings
from trainer_module.training.keras_names import problems
settings = TrainSettings(optimizer="sgd", schedule="cosine_decay", loss="Huber")
print(list(problems(settings)), {"keras", "tensorflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] set()\n"


def test_an_unusual_name_that_keras_has_is_accepted():
    assert not list(problems(TrainSettings(optimizer="adafactor", loss="log_cosh")))


@pytest.mark.parametrize(
    ("setting", "name", "advice"),
    [
        ("optimizer", "adafactr", 'Did you mean "Adafactor"?'),
        ("schedule", "cosine", 'Did you mean "CosineDecay"?'),
        ("loss", "Loss", "Choose from: "),  # The abstract base class cannot train.
    ],
)
def test_a_wrong_name_gets_a_suggestion(setting, name, advice):
    (error,) = problems(TrainSettings(**{setting: name}))
    assert f'train.{setting}: Keras has no "{name}". {advice}' in str(error)
    assert error.exit_code == 2
