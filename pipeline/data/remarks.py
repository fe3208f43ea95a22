"""Collects what a reader left out or assumed, so that the user can be told."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Remarks:
    omissions: Counter[str] = field(default_factory=Counter)
    """How many of each thing were left out. A key completes the sentence "Left out …"."""
    assumptions: dict[str, str] = field(default_factory=dict)
    """One sentence for each topic. If several files give one, the first is kept."""

    def add(self, other: "Remarks") -> None:
        self.omissions.update(other.omissions)
        self.assumptions = other.assumptions | self.assumptions

    def lines(self) -> list[str]:
        counts = (f"Left out {what}: {count:,}." for what, count in self.omissions.items() if count)
        return [*self.assumptions.values(), *counts]
