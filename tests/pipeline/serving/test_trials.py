"""A candidate on trial, in `predict` and in the server."""

import re
import shutil
from datetime import UTC, datetime

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from headrace_common.progress import watched_by
from pipeline.cli.predict import as_text
from pipeline.project.predicting import predict
from pipeline.registry.staging import Staging, Terms
from pipeline.serving.batch import scoring
from pipeline.serving.trial import Trial
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.prediction_log import ID, logged_files, logged_rows
from pipeline.workspace.records.trial_log import trial_folder
from tests.estimators import LINEAR, write_code
from tests.serving import serving, wait_until
from tests.support import Notes, Project, customers

pytestmark = pytest.mark.slow

FAILS, IS_SLOW, HANGS = 31, 32, 33
MOODY = f"""
import time
class Moody(LogisticRegression):
    def predict_proba(self, X):
        visits = set(np.asarray(X)[:, -2])
        time.sleep(0.3 * ({IS_SLOW} in visits) + 1000 * ({HANGS} in visits))
        assert {FAILS} not in visits, "a secret"
        return super().predict_proba(X)
def make(): return make_pipeline(encoded(), Moody(C=0.1))
"""


def rows_of(count, seed=1):
    """`spends` is a column that only the candidate takes, and looks like a misspelling."""
    table = customers(count, seed)
    spends = np.random.default_rng(seed + 9).normal(size=count).round(3)
    return table.assign(spends=spends, key=[f"k{seed}-{n}" for n in range(count)])


class Tried(Project):
    """A live model, and another project's model that is staged beside it."""

    def stage(self, share):
        self.staging, self.run_id = Staging(self.registry), self.other.last.run
        for folder in (self.staging.folder, self.root.predictions):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.other.registry.live().folder, self.staging.folder / self.run_id)
        facts = {"fingerprint": "", "staged": datetime.now(UTC), "needs_approval": False}
        terms = Terms(run=self.run_id, against=1, share=share, **facts)
        terms.write(self.staging.folder / f"{self.run_id}.json")
        return Trial.current(load(self.path).config, self.registry)

    def predicted(self, table, *overrides, **options):
        self.write(table, "new.csv")
        self.notes, output = Notes(), self.folder / "out.parquet"
        with watched_by(self.notes):
            source = str(self.folder / "new.csv")
            loaded = load(self.path, overrides)
            self.made = predict(loaded, source, str(output), with_version=True, **options)
        return pd.read_parquet(output)

    def logged(self, of_trial):
        folder = trial_folder(self.root, self.run_id) if of_trial else self.root.predictions
        batches = list(logged_rows(logged_files(folder).get(1, []), pytest.fail))
        tables = [pa.table(rows).to_pandas() for rows in batches]
        return pd.concat(tables).set_index(ID) if tables else pd.DataFrame()

    @property
    def ending(self):
        return self.staging.all()[0].ending


def trained(kind, folder, code, table, **settings):
    write_code(folder, code)
    project = kind(
        folder, table, task={"type": "estimator", "estimator": "mine.py:make"}, train={}, **settings
    )
    assert project.run().verdict == "pushed"
    return project


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    table, monitor = rows_of(600, 0).drop(columns="key"), {"id": "key", "exclude": ["plan"]}
    folder = tmp_path_factory.mktemp("live")
    project = trained(
        Tried, folder, LINEAR, table.drop(columns="spends"), monitor=monitor, push={"trial": 0.5}
    )
    project.other = trained(Project, tmp_path_factory.mktemp("candidate"), MOODY, table)
    return project


def alone(project, table):
    """The probability of yes that the project's live model gives each row when it is asked."""
    project.write(table, "alone.csv")
    found = pd.read_csv(project.predict(project.folder / "alone.csv", "alone_out.csv"))
    return found["probability_yes"].to_numpy()


def yes(column):
    return np.stack(column)[:, 1]


def test_predict_answers_from_the_live_model_and_logs_both(tried):
    tried.stage(0)
    found = tried.predicted(table := rows_of(200))
    ours, theirs = alone(tried, table), alone(tried.other, table)
    assert abs(ours - theirs).max() > 0.05
    assert found["probability_yes"].to_numpy() == pytest.approx(ours)
    assert set(found["model_version"]) == {1}
    log = tried.logged(True).loc[table["key"]]
    assert yes(log["probabilities"]) == pytest.approx(ours)
    assert yes(log["candidate.probabilities"]) == pytest.approx(theirs)
    assert not log["answered_by_candidate"].any()
    assert [name for name in log if name.startswith("input.")] == ["input.spend", "input.visits"]
    assert len(tried.logged(False)) == 200
    assert "scored 200 rows in the shadow" in str(tried.notes)

    tried.predicted(table, version="1")
    assert len(tried.logged(True)) == 200


def test_predict_gives_a_share_of_the_ids_to_a_canary(tried):
    trial, table = tried.stage(0.3), rows_of(400)
    found, chosen = tried.predicted(table), trial.chooses(table["key"])
    assert 80 < chosen.sum() < 160
    assert list(found["model_version"]) == list(np.where(chosen, tried.run_id, "1"))
    expected = np.where(chosen, alone(tried.other, table), alone(tried, table))
    assert found["probability_yes"].to_numpy() == pytest.approx(expected)
    assert list(tried.logged(True).loc[table["key"], "answered_by_candidate"]) == list(chosen)
    assert set(tried.logged(False).index) == set(table["key"][~chosen])
    assert f"{trial.run} answered {chosen.sum()} rows, and version 1" in as_text(tried.made)

    months = pd.concat([table.assign(month=month) for month in ("2026-01-01", "2026-02-01", "")])
    found = tried.predicted(months, "monitor.id=[key, month]", "monitor.time=month")
    assert list(found["model_version"] == trial.run) == [*chosen, *chosen, *[False] * 400]

    assert set(tried.predicted(table, "push.trial=null")["model_version"]) == {1}
    assert "stays in the shadow, because push.trial" in str(tried.notes)
    assert "400 predictions of version 1" in as_text(tried.made)


