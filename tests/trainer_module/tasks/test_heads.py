"""The heads and their metrics, on given scores and without a pipeline."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics

from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.data.tensors import to_tensors
from trainer_module.metrics.tags import tag_lists
from trainer_module.step import as_named
from trainer_module.tasks.image_classification.mirroring import mirrored
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.tabular.task import TabularTask

ANGLE = Label(name="angle", mean=0.1, deviation=0.5)
THROTTLE = Label(name="throttle", mean=30, deviation=10)
LATE = Label(name="late", class_counts={"no": 70, "yes": 30})
LOST = Label(name="lost", class_counts={"0": 50, "1": 50})
PLAN = Label(name="plan", class_counts={"a": 5, "b": 3, "c": 2})
TAGS = Label(name="tags", class_counts={"a": 50, "b": 30, "c": 5}, has_tags=True, rows=100)
CELLS = {
    "angle": [-0.4, 0.6, 0.1],
    "throttle": [20.0, 45.0, 30.0],
    "late": ["yes", "no", "no"],
    "lost": ["1", "0", "1"],
    "plan": ["c", "a", "b"],
    "tags": [["a", "c"], [], ["b"]],
}
KINDS = [[ANGLE], [LATE], [PLAN], [TAGS], [ANGLE, THROTTLE], [LATE, LOST], [LATE, ANGLE]]


def task_for(*labels, **settings):
    def kind(label):
        return "categories" if label.has_tags else "category" if label.classes else "number"

    columns = [Column(name=own.name, type=kind(own), role="label") for own in labels]
    dataset = Dataset(columns=columns, label=Label.of_several(labels))
    return TabularTask(TabularSettings(**settings), dataset)


def outputs_of(task, scores):
    return {n: t.numpy() for n, t in task.outputs({}, tf.constant(scores, tf.float32)).items()}


def scores_of(task, rows, outputs):
    card = task.scorecard()
    return card.values(card.terms(rows, outputs).total())


@pytest.mark.parametrize("labels", KINDS, ids=lambda labels: "+".join(n.name for n in labels))
def test_minimising_the_loss_serves_the_labels(labels):
    task, rows = task_for(*labels), pa.record_batch(CELLS)
    batch = task.preprocess_label(to_tensors(rows, task.dataset.columns))
    scores = tf.Variable(np.tile(np.float32(task.constant_logits()), (3, 2, 1)))
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = as_named(task.loss(batch, scores))["loss"]
        scores.assign_sub(0.7 * tape.gradient(loss, scores))
    outputs = outputs_of(task, task.pooled(scores).numpy())
    for label in labels:
        found = outputs[f"prediction_{label.name}" if labels[1:] else "prediction"]
        if label.classes:
            found = (tag_lists(found) if label.has_tags else pa.array(found, "string")).to_pylist()
        assert found == (CELLS[label.name] if label.classes else pytest.approx(CELLS[label.name]))
    card = task.scorecard()
    assert card.names == list(task.settings.metric_names_for(task.label))
    model, constant = (scores_of(task, rows, o) for o in (outputs, task.constant_outputs(rows)))
    assert card.gain(card.names[0], model[card.names[0]], constant[card.names[0]]) > 0.2
    assert card.row_losses(rows, outputs).shape == (3,)


def test_tags_are_scored_as_scikit_learn_scores_them():
    random, names = np.random.default_rng(0), np.array(["a", "b", "c", "unknown"])
    truth = random.random((300, 4)) < [0.5, 0.3, 0.1, 0.05]
    logits = 2 * truth[:, :3] - 1.5 + random.normal(size=(300, 3))
    rows = pa.record_batch({"tags": [names[own].tolist() for own in truth]})
    task, said = task_for(TAGS), np.c_[logits >= 0, np.zeros(300, bool)]
    assert scores_of(task, rows, outputs_of(task, logits)) == pytest.approx(
        {
            "micro_f1": metrics.f1_score(truth, said, average="micro"),
            "macro_f1": metrics.f1_score(truth[:, :3], said[:, :3], average="macro"),
            "precision": metrics.precision_score(truth, said, average="micro"),
            "recall": metrics.recall_score(truth, said, average="micro"),
            "exact_match": metrics.accuracy_score(truth, said),
            "log_loss": 3 * metrics.log_loss(truth[:, :3].ravel(), special.expit(logits).ravel()),
        },
        rel=1e-5,
    )


def test_each_tag_gets_its_own_threshold():
    random = np.random.default_rng(0)
    truth = random.random((5000, 3)) < 0.4
    logits = 2 * truth - 1 + random.normal(0, 0.6, truth.shape) + [-1.5, 0, 1.5]
    rows = pa.record_batch({"tags": [np.array(TAGS.classes)[own].tolist() for own in truth]})
    task = task_for(TAGS)
    before = outputs_of(task, logits)
    task.calibration = task.calibrate([(rows, before)])
    assert special.logit([*task.calibration.values()]) == pytest.approx([-1.5, 0, 1.5], abs=0.35)
    after = outputs_of(task, logits)
    assert (
        scores_of(task, rows, after)["micro_f1"] > 0.92 > scores_of(task, rows, before)["micro_f1"]
    )


def test_each_of_several_labels_has_its_own_outputs_scores_and_guards():
    task = task_for(ANGLE, LATE, quantiles=[0.9])
    outputs = outputs_of(task, [[-1, 0, 0, 2], [1, 2, 0, -1], [1, 2, 0, -2]])
    assert outputs["prediction_angle"] == pytest.approx([-0.4, 0.6, 0.6])
    assert outputs["probability_late"] == pytest.approx(special.expit([2, -1, -2]))
    assert set(outputs) == {
        "prediction_angle",
        "quantile_0.9_angle",
        "prediction_late",
        "probability_late",
    }
    scores = scores_of(task, pa.record_batch(CELLS), outputs)
    assert (scores["rmse_angle"], scores["auc_late"]) == pytest.approx((0.5 / 3**0.5, 1))
    assert set(task.scorecard().guards.values()) == {"angle", "late"}


def test_models_are_compared_on_the_labels_that_the_candidate_has():
    both, one = task_for(THROTTLE, ANGLE), task_for(ANGLE)
    outputs = outputs_of(both, [[0, 1]])
    assert one.comparable(outputs, both.dataset) == {"prediction": pytest.approx([0.6])}
    partial = both.comparable(outputs_of(one, [[1]]), one.dataset)
    assert partial["prediction_angle"] == pytest.approx([0.6])
    assert np.isnan(partial["prediction_throttle"]).all()


@pytest.mark.parametrize(
    ("labels", "settings", "keys"),
    [
        ([ANGLE, LATE], {"quantiles": [0.5], "threshold": 0.3}, []),
        ([ANGLE, THROTTLE], {"threshold": 0.3}, ["task.threshold"]),
        ([LATE, LOST], {"objective": "log"}, ["task.objective"]),
        ([TAGS], {"threshold": 0.3, "class_weights": "balanced"}, ["task.class_weights"]),
    ],
)
def test_a_setting_must_suit_one_of_the_labels(labels, settings, keys):
    problems = TabularSettings(**settings).label_problems(Label.of_several(labels))
    assert [problem.key for problem in problems] == keys


def test_mirroring_negates_the_angle_and_swaps_sides():
    def image_of(encoded, *labels):
        found = mirrored(tf.constant([encoded], tf.float32), Label.of_several(labels), "auto")
        return None if found is None else found.numpy()[0].tolist()

    sides = [LATE.model_copy(update={"name": name}) for name in ("left", "right")]
    tags = Label(name="t", class_counts={"car": 1, "left": 1, "right": 1}, has_tags=True, rows=2)
    assert image_of([1, 2], ANGLE, THROTTLE) == pytest.approx([-1.4, 2])
    assert image_of([1, 0], *sides) == [0, 1]
    assert image_of([1, 1, 0], tags) == [1, 0, 1]
    assert image_of([1, 2], ANGLE, Label(name="offset")) is None


def test_a_label_that_cannot_be_predicted_falls_back_to_its_mean_and_leaves_the_other_alone():
    task, random = task_for(ANGLE, THROTTLE), np.random.default_rng(0)
    truth = random.normal(size=(2000, 2))
    rows = pa.record_batch({"angle": 0.1 + 0.5 * truth[:, 0], "throttle": 30 + 10 * truth[:, 1]})
    memorised = np.column_stack([truth[:, 0], 0.8 * random.normal(size=2000)])
    batch = task.preprocess_label(to_tensors(rows, task.dataset.columns))

    def losses(scores):
        found = task.loss(batch, tf.constant(scores, tf.float32))
        return {name: float(tf.reduce_mean(values)) for name, values in found.items()}

    trained, untrained = losses(memorised * [0.2, 1]), losses(0 * truth)
    assert trained["loss"] > untrained["loss"]
    assert task.watched_loss(trained) < task.watched_loss(untrained) - 0.2

    task.calibration = task.calibrate([(rows, outputs_of(task, memorised))])
    served = outputs_of(task, memorised)
    assert served["prediction_angle"] == pytest.approx(rows["angle"].to_numpy(), abs=1e-5)
    assert served["prediction_throttle"] == pytest.approx(30, abs=2)
