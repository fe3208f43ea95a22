"""Fits a job's learners, and joins them into what is served."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import tensorflow as tf

from trainer_module.data.tensors import Tensors
from trainer_module.learners.blend import Scores, blended, choose_weights
from trainer_module.learners.network import TrainedNetwork, train_network
from trainer_module.learners.trees.learner import TreeLearner
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays
from trainer_module.training.job import Result
from trainer_module.training.setup import Setup

_PRIORS = {"trees": 0.65, "text": 0.5, "network": 0.35}
_MOST_BLENDED_ROWS = 100_000

Scored = Callable[[], Iterator[tuple[pa.RecordBatch, Outputs]]]


@dataclass(frozen=True)
class Fitted:
    outputs: Callable[[Tensors], Tensors]
    """From a preprocessed batch to the served outputs."""
    on_eval: Scored
    network: TrainedNetwork | None
    """Also one that the blend has dropped, because a later training may fine-tune it."""
    result: Result


def fit(setup: Setup, folder: Path) -> Fitted:
    task, earlier = setup.task, setup.job.refit_of
    learners: Sequence[str] = ["network"]
    if isinstance(task, TabularTask):
        learners = task.learners(setup.settings, setup.preprocessor.analysis)
    if isinstance(task, TabularTask) and "trees" in learners:
        fitted = _blend(setup, task, folder, "network" in learners)
    else:
        fitted = _network_alone(setup, train_network(setup, folder))
    task.calibration = earlier.calibration if earlier else task.calibrate(fitted.on_eval())
    result = fitted.result.model_copy(update={"calibration": task.calibration})
    return Fitted(fitted.outputs, fitted.on_eval, fitted.network, result)


def _network_alone(setup: Setup, network: TrainedNetwork) -> Fitted:
    def on_eval() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        return ((batch.rows, batch.outputs) for batch in setup.validator.scored_batches("eval"))

    def outputs(preprocessed: Tensors) -> Tensors:
        return setup.task.outputs(*network(preprocessed))

    return Fitted(outputs, on_eval, network, _result(setup, network))


def _blend(setup: Setup, task: TabularTask, folder: Path, has_network: bool) -> Fitted:
    earlier, network = setup.job.refit_of, None
    members, recipe = TreeLearner(setup, task, folder).fit()
    if has_network and (not earlier or "network" in earlier.weights):
        network = trained = train_network(setup, folder)
        members["network"] = lambda batch: task.pooled(trained(batch)[1])
    rows, arrays = setup.examples.first_rows("eval", _MOST_BLENDED_ROWS)
    scores = {} if earlier else {name: _scored(own, arrays) for name, own in members.items()}
    weights = earlier.weights if earlier else choose_weights(task, arrays, scores, _PRIORS)

    def outputs(batch: Tensors) -> Tensors:
        return task.outputs(batch, blended(task, {n: members[n](batch) for n in weights}, weights))

    def on_eval() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        yield rows, _as_arrays(task.outputs({}, blended(task, scores, weights)))

    result = _result(setup, network).model_copy(update={"weights": weights, "trees": recipe})
    return Fitted(outputs, on_eval, network, result)


def _scored(member: Scores, rows: Arrays) -> tf.Tensor:
    starts = range(0, len(rows["label"]), 4096)
    batches = ({name: tf.constant(a[n : n + 4096]) for name, a in rows.items()} for n in starts)
    return tf.concat(list(map(member, batches)), axis=0)


def _as_arrays(outputs: Mapping[str, tf.Tensor]) -> Outputs:
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def _result(setup: Setup, network: TrainedNetwork | None) -> Result:
    steps, step = (network.steps, network.checkpoint.state.step) if network else (0, 0)
    return Result(steps=steps, exported_step=step, device=setup.devices.description, calibration={})
