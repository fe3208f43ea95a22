"""The rules on what is served: predicted classes, new classes and labels that changed meaning."""

import numpy as np
import pytest

from benchmarks.gate_simulations import in_classes, verdict_of
from pipeline.evaluation.gate.relabelling import remapped_labels
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.data import MediaOptions
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.layout import Layout
from tests.support import batch
from trainer_module.data import arrays
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Decisions, Ranking, log_loss
from trainer_module.metrics.detection import AveragePrecision
from trainer_module.metrics.segmentation import Pixels

NAMES = np.array(["ash", "birch", "cedar", "elm", "fir"], object)
TRUTH = np.arange(5000) % 5


def label(classes, **fields):
    return Label(name="y", class_counts=dict.fromkeys(classes, 1), **fields)


def said(classes):
    probabilities = np.eye(5)[classes] * 0.7 + np.eye(5)[TRUTH] * 0.25 + 0.01
    return {"prediction": NAMES[classes], "probabilities": probabilities}


def wrong_on(share, seed=0, among=4):
    is_wrong = np.random.default_rng(seed).random(len(TRUTH)) < share
    return np.where(is_wrong, (TRUTH + 1) % among, TRUTH)


def trees(ours, live, live_classes=NAMES, **gate):
    metrics = [Decisions(label(NAMES), None), log_loss(label(NAMES))]
    labels = label(NAMES), label(live_classes)
    return verdict_of(batch(y=NAMES[TRUTH]), ours, said(live), metrics, Gate(**gate), *labels)


def binary(threshold, flipped=False, **gate):
    random, classes = np.random.default_rng(0), label(["no", "yes"])
    odds = random.normal(scale=3, size=3000)
    is_yes, probability = odds + random.logistic(size=3000) > 0, 1 / (1 + np.exp(-odds))

    def outputs(yes, threshold):
        prediction = np.where(yes >= threshold, "yes", "no").astype(object)
        return {"prediction": prediction, "probabilities": np.column_stack([1 - yes, yes])}

    live = outputs(1 - probability if flipped else probability, 0.5)
    metrics = [Ranking(classes, "yes"), Decisions(classes, "yes")]
    rows = batch(y=np.where(is_yes, "yes", "no"))
    return verdict_of(rows, outputs(probability, threshold), live, metrics, Gate(**gate), classes)


@pytest.mark.parametrize("threshold", [0.001, 0.9, 0.9999])
def test_a_threshold_that_spoils_the_prediction_is_rejected_although_auc_holds(threshold):
    verdict = binary(threshold)
    assert verdict.slices[0].difference.value == 0
    assert (verdict.passed, "the predicted classes' f1" in str(verdict.reasons)) == (False, True)


def test_a_harmless_threshold_passes_and_so_does_a_trade_that_the_config_asks_for():
    assert binary(0.52).passed
    assert not binary(0.1, metric="recall").passed
    assert binary(0.1, metric="recall", class_tolerance=0.5).passed


def test_new_classes_do_not_hide_a_loss_on_the_others():
    live = wrong_on(0.1) % 4
    ours = said(wrong_on(0.16, seed=1))
    ours["probabilities"] = np.eye(5)[wrong_on(0.16, seed=1)]
    verdict = trees(ours, live, live_classes=NAMES[:4])
    assert verdict.metrics["accuracy"] > (live == TRUTH).mean() + 0.1
    assert verdict.slices[0].compared_rows == 4000
    assert "on the classes that both models know, accuracy 0.8" in verdict.reasons[0]


def test_a_new_class_may_take_a_few_rows_but_not_many():
    def stealing(every):
        ours = np.where(np.arange(len(TRUTH)) % every == 0, 4, wrong_on(0.1))
        return trees(said(ours), wrong_on(0.1) % 4, live_classes=NAMES[:4])

    assert stealing(every=101).passed
    assert 'for the new class "fir", f1 0.9' in stealing(every=101).reasons[-1]
    assert "the predicted classes' accuracy" in stealing(every=17).reasons[0]


def test_a_new_class_that_was_not_learned_is_rejected():
    verdict = trees(said(TRUTH % 4), TRUTH % 4, live_classes=NAMES[:4])
    assert verdict.reasons == ['for the new class "fir", f1 0 does not beat random guessing (0.2)']


