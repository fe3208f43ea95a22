"""The LiveModel stage, which looks up the live version when a run starts."""

from typing import ClassVar

from tfx.types.standard_artifacts import Model

from pipeline.components.stage import LIVE_MODEL, Outcome, Stage
from pipeline.registry.versions import Registry


class LiveModel(Stage):
    """Takes the place of TFX's resolver, and unlike a resolver works on Vertex too."""

    outputs: ClassVar = {LIVE_MODEL: Model}
    is_shown = False

    def execute(self) -> Outcome:
        registry = Registry.of(self.config)
        live = registry.live()
        if live is None:
            return Outcome("ran", "none", None, properties={LIVE_MODEL: {"live_version": 0}})
        registry.remember(live)
        properties = {LIVE_MODEL: {"live_version": live.number}}
        return Outcome(
            "ran", f"version {live.number}", live.folder, {LIVE_MODEL: live.folder}, properties
        )
