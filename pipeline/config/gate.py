"""The `gate` block of the config."""

from pydantic import NonNegativeFloat

from pipeline.config.data import Names
from trainer_module.settings import Settings


class Gate(Settings):
    floors: dict[str, float] = {}
    """The least that each of these metrics may be on the test split."""
    ceilings: dict[str, float] = {}
    """The most that each of these metrics may be on the test split."""
    slices: Names = ()
    """Columns whose values are scored apart."""
    metric: str | None = None
    """The metric by which models are compared. The default is the task's first."""
    tolerance: NonNegativeFloat = 0.01
    """How much worse than the live model is acceptable; a share of its score for errors."""
