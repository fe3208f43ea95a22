"""Drafts a config from a TFX project, and notes what the project's code does not reveal."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from google.protobuf import text_format

from headrace_common.errors import ConfigError, DataError, SettingError, SettingErrors, listing
from pipeline.data.files import files_at_argument
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.module_columns import raw_column_of
from pipeline.data.tables.sample import sample_of
from pipeline.evaluation.gate.slices import MOST_SLICES_OF_A_COLUMN
from pipeline.evaluation.gate.thresholds import Thresholds, sliced_column
from pipeline.project.from_tfx.labels import labels_in, only_recodes, outputs_of
from pipeline.project.from_tfx.project_files import ProjectFiles
from pipeline.project.from_tfx.tfx_pipeline import TfxPipeline, best_pipeline
from pipeline.project.from_tfx.values import Opaque, is_known
from pipeline.workspace.config.data import ReadOptions
from trainer_module.tasks.tfx.eval_config import model_spec
from trainer_module.tasks.tfx.settings import FUNCTIONS

_OWN_WORK = {
    "InfraValidator": "Headrace loads each model in a fresh process before it pushes it",
    "BulkInferrer": "use headrace predict, or add it under components",
}


@dataclass
class Draft:
    """The settings for a TFX project, with their paths relative to the config's folder."""

    tfx: TfxPipeline
    config: Path
    values: dict[str, Any] = field(default_factory=lambda: {"data": {}, "task": {"type": "tfx"}})
    eval_config: str | None = None
    """The text of the EvalConfig, which belongs in `eval_config_file`."""
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What could not be found, each with the setting that would state it."""

    @property
    def eval_config_file(self) -> Path:
        return self.config.with_name(f"{self.config.stem}_eval_config.pbtxt")

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.config.parent)

    def state(self, key: str, value: Any, what: str) -> None:
        """Sets a dotted key to an argument from the code, if it has one, or else notes the gap."""
        block, name = key.split(".")
        if not is_known(value):
            self.gaps.append(f"Could not work out {what} from the code. Set {key}.")
        elif value:
            self.values.setdefault(block, {})[name] = value


def draft_for(project: Path, config: Path, given: dict[str, Any]) -> Draft:
    """Reads a project's folder, or one pipeline file in it. `given` has the user's own settings."""
    if not project.exists():
        raise ConfigError(f"--from-tfx: there is no {project}.")
    project = Path(os.path.abspath(project))
    files = ProjectFiles(project if project.is_dir() else _folder_of(project))
    tfx, others = best_pipeline(files, None if project.is_dir() else project)
    draft = Draft(tfx, config)
    if not tfx.file:
        draft.gaps.append("Found no pipeline with a Trainer, and so no steps and no EvalConfig.")
    else:
        note = f"Read the pipeline in {os.path.relpath(tfx.file)}."
        other = (
            f" For another, such as {os.path.relpath(others[0])}, name its file." if others else ""
        )
        draft.notes.append(note + other)
    modules = _add_modules(draft, given.get("task", {}))
    _add_data(draft, given.get("data", {}))
    _add_training(draft)
    _add_schema(draft)
    data, eval_config = given.get("data", {}), tfx.eval_config()
    columns = _sample_of(draft, data.get("path"))
    if not (data.get("label") or given.get("task", {}).get("label_key")):
        _add_label(draft, eval_config, modules, columns)
    if eval_config is not None:
        _add_eval_config(draft, eval_config, columns)
    elif tfx.component("Evaluator"):
        draft.gaps.append(
            "Could not work out the EvalConfig from the code, so the gate lacks its thresholds. "
            "Set task.eval_config to a file, or to file.py:name."
        )
    draft.notes += [f"Left out the {n}: {why}." for n, why in _OWN_WORK.items() if tfx.component(n)]
    return draft


def _folder_of(file: Path) -> Path:
    """Returns the working folder if the file is in it, because data is often beside the code."""
    return Path.cwd() if file.is_relative_to(Path.cwd()) else file.parent


def _add_modules(draft: Draft, given: dict[str, Any]) -> dict[str, Path]:
    tfx, task, modules = draft.tfx, draft.values["task"], {}
    for key, function in FUNCTIONS.items():
        component = key.capitalize()
        if stated := given.get(key) or (key == "trainer" and given.get("module_file")):
            modules[key] = Path(os.path.abspath(draft.config.parent / stated))
        elif tfx.has(component) or not tfx.file:
            fitting = tfx.modules_for(component, function)
            if len(fitting) == 1:
                modules[key] = fitting[0]
            elif fitting or key == "trainer" or tfx.file:
                found = listing(map(draft.relative, fitting)) or "none"
                raise ConfigError(
                    f"Could not tell which file has the {function} (found {found}). Name it with "
                    f"--set task.{key}=FILE."
                )
    if len(set(modules.values())) == 1 and not given.get("trainer"):
        task["module_file"] = draft.relative(modules["trainer"])
    else:
        task |= {key: draft.relative(file) for key, file in modules.items()}
    is_beside = tfx.file and modules["trainer"].is_relative_to(tfx.file.parent)
    if (
        folder := draft.relative(tfx.file.parent if tfx.file and is_beside else tfx.files.folder)
    ) != ".":
        task["project_folder"] = folder
    return modules


def _add_data(draft: Draft, given: dict[str, Any]) -> None:
    tfx, data = draft.tfx, draft.values["data"]
    if given.keys() & {"path", "query", "files", "sources"}:
        return
    call = tfx.example_gen or Opaque()
    base = call.kwargs.get("input_base")
    is_remote = is_known(base) and str(base).startswith(("gs://", "s3://"))
    if not (found := tfx.data()) and not is_remote:
        if len(folders := tfx.files.data_folders()) != 1:
            seen = f" (there are tables in {listing(map(draft.relative, folders))})" * bool(folders)
            raise ConfigError(
                f"Could not find the data{seen}. Name it, as in: headrace init DATA --from-tfx "
                f"{os.path.relpath(tfx.files.folder)}"
            )
        found = folders[0]
        draft.notes.append(f"The code names no local data, so took {os.path.relpath(found)}.")
    base = draft.relative(found) if found else base
    splits = tfx.argument(call.last_name, "input_config", "splits") or []
    arguments = (
        [s.kwargs if isinstance(s, Opaque) else s for s in splits]
        if isinstance(splits, list)
        else [{}]
    )
    patterns = {own.get("name"): own.get("pattern") for own in arguments}
    if not all(isinstance(pattern, str) and is_known(pattern) for pattern in patterns.values()):
        draft.gaps.append("Could not work out ExampleGen's input_config. Check data.path.")
        patterns = {}
    patterns = {name: str(pattern).replace("\\", "/") for name, pattern in patterns.items()}
    if "train" in patterns and len(patterns) > 1:
        patterns["eval"] = patterns.get("eval") or patterns.get("validation") or patterns.get("val")
        own = (split for split in ("train", "eval", "test") if patterns.get(split))
        data["files"] = {split: f"{base}/{patterns[split]}" for split in own}
        return
    pattern = next(iter(patterns.values()), found and _only_files_in(found))
    data["path"] = f"{base}/{pattern}" if pattern else base


def _only_files_in(folder: Path) -> str | None:
    """Returns a pattern that leaves out a folder's subfolders, as TFX's ExampleGen does."""
    entries = [own for own in folder.glob("*") if not own.name.startswith(".")]
    suffixes = {own.suffix for own in entries if own.is_file()}
    has_folders = any(own.is_dir() for own in entries)
    return f"*{min(suffixes)}" if has_folders and len(suffixes) == 1 and all(suffixes) else None


def _add_training(draft: Draft) -> None:
    tfx = draft.tfx
    for key, argument in (("train.steps", "train_args"), ("task.eval_steps", "eval_args")):
        given = tfx.argument("Trainer", argument)
        is_opaque = isinstance(given, Opaque) and not given.is_call
        steps = given if is_opaque else tfx.argument("Trainer", argument, "num_steps")
        draft.state(key, steps, f"the Trainer's {argument}")
        if tfx.file and not steps:
            draft.values["task"]["default_steps"] = False
    custom: Any = {}
    for component in ("Transform", "Tuner", "Trainer"):
        own = tfx.argument(component, "custom_config") or {}
        if isinstance(own, dict) and isinstance(custom, dict):
            # A key that is a library's constant configures a cloud's executor, not the module.
            own = custom | {key: item for key, item in own.items() if isinstance(key, str)}
        custom = own if isinstance(custom, dict) else custom
    draft.state("task.custom_config", custom, "the custom_config")
    examples = tfx.argument("Trainer", "examples")
    source = examples.owner if isinstance(examples, Opaque) else None
    if source and source is tfx.example_gen and tfx.component("Transform"):
        draft.values["task"]["examples"] = "raw"
    if tfx.has("Tuner"):
        draft.values["tune"] = {}
    elif given := tfx.argument("Trainer", "hyperparameters"):
        file = _imported_file(draft, given, "*.txt")
        draft.state("task.hyperparameters", file, "the file of the Trainer's hyperparameters")


def _add_schema(draft: Draft) -> None:
    tfx = draft.tfx
    if tfx.argument("SchemaGen", "infer_feature_shape") is False:
        draft.values["task"]["inputs"] = "sparse"
    schema = tfx.argument("Transform", "schema") or tfx.argument("Trainer", "schema")
    source = schema.owner if isinstance(schema, Opaque) else None
    if source and source.last_name in ("ImportSchemaGen", "Importer", "ImporterNode"):
        file = _imported_file(draft, schema, "*.pbtxt")
        draft.state("validation.schema", file, "the schema's file")


def _imported_file(draft: Draft, channel: Any, pattern: str) -> str | Opaque:
    """Returns the file behind an importer's output. In a folder, that is the one like `pattern`."""
    source = (isinstance(channel, Opaque) and channel.owner) or Opaque()
    given = [*source.args[:1], source.kwargs.get("schema_file"), source.kwargs.get("source_uri")]
    found = next(filter(None, map(draft.tfx.files.at, given)), None)
    found = min(found.glob(pattern), default=None) if found and found.is_dir() else found
    return draft.relative(found) if found else Opaque()


