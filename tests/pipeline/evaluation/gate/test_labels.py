"""The gate for several labels and for tags: no part may hide behind the others."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.evaluation.gate.refits import refit_check
from pipeline.evaluation.gate.rivals import BEST, Rivals
from pipeline.evaluation.gate.rules import judge
from tests.label_outputs import ANGLE, CONSTANT, COUNT, LATE, answers, several_labels, tallied
from tests.support import batch
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.metrics.labels import by_label, named_for, unanswered

TAGS = np.array(["card", "fee", "rare"], object)
HAS_TAG = np.random.default_rng(0).random((COUNT, 3)) < [0.5, 0.4, 0.05]


def verdict_of(ours, theirs=None, **settings):
    return judge(*several_labels(ours, theirs, **settings), 1 if theirs else None)


def test_a_label_may_not_get_worse_behind_the_others():
    verdict = verdict_of(answers(0.2, 0.1), answers(0.1, 2))
    assert verdict.slices[0].finding == "better"
    (reason,) = verdict.reasons
    assert reason.startswith('for the label "angle", rmse_angle 0.') and "is worse" in reason
    assert f"(live {verdict.labels[0].difference.live:.4g}), auc_late" in verdict.summary


def test_the_tolerance_of_an_error_is_a_share():
    ours, theirs = answers(0.104, 0.5), answers(0.1, 1)
    assert verdict_of(ours, theirs).passed
    assert not verdict_of(ours, theirs, class_tolerance=0.02).passed


def test_a_label_is_also_held_to_the_best_earlier_version_and_after_a_refit():
    tally, gate, scorecard = several_labels(answers(0.108, 0.1), answers(0.104, 1))
    tally.rivals[BEST] = against_best = several_labels(answers(0.108, 0.1), answers(0.1, 1))[0]
    (reason,) = judge(tally, gate, scorecard, 2, Rivals(best_version=1)).reasons
    assert '"angle"' in reason and "version 1's" in reason
    assert refit_check(tally, scorecard, gate).passed
    assert '"angle"' in refit_check(against_best, scorecard, gate).reason


def test_a_label_that_cannot_be_learned_is_named_and_passes():
    verdict = verdict_of(answers(0, 0.1) | {"prediction_angle": CONSTANT["prediction_angle"]})
    assert verdict.passed and 'the label "angle" is not learned' in verdict.reasons[-1]
    assert verdict.notes[-1].startswith('The label "angle" is not learned')


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (answers(1.2, 0.1), 'for the label "angle", rmse_angle 1.'),
        ({"prediction_angle": np.full(COUNT, np.nan)}, "NaN"),
        ({"prediction_late": CONSTANT["prediction_late"]}, '"late", the model gives every'),
    ],
)
def test_a_first_model_may_not_be_broken_in_one_label(changed, cause):
    (reason,) = verdict_of(answers(0.1, 0.1) | changed, floors={"auc_late": 0.6}).reasons
    assert cause in reason


def test_a_bound_on_a_label_replaces_its_constant():
    assert verdict_of(answers(1.2, 0.1), ceilings={"mae_angle": 2}).passed


def test_one_swapped_label_is_noticed():
    theirs = answers(0.1, 0.5)
    theirs["probability_late"] = 1 - theirs["probability_late"]
    assert "backwards, with auc_late" in verdict_of(answers(0.1, 0.5), theirs).reasons[0]


def test_a_new_label_is_left_out_of_the_comparison():
    theirs = answers(0.1, 0) | named_for(unanswered(LATE, COUNT), LATE)
    verdict = verdict_of(answers(0.1, 1), theirs, learned=ANGLE)
    assert verdict.passed and verdict.slices[0].difference.value == pytest.approx(0)
    assert [own.is_new for own in verdict.labels] == [False, True, True]
    assert 'does not give its callers "prediction"' in verdict.notes[0]
    assert not verdict_of(answers(0.2, 0), theirs, learned=ANGLE).passed


def test_a_label_does_not_take_the_outputs_of_one_whose_name_ends_like_its_own():
    label = Label.of_several([Label(name="speed"), Label(name="max_speed")])
    found = by_label({"prediction_speed": 1, "prediction_max_speed": 2}, label)
    assert [own for _, own in found] == [{"prediction": 1}, {"prediction": 2}]


def tagged(*error_rates):
    return HAS_TAG ^ (np.random.default_rng(1).random(HAS_TAG.shape) < error_rates)


def verdict_of_tags(ours, theirs, our_tags=TAGS, their_tags=TAGS):
    """The data has only `our_tags`, and the live model predicts only `their_tags`."""

    def lists(matrix, known):
        return [[tag for tag in TAGS[row] if tag in known] for row in matrix]

    def outputs(matrix, known):
        lines = np.array(["\n".join(row).encode() for row in lists(matrix, known)], object)
        chances = (0.1 + 0.8 * matrix) * np.isin(TAGS, known)
        return {"prediction": lines, "probabilities": chances[:, np.isin(TAGS, our_tags)]}

    label, learned = (
        Label(name="tags", class_counts=dict.fromkeys(own, 1), has_tags=True)
        for own in (our_tags, their_tags)
    )
    dataset = Dataset(columns=[Column(name="tags", type="categories")], label=label)
    rows = batch(tags=pa.array(lists(HAS_TAG, our_tags)))
    constant, theirs = outputs(HAS_TAG & False, our_tags), outputs(theirs, their_tags)
    return judge(*tallied(dataset, rows, outputs(ours, our_tags), constant, theirs, learned), 1)


def test_a_tag_may_not_get_worse_behind_the_others():
    (reason,) = verdict_of_tags(tagged(0, 0, 0.05), tagged(0.1, 0.1, 0)).reasons
    assert reason.startswith('for the tag "rare", f1')


@pytest.mark.parametrize("lacking", ["our_tags", "their_tags"])
def test_a_tag_that_is_new_or_gone_hides_no_loss(lacking):
    known = {lacking: TAGS[1:]}
    same = verdict_of_tags(tagged(0, 0.1, 0), tagged(0, 0.1, 0), **known)
    assert same.passed and same.slices[0].difference.value == 0
    assert not verdict_of_tags(tagged(0, 0.13, 0), tagged(0, 0.1, 0), **known).passed


def test_a_model_may_not_give_every_row_the_same_tags():
    always = HAS_TAG | True
    assert "the same tags for every test row" in "".join(verdict_of_tags(always, always).reasons)
