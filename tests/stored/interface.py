"""Describes the interface of whichever Headrace is imported, as data that can be compared."""

import importlib
import inspect
import json
import pkgutil
import re

from tests.serving import serving
from tests.stored.commands import command, json_of, run_module
from tests.support import REPOSITORY

BUILT_IN_TASKS = (
    "tabular",
    "image_classification",
    "embedding",
    "detection",
    "segmentation",
    "video_prediction",
)
# What the released manual or an example shows: each class or function, with the members shown.
_PROMISED = {
    "task:Task": "settings_type needs_row_index preprocess build_model prepare loss train_step "
    "hooks before_scoring outputs metrics monitored_metric images calibrate row_names "
    "constant_outputs comparable",
    "task:Hook": "name every_steps run state",
    "tasks.supervised:SupervisedTask": "",
    "tasks.tabular.task:TabularTask": "",
    "tasks.tabular.settings:TabularSettings": "train_defaults",
    "tasks.image_classification.task:ImageClassificationTask": "",
    "tasks.embedding.task:EmbeddingTask": "",
    "tasks.detection.task:DetectionTask": "",
    "tasks.segmentation.task:SegmentationTask": "",
    "tasks.video_prediction.task:VideoPredictionTask": "",
    "metrics.base:Metric": "charts",
    "metrics.base:Mean": "__init__",
    "vision.augmentation:": "",
    "vision.backbones:": "",
    "vision.decoding:": "",
    "vision.recurrent:": "",
}
# The keys below these are names of files, packages and settings, which may come and go.
_KEYED_BY_DATA = ("code", "config", "before", "after")


def command_line():
    """For each command, what each of its spellings takes, and what must be given."""
    import click

    from pipeline.cli.main import main

    context, described = click.Context(main), {}
    for name in ("", *main.list_commands(context)):
        accepts, requires, position = [], [], 0
        for parameter in (main.get_command(context, name) if name else main).params:
            spellings = parameter.opts
            if isinstance(parameter, click.Argument):
                spellings, position = [f"argument {position}"], position + 1
            values = 0 if getattr(parameter, "is_flag", False) else parameter.nargs
            for spelling in spellings:
                accepts.append(f"{spelling} takes {values}")
                accepts += [f"{spelling} repeats"] * parameter.multiple
                accepts += [f"{spelling}={c}" for c in getattr(parameter.type, "choices", ())]
            requires += spellings[-1:] * parameter.required
        described[name] = {"accepts": accepts, "requires": requires}
    return described


def config_keys():
    """Each key with the types and the words that it takes. A task's keys carry its name."""
    schema = json.loads((REPOSITORY / "schema/config.schema.json").read_text())

    def below(key, node):
        if "$ref" in node:
            yield from below(key, schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "type" in node:
            kinds = node["type"] if isinstance(node["type"], list) else [node["type"]]
            yield from (f"{key}: {kind}" for kind in kinds)
        yield from (f"{key}={word}" for word in node.get("enum", ()))
        yield from [f"{key}={node['const']}"] if "const" in node else ()
        for alternative in (*node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from below(key, alternative)
        properties = node.get("properties", {})
        if task := properties.get("type", {}).get("const"):
            key = f"{key}({task})"
        for name, inner in properties.items():
            yield from below(f"{key}.{name}".lstrip("."), inner)
        for inner in (node.get("items"), node.get("additionalProperties")):
            yield from below(f"{key}.*", inner) if isinstance(inner, dict) else ()

    return sorted(set(below("", schema)))


def json_keys(project):
    """Of every command that prints JSON. The project has a table and a version, and gets more."""
    first, longer = json_of(project, "runs")[0]["run"], ("--set", "train.steps=24")
    inspected = run_module("pipeline.cli.main", "inspect", "data.csv", "--json", cwd=project.folder)
    printed = {
        "inspect": json.loads(inspected),
        "evaluate": json_of(project, "evaluate"),
        "evaluate --version": json_of(project, "evaluate", "--version", "1"),
        "train --overfit": json_of(project, "train", "--overfit", "1"),
        "train": json_of(project, "train", *longer),
        "run": (latest := json_of(project, "run", *longer)),
        "runs": json_of(project, "runs"),
        "runs --diff": json_of(project, "runs", "--diff", first, latest["run"]),
        "versions": json_of(project, "versions"),
        "lineage": json_of(project, "lineage"),
        "lineage --file": json_of(project, "lineage", "--file", "data.csv"),
        "gc": json_of(project, "gc", "--dry-run"),
    }
    assert "No problems" in command(project, "check")
    return {name: sorted(set(_keys(value))) for name, value in printed.items()}


def routes(project, row):
    """The status and the keys of each route's answer, and the model's prediction for the row."""
    requests = {"/health": None, "/healthz": None, "/v1/models/absent": None}
    for base in ("/v1/models/model", "/v1/models/model/versions/1"):
        requests |= {base: None, f"{base}/metadata": None}
    requests["/v1/models/model:predict"] = {"instances": [row]}
    requests["/v1/models/model/versions/1:predict"] = {"inputs": {k: [v] for k, v in row.items()}}
    with serving(project) as client:
        answers = {path: client.ask(path, body) for path, body in requests.items()}
        described = {
            path: [f"status {status}", *sorted(set(_keys(answer)))]
            for path, (status, answer) in answers.items()
        }
        for path in ("/metrics", "/monitoring/prometheus/metrics"):
            described[path] = re.findall(r"(?m)^# TYPE (.*)", client.ask(path)[1])
        return described, client.predictions([row])[0]


def python_names():
    """The names that users' code and compiled pipelines rely on, with functions' parameters."""
    paths = ["pipeline.cli.main:main", "pipeline.vertex.training:"]
    for name, members in _PROMISED.items():
        path = f"trainer_module.{name}"
        if name.endswith(":"):  # The manual offers the whole module.
            own = vars(importlib.import_module(path[:-1])).items()
            defined = (n for n, v in own if getattr(v, "__module__", None) == path[:-1])
            paths += [path + n for n in defined if not n.startswith("_")]
        else:
            paths += [path, *(f"{path}.{member}" for member in members.split())]
    return {path: parameters(path) for path in paths}


def parameters(path):
    """Of a function, as `name`, or as `name=` if it is optional. Fails if the name is gone."""
    owner, _, member = path.rpartition(".") if "." in path.partition(":")[2] else (path, "", "")
    found = pkgutil.resolve_name(owner)
    if member and any(member in inspect.get_annotations(base) for base in found.__mro__):
        return None  # A field need have no value on its class.
    found = getattr(found, member) if member else found
    if not inspect.isfunction(found):
        return None
    return [
        p.name + "=" * (p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        for p in inspect.signature(found).parameters.values()
    ]


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from () if name in _KEYED_BY_DATA else _keys(inner, f"{path}.{name}")
