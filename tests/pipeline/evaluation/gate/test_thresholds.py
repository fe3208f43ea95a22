"""The thresholds of a TFMA EvalConfig, from its file to the gate's checks."""

import json

import numpy as np
import pytest
from sklearn import metrics

from headrace_common.errors import ConfigError
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.evaluation.gate.tfma_scores import scorecard_for
from pipeline.evaluation.gate.threshold_rules import meets_thresholds
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.workspace.config.gate import Gate
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.tasks.tfx.eval_config import parsed, stated_label_key, stated_output
from trainer_module.tasks.tfx.settings import TfxSettings

RANDOM = np.random.default_rng(0)
ROWS = np.arange(2_000)
TRUTH = (RANDOM.random(len(ROWS)) < 0.3).astype(int)
SCORES = np.clip(0.3 + 0.35 * TRUTH + RANDOM.normal(0, 0.2, len(ROWS)), 0.01, 0.99)
SHOPS = np.where(ROWS < 10, 99, ROWS % 20).astype(float)  # Shop 99 has only ten rows.
LABEL = Label(name="y", class_counts={"0": 1_400, "1": 600})
TASK = TfxSettings(module_file="module.py")
BY_SHOP = 'slicing_specs {} slicing_specs { feature_keys: "shop" }'
AT_LEAST = "value_threshold { lower_bound { value: 0.6 } }"
NO_LOSS = "change_threshold { direction: HIGHER_IS_BETTER absolute { value: -1e-10 } }"


def text_of(threshold=AT_LEAST, name="BinaryAccuracy", options=None, slices="", extra=""):
    config = json.dumps(json.dumps(options or {}))
    metric = f'class_name: "{name}" config: {config} threshold {{ {threshold} }}'
    return f"{slices} metrics_specs {{ {extra} metrics {{ {metric} }} }}"


def evidence_of(text, ours=SCORES, theirs=None):
    def outputs(scores):
        return {"probabilities": np.column_stack([1 - scores, scores])}

    thresholds = Thresholds.read(parsed(text))
    named = scorecard_for(thresholds, LABEL, TASK)
    dataset = Dataset(columns=[Column(name="y", type="category", role="label")], label=LABEL)
    rows = batch(y=TRUTH.astype(str), shop=SHOPS, **{ROW_KEY: ROWS.astype(np.uint64)})
    live = None if theirs is None else LiveOutputs(ROWS >= 0, outputs(theirs), LABEL)
    own = Tallier(dataset, named, thresholds.slices, Resampling()).tally(
        rows, outputs(ours), None, live
    )
    tally = Tally.merged([Tally(of_thresholds=own)])
    return Evidence(tally, Gate(), named, Rival.LIVE, "the live model", thresholds, named)


def failures(*arguments):
    return [c.reason for c in meets_thresholds(evidence_of(*arguments)) if not c.passed]


def wrong_in(shop):
    return np.where(shop == SHOPS, 1.0 - TRUTH, SCORES)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("BinaryAccuracy", {}, metrics.accuracy_score(TRUTH, SCORES > 0.5)),
        ("SparseCategoricalAccuracy", {}, metrics.accuracy_score(TRUTH, SCORES > 0.5)),
        ("Precision", {"thresholds": [0.7]}, metrics.precision_score(TRUTH, SCORES > 0.7)),
        ("Recall", {"class_id": 0}, metrics.recall_score(1 - TRUTH, SCORES < 0.5)),
        ("AUC", {"num_thresholds": 100}, metrics.roc_auc_score(TRUTH, SCORES)),
        ("AUC", {"curve": "PR"}, metrics.average_precision_score(TRUTH, SCORES)),
        ("BinaryCrossentropy", {}, metrics.log_loss(TRUTH, SCORES)),
        ("FalsePositives", {}, metrics.confusion_matrix(TRUTH, SCORES > 0.5)[0, 1]),
        ("Calibration", {}, SCORES.sum() / TRUTH.sum()),
        ("rmse", {}, metrics.root_mean_squared_error(TRUTH, SCORES)),
        ("SparseTopKCategoricalAccuracy", {"k": 2}, 1),
    ],
)
def test_a_metric_means_what_it_does_in_tfma(name, options, expected):
    evidence = evidence_of(text_of(name=name, options=options))
    (value,) = evidence.tally.of_thresholds.scores(CANDIDATE, (), evidence.scorecard).values()
    assert value == pytest.approx(expected, abs=1e-3)


def test_a_value_threshold_holds_in_each_slice_that_is_large_enough():
    text = text_of(slices=BY_SHOP)
    assert failures(text, wrong_in(3)) == [
        "in shop=3, BinaryAccuracy 0 misses the EvalConfig's lower bound of 0.6"
    ]
    *_, check = meets_thresholds(evidence_of(text, wrong_in(99)))
    assert check.passed
    assert "holds in 20 of 21 slices" in check.reason


