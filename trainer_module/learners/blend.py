"""Adds up the learners' scores, with weights fitted on rows that no learner has learned from."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import optimize

from headrace_common.errors import SettingError
from trainer_module.data.graph_ops import require_no_python
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Member, Predictor
from trainer_module.metrics.base import Outputs
from trainer_module.step import as_named
from trainer_module.tasks.heads.base import Block
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

_MOST_ROWS = 100_000
_BATCH_ROWS = 4096
_LEAST_SHARE = 0.05
_LEAST_SCALE = 1e-3  # The margins of a text that says nothing would otherwise get a scale of 0.
_PRIOR_DEVIATION = 0.3  # How far a weight is expected to lie from its prior.
_LUCK_OF_A_PERIOD = 0.06  # As a share of the loss.


class Weights(NamedTuple):
    weights: dict[str, float]
    """The factor on the scores of each member that is kept. Each of several labels has factors of
    its own, under `<member>/<index of the label>`."""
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
        blends = (LabelBlend(task, block, arrays) for block in task.head.blocks)
        if setup.job.time and not margins:
            chosen = _joined([own.choose_steady_weights(scores, priors) for own in blends])
        else:
            chosen = _joined([own.choose_weights(scores, priors, margins) for own in blends])
    factors = _factors(task, chosen)

    def blended(own: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return _blended(task.constant_logits(), own, factors)

    def outputs(batch: Tensors) -> Tensors:
        own = {name: by_name[name].scores(batch) for name in factors}
        if task.settings.own_learners() and not tf.executing_eagerly():
            _require_only_tensorflow()
        return task.outputs(batch, blended(own))

    def on_eval() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
        found = task.outputs({}, blended(scores))
        yield rows, {name: tensor.numpy() for name, tensor in found.items()}

    return Predictor(outputs, on_eval), chosen


def _blended(
    centre: Sequence[float], scores: Mapping[str, tf.Tensor], weights: Mapping[str, Any]
) -> tf.Tensor:
    """Returns the constant predictor's scores plus each member's weighted difference from them.

    The weights therefore need not sum to 1.
    """
    constant = tf.constant(centre)
    return constant + sum((scores[name] - constant) * weight for name, weight in weights.items())


def _joined(each: Sequence[Weights]) -> Weights:
    if len(each) == 1:
        return each[0]
    return Weights(
        {
            f"{name}/{i}": weight
            for i, own in enumerate(each)
            for name, weight in own.weights.items()
        },
        {name: sum(own.shares[name] for own in each) / len(each) for name in each[0].shares},
    )


def _factors(task: SupervisedTask, chosen: Weights) -> dict[str, np.ndarray]:
    """Returns, for each member that is kept, its weight in each of the task's scores."""
    factors = {n: np.zeros(task.output_size, np.float32) for n, s in chosen.shares.items() if s}
    for (name, values), block in itertools.product(factors.items(), task.head.blocks):
        key = name if block.column is None else f"{name}/{block.column}"
        values[block.scores] = chosen.weights.get(key, 0)
    return factors


