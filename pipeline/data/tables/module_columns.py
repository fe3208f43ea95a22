"""Tells from names alone what a TFX module does with a table's columns."""

import re
from collections.abc import Collection

_TRANSFORMED = re.compile(r"^(xf|transformed)_|_(xf|tf|t|transformed|encoded|index|idx|ids?)$")


def raw_column_of(output: str, columns: Collection[str]) -> str | None:
    """Returns the column that an output of `preprocessing_fn` is named after, as tips_xf is."""
    return next((name for name in (output, _TRANSFORMED.sub("", output)) if name in columns), None)
