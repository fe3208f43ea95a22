"""The gate's decision and its evidence, as it is stored."""

import math
from typing import Literal

from headrace_common.base_models import Record

VERDICT_FILE = "verdict.json"


class Check(Record):
    passed: bool
    reason: str
    is_conclusive: bool = True
    """False for a check that passed only because the rows show no fault."""


Finding = Literal["", "no worse", "better", "worse", "inconclusive", "too small", "undefined"]


class Difference(Record):
    """The candidate's score less the live model's, on the rows that both are scored on."""

    candidate: float
    live: float
    margin: float
    """On each side, at the gate's confidence. Infinite if the rows give no interval."""
    tolerance: float

    @property
    def value(self) -> float:
        return self.candidate - self.live

    def __str__(self) -> str:
        value, margin = self.value, self.margin
        interval = f" ({value - margin:+.3g} to {value + margin:+.3g})" * math.isfinite(margin)
        return f"difference {value:+.3g}{interval}"


class SliceScores(Record):
    key: tuple[tuple[str, str], ...]
    rows: int
    candidate: dict[str, float | None]
    live: dict[str, float | None] | None = None
    compared_rows: int = 0
    """The rows that the live model was not trained on, and whose class it knows."""
    difference: Difference | None = None
    finding: Finding = ""


class ClassScore(Record):
    name: str
    metric: str
    candidate: float | None
    """On all test rows."""
    is_new: bool = False
    """Whether the live model never learned this class."""
    difference: Difference | None = None
    finding: Finding = ""


class Verdict(Record):
    metric: str
    lower_is_better: bool = False
    live_version: int | None
    checks: list[Check]
    slices: list[SliceScores]
    """The first is the whole test split."""
    classes: list[ClassScore] = []
    outside: list[SliceScores] = []
    """As `slices`, with `gate.baseline` in the live model's place."""
    outside_metric: str = ""
    summary: str
    notes: list[str] = []
    constant: dict[str, float | None] = {}
    """The scores of the best predictor that gives every test row the same answer."""
    interval: tuple[float, float] | None = None
    """Of the candidate's `metric`, at the gate's confidence on each side."""
    live_interval: tuple[float, float] | None = None
    live_is_judged_model: bool = False
    """Whether the live scores are those of a refitted version's judged model."""
    served: SliceScores | None = None
    """With such a version as it is served in the live model's place, on rows that it never saw."""
    best_model: str | None = None
    """The fingerprint of the earlier model that did best on these rows. It is empty if the
    candidate did, and None where it was not recorded."""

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
