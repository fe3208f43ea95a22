"""Trees beside the network, with objectives, refits, tuning and explanations."""

import json
import math
import time
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import ConfigError, DataError
from headrace_common.progress import watched_by
from pipeline.project.explaining import explain
from pipeline.serving.batch.files import predict_files
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.loader import load
from tests.support import TINY_TASK, TINY_TRAIN, Notes, Project, customers, ran, summary
from trainer_module.learners.blend import LabelBlend
from trainer_module.learners.trees import cross_fitting
from trainer_module.learners.trees.learner import TreeLearner
from trainer_module.training.deadline import Deadline

pytestmark = pytest.mark.slow

TREES = {"learners": ["trees"], "trees": {"rounds": 60, "learning_rate": 0.2, "folds": 2}}
PREAMBLE = "Dear team, I hope that you are all well, and I am sorry to trouble you again. " * 6


def details(project, stage="Trainer"):
    return json.loads(project.output(stage, "stage.json").read_text())["details"]


@pytest.fixture(scope="module")
def blended(tmp_path_factory):
    table = customers(1500)
    table.loc[::7, "visits"] = None
    task = {**TINY_TASK, "learners": None, "trees": TREES["trees"]}
    train = {**TINY_TRAIN, "refit": False}
    project = Project(tmp_path_factory.mktemp("blend"), table, task=task, train=train)
    project.run()
    return project


def test_both_learners_are_served_and_explained(blended):
    assert (blended.last.verdict, blended.last.metrics["auc"] > 0.95) == ("pushed", True)
    assert set(details(blended)["weights"]) == {"trees", "network"}
    ranking = explain(load(blended.path), None).columns
    assert [own.column for own in ranking] == ["spend", "plan", "visits"]
    assert abs(ranking[-1].importance) < 0.01
    assert "lost when the column is shuffled" in blended.last.report.read_text()

    blended.write(pd.DataFrame({"spend": [-2, 0], "plan": ["plus", "pro"], "visits": 9}), "new.csv")
    output = blended.folder / "why.csv"
    predict_files(
        blended.registry.live(),
        str(blended.folder / "new.csv"),
        output,
        ReadOptions(),
        explain=True,
    )
    found = pd.read_csv(output)[["prediction", "reason_1", "reason_1_value"]]
    assert found.values.tolist() == [["no", "spend", "-2"], ["yes", "plan", "pro"]]


def fitted_trees(project, folder, deadline=math.inf, **settings):
    setup, notes = project.training(), Notes()
    setup.job = setup.job.model_copy(update={"uses_spare_time": True})
    setup.deadline, learner = Deadline(deadline), TreeLearner(setup, folder)
    learner.settings = learner.settings.model_copy(update=settings)
    with watched_by(notes):
        return learner.fit().choices, str(notes)


def test_the_trees_fit_what_the_time_limit_allows(blended, tmp_path):
    usual, hurried, leisurely = (
        fitted_trees(blended, tmp_path / name, end, boosters=["lightgbm"], learning_rate=0.02)[0]
        for name, end in (("usual", math.inf), ("hurried", 1), ("leisurely", time.time() + 10**6))
    )
    # Two folds of 60 rounds; one fold of the fewest rounds; and four passes over both folds.
    assert (usual["count"], hurried["count"], leisurely["count"]) == (120, 20, 480)


def test_the_trees_leave_spare_time_to_a_refit_that_may_follow(blended):
    timed = ("train.minutes=600", "root=timed")
    blended.run(*timed, "train.refit=null", through="Trainer")
    assert details(blended)["trees"]["passes"] == 1
    blended.run(*timed, "train.refit=null", "data.split={folds: 3, fold: 1}", through="Trainer")
    assert details(blended)["trees"]["passes"] == 4
    blended.run()


def test_trees_that_are_called_off_leave_no_unfinished_model(blended, tmp_path):
    setup = blended.training()
    setup.deadline.called_off.set()
    with pytest.raises(CancelledError):
        TreeLearner(setup, tmp_path).fit()
    assert not list(tmp_path.rglob("*.npz"))


