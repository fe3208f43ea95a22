"""The one TFX pipeline that every runner runs."""

from collections.abc import Sequence

from tfx.orchestration.pipeline import Pipeline
from tfx.types import Channel

from pipeline.components.evaluator import Evaluator
from pipeline.components.example_gen import ExampleGen
from pipeline.components.example_validator import ExampleValidator
from pipeline.components.live_model import LiveModel
from pipeline.components.pusher import Pusher
from pipeline.components.schema_gen import SchemaGen
from pipeline.components.stage import RunOptions, Stage
from pipeline.components.statistics_gen import StatisticsGen
from pipeline.components.tfx_layer import component
from pipeline.components.trainer import Trainer
from pipeline.components.transform import Transform
from pipeline.config.config import Config
from pipeline.config.deployment import vertex_name
from pipeline.root import Root
from trainer_module.locations import portable

STAGES = (
    LiveModel,
    ExampleGen,
    StatisticsGen,
    SchemaGen,
    ExampleValidator,
    Transform,
    Trainer,
    Evaluator,
    Pusher,
)


def stages_through(name: str) -> Sequence[type[Stage]]:
    return STAGES[: [stage.__name__ for stage in STAGES].index(name) + 1]


def build_pipeline(
    config: Config, options: RunOptions, stages: Sequence[type[Stage]] = STAGES
) -> Pipeline:
    """Each stage's inputs are the earlier stages' outputs of the same name."""
    channels: dict[str, Channel] = {}
    components = []
    for stage in stages:
        made = component(stage, config, options, **{name: channels[name] for name in stage.inputs})
        components.append(made)
        channels |= made.outputs
        if "blessing" in made.outputs:
            channels["model_blessing"] = made.outputs["blessing"]  # TFX has two names for it.
    name, scratch = config.name, Root.of(config).path / ".tfx"
    is_on_vertex = options.orchestrator == "vertex"
    # Without the connection to ML Metadata, whose password would be compiled in.
    return Pipeline(
        pipeline_name=vertex_name(name) if is_on_vertex else name,
        pipeline_root=portable(scratch) if is_on_vertex else str(scratch),
        components=components,
        enable_cache=False,  # See `cached_stage`.
    )
