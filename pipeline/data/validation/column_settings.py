"""Checks that the columns in `validation.columns` exist."""

from collections.abc import Iterator

from headrace_common.errors import SettingError
from pipeline.workspace.config.columns import unknown_column
from pipeline.workspace.config.validation import Validation


def unknown_validation_columns(
    settings: Validation, columns: list[str] | None
) -> Iterator[SettingError]:
    """Yields an error for each unknown column. `columns` is None if the data was unreadable."""
    for name in settings.columns:
        if columns is not None and name not in columns:
            yield unknown_column(f"validation.columns.{name}", name, columns, "the data")
