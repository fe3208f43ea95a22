"""`predict` and the server restore what has one reading, and refuse what is plainly broken."""

import json

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import ConfigError, DataError, SettingError
from pipeline.data.validation.broken_input import misspellings
from pipeline.project.predicting import require_settings_of
from pipeline.serving.server.options import ServerOptions
from pipeline.serving.server.starting import Sockets
from pipeline.workspace.config.loader import load
from tests.serving import serving
from tests.support import Project, customers

pytestmark = pytest.mark.slow


def orders(rows, seed):
    table, random = customers(rows, seed), np.random.default_rng(seed)
    branch = np.where(table.spend + random.normal(size=rows) > 0, "00417", "09020")
    return table.assign(branch=branch, weight=random.normal(70, 8, rows).round(1))


NEW = orders(200, 1).drop(columns="churn")
RESTORED = {
    "lost zeros": NEW.assign(branch=NEW.branch.astype(int)),
    "another case": NEW.assign(plan=NEW.plan.str.upper()),
    "an extra field": NEW.assign(comment="thanks"),
}
REFUSED = {
    "an empty column": (NEW.assign(weight=None), '"weight" is missing in 100% of the rows'),
    "a few rows of it": (NEW[:8].assign(weight=None), '"weight" is missing in 100% of the rows'),
    "grams": (NEW.assign(weight=NEW.weight * 1000), '"weight" is far outside anything seen'),
    "one row in grams": (NEW[:1].assign(weight=70_000), '"weight" is far outside anything seen'),
    "tonnes": (NEW.assign(weight=NEW.weight / 1000), '"weight" is far outside anything seen'),
    "an empty row": (NEW.reindex([0, 1, -1]).assign(id=7), "no value that the model takes"),
}
ALLOWED = {
    "an unseen category": NEW.assign(plan="family"),
    "one missing value": NEW[:1].assign(weight=None),
    "one outlier": NEW.assign(weight=[400, *NEW.weight[1:]]),
}


def records(table):
    return json.loads(table.to_json(orient="records"))


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("damaged"), orders(600, 0))
    assert project.run().verdict == "pushed"
    return project


@pytest.fixture(scope="module")
def client(pushed):
    with serving(pushed) as client:
        yield client


def predicted(project, table, **options):
    project.write(table, "input.csv")
    output = project.predict(project.folder / "input.csv", "output.csv", **options)
    return pd.read_csv(output).probability_yes.tolist()


def served(client, table):
    return [row["probabilities"][1] for row in client.predictions(records(table))]


@pytest.mark.parametrize("name", RESTORED)
def test_what_has_one_reading_gets_the_clean_answer(pushed, client, name):
    clean = pytest.approx(predicted(pushed, NEW), abs=1e-5)
    assert predicted(pushed, RESTORED[name]) == clean
    assert served(client, RESTORED[name]) == clean


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_plainly_broken_gets_no_answer(pushed, client, name):
    table, words = REFUSED[name]
    (pushed.folder / "output.csv").unlink(missing_ok=True)
    with pytest.raises(DataError, match=words):
        predicted(pushed, table)
    assert not (pushed.folder / "output.csv").exists()
    assert len(predicted(pushed, table, accept_data=True)) == len(table)
    status, answer = client.ask(body={"instances": records(table)})
    assert (status, words in answer["error"]) == (400, True)


@pytest.mark.parametrize("name", ALLOWED)
def test_what_is_merely_unusual_gets_an_answer(pushed, client, name):
    assert served(client, ALLOWED[name]) == pytest.approx(
        predicted(pushed, ALLOWED[name]), abs=1e-5
    )


def test_a_misspelled_field_is_named(pushed, client):
    rows = [*records(NEW[:3]), *records(NEW[3:4].rename(columns={"weight": "wieght"}))]
    status, answer = client.ask(body={"instances": rows})
    assert (status, 'no field "wieght". Did you mean "weight"' in answer["error"]) == (400, True)
    (path := pushed.folder / "input.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(DataError, match='"wieght", which looks like a misspelling of "weight"'):
        pushed.predict(path, "output.csv")
    assert client.ask(body={"instances": [rows[0] | {"weights": 1}]})[0] == 200
    assert client.ask(body={"instances": [{}]})[0] == 400


def test_numbered_names_are_no_misspellings_of_each_other():
    found = misspellings(["sensor_3", "Sensor 1", "note"], ["sensor_1", "sensor_2"])
    assert found == {"Sensor 1": "sensor_1"}


def test_swapped_letters_are_a_misspelling_of_a_short_name_too():
    assert misspellings(["aeg", "ago"], ["age"]) == {"aeg": "age"}


def test_a_task_setting_that_would_do_nothing_is_refused(pushed):
    live = pushed.registry.live()
    require_settings_of(live, load(pushed.path, ["task.bins=4"]))
    with pytest.raises(SettingError, match="the model was made with auto"):
        require_settings_of(live, load(pushed.path, ["task.threshold=0.9"]))


def test_a_server_beyond_loopback_needs_a_token_or_the_flag(monkeypatch):
    monkeypatch.delenv("HEADRACE_TOKEN", raising=False)
    with pytest.raises(ConfigError, match=r"Set \$HEADRACE_TOKEN, or give --open"):
        Sockets.bound(ServerOptions(host="0.0.0.0", port=0))  # It is refused before it listens.
