"""What every rule in `RULES` must do, against any rival. A new rule needs a case that fails it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from pipeline.evaluation.gate import rules
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tfma_scores import scorecard_for
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.workspace.config.gate import Gate
from tests.label_outputs import answers, several_labels
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Decisions
from trainer_module.metrics.objectives import Coverage
from trainer_module.metrics.regression import Errors
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.tfx.eval_config import parsed

ROWS = np.arange(600)
NUMBERS = np.random.default_rng(0).normal(size=len(ROWS))
NAMES = np.array(["ash", "birch", "cedar"], object)
CLASSES = NAMES[ROWS % 3]
BOUNDS = {"ceilings": {"rmse": 0.5}, "slice_ceilings": {"rmse": 0.5}}
THRESHOLDS = Thresholds.read(
    parsed("""metrics_specs { metrics { class_name: "MeanSquaredError" threshold {
        value_threshold { upper_bound { value: 0.25 } }
        change_threshold { direction: LOWER_IS_BETTER absolute { value: 0 } } } } }""")
)
NAMED = scorecard_for(THRESHOLDS, Label(name="y"), SupervisedSettings())


def case(truth, ours, theirs, known=NAMES, **settings):
    """Returns the tally, the gate and the scorecard. The rival has learned the `known` classes."""
    has_classes, gate = truth.dtype == object, Gate(slices=["half"], **settings)
    label, learned = (
        Label(name="y", class_counts=dict.fromkeys(names if has_classes else (), 1))
        for names in (NAMES, known)
    )
    scorecard = Scorecard([Decisions(label, None) if has_classes else Errors(label)])
    column = Column(name="y", type="category" if has_classes else "number", role="label")
    rows = batch(y=truth, half=ROWS < 300, **{ROW_KEY: ROWS.astype(np.uint64)})
    rival = theirs is not None and LiveOutputs(ROWS >= 0, {"prediction": theirs}, learned)
    tallier = Tallier(Dataset(columns=[column], label=label), scorecard, gate.slices, Resampling())
    constant = {"prediction": truth[:1].repeat(len(ROWS))}
    tally = tallier.tally(rows, {"prediction": ours}, constant, rival or None)
    if not has_classes:
        by_tfma = replace(tallier, scorecard=NAMED)
        tally.of_thresholds = by_tfma.tally(rows, {"prediction": ours}, None, rival or None)
    return tally, gate, scorecard


def with_costs(ours, theirs):
    """Both models predict the same classes, and differ in their likeliest ones."""
    label = Label(name="y", class_counts=dict.fromkeys(NAMES, 1))
    scorecard = Scorecard(SupervisedSettings(costs={"ash": {"birch": 5}}).metrics(label))
    ours, theirs = ({"prediction": CLASSES, "probabilities": np.eye(3)[n]} for n in (ours, theirs))
    dataset = Dataset(columns=[Column(name="y", type="category", role="label")], label=label)
    rows = batch(y=CLASSES, **{ROW_KEY: ROWS.astype(np.uint64)})
    tallier = Tallier(dataset, scorecard, (), Resampling())
    return tallier.tally(rows, ours, None, LiveOutputs(ROWS >= 0, theirs, label)), Gate(), scorecard


def interval(reach):
    """Returns a case whose interval from quantile 0.1 to 0.9 reaches so far from zero."""
    label, ends = Label(name="y"), np.full(len(ROWS), reach)
    scorecard = Scorecard([Errors(label), Coverage(label, 0.1, 0.9)])
    rows = batch(y=NUMBERS, **{ROW_KEY: ROWS.astype(np.uint64)})
    outputs = {
        "prediction": NUMBERS * np.sign(reach) * 0.9,
        "quantile_0.1": -ends,
        "quantile_0.9": ends,
    }
    tallier = Tallier(Dataset(columns=[], label=label), scorecard, (), Resampling())
    rival = LiveOutputs(ROWS >= 0, {"prediction": NUMBERS * 0.5}, label)
    return tallier.tally(rows, outputs, {"prediction": NUMBERS * 0}, rival), Gate(), scorecard


CASES = {
    "good interval": interval(1.28),
    "narrow interval": interval(0.7),
    "nan interval": interval(np.nan),
    "worse probabilities": with_costs(ROWS % 3 % 2, ROWS % 3),
    "good": case(NUMBERS, NUMBERS * 0.9, NUMBERS * 0.5, **BOUNDS),
    "no rival": case(CLASSES, CLASSES, None),
    "constant": case(NUMBERS, NUMBERS * 0, NUMBERS, **BOUNDS),
    "one class": case(CLASSES, NAMES[ROWS * 0], NAMES[ROWS % 3 % 2], known=NAMES[:2]),
    "swapped": case(CLASSES, CLASSES, NAMES[(ROWS + 1) % 3]),
    "good in each label": several_labels(answers(0.1, 0.5), answers(0.1, 0.6)),
    "one label worse": several_labels(answers(0.02, 1.2), answers(0.6, 0.5)),
    "one label below its constant": several_labels(answers(1.3, 0.1)),
    "nan in each label": several_labels(answers(np.nan, np.nan), answers(0.1, 0.5)),
    "nan": case(NUMBERS, NUMBERS * np.nan, NUMBERS),
    "nan with bounds": case(NUMBERS, NUMBERS * np.nan, NUMBERS, **BOUNDS),
}


@pytest.mark.parametrize("rule", rules.RULES, ids=lambda rule: rule.__name__)
def test_a_rule_keeps_the_contract(rule):
    failed_in = set()
    for name, (tally, gate, scorecard) in CASES.items():
        before = pickle.dumps(tally)
        for rival in rules.RULES[rule] | {Rival.OUTSIDE}:
            evidence = Evidence(tally, gate, scorecard, rival, "the rival", THRESHOLDS, NAMED)
            checks = list(rule(evidence))
            assert checks == list(rule(evidence)), "A rule gives the same checks each time."
            assert all(check.reason for check in checks)
            if name.startswith("nan"):
                assert not any(check.passed and check.is_conclusive for check in checks)
            failed_in |= {name for check in checks if not check.passed}
        assert pickle.dumps(tally) == before, "A rule leaves the tally as it is."
    assert failed_in, "Add a case that this rule rejects."
    assert not any(name.startswith("good") for name in failed_in)


@pytest.mark.parametrize("name", CASES)
def test_the_order_of_the_rules_changes_only_that_of_the_checks(name, monkeypatch):
    live_version = None if name == "no rival" else 1
    forwards = rules.judge(*CASES[name], live_version)
    monkeypatch.setattr(rules, "RULES", dict(reversed(rules.RULES.items())))
    backwards = rules.judge(*CASES[name], live_version)
    assert sorted(map(repr, forwards.checks)) == sorted(map(repr, backwards.checks))
    assert forwards.passed == name.startswith(("good", "no rival"))