def test_one_class_may_not_collapse_while_the_whole_gains():
    ours = np.where((TRUTH == 2) & (np.arange(len(TRUTH)) < 4000), 3, TRUTH)
    verdict = trees(said(ours), wrong_on(0.2, among=5))
    assert verdict.slices[0].finding == "better"
    assert verdict.reasons[0].startswith('for the class "cedar", f1 0.3333 is worse')
    assert all(in_classes(seed, 0).passed for seed in range(3))
    assert 'class "class 0"' in in_classes(0, 0.3).reasons[-1]


def test_labels_that_were_swapped_in_the_data_are_no_gain():
    assert "ranks them backwards" in binary(0.5, flipped=True).reasons[0]
    swapped = trees(said(TRUTH), np.array([1, 0, 2, 3, 4])[wrong_on(0.1)])
    assert 'classifies "ash" as "birch", "birch" as "ash"' in swapped.reasons[0]
    assert trees(said(TRUTH), np.array([1, 1, 2, 3, 4])[TRUTH]).passed


@pytest.mark.parametrize(
    ("before", "now", "classes", "is_change"),
    [
        ({}, {"ash": "elm", "elm": "ash"}, ["ash", "elm"], True),
        ({"ash": "elm", "elm": "ash"}, {}, ["ash", "elm"], True),
        ({}, {"fir": "elm"}, ["ash", "elm"], True),
        ({"x": "ash"}, {"x": "elm"}, ["ash", "elm"], True),
        ({}, {"Ash.": "ash"}, ["ash", "elm"], False),
        ({"Ash.": "ash"}, {}, ["ash", "elm"], False),
    ],
)
def test_a_label_map_changes_meaning_only_if_it_moves_a_class(before, now, classes, is_change):
    layouts = Layout(label_map=before), Layout(label_map=now)
    assert bool(remapped_labels(layouts[0], label(NAMES), layouts[1], label(classes))) == is_change


def test_other_cuts_change_the_meaning_of_the_same_names():
    before, now = (Layout(media=MediaOptions(cuts=[cut])) for cut in (0.1, 0.4))
    assert "data.cuts" in remapped_labels(before, label(NAMES), now, label(NAMES))


def of_images(kind, metric, columns, ours, live):
    """Every image has `ash`, which both models know, and `birch`, which is new."""
    classes, count = label(NAMES[:2], codes={"ash": 3, "birch": 7}), 40
    dataset = Dataset(columns=[Column(name="y", type=kind, role="label")], label=classes)
    rows = batch(
        **{n: c * count for n, c in columns.items()}, **{ROW_KEY: np.arange(count, dtype="u8")}
    )
    ours, live = ({n: np.array([v] * count) for n, v in own.items()} for own in (ours, live))
    scorecard = Scorecard([metric(classes)])
    tally = Tallier(dataset, scorecard, (), Resampling()).tally(
        rows, ours, None, LiveOutputs(np.ones(count, bool), live, label(["ash"]))
    )
    return judge(tally, Gate(), scorecard, live_version=1)


@pytest.mark.parametrize(("prediction", "passed"), [([3, 3, 7, 7], True), ([3, 7, 7, 7], False)])
def test_masks_are_compared_on_the_pixels_of_known_classes(prediction, passed):
    columns = {"y": [arrays.encode(np.array([[3, 3, 7, 7]], np.int32))]}
    verdict = of_images(
        "array", Pixels, columns, {"prediction": [prediction]}, {"prediction": [[3] * 4]}
    )
    assert (verdict.passed, verdict.slices[0].difference.live) == (passed, 1)


@pytest.mark.parametrize(("right", "passed"), [(10, True), (6, False)])
def test_boxes_are_compared_on_known_classes(right, passed):
    truth = np.array([[0, 0, 10, 10, 0], [20, 20, 30, 30, 0]], np.float32)
    columns = {"y": [["ash", "birch"]], "boxes": [arrays.encode(truth)]}

    def found(count, right):
        boxes = np.array([[0, 0, right, 10], [20, 20, 30, 30]], float)
        return {"prediction": NAMES[:count], "boxes": boxes[:count], "scores": [0.9] * count}

    verdict = of_images("categories", AveragePrecision, columns, found(2, right), found(1, 10))
    assert (verdict.passed, verdict.slices[0].difference.live) == (passed, 1)
