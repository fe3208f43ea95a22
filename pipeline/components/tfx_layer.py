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
from trainer_module.progress import watcher

Artifacts = dict[str, list[Artifact]]


class StageExecutor(BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:  # noqa: N802
        started = time.perf_counter()
        paths = {name: Path(artifact.uri) for name, (artifact,) in inputs.items()}
        has_live = LIVE_MODEL in inputs and inputs[LIVE_MODEL][0].get_int_custom_property(
            "live_version"
        )
        stage: Stage = import_class_by_path(properties["stage"])(
            Config.from_json(properties["config"]),
            RunOptions.model_validate_json(properties["options"]),
            self._context.pipeline_run_id,
            paths,
            Version(paths[LIVE_MODEL]) if has_live else None,
        )
        if stage.is_shown:
            watcher().stage_started(stage.name)
        outcome = stage.execute()
        seconds = time.perf_counter() - started
        if stage.is_shown:
            watcher().stage_ended(stage.name, outcome.status, seconds, outcome.summary)

        for name, (artifact,) in outputs.items():
            _describe(artifact, name, outcome)
        # TFX records what an executor adds to its properties.
        properties.update(status=outcome.status, seconds=seconds, summary=outcome.summary)
        properties.update(folder=str(outcome.folder or ""), verdict=outcome.verdict)
        if outcome.record:
            properties.update(record=outcome.record.model_dump_json(exclude={"digests"}))


def component(
    stage: type[Stage], config: Config, options: RunOptions, **inputs: Channel
) -> BaseComponent:
    component_class = _component_class(stage)
    spec = component_class.SPEC_CLASS(
        stage=f"{stage.__module__}.{stage.__name__}",
        config=config.to_json(),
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
        artifact.uri = str(outcome.paths[name])
    for key, value in outcome.properties.get(name, {}).items():
        if key in (artifact.PROPERTIES or {}):
            setattr(artifact, key, value)
        elif isinstance(value, int):
            artifact.set_int_custom_property(key, value)
        else:
            artifact.set_string_custom_property(key, value)
