"""The moment by which some work should end, so that a run keeps to `train.minutes`."""

import math
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf
    """In Unix seconds. By default there is no limit."""
    called_off: threading.Event = field(default_factory=threading.Event, compare=False)
    """Once this is set, no time is left, and what the work has not finished is of no use."""

    @property
    def is_set(self) -> bool:
        return self.at < math.inf

    def left(self) -> float:
        """Returns the seconds that remain, which are negative once it has passed."""
        return -math.inf if self.called_off.is_set() else self.at - time.time()

    def part(self, share: float) -> Self:
        """Returns the deadline of work that may take this share of the remaining time."""
        return self.earlier_by((1 - share) * max(self.left(), 0)) if self.is_set else self

    def earlier_by(self, seconds: float) -> Self:
        return replace(self, at=self.at - seconds)
