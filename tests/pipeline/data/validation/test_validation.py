"""New data against a live model that was trained on `customers(1500)`."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow_data_validation as tfdv

from headrace_common.errors import DataError
from pipeline.data.validation.drift import drifts
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.verdict import Verdict
from tests import support
from tests.support import Project
from trainer_module.data.dataset import Column

pytestmark = pytest.mark.slow


def customers(rows, seed=0):
    # Under a yes/no label, a third class would be refused as a bad row before it is validated.
    return support.customers(rows, seed).replace({"yes": "left", "no": "stayed"})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("validation"), customers(1500))
    assert project.run().verdict == "pushed"
    return project


def validate(project, table, *overrides, **options):
    project.write(table, "new.csv")
    project.run("data.path=new.csv", *overrides, through="ExampleValidator", **options)
    return str(project.notes)


def changed(column, value, rows):
    table = customers(1500, seed=1).astype({column: object})
    table.loc[: rows - 1, column] = value
    return table


def test_every_fault_is_named_and_transform_is_not_reached(project):
    table = changed("visits", None, 700).drop(columns="plan")
    table.loc[:20, "churn"] = "maybe"
    project.write(table, "new.csv")
    with pytest.raises(DataError) as refusal:
        project.run("data.path=new.csv")
    for fault in ('"plan" is gone', '"visits" is missing in 4', 'version 1 lacks: "maybe"'):
        assert fault in str(refusal.value)
    assert len(list((project.root.artifacts / "Transform").iterdir())) == 1

    assert 'Accepted with --accept-data: The column "plan"' in validate(
        project, table, accept_data=True
    )
    assert (
        len(
            json.loads(project.output("ExampleValidator", "stage.json").read_text())["details"][
                "accepted"
            ]
        )
        == 3
    )


def test_a_changed_type_is_refused_unless_the_config_says_so(project):
    table = (
        customers(1500).assign(visits=lambda t: "v" + t["visits"].astype(str)).drop(columns="plan")
    )
    with pytest.raises(DataError, match=r'line 2, column "visits": "v\d+" is not a number'):
        validate(project, table)
    assert validate(project, table, "data.types.visits=category", "data.ignore=[plan]") == ""


def test_a_few_new_categories_and_drift_warn_and_drift_can_block(project):
    table = changed("plan", "trial", 30).assign(spend=lambda t: t["spend"] + 1)
    notes = validate(project, table)
    assert 'new categories: "trial"' in notes
    assert notes.count("drift") == notes.count('"spend" shows drift') == 1
    with pytest.raises(DataError, match='"spend" shows drift'):
        validate(project, table, "validation.drift=block")


def test_one_bad_day_does_not_hide_in_its_window(project):
    for day in range(8):
        project.write(
            customers(150, seed=day).assign(**({"visits": None} if day == 7 else {})),
            f"span-{day}/a.csv",
        )
    with pytest.raises(DataError, match='"visits" is missing in 100% of the newest span'):
        project.run("data.path=span-{SPAN}/a.csv")


def test_an_edited_schema_is_what_data_is_held_against(project):
    assert project.command("schema", "-o", "schema.pbtxt").returncode == 0
    path = str(project.folder / "schema.pbtxt")
    schema = tfdv.load_schema_text(path)
    tfdv.get_feature(schema, "visits").float_domain.max = 20
    tfdv.write_schema_text(schema, path)
    with pytest.raises(DataError, match='"visits" breaks the curated schema.*29'):
        project.run("validation.schema=schema.pbtxt")


def test_the_live_model_is_never_scored_on_its_training_rows(project):
    project.run(through="ExampleGen")
    trained_on = set(project.examples("train")[["spend", "plan", "visits"]].itertuples(index=False))
    project.run("data.split.by=spend", "data.ignore=[plan]", through="Evaluator")
    test = project.examples("test")
    unseen = [
        row not in trained_on for row in test[["spend", "plan", "visits"]].itertuples(index=False)
    ]
    verdict = Verdict.read(project.output("Evaluator", "blessing/verdict.json"))
    assert verdict.slices[0].compared_rows == sum(unseen) < len(test) / 2
    assert verdict.slices[0].live["auc"] > 0.9


def is_drift(kind, earlier, now):
    options = tfdv.StatsOptions(num_quantiles_histogram_buckets=20)
    pair = [
        Statistics(tfdv.generate_statistics_from_dataframe(pd.DataFrame({"x": x}), options))
        for x in (earlier, now)
    ]
    (drift,) = drifts([Column(name="x", type=kind)], *pair)
    return drift.exceeds(0.1)


def test_drift_fires_for_a_real_shift_and_not_for_a_small_sample():
    random, letters = np.random.default_rng(0), list("abcdefghijklmnop")
    assert is_drift("number", random.normal(size=1000), random.normal(1, size=1000))
    assert is_drift("category", random.choice(letters, 1000), random.choice(letters[:8], 1000))
    for _ in range(20):
        assert not is_drift("number", random.normal(size=1000), random.normal(size=10))
        assert not is_drift("category", random.choice(letters, 1000), random.choice(letters, 10))
