"""A version's description, which `gc` leaves beside its prediction log for the monitor."""

from pathlib import Path
from typing import Any, Self

from headrace_common import damage
from headrace_common.base_models import Record
from pipeline.registry.versions import Version
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage import mirror
from trainer_module.data.dataset import Dataset
from trainer_module.export.model_files import DESCRIPTION, ModelDescription

_FILE = "_version.json"  # Readers of a folder of Parquet files pass over such a name.


class LoggedVersion(Record):
    """What the monitor needs to score a version's log after the version has been removed."""

    layout: Layout
    dataset: Dataset
    config: dict[str, Any]

    @classmethod
    def beside_log(cls, predictions: Path, version: int) -> Self | None:
        return damage.read_record(cls, predictions / str(version) / _FILE)

    def leave_beside_log(self, predictions: Path, version: int) -> None:
        self.write(path := predictions / str(version) / _FILE)
        mirror.store(path)


def as_logged(version: Version) -> LoggedVersion | None:
    """Returns the version's description, or None if it is damaged or not Headrace's."""
    model = damage.read_record(ModelDescription, version.folder / DESCRIPTION)
    if not (model and (record := version.record)):
        return None
    return LoggedVersion(layout=record.layout, dataset=model.dataset, config=record.config)


def records_without_log(predictions: Path, leaving: list[Path]) -> list[Path]:
    """Returns the descriptions that have no log left once the files in `leaving` are gone."""
    gone = set(leaving)
    return [
        path
        for path in sorted(predictions.glob(f"[0-9]*/{_FILE}"))
        if gone.issuperset(path.parent.glob("*.parquet"))
        and damage.read_record(LoggedVersion, path)
    ]
