import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from headrace_common.errors import ConfigError
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.data import Split
from pipeline.workspace.config.json_schema import json_schema
from pipeline.workspace.config.loader import load
from tests.support import REPOSITORY

MINIMAL = "name: m\ndata:\n  path: d.csv\n  label: y\n"
SHIPPED = sorted((REPOSITORY / "examples").rglob("*.yaml"))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *overrides):
        path = tmp_path / "m.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path.relative_to(tmp_path), overrides).require_valid()

    return read


def test_paths_start_at_the_config_file(tmp_path):
    (tmp_path / "m.yaml").write_text(MINIMAL)
    config = load(tmp_path / "m.yaml").config
    assert config.data.path == str(tmp_path / "d.csv")
    assert config.serving_folder == tmp_path / "runs" / "m" / "serving"


def test_every_problem_is_reported_with_its_line_and_a_suggestion(read):
    with pytest.raises(ConfigError) as raised:
        read(
            MINIMAL
            + "train:\n  stepz: 5\n  batch_size: many\n  device: gpuu\ntask:\n  dropuot: 0\n"
        )
    assert str(raised.value).splitlines() == [
        'm.yaml:6: train.stepz: is not a setting. Did you mean "steps"?',
        'm.yaml:7: train.batch_size: expected a whole number, got "many".',
        'm.yaml:8: train.device: cannot be "gpuu". Did you mean "gpu"?',
        'm.yaml:10: task.dropuot: is not a setting. Did you mean "dropout"?',
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  path: d.csv\n", "m.yaml:1: name: is required"),
        (MINIMAL + "  label: z\n", "m.yaml:5: data.label: is given twice; the first is on line 4"),
        (MINIMAL + "  split: {train: 0.9}\n", "m.yaml:5: data.split: .* add up to 1.2"),
        (MINIMAL + "task: {type: tabula}\n", 'm.yaml:5: task.type: .* Did you mean "tabular"'),
        (MINIMAL + "root: ${NOT_SET_ANYWHERE}\n", r"m.yaml:5: root: \$\{NOT_SET_ANYWHERE\} is not"),
        (MINIMAL + "\ttrain: 1\n", "m.yaml:5: not valid YAML"),
        (MINIMAL + "train: {learning_rate: .nan}\n", "train.learning_rate: expected a"),
        ("- a\n", "expected settings"),
        ("a: " + "[" * 5000, "nested more than 32"),
        ("a: &a [*a]\n", "nested more than 32"),
        ("#" * 2**21, "too large"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)),
            "100,000 values",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_config_is_refused_by_its_cause(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


@pytest.mark.parametrize("long", ["key", "value"])
def test_aliases_cannot_multiply_a_long_text(read, long):
    key, value = ("k" * 200_000, "v") if long == "key" else ("k", "v" * 400_000)
    text = f"a: &a {value}\nb: &b [{'*a, ' * 300}]\n? {key}\n: [{'*b, ' * 300}]\n"
    with pytest.raises(ConfigError, match="MB of keys and values, with aliases expanded"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_from_windows_reads_the_same(read, encoding):
    text = MINIMAL.replace("y\n", "größe\n")
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


def test_a_config_pasted_from_a_web_page_reads_the_same(read):
    text = MINIMAL + "  ignore:\n    - a\n"
    assert read(text.replace(" ", "\xa0")) == read(text)
    assert read(MINIMAL.replace("y\n", "net\xa0price\n")).data.label == "net\xa0price"


def test_values_keep_their_spelling_until_a_setting_converts_them(read):
    config = read(
        "name: m\ndata: {path: d.csv, label: no, ignore: [007, true, null],"
        " types: {1.0: text}}\ntrain: {learning_rate: 1e-3}"
    )
    assert (config.data.label, config.data.ignore) == ("no", ("007", "true", "null"))
    assert config.data.types == {"1.0": "text"}
    assert config.train.learning_rate == 0.001


def test_the_values_of_a_custom_config_have_the_types_of_yaml(tmp_path):
    given = "{units: [8, null], rate: 1e-3, quiet: True, code: '7', zip: 007, base: null}"
    task = f"{{type: tfx, module_file: m.py, custom_config: {given}}}"
    (path := tmp_path / "c.yaml").write_text(f"name: a\ndata: {{path: d, label: y}}\ntask: {task}")
    expected = {"units": [8, None], "rate": 0.001, "quiet": True, "code": "7", "zip": "007"}
    found = load(path, ["task.custom_config.epochs=3"]).config.task.custom_config
    assert repr(found) == repr(expected | {"base": None, "epochs": 3})


def test_variables_and_overrides(read, monkeypatch):
    monkeypatch.setenv("STEPS", "70")
    text = MINIMAL + "train:\n  steps: ${STEPS}\n  seed: ${NO_SEED:-4}\n  patience: 3\n"
    config = read(
        text, "gate.floors.auc=0.9", "data.ignore=[a, b]", "data.label=a: b", "train.patience="
    )
    assert (config.train.steps, config.train.seed, config.train.patience) == (70, 4, None)
    assert (config.gate.floors, config.data.ignore, config.data.label) == (
        {"auc": 0.9},
        ("a", "b"),
        "a: b",
    )
    with pytest.raises(
        ConfigError, match=r"^--set: train\.steps: expected a number greater than 0"
    ):
        read(text, "train.steps=0")


def test_a_suggested_command_acts_on_the_same_pipeline_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.yaml").write_text(MINIMAL)
    secrets = ["monitor.webhook=https://chat.example/key", "metadata=mysql://me:key@db/runs"]
    overrides = ["root=my runs", "train.seed=2", "push.trial=shadow", *secrets]
    assert load(Path("m.yaml"), overrides).command("serve") == (
        "headrace serve m.yaml --set 'root=my runs' --set push.trial=shadow"
    )


def test_a_config_survives_the_trip_through_tfx(read):
    config = read(
        MINIMAL + "task: {members: 3}\nvalidation: {schema: s.pbtxt}\n"
        "train: {optimizer: {name: SGD, momentum: 0.9}}"
    )
    decoded = Config.from_json(config.to_json())
    assert decoded == config
    assert decoded.train.model_fields_set == {"optimizer"}
    assert decoded.train.optimizer.arguments == {"momentum": 0.9}


def test_the_committed_json_schema_is_current():
    committed = json.loads((REPOSITORY / "schema" / "config.schema.json").read_text())
    assert committed == json.loads(json.dumps(json_schema())), "Run `make schema`."


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_configs_load_and_fit_the_json_schema(path):
    load(path).require_valid()
    values = YAML(typ="safe").load(path)
    jsonschema.validate(values, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**values, "trian": {}}, json_schema())


def test_train_takes_what_the_other_shares_leave():
    assert (Split(test=0.3).train, Split(eval=0.05).train, Split().train) == (0.6, 0.75, 0.7)
