"""`Stage`, the base class of the pipeline's steps, and `Outcome`, which a step returns."""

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
"""The name of the input through which a stage gets the live version."""


@dataclass(frozen=True)
class Outcome:
    """What a stage did, for the user and for ML Metadata.

    Attributes:
        status: Whether the stage ran, was cached or was skipped.
        summary: The text of the stage's line in the run's output. A stage that is skipped
            without one gets no line.
        folder: The folder that holds the outputs, if there are any.
        paths: The folder of each output, by the output's name.
        properties: The properties to set on each output's artifact, by the output's name.
        verdict: "pushed", "staged", "rejected" or "unchanged". Only the Pusher gives one.
        record: The stage's record. ML Metadata keeps a copy, which outlives the folder.
    """

    status: Status
    summary: str
    folder: Path | None
    paths: dict[str, Path] = field(default_factory=dict)
    properties: dict[str, dict[str, Any]] = field(default_factory=dict)
    verdict: str = ""
    record: StageRecord | None = None


class Stage(ABC):
    """One step of the pipeline, written as a plain Python class.

    A subclass declares its inputs and outputs, implements `execute`, and is listed in `dag.STAGES`.
    `tfx_layer` makes a TFX component of it, and creates an instance each time that the component
    runs. Most stages derive from `CachedStage`, which reuses earlier outputs.

    Attributes:
        inputs: The TFX artifact type of each input. An input is the output of the same name that
            an earlier stage makes.
        optional_inputs: The inputs that the stage gets only if the pipeline has their producer.
        outputs: The TFX artifact type of each output.
        is_shown: Whether the stage has a line in the run's output.

    Args:
        config: The pipeline's config.
        options: What the command adds to the config, such as `--resume`.
        run: The run's id.
        paths: The local folder of each input, by the input's name.
        live: The version that was live when the run began. None if there was none, or if the stage
            does not have `LIVE_MODEL` as an input.
        vetoes: The objections of the user's components to a push. Only the Pusher gets them.
    """

    inputs: ClassVar[dict[str, type[Artifact]]] = {}
    optional_inputs: ClassVar[tuple[str, ...]] = ()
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
        self.root = Root.of(config)
        self.name = type(self).__name__

    @abstractmethod
    def execute(self) -> Outcome:
        """Does the stage's work.

        Returns:
            Where the outputs are, and what to tell the user.

        Raises:
            HeadraceError: For a failure that the user can act on. It ends the run.
        """

    def record_of(self, input_name: str) -> StageRecord:
        """Returns the record of the stage that made this input."""
        return StageRecord.read(self.paths[input_name].parent / STAGE_FILE)

    def part_folder(self, shards: Sequence[Shard], cache_key: Any) -> Path:
        """Returns the folder that caches this stage's work on some shards of the examples.

        The folder's name follows the shards' content, so the work is reused when other shards
        change. `cache_key` is a JSON value with everything else that the work depends on.
        """
        digests = self._examples_record.digests
        content = sorted(digests[f"examples/{shard.file}"] for shard in shards)
        return self.root.parts / value_digest([self.name, content, cache_key])

    @cached_property
    def _examples_record(self) -> StageRecord:
        return self.record_of("examples")

    @property
    def refits(self) -> bool:
        """Whether this run is bound to train a model that passes the gate again, on all rows.

        The successor of a refitted version is, because it is compared with that version as served.
        """
        if self.options.refit is not None:
            return self.options.refit
        follows_a_refit = bool(self.live and self.live.is_refitted)
        return self.config.refits or (self.config.may_refit and follows_a_refit)

    @cached_property
    def live_examples(self) -> Path | None:
        """The folder of the live model's examples, or None if the root does not have them whole."""
        if not (self.live and self.live.record):
            return None
        ingredients = self.live.record.stages["ExampleGen"].ingredients
        fetch(folder := self.root.artifacts / "ExampleGen" / value_digest(ingredients))
        record = damage.read_record(StageRecord, folder / STAGE_FILE)
        is_whole = record and self.memo.is_intact(folder, record.digests)
        return folder / "examples" if is_whole else None

    @cached_property
    def source(self) -> Source:
        """The reader of the config's data. A stage that uses it must import `data.kinds` too.

        The imports of this module do not count towards a cache key; those of the stage's own do.
        """
        return source_of(self.config)

    @cached_property
    def memo(self) -> DigestMemo:
        """The checksums of files, remembered so that an unchanged file is not read again."""
        return DigestMemo(self.root.digest_memo)
