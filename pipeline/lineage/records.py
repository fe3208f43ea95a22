"""What a stage stores beside its outputs."""

from typing import Any, Literal

from trainer_module.settings import Record

STAGE_FILE = "stage.json"

Status = Literal["ran", "cached", "skipped"]


class StageRecord(Record):
    run: str
    """The run that made the outputs."""
    ingredients: dict[str, Any]
    """All that the outputs depend on. Their digest is the cache key."""
    fingerprint: str
    """Stands for the outputs among the ingredients of later stages."""
    summary: str = ""
    notes: list[str] = []
    details: dict[str, Any] = {}
    digests: dict[str, str] = {}
    """Of each output file, to notice damage."""


def changes(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
