"""The `validation` block of the config."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from headrace_common.base_models import ConfigPath, Settings

DriftMode = Literal["warn", "block", "off"]


class ColumnValidation(Settings):
    drift: DriftMode | None = None
    """Replaces `validation.drift` for this column."""
    drift_threshold: PositiveFloat | None = None
    """Replaces `validation.drift_threshold` for this column."""


class Validation(Settings):
    model_config = {"validate_by_name": True, "serialize_by_alias": True}

    schema_file: ConfigPath | None = Field(None, alias="schema")
    """A TFDV schema file to validate new data against. `headrace schema` writes one for you to
    edit. The default is the live model's schema."""
    missing_jump: Annotated[float, Field(gt=0, le=1)] = 0.2
    """How far a column's share of missing values may rise before the data is refused."""
    new_categories: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of a column's values that may be unseen categories before the data is refused. A
    smaller share gives a warning."""
    drift: DriftMode = "warn"
    """What to do when a column's distribution differs from the live model's training data."""
    drift_threshold: PositiveFloat = 0.1
    """The distance between two distributions, beyond what chance explains, that counts as drift."""
    columns: dict[str, ColumnValidation] = {}
    """Drift settings for single columns, by name. A column that follows the calendar, such as a
    month, is checked for drift only if it is named here."""

    def drift_of(self, column: str) -> DriftMode:
        return self.columns.get(column, ColumnValidation()).drift or self.drift

    def drift_threshold_of(self, column: str) -> float:
        return self.columns.get(column, ColumnValidation()).drift_threshold or self.drift_threshold
