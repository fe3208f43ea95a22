"""Decides after each round of boosting whether to go on."""

import math
from dataclasses import dataclass, field

from trainer_module.training.deadline import Deadline

_PATIENCE = 40
_LEAST_ROUNDS = 20
_SHARE_OF_THE_LOSS = 1e-3
_LEAST_EVIDENCE = 0.1
"""The log-likelihood that the held-out rows must gain together. Without this, a few rows whose
classes are told apart perfectly would be boosted for ever."""


@dataclass
class Stopping:
    """Stops when the held-out loss has become flat, or when the time is up."""

    held_out_rows: int
    has_classes: bool
    deadline: Deadline
    is_thorough: bool = False
    """Whether a gain counts even if it is a tiny share of the loss."""
    rounds: int = 0
    best_rounds: int = 0
    _least_losses: list[float] = field(default_factory=list)

    def goes_on(self, loss: float | None) -> bool:
        """Takes the held-out loss of the round that has ended, or None without such rows."""
        self.rounds, least = self.rounds + 1, self._least_losses
        if loss is None or not least or loss < least[-1]:
            self.best_rounds = self.rounds
        if loss is not None:
            least.append(min(loss, least[-1] if least else math.inf))
        if self.rounds >= _LEAST_ROUNDS and self.deadline.left() < 0:
            return False
        if len(least) <= _PATIENCE:
            return True
        small = _LEAST_EVIDENCE / self.held_out_rows * (1 if self.has_classes else 2 * least[-1])
        small = max(small, 0 if self.is_thorough else _SHARE_OF_THE_LOSS * abs(least[-1]), 0)
        return least[-1 - _PATIENCE] - least[-1] > small
