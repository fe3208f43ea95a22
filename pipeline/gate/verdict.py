"""The gate's decision and its evidence, as it is stored."""

import math

from trainer_module.settings import Record

VERDICT_FILE = "verdict.json"


class Check(Record):
    passed: bool
    reason: str


class SliceScores(Record):
    key: tuple[tuple[str, str], ...]
    rows: int
    candidate: dict[str, float | None]
    live: dict[str, float | None] | None = None
    compared_rows: int = 0
    """The rows that the live model was not trained on, and so was scored on."""


class Verdict(Record):
    metric: str
    live_version: int | None
    checks: list[Check]
    slices: list[SliceScores]
    """The first is the whole test split."""
    summary: str
    constant: dict[str, float | None] = {}
    """The scores of the predictor that has learned nothing."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """Why it failed, or else why it passed."""
        return [check.reason for check in self.checks if check.passed == self.passed]

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.slices[0].candidate


def storable(scores: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
