"""The rule that decides a trial, on made-up answers and without a pipeline."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import special

from benchmarks import trial_calibration as simulated
from pipeline.evaluation.trials.decision import decide
from pipeline.evaluation.trials.sequential import block_starts, risk_of_one_look
from pipeline.evaluation.trials.tallies import TrialTallies
from pipeline.workspace.config.gate import Gate
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.labels import comparable
from trainer_module.tasks.tabular.settings import TabularSettings

BINARY = Label(name="y", class_counts={"no": 1, "yes": 1})


def tallied(rows, candidate, live, label=BINARY, live_label=None, groups=None, days=None, **gate):
    kind = "categories" if label.has_tags else "category" if label.classes else "number"
    gate, count = Gate(**gate), len(rows["y"])
    dataset = Dataset(columns=[Column(name="y", type=kind, role="label")], label=label)
    scorecard, live_label = Scorecard(TabularSettings().metrics(label)), live_label or label
    tallies = TrialTallies(dataset, scorecard, live_label, gate)
    groups = np.arange(count) if groups is None else groups
    days = np.zeros(count, int) if days is None else days
    live = comparable(live, live_label, label)
    tallies.add(pa.record_batch(rows), candidate, live, groups, days, gate.slices)
    return tallies.overall(), tallies.slices(), gate


def answers(classes, label=BINARY):
    return {
        "prediction": np.array(label.classes, object)[classes],
        "probabilities": np.eye(len(label.classes))[classes],
    }


def by_accuracy(wrong, live_wrong, waits=False, rows=None, **settings):
    """Decides between models that are wrong on the rows of these masks."""
    truth = np.random.default_rng(0).integers(2, size=len(wrong))
    rows = {"y": answers(truth)["prediction"], **(rows or {})}
    both = answers(truth ^ wrong), answers(truth ^ live_wrong)
    return decide(*tallied(rows, *both, metric="accuracy", **settings), waits)


def chances(count, seed=1):
    return np.random.default_rng(seed).random(count)


@pytest.mark.parametrize(
    ("count", "error", "verdict"),
    [
        (3000, 0.1, "better"),
        (3000, 0.2, "not_worse"),
        (3000, 0.21, "undecided"),
        (3000, 0.3, "worse"),
        (99, 1, "undecided"),
        (200, 0.2, "undecided"),  # Equal so far, but 2% of the rows could still differ.
    ],
)
def test_the_verdict_follows_the_interval(count, error, verdict):
    assert by_accuracy(chances(count) < error, chances(count) < 0.2).verdict == verdict


@pytest.mark.parametrize(("error", "verdict"), [(0.6, "worse"), (0.315, "undecided")])
def test_a_slice_withdraws_or_holds_back_a_candidate_that_is_better_overall(error, verdict):
    shop, draws = np.where(np.arange(4000) < 100, "small", "large"), chances(4000)
    draws[:100] = np.arange(100) / 100
    wrong = draws < np.where(shop == "small", error, 0.1)
    found = by_accuracy(wrong, draws < 0.2, rows={"shop": shop}, slices="shop")
    assert (found.verdict, found.overall.verdict) == (verdict, "better")
    assert "shop=small" in found.reason


@pytest.mark.parametrize("unit", ["groups", "days"])
def test_a_loss_in_one_customer_or_one_day_counts_once(unit):
    units, none = np.arange(4000) // 400, np.zeros(4000, bool)
    assert by_accuracy(units == 3, none).verdict == "worse"
    assert by_accuracy(units == 3, none, **{unit: units}).verdict == "undecided"


def test_one_day_of_dated_rows_shows_only_a_large_difference():
    draws = chances(5000)
    found = by_accuracy(draws < 0.15, draws < 0.2, waits=True)
    assert (found.verdict, "cover 1 day" in found.reason) == ("undecided", True)
    assert by_accuracy(draws < 0.6, draws < 0.2, waits=True).verdict == "worse"


def test_a_new_class_neither_hides_a_loss_nor_may_be_overused():
    three = Label(name="y", class_counts={"new": 1, "no": 1, "yes": 1})
    truth, is_wrong = np.arange(3000) % 3, chances(3000) < 0.2
    rows, live = {"y": answers(truth, three)["prediction"]}, answers(np.maximum(truth - 1, 0))
    confused = answers(np.where(is_wrong & (truth > 0), 3 - truth, truth), three)
    found = decide(*tallied(rows, confused, live, three, BINARY), False)
    assert (found.overall.verdict, found.overall.scores.rows) == ("worse", 2000)

    eager = answers(truth * ~is_wrong, three)
    eager["probabilities"] = 0.6 * eager["probabilities"] + 0.4 * np.eye(3)[truth]
    found = decide(*tallied(rows, eager, live, three, BINARY), False)
    assert (found.verdict, found.overall.verdict) == ("worse", "not_worse")


def test_rows_of_one_class_give_no_auc():
    same = answers(np.ones(500, int))
    found = decide(*tallied({"y": same["prediction"]}, same, same), False)
    assert (found.verdict, found.overall.interval) == ("undecided", None)
    assert "give no auc" in found.reason


def test_the_boundary_holds_with_a_look_after_every_few_rows():
    rows = np.arange(1, 2001) * 20
    scores = np.random.default_rng(0).normal(size=(1000, 2000)).cumsum(1) / np.sqrt(rows / 20)
    limits = -special.ndtri([risk_of_one_look(0.05, count) for count in rows])
    assert (scores > -special.ndtri(0.05)).any(1).mean() > 0.3
    assert 0.01 < (scores > limits).any(1).mean() < 0.055


@pytest.mark.parametrize("metric", simulated.WIDTHS)
def test_the_benchmarks_sums_are_the_monitors(metric):
    is_error = metric == "rmse"
    case = simulated.Case("", metric, 40, lasting=0.5, customers=300, slices=1 if is_error else 2)
    traffic = case.traffic(np.random.default_rng(0), 0.1)

    def outputs(own):
        if is_error:
            return {"prediction": own}
        yes = (np.floor(own * simulated.BINS) + 0.5) / simulated.BINS
        return answers(1 * (own >= 0.5)) | {"probabilities": np.c_[1 - yes, yes]}

    truth = np.zeros(len(traffic.times)) if is_error else answers(traffic.labels)["prediction"]
    overall, slices, _ = tallied(
        {"y": truth, "part": traffic.slices},
        *map(outputs, (traffic.candidate, traffic.live)),
        Label(name="y") if is_error else BINARY,
        groups=traffic.groups,
        days=np.searchsorted(block_starts(traffic.times), traffic.times, "right"),
        metric=metric,
        slices=[] if is_error else "part",
    )
    *_, last = simulated.looks(metric, traffic)
    for ours, theirs in zip([overall, *slices], last, strict=True):
        numbers = [(p.rows, p.gain, p.tolerance, p.margin(0.02, True)) for p in (ours, theirs)]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)


def test_a_label_that_only_the_candidate_has_is_left_out():
    a, b, c = (Label(name=name) for name in "abc")
    ours, theirs = Label.of_several([a, b, c]), Label.of_several([a, b])
    truth, noise = np.random.default_rng(0).normal(size=(2, 1000))
    rows = pa.record_batch({"a": truth, "b": truth, "c": pa.nulls(1000, pa.float64())})
    candidate = {f"prediction_{name}": truth + noise for name in "abc"}
    live = comparable({f"prediction_{name}": truth + 2 * noise for name in "ab"}, theirs, ours)
    dataset = Dataset(
        columns=[Column(name=n, type="number", role="label") for n in "abc"], label=ours
    )
    tallies = TrialTallies(dataset, Scorecard(TabularSettings().metrics(ours)), theirs, Gate())
    tallies.add(rows, candidate, live, np.arange(1000), np.zeros(1000, int), ())
    found = decide(tallies.overall(), [], Gate(), False)
    assert (found.verdict, found.overall.scores.gain) == (
        "better",
        pytest.approx(noise.std(), 0.01),
    )


def test_tags_are_compared_by_name():
    ours, theirs = (
        Label(name="y", class_counts=dict.fromkeys(tags, 1), has_tags=True, rows=2)
        for tags in ("abc", "ba")
    )
    tags = np.array(["a", "b"], object)[np.arange(1000) % 2]
    rows = {"y": pa.array([[tag] for tag in tags])}
    live = {"prediction": tags, "probabilities": np.c_[tags == "b", tags == "a"] * 1.0}
    candidate = {
        "prediction": tags,
        "probabilities": np.c_[tags == "a", tags == "b", tags == "c"] * 1.0,
    }
    assert decide(*tallied(rows, candidate, live, ours, theirs), False).verdict == "not_worse"
    candidate["prediction"] = np.where(chances(1000) < 0.2, "a", tags)
    assert decide(*tallied(rows, candidate, live, ours, theirs), False).verdict == "worse"
