"""Lists what differs between two runs, or between a run and a version."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headrace_common.base_models import Record
from pipeline.registry import versions
from pipeline.registry.provenance import dotted_keys
from pipeline.registry.versions import Version
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.input_files import read_inputs
from pipeline.workspace.records.stages import StageRecord, changes
from pipeline.workspace.storage.mirror import fetch

_SETTINGS = ("data.", "validation.", "task.", "train.", "gate.")
_CONSEQUENCES = (
    "the input files",
    "the examples",
    "the statistics",
    "the preprocessing",
    "the model",
)


class Change(Record):
    kind: str
    """One of "setting", "file", "code" and "metric"."""
    name: str
    before: Any
    after: Any


@dataclass(frozen=True)
class RunFacts:
    """The settings, code, input files and metrics of a run or a version, ready to compare."""

    config: dict[str, Any]
    stages: dict[str, StageRecord]
    inputs: Path | None
    metrics: dict[str, float | None]

    @classmethod
    def of_run(cls, run: Run) -> Self:
        return cls(run.config, run.records, run.inputs_file, run.metrics)

    @classmethod
    def of_version(cls, version: Version) -> Self:
        record = version.record
        assert record
        return cls(
            record.config, record.stages, version.folder / versions.INPUTS_FILE, record.metrics
        )

    def files(self) -> dict[str, str] | None:
        """Returns each input file's digest by its path, or None if `gc` has removed the list."""
        if self.inputs and (fetch(self.inputs) or self.inputs.exists()):
            return {file.path: file.sha256 for file in read_inputs(self.inputs)}
        return None

    def code(self, stages: set[str]) -> dict[str, Any]:
        """Returns the code digests, library versions and other ingredients that are no settings."""
        return {
            f"{stage}: {name}": value
            for stage in self.stages
            for name, value in self.stages[stage].ingredients.items()
            if stage in stages
            and not name.startswith((*_SETTINGS, *_CONSEQUENCES, "the live model"))
        }


def differences(before: RunFacts, after: RunFacts) -> list[Change]:
    shared, files = before.stages.keys() & after.stages.keys(), (before.files(), after.files())
    pairs = {
        "setting": (dict(dotted_keys(before.config)), dict(dotted_keys(after.config))),
        "file": (files[0], files[1]) if files[0] and files[1] else ({}, {}),
        "code": (before.code(shared), after.code(shared)),
        "metric": (before.metrics, after.metrics) if before.metrics and after.metrics else ({}, {}),
    }
    return [
        Change(kind=kind, name=name, before=old.get(name), after=new.get(name))
        for kind, (old, new) in pairs.items()
        for name in changes(old, new)
    ]


def shown(value: Any, kind: str) -> str:
    if value is None:
        return "(default)" if kind == "setting" else "(none)"
    if kind == "metric":
        return f"{value:.4g}"
    return str(value) if kind == "setting" else str(value)[:12]
