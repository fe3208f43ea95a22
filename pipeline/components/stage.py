"""What a stage is, in plain Python."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types import Artifact

from headrace_common import damage
from pipeline.data.kinds import source_of
from pipeline.data.source import Source
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import STAGE_FILE, RunOptions, StageRecord, Status
from pipeline.workspace.storage.digests import DigestMemo, value_digest
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Shard

LIVE_MODEL = "live_model"
"""The input through which a stage gets the live version."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    summary: str
    folder: Path | None
    paths: dict[str, Path] = field(default_factory=dict)
    """Where each output is."""
    properties: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each output's artifact in ML Metadata."""
    verdict: str = ""
    """From the Pusher: pushed, rejected or unchanged."""
    record: StageRecord | None = None
    """Goes into ML Metadata, where it outlives the folder."""


class Stage(ABC):
    """One TFX component. Its inputs and outputs have TFX's names and artifact types."""

    inputs: ClassVar[dict[str, type[Artifact]]] = {}
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    """Those that it gets only if the pipeline has a stage which makes them."""
    outputs: ClassVar[dict[str, type[Artifact]]]
    is_shown: ClassVar[bool] = True

    def __init__(
        self,
        config: Config,
        options: RunOptions,
        run: str,
        paths: dict[str, Path],
        live: Version | None,
        vetoes: Sequence[str] = (),
    ) -> None:
        self.config = config
        self.options = options
        self.run = run
        self.paths = paths
        self.live = live
        self.vetoes = vetoes
        """The objections of the user's components, which only the Pusher gets."""
        self.root = Root.of(config)
        self.name = type(self).__name__

    @abstractmethod
    def execute(self) -> Outcome: ...

    def record_of(self, input_name: str) -> StageRecord:
        return StageRecord.read(self.paths[input_name].parent / STAGE_FILE)

    def part_folder(self, shards: Sequence[Shard], recipe: Any) -> Path:
        """Where the work of this recipe on these shards of the examples is kept."""
        digests = self._examples_record.digests
        content = sorted(digests[f"examples/{shard.file}"] for shard in shards)
        return self.root.parts / value_digest([self.name, content, recipe])

    @cached_property
    def _examples_record(self) -> StageRecord:
        return self.record_of("examples")

    @property
    def refits(self) -> bool:
        return self.config.refits if self.options.refit is None else self.options.refit

    @cached_property
    def live_examples(self) -> Path | None:
        """The examples that the live model was made from, if this root has them."""
        if not (self.live and self.live.record):
            return None
        ingredients = self.live.record.stages["ExampleGen"].ingredients
        fetch(folder := self.root.artifacts / "ExampleGen" / value_digest(ingredients))
        record = damage.read_record(StageRecord, folder / STAGE_FILE)
        is_whole = record and self.memo.is_intact(folder, record.digests)
        return folder / "examples" if is_whole else None

    @cached_property
    def source(self) -> Source:
        return source_of(self.config)

    @cached_property
    def memo(self) -> DigestMemo:
        return DigestMemo(self.root.digest_memo)
