"""Models with several labels and with tags, from their first push to their predictions."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.project.evaluating import evaluate
from pipeline.project.mistakes import errors
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.openapi import openapi
from pipeline.serving.server.protocol import parse_request
from pipeline.serving.server.servable import Observers, Piece, Servable
from pipeline.workspace.config.loader import load
from tests.serving import serving
from tests.support import TINY_TREES, Project, summary

pytestmark = pytest.mark.slow

TIME, LATE = "Zeit in km/h", "verspätet"
TAGS = ["card", "fee, late", "réfund"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 1500)).round(3)
    rows = pd.DataFrame({"a": a, "b": b, "c": c, TIME: (10 * a + 2 * b + noise).round(3)})
    rows[LATE] = 1 * (c + noise / 3 > 0)
    data = {"path": "data.csv", "label": [TIME, LATE], "ignore": ["c"]}
    project = Project(tmp_path_factory.mktemp("labels"), rows, data=data, task=TINY_TREES)
    assert project.run().verdict == "pushed"
    return project


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    random, words = np.random.default_rng(0), np.array(["plastic", "charge", "money back"])
    has_tag = random.random((600, 3)) < 0.4
    texts = [
        f"please help me with {' and '.join(words[own])} now w{n}" for n, own in enumerate(has_tag)
    ]
    rows = pd.DataFrame({"text": texts, "tags": ["|".join(np.array(TAGS)[own]) for own in has_tag]})
    data = {"path": "data.csv", "label": "tags"}
    project = Project(tmp_path_factory.mktemp("tags"), rows, data=data, task=TINY_TREES)
    assert project.run().verdict == "pushed"
    return project


def test_a_run_is_rejected_for_one_label_although_the_mean_improves(table):
    result = table.run("data.ignore=[b]")
    verdict = table.verdict()
    assert verdict.slices[0].finding == "better" and table.registry.live().number == 1
    (reason,) = verdict.reasons
    assert reason.startswith(f'for the label "{TIME}", rmse_{TIME}')
    assert f"auc_{LATE} 0.9" in summary(result, "Evaluator")
    page = table.root.report(result.run).read_text()
    assert "Each label" in page and f"Residuals: {TIME}" in page


def test_each_label_is_predicted_in_its_own_type(table):
    table.write(pd.DataFrame({"a": [1, -1], "b": 0, f"prediction_{LATE}": "old"}), "new.csv")
    found = pd.read_parquet(table.predict(table.folder / "new.csv", "_out.parquet", explain=True))
    assert found[f"prediction_{TIME}"].tolist() == pytest.approx([10, -10], abs=2)
    assert found[f"prediction_{LATE}"].dtype == np.int64 and "prediction" not in found
    assert found[f"probability_{LATE}"].between(0.2, 0.8).all()
    assert set(found[f"prediction_{LATE}_input"]) == {"old"}
    assert set(found[f"reason_1_{TIME}"]) == {"a"}

    servable = Servable(table.registry.live(), Observers(Metrics()))
    request, form = parse_request(b'[{"a": 1, "b": 0}]', {}, servable.route, servable.classes)
    pieces = map(form.encoded, servable.answer([Piece(request, 0, 1)]))
    (served,) = json.loads("".join(form.body(list(pieces))))["predictions"]
    assert served[f"prediction_{TIME}"] == found[f"prediction_{TIME}"][0]
    assert '"enum": ["0", "1"]' in json.dumps(openapi("model", servable, False))
    servable.close()


def test_errors_and_evaluate_cover_each_label(table):
    run = table.registry.live().record.run
    errors(load(table.path), str(table.folder / "_errors.csv"), run, ["test"])
    worst = pd.read_csv(table.folder / "_errors.csv")
    assert {f"label_{TIME}", f"prediction_{LATE}"} <= set(worst)
    assert worst["loss"].is_monotonic_decreasing
    # Without "c", the second label is not learned, so only the first one ranks the rows.
    missed = (worst[f"label_{TIME}"] - worst[f"prediction_{TIME}"]).abs()
    assert missed.corr(worst["loss"], method="spearman") > 0.999
    (found,) = evaluate(load(table.path), version="1")
    pushed = table.registry.live().record.metrics
    assert found.scores["test"][f"rmse_{TIME}"] == pytest.approx(pushed[f"rmse_{TIME}"])


def test_tags_are_lists_or_are_joined_as_in_the_data(tagged):
    texts = ["please help me with charge and money back now", "please help me with now"]
    tagged.write(pd.DataFrame({"text": texts}), "new.csv")
    source, expected = tagged.folder / "new.csv", [TAGS[1:], []]
    found = pd.read_json(tagged.predict(source, "_out.jsonl", explain=True), lines=True)
    assert found["prediction"].tolist() == expected
    assert found["probability_réfund"][0] > 0.5 > found["probability_card"][0]
    assert found["explained_tag"][0] in TAGS[1:]
    written = pd.read_csv(tagged.predict(tagged.folder / "data.csv", "_out.csv")).fillna("")
    assert written["prediction"].equals(written["tags"])
    with serving(tagged) as client:
        assert [row["prediction"] for row in client.predictions(texts)] == expected
        answer = client.ask(body={"inputs": {"text": texts}, "classes": True})[1]
        assert (answer["outputs"]["prediction"], answer["classes"]) == (expected, TAGS)
    assert "Threshold" in tagged.root.report(tagged.last.run).read_text()
