"""`init`: looks at the data, and writes a first config for it."""

import importlib.util
import io
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from headrace_common import atomic
from headrace_common.base_models import require_possible_path
from headrace_common.errors import ConfigError, listing, suggestion
from headrace_common.progress import watcher
from pipeline.data.dated_folders import span_pattern
from pipeline.data.files import files_at
from pipeline.data.media.formats import IMPORTERS, all_recognised
from pipeline.data.media.place import IMAGE_SUFFIXES, Place
from pipeline.project.from_tfx.draft import draft_for
from pipeline.project.starter_labels import (
    as_setting,
    checked_with_type,
    likely_labels,
    split_at_commas,
)
from pipeline.serving.output_paths import require_writable
from pipeline.workspace.config.data import Data, Format
from pipeline.workspace.config.document import Document, is_query
from pipeline.workspace.config.loader import load_document
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage.staging import stage_in
from trainer_module.tasks.registry import BUILT_IN

_SPLITS = {
    "time": "the label follows this column, so the model is tested on the latest rows",
    "by": "rows that share this value are alike, so the model is tested on new values",
}
_PRETRAINED = (
    "Chose the pretrained backbone {}, which the first run downloads. To train from scratch, "
    "remove task.pretrained, task.freeze_backbone and task.size."
)
_TAXI_DATA = "examples/chicago_taxi_pipeline/data/big_tipper_label/data.csv"


def init(
    data: str | None,
    label: str | Sequence[str] | None,
    ignore: Sequence[str],
    task: str | None,
    output: Path | None,
    example: str | None,
    overrides: Sequence[str],
    from_tfx: Path | None = None,
) -> Path:
    """Writes a config for the data, the example or the TFX project, and returns its path."""
    labels = [label] if isinstance(label, str) else label or []
    if output:
        require_possible_path(output, "-o")
        require_writable(output)
    if from_tfx and (example or task not in (None, "tfx")):
        raise ConfigError("--from-tfx cannot be combined with --example or --task.")
    if from_tfx and len(set(labels)) > 1:
        raise ConfigError("--label: a TFX module predicts one label.")
    if from_tfx:
        return _write_tfx_config(from_tfx, data, labels, ignore, overrides, output)
    if data and not example:
        return _write_config(data, labels, ignore, overrides, output, task)
    if example == "taxi" and not data:
        return write_taxi_example(output or Path("taxi.yaml"))
    raise ConfigError("Give either DATA or --example taxi, or --from-tfx FOLDER.")


