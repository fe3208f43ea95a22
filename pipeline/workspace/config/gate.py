"""The `gate` block of the config."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt

from headrace_common.base_models import Settings
from pipeline.workspace.config.data import Names


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if list(edges) != sorted(set(edges)):
        raise ValueError("the edges must rise")
    return edges


def _one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


class Ranges(Settings):
    column: str
    """A number column."""
    edges: Annotated[tuple[float, ...], Field(min_length=1), AfterValidator(_rising)]
    """Where one range ends and the next starts."""


Slicing = Annotated[tuple[str | Ranges, ...], BeforeValidator(_one_or_more), Field(min_length=1)]
"""One column, or several that are crossed."""


class Gate(Settings):
    floors: dict[str, float] = {}
    """The least that each of these metrics may be on the test split."""
    ceilings: dict[str, float] = {}
    """The most that each of these metrics may be on the test split."""
    slices: Annotated[tuple[Slicing, ...], BeforeValidator(_one_or_more)] = ()
    """What is scored apart: a column, `{column: fare, edges: [10, 30]}`, or a list to cross."""
    slice_floors: dict[str, float] = {}
    """As `floors`, for every slice that is large enough to judge."""
    slice_ceilings: dict[str, float] = {}
    """As `ceilings`, for every slice that is large enough to judge."""
    min_slice_rows: PositiveInt = 30
    """A slice with fewer rows is too small to judge."""
    metric: str | None = None
    """The metric by which models are compared. The default is the task's first."""
    baseline: str | None = None
    """A column with an outside model's predictions, which the candidate must hold up against."""
    require: Literal["not_worse", "better"] = "not_worse"
    """`better` demands a gain over the live model that chance does not explain."""
    tolerance: NonNegativeFloat = 0.01
    """How much worse than the live model is acceptable; of an error or a PSNR, a share."""
    class_tolerance: NonNegativeFloat | None = None
    """By how much one class's F1 or AP may fall. The default is five times `tolerance`."""
    confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.95
    """How sure the gate must be to call something shown."""
    groups: Names = ()
    """Rows that agree in these columns are resampled together. The default follows the split:
    its groups, or its blocks of time."""
