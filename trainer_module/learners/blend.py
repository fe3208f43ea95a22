"""Adds up the learners' scores, with weights fitted on rows that no learner has learned from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import optimize

from headrace_common.errors import SettingError
from trainer_module.data.graph_ops import require_no_python
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Member, Predictor
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

_MOST_ROWS = 100_000
_BATCH_ROWS = 4096
_LEAST_SHARE = 0.05
_PRIOR_DEVIATION = 0.3  # How far a weight is expected to lie from its prior.


class Weights(NamedTuple):
    weights: dict[str, float]
    """The factor on the scores of each member that is kept."""
    shares: dict[str, float]
    """Each member's part of the blend. They sum to 1, and a member that is left out has 0."""


def blend(setup: Setup, members: Sequence[Member]) -> tuple[Predictor, Weights]:
    """Weights the members on the eval split. A refit keeps the judged model's weights."""
    task, judged = cast(SupervisedTask, setup.task), setup.job.refit_of
    by_name = {member.name: member for member in members}
    if len(by_name) < len(members) or not members:
        problem = f"the learners must return members with distinct names, and gave {[*by_name]}."
        raise SettingError("task.learners", problem)
    rows, arrays = setup.examples.first_rows("eval", _MOST_ROWS)
    if judged:
        scores, chosen = {}, Weights(judged.weights, judged.shares)
    else:
        scores = {member.name: _scored(task, member, arrays) for member in members}
        priors = {member.name: member.prior for member in members}
        margins = [member.name for member in members if member.has_own_scale]
        chosen = choose_weights(task, arrays, scores, priors, margins)

    def outputs(batch: Tensors) -> Tensors:
        own = {name: by_name[name].scores(batch) for name in chosen.weights}
        if task.settings.own_learners() and not tf.executing_eagerly():
            _require_only_tensorflow()
        return task.outputs(batch, blended(task, own, chosen.weights))

    def on_eval() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        found = task.outputs({}, blended(task, scores, chosen.weights))
        yield rows, {name: tensor.numpy() for name, tensor in found.items()}

    return Predictor(outputs, on_eval), chosen


def blended(
    task: SupervisedTask, scores: Mapping[str, tf.Tensor], weights: Mapping[str, float]
) -> tf.Tensor:
    """Returns the constant predictor's scores plus each member's weighted difference from them.

    The weights therefore need not sum to 1.
    """
    centre = tf.constant(task.constant_logits())
    return centre + sum(weight * (scores[name] - centre) for name, weight in weights.items())


def mean_loss(task: SupervisedTask, rows: Arrays, scores: tf.Tensor) -> tf.Tensor:
    targets: Tensors = {
        name: tf.constant(rows[name]) for name in ("label", "weight", "target") if name in rows
    }
    return tf.reduce_mean(task.loss(targets, scores))


def choose_weights(
    task: SupervisedTask,
    rows: Arrays,
    scores: Mapping[str, tf.Tensor],
    priors: Mapping[str, float],
    margins: Collection[str] = (),
) -> Weights:
    """Fits the blend's weights. A small eval split leaves them near their priors.

    A member with under 5% of the blend is left out. The scores of the members in `margins` are
    not logits, so each of those first gets a scale.
    """
    scales = dict.fromkeys(scores, 1.0)
    for name in margins if task.classes else ():
        alone = {name: scores[name]}
        scales[name] = _most_probable(task, rows, alone, np.array([3.0]), np.array([10.0]), 10)[0]
    names = list(scores)
    while True:
        prior, scale = (np.array([of[name] for name in names]) for of in (priors, scales))
        own, has_margin = {name: scores[name] for name in names}, any(n in margins for n in names)
        # The text model gives margins, and reads what the others do not. Its evidence adds to
        # theirs, so the weights need not sum to 1.
        of_sum = 10 if has_margin else 0.15 if task.classes else 0.03
        deviations = scale * (10 if has_margin and len(names) == 1 else _PRIOR_DEVIATION)
        weights = _most_probable(task, rows, own, scale * prior / prior.sum(), deviations, of_sum)
        shares = weights / scale
        if len(names) == 1 or shares.min() >= _LEAST_SHARE * shares.sum() > 0:
            shares = shares / shares.sum() if names[1:] else np.ones(1)
            return Weights(
                dict(zip(names, weights.tolist(), strict=True)),
                dict.fromkeys(scores, 0.0) | dict(zip(names, shares.tolist(), strict=True)),
            )
        del names[int(shares.argmin())]


def _scored(task: SupervisedTask, member: Member, rows: Arrays) -> tf.Tensor:
    count = len(rows["label"])
    batches = (
        {name: tf.constant(values[start : start + _BATCH_ROWS]) for name, values in rows.items()}
        for start in range(0, count, _BATCH_ROWS)
    )
    scores = tf.concat(list(map(member.scores, batches)), axis=0)
    if (scores.dtype, scores.shape) != (tf.float32, (count, task.output_size)):
        raise SettingError(
            "task.learners",
            f'"{member.name}" must give float32 scores with shape ({count}, {task.output_size}) '
            f"for {count} rows, and gave {scores.dtype.name} with shape {scores.shape}.",
        )
    return scores


def _require_only_tensorflow() -> None:
    try:
        require_no_python("task.learners")
    except SettingError as error:
        problem = (
            "a learner's scores call Python, by tf.numpy_function or tf.py_function, so no other "
            "process could load the model. Use TensorFlow's own operations."
        )
        raise SettingError(error.key, problem) from None


def _most_probable(
    task: SupervisedTask,
    rows: Arrays,
    scores: Mapping[str, tf.Tensor],
    prior: np.ndarray,
    deviations: np.ndarray,
    deviation_of_sum: float,
) -> np.ndarray:
    """Returns the maximum a posteriori weights, under normal priors on each and on their sum."""
    count = len(rows["label"])

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = tf.constant(values, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            joint = blended(task, scores, dict(zip(scores, tf.unstack(weights), strict=True)))
            loss = mean_loss(task, rows, joint)
            # The noise in a number has an unknown scale, which the logarithm takes out.
            total = count * (loss if task.classes else tf.math.log(loss + 1e-12) / 2)
            total += tf.reduce_sum(((weights - prior) / deviations) ** 2) / 2
            total += (tf.reduce_sum(weights - prior) / deviation_of_sum) ** 2 / 2
        return float(total), tape.gradient(total, weights).numpy().astype(float)

    bounds = [(0, 50)] * len(prior)
    found = optimize.minimize(cost, prior, jac=True, bounds=bounds, options={"maxfun": 40})
    return found.x if np.isfinite(found.fun) else prior