def bundled(name: str) -> Path:
    """Returns the path of a file in `schema/` or `examples/`, in a checkout or in a wheel."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").exists() else package.parent) / name


def write_taxi_example(config: Path) -> Path:
    tfx = importlib.util.find_spec("tfx")  # Found, not imported: that would take seconds.
    assert tfx and tfx.origin
    copies = {
        config.with_name("trips.csv"): Path(tfx.origin).parent / _TAXI_DATA,
        config.with_name("taxi_schema.pbtxt"): bundled("schema/taxi_schema.pbtxt"),
        config: bundled("examples/taxi.yaml"),
    }
    for target, source in copies.items():
        if target.exists() and target.read_bytes() != source.read_bytes():
            raise ConfigError(f"{target} exists already. Move it away, or use another folder.")
    for target, source in copies.items():
        with atomic.writing_file(target) as draft:
            shutil.copyfile(source, draft)
    return config


def _first_document(
    subject: str,
    data: str | None,
    labels: Sequence[str],
    ignore: Sequence[str],
    overrides: Sequence[str],
    output: Path | None,
) -> tuple[Document, Path]:
    """Returns the settings that the arguments give, and their file, named after `subject`."""
    key = "query" if data and is_query(data) else "path"
    is_inline = key == "query" and not str(data).lower().endswith(".sql")
    if data and not is_inline:
        require_possible_path(data, "DATA")
    name = _name_for(output.stem if output else "model" if is_inline else subject)
    output = output or Path(f"{name}.yaml")
    _require_free(output)
    if data and not (is_inline or os.path.isabs(data) or "://" in data):
        data = os.path.relpath(data, output.parent)
    given = {key: data, "label": as_setting(labels), "ignore": list(ignore)}
    document = Document("", {"name": name, "data": {k: v for k, v in given.items() if v}})
    document.override(overrides)
    return document, output


def _require_free(path: Path) -> None:
    if path.exists():
        raise ConfigError(f"{path} exists already. Choose another name with -o.")


def _write_tfx_config(
    project: Path,
    data: str | None,
    labels: Sequence[str],
    ignore: Sequence[str],
    overrides: Sequence[str],
    output: Path | None,
) -> Path:
    """Unlike `_write_config`, this does not check the data, which could import the modules."""
    require_possible_path(project, "--from-tfx")
    given, output = _first_document(str(project), data, labels, ignore, overrides, output)
    draft = draft_for(project, output, given.values)
    document = Document("", {"name": given.values["name"], **draft.values})
    document.values["data"] |= given.values["data"]
    document.override(overrides)
    load_document(document, output.parent).require_valid()
    if draft.eval_config is not None:
        _require_free(draft.eval_config_file)
        atomic.write_text(draft.eval_config_file, draft.eval_config)
    ending = ["", *(f"# {gap}" for gap in draft.gaps)] if draft.gaps else []
    atomic.write_text(output, _as_yaml(document.values, {}, ending))
    for note in (*draft.notes, *draft.gaps):
        watcher().told(note)
    return output


def _write_config(
    data: str,
    labels: Sequence[str],
    ignore: Sequence[str],
    overrides: Sequence[str],
    output: Path | None,
    task: str | None,
) -> Path:
    if task and task not in BUILT_IN:
        raise ConfigError(f'--task: there is no task "{task}". {suggestion(task, BUILT_IN)}')
    document, output = _first_document(data, data, labels, ignore, overrides, output)

    # The task's own settings can only be checked once the task is known.
    given = load_document(document, output.parent).config.data
    if given.query and not given.label:
        raise ConfigError("Name the column of the query that is to be predicted, with --label.")
    notes = [] if given.query else _complete(document, given, task)
    split_at_commas(document, output.parent)
    checked, remarks = checked_with_type(document, output.parent)
    if (layout := checked.survey.layout).is_split_found:
        rule = {"time": layout.split.time} if layout.split.time else {"by": list(layout.split.by)}
        document.values["data"]["split"] = document.values["data"].get("split", {}) | rule
        remarks["split"] = _SPLITS[next(iter(rule))]
    if (own := document.values.get("task", {})).get("type") in BUILT_IN:
        suggested = checked.source.suggested_settings(checked.survey, own)
        own |= {key: value for key, value in suggested.items() if key not in own}
        if "pretrained" in suggested:
            notes.append(_PRETRAINED.format(suggested["pretrained"]))
    comments, ending = checked.source.comments(checked.survey)
    atomic.write_text(output, _as_yaml(document.values, comments | remarks, ending))
    for note in (*notes, *checked.survey.notes, *checked.survey.doubts):
        watcher().told(note)
    return output


def _complete(document: Document, given: Data, task: str | None) -> list[str]:
    """Adds the spans, the task and the label that the files suggest. Returns what it assumed."""
    notes = []
    if spans := _spans_in(str(given.path)):
        document.values["data"]["path"] = os.path.join(document.values["data"]["path"], spans)
        notes.append(f"Took the dates in {spans} for spans. data.window keeps only the latest.")
    layout_name, settings, others = _suggested_task(given, task)
    if layout_name != "table":
        notes.append(f"The data has the layout {layout_name}: {IMPORTERS[layout_name].expects}.")
        notes += [
            f"It also fits {n}, which --task {IMPORTERS[n].task['type']} takes." for n in others
        ]
    if settings:
        document.values["task"] = settings | document.values.get("task", {})
    if not given.label and task != "embedding" and (guess := likely_labels(given, layout_name)):
        document.values["data"]["label"] = as_setting(guess)
        names = listing(f'"{name}"' for name in guess)
        notes.append(
            f"Took {names} for the label{'s' * (len(guess) > 1)}. Use --label for another."
        )
    return notes


def _spans_in(path: str) -> str | None:
    stage_in(path)
    files = files_at(path) if os.path.isdir(path) else []
    pattern = span_pattern([os.path.relpath(file, path) for file in files])
    # Dated folders that hold the images themselves would be taken for classes, and are refused.
    depth = len(Path(path, pattern or "").parts) + 1
    is_flat = any(f.suffix.lower() in IMAGE_SUFFIXES and len(f.parts) <= depth for f in files)
    return None if is_flat else pattern


def _suggested_task(data: Data, wanted: str | None) -> tuple[Format, dict[str, Any], list[Format]]:
    """Returns the data's format, its task's settings, and other tasks' formats that also fit."""
    place = Place.at(str(data.path))
    layout = Layout(options=data.read_options, media=data.media_options)
    kinds = [BUILT_IN[wanted].settings.reads] if wanted else []
    fitting: list[Format] = (
        list(all_recognised(place, layout, *kinds)) if data.format == "auto" else [data.format]
    )
    name: Format = next(iter(fitting), "table")
    is_stray = name == "image_folders" and len(place.images) <= len(place.files) / 2 and not wanted
    if name == "table" or is_stray:
        return "table", {"type": wanted} if wanted else {}, []
    settings = IMPORTERS[name].task
    if name == "image_folders" and not wanted:
        files = IMPORTERS[name](layout).listing(place).files
        classes = {(file.facts or {})["label"] for file in files} - {None}
        wanted = None if len(classes) > 1 else "embedding"
    others = [n for n in fitting if IMPORTERS[n].kind not in ("images", IMPORTERS[name].kind)]
    return name, settings if wanted in (None, settings["type"]) else {"type": wanted}, others


def _name_for(path: str) -> str:
    plain = [part for part in Path(os.path.abspath(path)).parts if not re.search(r"[*?{]", part)]
    return re.sub(r"[^A-Za-z0-9_-]+", "_", plain[-1].partition(".")[0]).strip("_-")[:60] or "model"


def _as_yaml(values: dict[str, Any], remarks: dict[str, str], ending: list[str]) -> str:
    values = _escaped(values)
    data = CommentedMap(values["data"])
    if "split" in data:
        data["split"] = CommentedMap(data["split"])
        data["split"].fa.set_flow_style()
    for key, remark in remarks.items():
        data.yaml_add_eol_comment(_one_line(remark), key)
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.representer.add_representer(list, _in_one_line)
    yaml.dump(CommentedMap({**values, "data": data}), text)
    return text.getvalue() + "".join(f"{_one_line(line)}\n" for line in ending)


def _in_one_line(representer: Any, items: list[Any]) -> Any:
    return representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


def _escaped(value: Any) -> Any:
    """Escapes `${x}`, so that a column of that name is not expanded when the config is read."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return re.sub(r"\$(?=\{\w+(:-[^}]*)?\})", "$$", value) if isinstance(value, str) else value


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
