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
from pipeline.lineage.store import connection_config
from pipeline.root import Root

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
    root = Root.of(config)
    return Pipeline(
        pipeline_name=config.name,
        pipeline_root=str(root.path / ".tfx"),
        metadata_connection_config=connection_config(root),
        components=components,
        enable_cache=False,  # See `cached_stage`.
    )