@pytest.mark.parametrize(("shop", "reason"), [("99.0", "in shop=99, "), ("77", "no test row")])
def test_a_slice_that_a_threshold_names_is_never_passed_over(shop, reason):
    spec = f'slicing_specs {{ feature_values {{ key: "shop" value: "{shop}" }} }}'
    own = f"per_slice_thresholds {{ {spec} threshold {{ {AT_LEAST} }} }}"
    text = f'metrics_specs {{ metrics {{ class_name: "BinaryAccuracy" {own} }} }}'
    (failure,) = failures(text, wrong_in(99))
    assert reason in failure


def test_a_change_threshold_is_exact_overall_and_allows_for_chance_in_a_slice():
    text = text_of(NO_LOSS, slices=BY_SHOP)
    noisier = np.clip(SCORES + np.random.default_rng(1).normal(0, 0.1, len(ROWS)), 0, 1)
    assert not list(meets_thresholds(evidence_of(text)))
    assert not failures(text, SCORES, SCORES)
    assert not failures(text, SCORES, noisier)
    assert failures(text, noisier, SCORES)[0].startswith("BinaryAccuracy went from")
    assert any("in shop=3, " in reason for reason in failures(text, wrong_in(3), SCORES))


def test_a_relative_change_is_a_share_of_the_live_score():
    def within(share):
        change = f"change_threshold {{ direction: HIGHER_IS_BETTER relative {{ value: {share} }} }}"
        return not failures(text_of(change), wrong_in(3), SCORES)

    assert within(-0.06)
    assert not within(-0.045)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of(name="NDCG"), "on NDCG cannot be checked: Headrace has no such metric"),
        (text_of(name="Recall", options={"top_k": 3}), "on Recall .* option top_k"),
        (text_of(name="AUC", extra="aggregate { macro_average: true }"), "on AUC .* aggregate"),
        (text_of("change_threshold { absolute { value: 0 } }"), "has no direction"),
        (f'metrics_specs {{ thresholds {{ key: "loss" value {{ {AT_LEAST} }} }} }}', "on loss"),
    ],
)
def test_a_threshold_that_cannot_be_checked_is_refused_by_name(text, message):
    with pytest.raises(ConfigError, match=message):
        Thresholds.read(parsed(text))


@pytest.mark.parametrize("name", ["AUC", "BinaryAccuracy", "Precision"])
def test_a_metric_of_two_classes_pools_more_classes_as_tfma_does(name):
    label, truth = Label(name="y", class_counts=dict.fromkeys("abc", 1)), ROWS % 3
    is_true = np.eye(3)[truth]
    scores = np.random.default_rng(2).dirichlet([1, 1, 1], len(ROWS)) * 0.8 + is_true * 0.2
    expected = {
        "AUC": metrics.roc_auc_score(is_true.ravel(), scores.ravel()),
        "BinaryAccuracy": metrics.accuracy_score(is_true.ravel(), scores.ravel() > 0.5),
        "Precision": metrics.precision_score(is_true.ravel(), scores.ravel() > 0.5),
    }
    named = scorecard_for(Thresholds.read(parsed(text_of(name=name))), label, TASK)
    sums = named.terms(batch(y=np.array(label.classes)[truth]), {"probabilities": scores})
    assert named.values(sums.total())[name] == pytest.approx(expected[name], abs=1e-3)


def test_a_threshold_must_fit_the_label():
    (problem,) = Thresholds.read(parsed(text_of(name="AUC"))).problems([])
    assert "on AUC cannot be checked" in str(problem)


def test_an_eval_config_is_read_as_text_as_json_or_from_python(tmp_path):
    text = 'model_specs { label_key: "y_xf" prediction_key: "scores" }'
    (tmp_path / "a.pbtxt").write_text(text)
    (tmp_path / "b.json").write_text(
        '{"modelSpecs": [{"labelKey": "y_xf", "predictionKey": "scores"}]}'
    )
    (tmp_path / "c.py").write_text(
        "class EvalConfig:\n"  # A stand-in, which saves importing TFMA.
        f"    def SerializeToString(self): return {parsed(text).SerializeToString()!r}\n"
        "def broken(): return 1 / 0\n"
    )

    def task(name):
        given = {"module_file": "module.py", "eval_config": name}
        return TfxSettings.model_validate(given, context={"folder": str(tmp_path)})

    for name in ("a.pbtxt", "b.json", "c.py:EvalConfig"):
        assert (stated_label_key(task(name)), stated_output(task(name))) == ("y_xf", "scores")
    with pytest.raises(ConfigError, match=r'c\.py", line 3, in broken: ZeroDivisionError'):
        stated_output(task("c.py:broken"))