def _add_label(
    draft: Draft, eval_config: Any, modules: dict[str, Path], columns: Collection[str]
) -> None:
    """Takes the label that `run_fn` learns, or else the one that the Evaluator scores."""
    task = draft.values["task"]
    project = draft.config.parent / task.get("project_folder", ".")
    outputs = outputs_of(modules["transform"], project) if "transform" in modules else {}
    named = labels_in(modules["trainer"], project)
    scored = [model_spec(eval_config).label_key] if eval_config is not None else []
    candidates = list(filter(None, [*named[:1], *scored, *named[1:]]))
    # A constant names the raw column, which the code then often gives this ending.
    made = (own for name in candidates for own in (f"{name}_xf", name) if own in outputs)
    existing = (name for name in candidates if raw_column_of(name, columns))
    if not (label := next(chain(made, existing, candidates), None)):
        raise ConfigError("Could not find the label in the code. Name it with --label.")
    if raw := raw_column_of(label, columns) if "transform" in modules else label:
        draft.values["data"]["label"] = raw
    if "transform" in modules and not (raw and only_recodes(outputs.get(label), raw)):
        task["label_key"] = label


def _add_eval_config(draft: Draft, eval_config: Any, columns: Mapping[str, pa.Array]) -> None:
    """Leaves out the slices that the data cannot give, and notes what the gate would refuse."""
    for spec in list(eval_config.slicing_specs) if columns else ():
        if why := next(_objections_to(spec, columns), None):
            eval_config.slicing_specs.remove(spec)
            draft.notes.append(f"Left out a slice of the EvalConfig, because {why}.")
    draft.eval_config = text_format.MessageToString(eval_config, as_utf8=True)
    draft.values["task"]["eval_config"] = draft.eval_config_file.name
    if weight := model_spec(eval_config).example_weight_key:
        draft.values["data"]["weight"] = raw_column_of(weight, columns) or weight
    try:
        Thresholds.read(eval_config)
    except (SettingError, SettingErrors) as error:
        draft.gaps += str(error).splitlines()


def _objections_to(spec: Any, columns: Mapping[str, pa.Array]) -> Iterator[str]:
    for name in (*map(sliced_column, spec.feature_keys), *spec.feature_values):
        if name not in columns:
            yield f'the data has no column "{name}"'
        elif len(columns[name].unique()) > MOST_SLICES_OF_A_COLUMN:
            yield f'"{name}" has over {MOST_SLICES_OF_A_COLUMN:,} values'


def _sample_of(draft: Draft, path: str | None) -> Mapping[str, pa.Array]:
    """Returns some rows of the data's first file, or no column if it cannot be opened yet."""
    data = draft.values["data"]
    path = path or data.get("path") or data.get("files", {}).get("train")
    if not path or "://" in path:  # Someone else's code may name any bucket.
        return {}
    try:
        first = files_at_argument(os.path.join(draft.config.parent, path))[0]
        return sample_of([open_table(first, ReadOptions())], keeps_lists=True).columns
    except (ConfigError, DataError, OSError, IndexError):
        return {}
