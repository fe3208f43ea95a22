"""All of TFX's boilerplate: one executor, and a component class for each stage."""

import contextlib
import time
from functools import cache
from pathlib import Path
from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import Artifact, Channel, ComponentSpec
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils.import_utils import import_class_by_path

from pipeline.components.stage import LIVE_MODEL, Outcome, RunOptions, Stage
from pipeline.config.config import Config
from pipeline.registry.versions import Version
from pipeline.root import new_run_id
from pipeline.storage.mirror import fetch
from trainer_module.locations import portable, resolved
from trainer_module.progress import watcher

Artifacts = dict[str, list[Artifact]]


class StageExecutor(BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:  # noqa: N802
        config = Config.from_json(properties["config"])
        options = RunOptions.model_validate_json(properties["options"])
        # Properties, because Vertex may keep the URI that it gave an artifact, and tells no run id.
        given = {name: artifact.get_string_custom_property for name, (artifact,) in inputs.items()}
        carried = next((value_of("run") for value_of in given.values()), None)
        run = options.run or self._context.pipeline_run_id or carried or new_run_id()
        paths = {
            name: resolved(path) for name, value_of in given.items() if (path := value_of("path"))
        }
        for name, path in paths.items():
            fetch(path if name == LIVE_MODEL else path.parent)
        live = Version(paths[LIVE_MODEL]) if LIVE_MODEL in paths else None
        stage: Stage = import_class_by_path(properties["stage"])(config, options, run, paths, live)

        if options.orchestrator == "vertex":
            from pipeline.vertex.journal import journalled

            with journalled(config, run, properties):
                outcome = _execute(stage, properties)
        else:
            outcome = _execute(stage, properties)
        for name, (artifact,) in outputs.items():
            artifact.set_string_custom_property("run", run)
            _describe(artifact, name, outcome)


def _execute(stage: Stage, properties: dict[str, Any]) -> Outcome:
    started = time.perf_counter()
    if stage.is_shown:
        watcher().stage_started(stage.name)
    outcome = stage.execute()
    seconds = time.perf_counter() - started
    if stage.is_shown:
        watcher().stage_ended(stage.name, outcome.status, seconds, outcome.summary)
    # TFX records what an executor adds to its properties.
    properties.update(status=outcome.status, seconds=seconds, summary=outcome.summary)
    properties.update(folder=portable(outcome.folder or ""), verdict=outcome.verdict)
    if outcome.record:
        properties.update(record=outcome.record.model_dump_json(exclude={"digests"}))
    return outcome


def component(
    stage: type[Stage], config: Config, options: RunOptions, **inputs: Channel
) -> BaseComponent:
    component_class = _component_class(stage)
    spec = component_class.SPEC_CLASS(
        stage=f"{stage.__module__}.{stage.__name__}",
        config=config.to_json().replace("{{", "{\\u007b"),  # Vertex would fill in a placeholder.
        options=options.model_dump_json(),
        **inputs,
        **{name: Channel(type=kind) for name, kind in stage.outputs.items()},
    )
    return component_class(spec).with_id(stage.__name__)


@cache
def _component_class(stage: type[Stage]) -> type[BaseComponent]:
    class Spec(ComponentSpec):
        PARAMETERS = {name: ExecutionParameter(type=str) for name in ("stage", "config", "options")}
        INPUTS = {name: ChannelParameter(type=kind) for name, kind in stage.inputs.items()}
        OUTPUTS = {name: ChannelParameter(type=kind) for name, kind in stage.outputs.items()}

    members = {"SPEC_CLASS": Spec, "EXECUTOR_SPEC": ExecutorClassSpec(StageExecutor)}
    # The module and name become the execution's type in ML Metadata.
    return type(stage.__name__, (BaseComponent,), {**members, "__module__": stage.__module__})


def _describe(artifact: Artifact, name: str, outcome: Outcome) -> None:
    if name in outcome.paths:
        with contextlib.suppress(OSError):
            Path(artifact.uri).rmdir()  # TFX made it, but the output lives in the cache.
        artifact.uri = portable(outcome.paths[name])
        artifact.set_string_custom_property("path", artifact.uri)
    for key, value in outcome.properties.get(name, {}).items():
        if key in (artifact.PROPERTIES or {}):
            setattr(artifact, key, value)
        elif isinstance(value, int):
            artifact.set_int_custom_property(key, value)
        else:
            artifact.set_string_custom_property(key, value)
