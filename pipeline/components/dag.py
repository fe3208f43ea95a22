"""Connects the stages into the TFX pipeline that every runner runs."""

from collections.abc import Sequence

from tfx.orchestration.pipeline import Pipeline
from tfx.types import Channel

from headrace_common.locations import portable
from pipeline.components import estimator, submitted
from pipeline.components.custom.loading import user_components
from pipeline.components.evaluator import Evaluator
from pipeline.components.example_gen import ExampleGen
from pipeline.components.example_validator import ExampleValidator
from pipeline.components.live_model import LiveModel
from pipeline.components.pusher import Pusher
from pipeline.components.refitter import Refitter
from pipeline.components.schema_gen import SchemaGen
from pipeline.components.stage import Stage
from pipeline.components.statistics_gen import StatisticsGen
from pipeline.components.tfx_layer import add_input, component
from pipeline.components.tfx_modules import example_gen as tfx_example_gen
from pipeline.components.tfx_modules import refitter as tfx_refitter
from pipeline.components.tfx_modules import trainer as tfx_trainer
from pipeline.components.tfx_modules import transform as tfx_transform
from pipeline.components.tfx_modules import tuner as tfx_tuner
from pipeline.components.trainer import Trainer
from pipeline.components.transform import Transform
from pipeline.components.tuner import Tuner
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.deployment import vertex_name
from pipeline.workspace.metadata.connection import connection_config
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import RunOptions

STAGES = (
    LiveModel,
    ExampleGen,
    StatisticsGen,
    SchemaGen,
    ExampleValidator,
    Transform,
    Tuner,
    Trainer,
    Evaluator,
    Refitter,
    Pusher,
)
_REPLACEMENTS: dict[str, dict[type[Stage], type[Stage] | None]] = {
    "estimator": {Transform: None, Trainer: estimator.Trainer, Refitter: estimator.Refitter},
    "tfx": {
        ExampleGen: tfx_example_gen.ExampleGen,
        Transform: tfx_transform.Transform,
        Tuner: tfx_tuner.Tuner,
        Trainer: tfx_trainer.Trainer,
        Refitter: tfx_refitter.Refitter,
    },
}
"""By `task.type`, the stages of a team's own model. Each has the name of the one that it replaces,
and None leaves a stage out."""
_FOR_A_SUBMISSION: dict[type[Stage], type[Stage] | None] = {
    Transform: None,
    Trainer: submitted.Trainer,
}


def stages_through(config: Config, options: RunOptions) -> Sequence[type[Stage]]:
    refits = (config.refits or config.may_refit) if options.refit is None else options.refit
    is_wanted: dict[type, bool] = {Tuner: bool(config.tune), Refitter: refits}
    stages = STAGES[: [stage.__name__ for stage in STAGES].index(options.last_stage) + 1]
    replacements = _REPLACEMENTS.get(config.task.type, {}) | (
        _FOR_A_SUBMISSION if config.submitted else {}
    )
    chosen = (replacements.get(stage, stage) for stage in stages if is_wanted.get(stage, True))
    return [stage for stage in chosen if stage]


def build_pipeline(
    config: Config, options: RunOptions, executor_config: Config | None = None
) -> Pipeline:
    """Builds the pipeline. Each stage's inputs are the earlier stages' outputs of the same name.

    `executor_config` replaces `config` for the executors, if their machine has the user's files in
    another place.
    """
    channels: dict[str, Channel] = {}
    stages, executor_config = {}, executor_config or config
    for stage in stages_through(config, options):
        made = component(
            stage, executor_config, options, **{name: channels[name] for name in stage.inputs}
        )
        for name in channels.keys() & set(stage.optional_inputs):
            add_input(made, name, channels[name])
        stages[made.id] = made
        channels |= made.outputs
        if "blessing" in made.outputs:
            channels["model_blessing"] = made.outputs["blessing"]  # TFX has two names for it.
    components = list(stages.values())
    if config.components and "Pusher" in stages:
        components += user_components(config.components, stages, channels, executor_config, options)
    name, scratch = config.name, Root.of(config).path / ".tfx"
    is_on_vertex = options.orchestrator == "vertex"
    # Only TFX's own runner gets the connection. The others would write its password to a file.
    connection = connection_config(Root.of(config)) if options.orchestrator == "tfx" else None
    return Pipeline(
        pipeline_name=vertex_name(name) if is_on_vertex else name,
        pipeline_root=portable(scratch) if is_on_vertex else str(scratch),
        components=components,
        metadata_connection_config=connection,
        enable_cache=False,  # `CachedStage` replaces TFX's cache.
    )