def test_a_refit_spends_spare_time_on_more_seeds(blended, tmp_path):
    def models(name, end):
        setup = blended.training()
        setup.deadline, learner = Deadline(end), TreeLearner(setup, tmp_path / name)
        learner.earlier_choices = details(blended)["trees"]
        learner.fit()
        return len(list(learner.folder.iterdir())) / len(learner.earlier_choices["weights"])

    assert (models("usual", math.inf), models("leisurely", time.time() + 10**6)) == (3, 8)


@pytest.mark.parametrize(("noise", "share"), [(0.3, 0.65), (3, 0)])
def test_in_time_the_shares_stay_at_their_priors_unless_others_are_much_better(
    blended, noise, share
):
    random, task = np.random.default_rng(0), blended.training().task
    odds = 2 * random.normal(size=5000)
    rows = {"label": (odds + random.logistic(size=5000) > 0) * 1, "weight": np.ones(5000, "f4")}
    scores = {
        name: np.float32([0 * odds, odds + own * random.normal(size=5000)]).T
        for name, own in (("trees", noise), ("network", 0))
    }
    (block,) = task.head.blocks
    chosen = LabelBlend(task, block, rows).choose_steady_weights(
        scores, {"trees": 0.65, "network": 0.35}
    )
    assert chosen.shares["trees"] == pytest.approx(share)
    assert sum(chosen.weights.values()) == pytest.approx(1, abs=0.1)


def test_on_a_large_table_idle_boosters_drop_out_and_a_flat_curve_ends_the_race(
    blended, tmp_path, monkeypatch
):
    monkeypatch.setattr(cross_fitting, "_LEAST_SAMPLE", 50)
    rising, _ = fitted_trees(blended, tmp_path / "rising", folds=1)
    assert rising["share"] == 1
    assert len(list(tmp_path.glob(f"rising/learners/trees/*-{rising['table_rows']}.npz"))) < 3
    monkeypatch.setattr(cross_fitting, "_FLAT", 10)
    flat, notes = fitted_trees(blended, tmp_path / "flat", folds=1)
    assert flat["share"] == pytest.approx(0.25, abs=0.01)
    assert "rows, as more add little" in notes


def test_a_time_limit_that_has_passed_still_gives_a_model(blended):
    result = blended.run("train.minutes=0.001", "root=hurried", through="Evaluator")
    assert result.metrics["auc"] > 0.9
    assert 'no time for the learner "network"' in str(blended.notes)
    blended.run()


def test_a_longer_training_keeps_its_trees(blended):
    blended.run("train.steps=80", through="Trainer")
    assert "Resumed with 6 of 6 models of trees" in str(blended.notes)


def test_a_network_that_learned_nothing_is_dropped(blended):
    result = blended.run("train.learning_rate=1e-9", "task.trees.max_cells=4000", through="Trainer")
    assert "Blend: trees 100%; network added nothing" in summary(result, "Trainer")
    assert "learn from about 500 of" in str(blended.notes)


def test_a_refit_is_served_and_its_judged_model_is_the_next_baseline(blended):
    judged = blended.run().metrics
    result = blended.run("train.refit=true")
    assert (result.verdict, ran(result)[-2:], result.metrics) == (
        "pushed",
        ["Refitter", "Pusher"],
        judged,
    )
    assert "learned from all 1,500 rows" in summary(result, "Refitter")
    assert blended.registry.live().record.metrics_of == "the judged model"
    assert blended.run("train.refit=true").verdict == "unchanged"
    blended.run("train.refit=true", "train.seed=1", through="Evaluator")
    verdict = json.loads(blended.output("Evaluator", "blessing/verdict.json").read_text())
    assert verdict["slices"][0]["live"]["auc"] == pytest.approx(judged["auc"])


def test_class_weights_shift_decisions_and_calibrated_probabilities_stay_true(blended):
    weighted = ["task.learners=trees", "task.class_weights={yes: 8}"]
    metrics = blended.run(*weighted, through="Evaluator").metrics
    assert metrics["recall"] > metrics["precision"] + 0.05
    assert metrics["log_loss"] < 0.27


