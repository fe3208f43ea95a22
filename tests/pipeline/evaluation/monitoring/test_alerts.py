"""When the metric in production counts as fallen."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from pipeline.evaluation.gate.comparison import standard_error
from pipeline.evaluation.monitoring.alerts import MetricWatch
from pipeline.evaluation.monitoring.second_opinion import judged
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Ranking, log_loss
from trainer_module.tasks.tabular.settings import TabularSettings

LABEL = Label(name="y", type="category", class_counts={"no": 1, "yes": 1})


def fall(signs):
    """Each sign stands for 500 rows. With -1 the model has the label's rule the wrong way round."""
    random = np.random.default_rng(0)
    odds = random.normal(0, 1.5, 500 * len(signs))
    is_yes = np.repeat(signs, 500) * odds + random.logistic(size=len(odds)) > 0
    rows, yes = pa.record_batch({"y": np.where(is_yes, "yes", "no")}), 1 / (1 + np.exp(-odds))
    card = Scorecard([Ranking(LABEL, "yes"), log_loss(LABEL)])
    outputs = {"probabilities": np.stack([1 - yes, yes], axis=1)}
    return MetricWatch(card, "auc", {"auc": 0.81}, 150, 0.02, 2000).falls(rows, outputs)


def test_a_collapse_within_the_window_does_not_hide_itself():
    (found,) = fall([1, 1, 1, -1])
    assert found.score < 0.3
    assert found.first_row == pytest.approx(1500, abs=30)


def test_rows_like_the_test_split_are_no_fall():
    assert fall([1, 1, 1, 1]) == []


def watch_of(label, rows, outputs):
    card = Scorecard(TabularSettings().metrics(label))
    totals = card.terms(rows, outputs).merged().total()
    tags = card.by_class(totals) if label.has_tags else None
    by_tag = dict(zip(tags.classes, tags.values, strict=True)) if tags else {}
    expected = card.values(totals)
    return MetricWatch(card, card.names[0], expected, len(rows), 0.001, 2000, label, by_tag)


def numbers(seed, count, labels=3, noise=(), scale=1):
    """Each label is predicted with an error of 1, apart from the first few, which have `noise`."""
    random, rows, outputs = np.random.default_rng(seed), {}, {}
    truth = random.normal(0, 3 * scale, (labels, count))
    for index in range(labels):
        error = random.normal(0, scale, count) * (noise[index] if index < len(noise) else 1)
        rows[f"y{index}"], outputs[f"prediction_y{index}"] = truth[index], truth[index] + error
    return pa.record_batch(rows), outputs


def watch_of_numbers(seed=0, labels=3):
    label = Label.of_several([Label(name=f"y{n}", deviation=3) for n in range(labels)])
    return watch_of(label, *numbers(seed, 1000, labels))


def without(rows, name, is_missing):
    values = pa.array(rows[name].to_numpy(), mask=is_missing)
    return rows.drop_columns(name).append_column(name, values)


def test_one_label_cannot_fall_behind_the_others():
    rows, outputs = numbers(1, 2000, noise=[np.repeat([1, 1.6], 1000), 0.6])
    (found,) = watch_of_numbers().falls(rows, outputs)
    assert (found.watched.metric, found.watched.label) == ("rmse_y0", "y0")
    assert found.first_row == pytest.approx(1000, abs=60)
    busy_season = numbers(1, 2000, scale=2)
    assert replace(watch_of_numbers(), tolerance=0.02).falls(*busy_season) == []


def test_a_label_is_judged_on_the_rows_that_have_it():
    rows, outputs = numbers(1, 5000, noise=[2])
    rows = without(without(rows, "y0", np.arange(5000) >= 500), "y1", np.ones(5000, bool))
    (found,) = watch_of_numbers().falls(rows, outputs)
    error = (rows["y0"].to_numpy(False) - outputs["prediction_y0"])[:500]
    assert (found.rows, found.score) == (500, pytest.approx(np.sqrt(np.mean(error**2))))


def test_the_labels_share_one_risk_of_a_false_alert():
    """This loss is 3.3 standard errors: enough alone, but likely by chance among 20 labels."""
    found = {}
    for labels in (2, 20):
        rows, outputs = numbers(1, 1000, labels)
        watch = watch_of(watch_of_numbers(labels=labels).label, rows, outputs)
        own = watch.estimates([watch.watched[1]], rows, outputs)
        lower = own.scores[0] - 3.3 * np.sqrt(2) * standard_error(own.leaving_one_out)
        expected = {**watch.expected, "rmse_y0": lower, "r2_y0": 1}
        found[labels] = len(replace(watch, expected=expected).falls(rows, outputs))
    assert found == {2: 1, 20: 0}


def tagged(seed, count, missed_from=None):
    random, names = np.random.default_rng(seed), np.array([f"t{n}" for n in range(30)])
    is_true = random.random((count, 30)) < np.r_[0.04, 0.001, [0.2] * 28]
    is_said = is_true ^ (random.random((count, 30)) < 0.1 * is_true)
    if missed_from is not None:
        is_said[missed_from:, :2] = False
    label = Label(
        name="y",
        has_tags=True,
        rows=count,
        class_counts=dict(zip(names.tolist(), is_true.sum(axis=0).tolist(), strict=True)),
    )
    outputs = {
        "prediction": np.array(["\n".join(names[own]) for own in is_said], object),
        "probabilities": np.where(is_said, 0.9, 0.1),
    }
    return label, pa.record_batch({"y": [names[own].tolist() for own in is_true]}), outputs


def test_one_tag_that_falls_is_an_alert_unless_it_is_too_rare_to_tell():
    watch = replace(watch_of(*tagged(0, 2000)), tolerance=0.02)
    assert watch.falls(*tagged(1, 3000)[1:]) == []
    (found,) = watch.falls(*tagged(1, 3000, missed_from=1500)[1:])
    assert found.watched.name == 'f1 of the tag "t0"'
    assert found.first_row == pytest.approx(1500, abs=150)


@pytest.mark.parametrize(
    ("live", "earlier", "verdict"),
    [
        ([2], [1], "True on those 3,000 rows, version 1 has rmse_y0"),
        ([2], [2], "False on those"),
        ([2], [1, 1.5], "False .*; but on the latest 1,500 rows, version 1 has rmse_y1"),
        ([np.repeat([4, 1], 1500)], [1.5], "False .*; but on the latest"),
    ],
)
def test_a_rollback_neither_trades_a_label_nor_answers_a_fall_that_is_over(live, earlier, verdict):
    (rows, ours), (_, theirs) = (numbers(1, 3000, noise=own) for own in (live, earlier))
    watch = watch_of_numbers()
    watch = replace(watch, expected={**watch.expected, "nrmse": None})
    assert re.match(verdict, "{} {}".format(*judged(watch, rows, ours, theirs, (1, 2), 0.05)))


def test_a_tag_that_is_still_predicted_but_no_longer_true_is_an_alert():
    _, rows, outputs = tagged(1, 2000)
    cells = [[tag for tag in own if tag != "t0"] for own in rows["y"].to_pylist()]
    watch = replace(watch_of(*tagged(0, 2000)), tolerance=0.02)
    assert [own.watched.tag for own in watch.falls(pa.record_batch({"y": cells}), outputs)] == [
        "t0"
    ]