class LabelBlend:
    """Fits the weights for one label, on held-out rows. It is given the scores of all labels."""

    def __init__(self, task: SupervisedTask, block: Block, rows: Arrays) -> None:
        self._task, self._block, self._count = task, block, len(rows["label"])
        self._has_classes = bool(block.head.label.classes)
        given = {**block.targets(rows), "weight": rows["weight"]}
        self._targets = {name: tf.constant(values) for name, values in given.items()}

    def loss_of(self, all_scores: Mapping[str, tf.Tensor], weights: Mapping[str, float]) -> float:
        blended = _blended(self._task.constant_logits(), all_scores, weights)
        return float(self._loss(blended[:, self._block.scores]))

    def choose_weights(
        self,
        all_scores: Mapping[str, tf.Tensor],
        priors: Mapping[str, float],
        margins: Collection[str] = (),
    ) -> Weights:
        """Fits the weights. A small eval split leaves them near their priors.

        A member with under 5% of the blend is left out. The scores of the members in `margins` are
        not logits, so each of those first gets a scale.
        """
        scores = {name: own[:, self._block.scores] for name, own in all_scores.items()}
        scales = dict.fromkeys(scores, 1.0)
        for name in margins if self._has_classes else ():
            found = self._most_probable({name: scores[name]}, np.array([3.0]), np.array([10.0]), 10)
            scales[name] = max(found[0], _LEAST_SCALE)
        names = list(scores)
        while True:
            prior, scale = (np.array([of[name] for name in names]) for of in (priors, scales))
            own, has_margin = {n: scores[n] for n in names}, any(n in margins for n in names)
            # The text model gives margins, and reads what the others do not. Its evidence adds to
            # theirs, so the weights need not sum to 1.
            of_sum = 10 if has_margin else 0.15 if self._has_classes else 0.03
            deviations = scale * (10 if has_margin and len(names) == 1 else _PRIOR_DEVIATION)
            weights = self._most_probable(own, scale * prior / prior.sum(), deviations, of_sum)
            shares = weights / scale
            if len(names) == 1 or shares.min() >= _LEAST_SHARE * shares.sum() > 0:
                shares = shares / shares.sum() if names[1:] else np.ones(1)
                return Weights(
                    dict(zip(names, weights.tolist(), strict=True)),
                    dict.fromkeys(scores, 0.0) | dict(zip(names, shares.tolist(), strict=True)),
                )
            del names[int(shares.argmin())]

    def choose_steady_weights(
        self, all_scores: Mapping[str, tf.Tensor], priors: Mapping[str, float]
    ) -> Weights:
        """Keeps the priors' shares and fits only their sum, unless other shares are much better.

        Under a split by time the eval rows are one period, which favours a member by luck.
        """
        free = self.choose_weights(all_scores, priors)
        shares = {name: prior / sum(priors.values()) for name, prior in priors.items()}
        mixed = _blended(self._task.constant_logits(), all_scores, shares)
        (total,) = self.choose_weights({"": mixed}, {"": 1}).weights.values()
        steady = Weights({name: total * share for name, share in shares.items()}, shares)
        least, loss = (self.loss_of(all_scores, own.weights) for own in (free, steady))
        return steady if loss - least < _LUCK_OF_A_PERIOD * abs(least) else free

    def _loss(self, scores: tf.Tensor) -> tf.Tensor:
        if self._block.column is None:  # A user's task may have a loss of its own.
            return tf.reduce_mean(as_named(self._task.loss(self._targets, scores))["loss"])
        losses = self._block.head.loss(self._targets, scores[:, None], self._task.loss_function)
        return tf.reduce_mean(self._targets["weight"] * losses)

    def _most_probable(
        self,
        scores: Mapping[str, tf.Tensor],
        prior: np.ndarray,
        deviations: np.ndarray,
        deviation_of_sum: float,
    ) -> np.ndarray:
        """Returns the maximum a posteriori weights, under normal priors on each and their sum."""
        centre = self._task.constant_logits()[self._block.scores]

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            weights = tf.constant(values, tf.float32)
            with tf.GradientTape() as tape:
                tape.watch(weights)
                by_name = dict(zip(scores, tf.unstack(weights), strict=True))
                loss = self._loss(_blended(centre, scores, by_name))
                # The noise in a number has an unknown scale, which the logarithm takes out.
                total = self._count * (loss if self._has_classes else tf.math.log(loss + 1e-12) / 2)
                total += tf.reduce_sum(((weights - prior) / deviations) ** 2) / 2
                total += (tf.reduce_sum(weights - prior) / deviation_of_sum) ** 2 / 2
            return float(total), tape.gradient(total, weights).numpy().astype(float)

        bounds = [(0, 50)] * len(prior)
        found = optimize.minimize(cost, prior, jac=True, bounds=bounds, options={"maxfun": 40})
        return found.x if np.isfinite(found.fun) else prior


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