@pytest.mark.parametrize(
    ("objective", "learner", "metric"),
    [
        ("poisson", "trees", "poisson_deviance"),
        ("tweedie", "network", "tweedie_deviance"),
        ("log", "trees", "rmsle"),
    ],
)
def test_counts_are_never_negative_and_quantiles_cover(tmp_path, objective, learner, metric):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"heat": random.uniform(-3, 1.2, 4000).round(3)})
    table["sold"] = (
        random.gamma(4, np.exp(table["heat"]) / 4)
        if objective == "log"
        else random.poisson(np.exp(table["heat"]))
    )
    task = {
        **TINY_TASK,
        **TREES,
        "learners": [learner],
        "objective": objective,
        "quantiles": [0.2, 0.9],
    }
    project = Project(
        tmp_path,
        table,
        data={"path": "data.csv", "label": "sold"},
        task=task,
        train={**TINY_TRAIN, "steps": 300},
    )
    metrics = project.run().metrics
    assert (next(iter(metrics)), metrics["r2"] > 0.35) == (metric, True)
    assert metrics["coverage_0.9"] == pytest.approx(0.9, abs=0.07)
    project.write(pd.DataFrame({"heat": np.linspace(-50, 50, 200)}), "new.csv")
    found = pd.read_csv(project.predict(tmp_path / "new.csv", "out.csv", accept_data=True))
    assert (found[["prediction", "quantile_0.2"]] >= 0).all(axis=None)
    assert (found["quantile_0.2"] <= found["quantile_0.9"]).all()
    project.write(table.assign(sold=table["sold"] - 1))
    with pytest.raises(DataError, match="is negative, which task.objective does not allow"):
        project.run()


def test_text_is_read_past_a_preamble_and_without_spaces(tmp_path):
    random = np.random.default_rng(0)
    topics = {
        "refund": ["refunding", "返金"],
        "login": ["passwords", "暗証番号"],
        "parcel": ["delivery", "配達"],
    }
    filler = [f"w{n}x" for n in range(200)]
    rows = [
        (f"{' '.join(random.choice(filler, 5))} {word}です", topic)
        for _ in range(80)
        for topic, words in topics.items()
        for word in words
    ]
    data = {"path": "data.csv", "label": "topic"}
    project = Project(tmp_path, pd.DataFrame(rows, columns=["text", "topic"]), data=data, task={})
    assert project.run().metrics["accuracy"] > 0.98
    project.write(
        pd.DataFrame({"text": [f"{PREAMBLE} my password", "配達はまだですか"]}), "new.csv"
    )
    predict_files(
        project.registry.live(),
        str(tmp_path / "new.csv"),
        tmp_path / "out.csv",
        ReadOptions(),
        explain=True,
    )
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["prediction"].tolist() == ["login", "parcel"]
    assert [words.split(", ")[0] for words in found["words_text"]] == ["password", "配達"]


def test_a_search_starts_with_the_config_and_goes_on_where_it_was(tmp_path):
    space = {"task.trees.rounds": [40, 60], "task.trees.leaves": {"low": 3, "high": 9}}
    task = {**TREES, "trees": {"rounds": 1, "folds": 1, "boosters": ["lightgbm"], "leaves": 2}}
    project = Project(tmp_path, customers(), task=task, tune={"trials": 3, "space": space})
    page = project.run().report.read_text()
    trials = details(project, "Tuner")["trials"]
    assert (trials[0]["values"], details(project, "Tuner")["best"] > 0) == ({}, True)
    assert details(project)["trees"]["count"] > 1
    assert "<pre>task:\n  trees:\n    leaves:" in page
    project.run("tune.trials=4", through="Tuner")
    assert details(project, "Tuner")["trials"][:3] == trials
    project.run("tune.trials=50", "tune.minutes=0.0001", through="Tuner")
    assert len(details(project, "Tuner")["trials"]) == 1
    with pytest.raises(ConfigError, match="tune.space.task.min_count: Transform reads"):
        project.check("tune.space={task.min_count: [1, 5]}")
