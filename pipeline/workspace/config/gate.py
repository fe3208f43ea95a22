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
    """The number column whose values are divided into ranges."""
    edges: Annotated[tuple[float, ...], Field(min_length=1), AfterValidator(_rising)]
    """The values at which one range ends and the next starts, in rising order."""


Slicing = Annotated[tuple[str | Ranges, ...], BeforeValidator(_one_or_more), Field(min_length=1)]
"""One column to slice by, or several whose values are combined."""


class Gate(Settings):
    floors: dict[str, float] = {}
    """The lowest acceptable value of each named metric on the test split, as in `{auc: 0.9}`."""
    ceilings: dict[str, float] = {}
    """The highest acceptable value of each named metric on the test split, as in `{rmse: 4}`."""
    slices: Annotated[tuple[Slicing, ...], BeforeValidator(_one_or_more)] = ()
    """The groups of test rows that are also judged separately. Each entry is a column, ranges of
    one such as `{column: fare, edges: [10, 30]}`, or a list of these to combine."""
    slice_floors: dict[str, float] = {}
    """The lowest acceptable value of each named metric in every slice that is large enough."""
    slice_ceilings: dict[str, float] = {}
    """The highest acceptable value of each named metric in every slice that is large enough."""
    min_slice_rows: PositiveInt = 30
    """The fewest test rows that a slice needs in order to be judged."""
    metric: str | None = None
    """The metric by which a new model is compared with the live one. The default is the first of
    the task's metrics."""
    baseline: str | None = None
    """A column with the predictions of a model from outside Headrace. A new model is compared with
    that one as it is with the live model."""
    require: Literal["not_worse", "better"] = "not_worse"
    """How a new model must compare with the live one. `not_worse` rejects it if it is shown to be
    worse. `better` demands a gain that chance does not explain."""
    tolerance: NonNegativeFloat = 0.01
    """How much worse than the live model a new one may score. For an error metric or PSNR, this is
    a share of the live model's score."""
    class_tolerance: NonNegativeFloat | None = None
    """How much worse than the live model's the score of a single class, tag or label may be. For a
    label's error, this is a share. The default is five times `tolerance`."""
    confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.95
    """The confidence level of the statistical tests with which the gate compares models."""
    groups: Names = ()
    """Columns that identify rows which depend on each other, such as one customer's. The gate's
    intervals treat each group as one unit. The default is the split's groups or blocks of time."""