@pytest.mark.parametrize(
    ("lacking", "options", "note"),
    [
        (["spends"], {}, "cannot read this input"),
        (["key"], {}, "answers only rows that have a monitor.id"),
        ([], {"explain": True}, "stays in the shadow"),
    ],
)
def test_the_live_model_answers_what_a_canary_cannot(tried, lacking, options, note):
    tried.stage(0.9)
    found = tried.predicted(rows_of(20).drop(columns=lacking), **options)
    assert set(found["model_version"].astype(str)) == {"1"}
    assert note in str(tried.notes)
    assert tried.ending is None


@pytest.mark.parametrize(("share", "visits"), [(0, FAILS), (0.5, FAILS), (0.5, HANGS)])
def test_a_broken_candidate_fails_no_predict(tried, share, visits, monkeypatch):
    monkeypatch.setattr(scoring, "SPARE_SECONDS", 0.5 if visits == HANGS else 60)
    tried.stage(share)
    table = rows_of(20).assign(visits=visits)
    assert tried.predicted(table)["probability_yes"].to_numpy() == pytest.approx(
        alone(tried, table)
    )
    assert (len(tried.logged(False)), len(tried.logged(True))) == (20, 0)
    assert ("is withdrawn" if share else "was left out") in str(tried.notes)
    assert bool(tried.ending) == bool(share)
    assert "secret" not in str(tried.ending)


def metric(client, name):
    found = re.search(rf"^headrace_{re.escape(name)} (\S+)", client.ask("/metrics")[1], re.M)
    return float(found[1]) if found else 0


def records(table):
    return table.drop(columns="churn").to_dict("records")


def by_grpc(client, table):
    request = predict_pb2.PredictRequest(model_spec={"name": "model"})
    request.output_filter.extend(["probabilities", "model_version"])
    for name in table:
        request.inputs[name].CopyFrom(tf.make_tensor_proto(table[name].tolist()))
    with grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        answer, call = stub.Predict.with_call(request, timeout=60)
    return {n: tf.make_ndarray(t) for n, t in answer.outputs.items()}, dict(
        call.trailing_metadata()
    )


def test_the_server_runs_a_shadow_and_then_a_canary_until_it_is_slow(tried):
    path = "/v1/models/model:predict?with_version=true"
    table = rows_of(60)
    ours, theirs = alone(tried, table), alone(tried.other, table)
    tried.stage(0)
    with serving(tried, "--grpc-port", 0) as client:
        # These come while the candidate loads. It fails on one of them alone.
        found = [client.predictions([row], path)[0] for row in records(table)]
        client.predictions(records(rows_of(1, 2).assign(visits=FAILS)))
        client.predictions(records(rows_of(5, 3)), "/v1/models/model/versions/1:predict")
        client.predictions(records(rows_of(1, 4)))
        assert yes([row["probabilities"] for row in found]) == pytest.approx(ours)
        assert {row["model_version"] for row in found} == {"1"}
        wait_until(lambda: len(tried.logged(True)) == 61 and len(tried.logged(False)) == 67)
        log = tried.logged(True).loc[table["key"]]
        assert yes(log["probabilities"]) == pytest.approx(ours)
        assert yes(log["candidate.probabilities"]) == pytest.approx(theirs)
        assert "input.plan" not in log
        assert metric(client, 'trial_rows_total{outcome="failed"}') == 1
        # The live model has its own quarrel with this row, but "spends" is no misspelling.
        odd = {"instances": [{"spends": 1, "plan": "pro", "visits": 2}]}
        assert "Did you mean" not in str(client.ask(body=odd))

        tried.staging.end(tried.run_id, "replaced", "a test")
        wait_until(lambda: "Did you mean" in str(client.ask(body=odd)))
        trial = tried.stage(0.5)
        wait_until(lambda: metric(client, "candidate_loaded"))
        chosen = trial.chooses(table["key"])
        expected, versions = np.where(chosen, theirs, ours), np.where(chosen, trial.run, "1")
        found = client.predictions(records(table), path)
        assert yes([row["probabilities"] for row in found]) == pytest.approx(expected)
        assert [row["model_version"] for row in found] == list(versions)
        assert client.headers["x-candidate-rows"] == str(chosen.sum())
        wait_until(lambda: len(tried.logged(True)) and len(tried.logged(False)))
        assert list(tried.logged(True).loc[table["key"], "answered_by_candidate"]) == list(chosen)
        assert set(tried.logged(False).index) == set(table["key"][~chosen])
        outputs, trailing = by_grpc(client, table)
        assert outputs["probabilities"][:, 1] == pytest.approx(expected, abs=1e-5)
        assert list(outputs["model_version"].astype(str)) == list(versions)
        assert trailing["x-candidate-run"] == trial.run

        row = records(table[chosen])[0]
        assert client.ask(body={"instances": [row | {"spend": "much"}]})[0] == 400
        assert client.predictions([row | {"spends": "much"}], path)[0]["model_version"] == "1"
        assert client.predictions([row], path)[0]["model_version"] == trial.run
        slow = [client.predictions([row | {"visits": IS_SLOW}], path)[0] for _ in range(10)]
        assert slow[-1]["model_version"] == "1"
        wait_until(lambda: tried.ending)
        assert (tried.ending.outcome, "latency" in tried.ending.reason) == ("withdrawn", True)
