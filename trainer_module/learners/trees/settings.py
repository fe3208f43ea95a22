"""`task.trees`. What is left open follows from the size of the table."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from headrace_common.base_models import Settings

Booster = Literal["lightgbm", "extra_trees", "catboost"]
MOST_LEAVES = 256  # The served graph numbers a tree's leaves with one byte.


class TreeSettings(Settings):
    boosters: Annotated[tuple[Booster, ...], Field(min_length=1)] = (
        "lightgbm",
        "extra_trees",
        "catboost",
    )
    """`extra_trees` is LightGBM with random thresholds. They are blended by held-out loss."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The default rises with the rows."""
    leaves: Annotated[int, Field(ge=2, le=MOST_LEAVES)] | None = None
    """Of a tree. The default rises with the rows."""
    leaf_rows: PositiveInt | None = None
    """The fewest rows in a leaf of LightGBM's."""
    column_share: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The share of columns that each of LightGBM's nodes chooses from."""
    l2: NonNegativeFloat = 1.0
    """The penalty on a leaf's value."""
    rounds: PositiveInt = 1500
    """The most rounds. Boosting stops earlier when the held-out loss does not fall."""
    folds: Annotated[int, Field(ge=1, le=20)] | None = None
    """How many models are bagged. The default is 5 for a small table, and 1 for a large one."""
    max_cells: Annotated[int, Field(ge=1000)] = 30_000_000
    """Rows times columns. Past this, trees learn from a random sample of the rows."""
