"""Wraps each `Stage` in a TFX component. All the components share one executor."""

from functools import cache
from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import Channel, ComponentSpec
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils.import_utils import import_class_by_path

from pipeline.components.blessings import objections
from pipeline.components.executions import Artifacts, Execution, fetched, parameters
from pipeline.components.stage import LIVE_MODEL, Stage
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.stages import RunOptions


class StageExecutor(BaseExecutor):
    """Creates the stage that the execution's properties name, and runs it on local folders."""

    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:  # noqa: N802
        execution = Execution.of(properties, inputs, self._context.pipeline_run_id)
        kind: type[Stage] = import_class_by_path(properties["stage"])
        given = [*kind.inputs, *(name for name in kind.optional_inputs if name in inputs)]
        paths = {name: path for name in given if (path := fetched(inputs[name][0], name))}
        live = Version(paths[LIVE_MODEL]) if LIVE_MODEL in paths else None
        vetoes = objections(inputs)
        stage = kind(execution.config, execution.options, execution.run, paths, live, vetoes)
        execution.run_and_record(stage.name, stage.execute, outputs, stage.is_shown)


def component(
    stage: type[Stage], config: Config, options: RunOptions, **inputs: Channel
) -> BaseComponent:
    """Returns a TFX component that runs the stage on these input channels."""
    component_class = _component_class(stage)
    spec = component_class.SPEC_CLASS(
        **parameters(f"{stage.__module__}.{stage.__name__}", config, options),
        **inputs,
        **{name: Channel(type=kind) for name, kind in stage.outputs.items()},
    )
    return component_class(spec).with_id(stage.__name__)


def add_input(consumer: BaseComponent, name: str, channel: Channel) -> None:
    """Adds an input to a component that has already been created.

    TFX has no call for this. The Pusher needs it: the user's components are given the Pusher's
    output, and only then are their blessings known.
    """
    declared = consumer.spec.INPUTS | {name: ChannelParameter(type=channel.type)}
    consumer.spec.__class__ = type("Spec", (type(consumer.spec),), {"INPUTS": declared})
    consumer.spec.inputs[name] = channel


@cache
def _component_class(stage: type[Stage]) -> type[BaseComponent]:
    class Spec(ComponentSpec):
        PARAMETERS = {name: ExecutionParameter(type=str) for name in ("stage", "config", "options")}
        INPUTS = {name: ChannelParameter(type=kind) for name, kind in stage.inputs.items()}
        OUTPUTS = {name: ChannelParameter(type=kind) for name, kind in stage.outputs.items()}

    members = {"SPEC_CLASS": Spec, "EXECUTOR_SPEC": ExecutorClassSpec(StageExecutor)}
    # The module and name become the execution's type in ML Metadata.
    return type(stage.__name__, (BaseComponent,), {**members, "__module__": stage.__module__})
