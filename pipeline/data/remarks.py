"""What reading left out or assumed, which the user is told."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Remarks:
    omissions: Counter[str] = field(default_factory=Counter)
    """Each completes "Left out …"."""
    assumptions: dict[str, str] = field(default_factory=dict)
    """A sentence for each topic. Of many files that are alike, the first speaks for all."""

    def add(self, other: "Remarks") -> None:
        self.omissions.update(other.omissions)
        self.assumptions = other.assumptions | self.assumptions

    def lines(self) -> list[str]:
        counts = (f"Left out {what}: {count:,}." for what, count in self.omissions.items() if count)
        return [*self.assumptions.values(), *counts]
