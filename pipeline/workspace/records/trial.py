"""What `headrace monitor` has found about a staged candidate's trial on live traffic."""

from datetime import datetime
from typing import Literal

from headrace_common.base_models import Record

TrialVerdict = Literal["better", "not_worse", "worse", "undecided"]


class Compared(Record):
    """Both models' scores on the same labelled rows."""

    verdict: TrialVerdict
    metric: str
    rows: int
    candidate: float | None = None
    live: float | None = None
    difference: float | None = None
    """The candidate's score minus the live model's."""
    interval: tuple[float, float] | None = None
    """The interval of the difference. It holds for all looks at the trial together."""
    tolerance: float | None = None
    """The accepted loss, in the metric's unit."""


class TrialSlice(Compared):
    name: str


class Trial(Compared):
    run: str
    """The run that made the candidate."""
    against: int
    """The version that it is compared with."""
    share: float
    """The share of the traffic that the candidate answers. It is 0 in the shadow."""
    started: datetime
    ends: datetime | None = None
    """When it expires if it is still undecided. None once it has ended."""
    predictions: int
    """How many rows both models have scored, with or without a label."""
    slices: list[TrialSlice] = []
    reason: str
    outcome: Literal["promoted", "withdrawn", "expired", "replaced"] | None = None
    """How the trial has ended, or None while it goes on."""
    action: str = ""
    """What was done about the verdict, or else what to do next."""
    next: str | None = None
    """The command that `action` names, if a person has to act."""

    @property
    def title(self) -> str:
        kind = f"on {100 * self.share:g}% of the traffic" if self.share else "in the shadow"
        return f"Trial of run {self.run} against version {self.against}, {kind}"
