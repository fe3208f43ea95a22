"""Small files and checkpoints, for tests that need no TensorFlow."""

import numpy as np

from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State, WeightLayout


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def save_checkpoint(training, step, best_step=None):
    state = State(step=step, best_step=best_step)
    checkpoint = Checkpoint(state, WeightLayout(), {"model/w": np.full(3, step)})
    checkpoint.save(Checkpoints(training).path(step))
