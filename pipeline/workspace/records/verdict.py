"""The gate's decision and the scores behind it, as stored in `verdict.json`."""

import math
from typing import Any, Literal

from headrace_common.base_models import Record

VERDICT_FILE = "verdict.json"


class Check(Record):
    """The outcome of one of the gate's rules, with a reason for the user."""

    passed: bool
    reason: str
    is_conclusive: bool = True
    """False if the rows were too few to be sure, whether the check passed or failed."""


Finding = Literal["", "no worse", "better", "worse", "inconclusive", "too small", "undefined"]


class Difference(Record):
    """The candidate's and the live model's score, on the rows that both are scored on."""

    candidate: float
    live: float
    margin: float
    """The interval's half-width, at the gate's confidence. It is infinite if there is none."""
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
    """How many rows the live model was not trained on and knows the class of."""
    difference: Difference | None = None
    finding: Finding = ""


class ClassScore(Record):
    name: str
    metric: str
    candidate: float | None
    """The candidate's score on all test rows."""
    is_new: bool = False
    """Whether the live model never learned this class."""
    difference: Difference | None = None
    finding: Finding = ""


class LabelScore(ClassScore):
    """One of the scores by which the gate checks one of several labels."""

    constant: float | None = None
    """The score of the best constant for this label."""
    against_constant: Finding = ""
    """How the candidate compares with that constant. Only a label's first score has this."""

    @property
    def is_unlearned(self) -> bool:
        """Whether the candidate predicts this label neither clearly better nor worse than that."""
        return self.against_constant not in ("", "better", "worse")


class Verdict(Record):
    metric: str
    lower_is_better: bool = False
    live_version: int | None
    checks: list[Check]
    slices: list[SliceScores]
    """The scores on the whole test split, followed by those of each slice."""
    classes: list[ClassScore] = []
    """The scores of each class or tag."""
    labels: list[LabelScore] = []
    outside: list[SliceScores] = []
    """The same as `slices`, with `gate.baseline` in the live model's place."""
    outside_metric: str = ""
    summary: str
    notes: list[str] = []
    constant: dict[str, float | None] = {}
    """The scores of the best predictor that gives every test row the same answer."""
    interval: tuple[float, float] | None = None
    """The interval of the candidate's `metric`, at the gate's confidence on each side."""
    live_interval: tuple[float, float] | None = None
    live_is_judged_model: bool = False
    """Whether the live scores are those of a refitted version's judged model."""
    served: SliceScores | None = None
    """The comparison with a refitted live version as it is served, on rows that it never saw."""
    costs: dict[str, Any] = {}
    """The settings that the metric `cost` was computed with."""
    confusion: list[tuple[str, str, float]] = []
    """Each true and predicted class with its weight of test rows, for a cost by other costs."""
    best_model: str | None = None
    """The fingerprint of the earlier model that did best on these rows. It is empty if the
    candidate did, and None where it was not recorded."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The reasons of the failed checks or, if none failed, of all checks."""
        return [check.reason for check in self.checks if check.passed == self.passed]

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.slices[0].candidate


def storable(scores: dict[str, float]) -> dict[str, float | None]:
    """Returns the scores with None in place of NaN and infinity, which JSON cannot hold."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
