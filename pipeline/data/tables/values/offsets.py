"""Gives an offset to each numeric column that is so far from zero that float32 would blur it.

The model gets each value's distance from the offset, which float32 holds more precisely.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from pipeline.workspace.records.layout import Layout

_FEWEST_STEPS = 512  # Across the middle half of a column's values: twice the model's quantiles.
_LARGE = 2**17  # From here on, float32 has no cents.
_EXACT = 2**24  # Up to here, float32 has every whole number.
_LEAST_GAIN = 16  # How many times finer an offset must make them.
_ROUNDING_NOISE = 2.0**-45  # Values that differ by a smaller share of their size are one value.


def with_offsets(
    layout: Layout, sample: pa.RecordBatch | None, inputs: Collection[str] = ()
) -> Layout:
    """Returns the layout with an offset for each column that needs one, or with none if there is no
    sample.

    The live model's offset is kept while it is precise enough. The `inputs` of derived columns keep
    all their digits, because two large numbers may differ by little.
    """
    columns = []
    for column in layout.columns:
        offset, is_input = 0.0, column.name in inputs
        if sample is not None and column.type == "number" and column.role in ("feature", "label"):
            values = sample[column.name].to_numpy(zero_copy_only=False)
            offset = offset_for(values, column.offset)
            large = values[(abs(values) >= _LARGE) & (values != values.astype(np.float32))]
            if is_input and len(large):
                offset = offset or float(np.nanmedian(values)) or 1.0
        update = {"offset": offset, "is_exact": is_input and bool(offset)}
        columns.append(column.model_copy(update=update))
    return layout.model_copy(update={"columns": columns})


def offset_for(values: np.ndarray, current: float = 0.0) -> float:
    """Returns `current`, or the median if float32 is too coarse for distances from `current`."""
    # Distinct values, so that a common placeholder such as 0 does not count as spread.
    distinct = np.unique(values[abs(values) < np.finfo(np.float32).max / 4])
    rounded = (distinct - current).astype(np.float32)
    # Each whole number counts, such as the date 20230315, even if the sample lacks its neighbour.
    if len(distinct) > 1 and not (distinct % 1).any():
        low, middle, high = np.quantile(distinct, [0.05, 0.5, 0.95], method="nearest")
        if abs(middle - current) > max(_EXACT, _LEAST_GAIN * (high - low)):
            return float(middle)
    if len(np.unique(rounded)) == len(distinct):
        return current
    lower, middle, upper = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    spread = upper - lower or distinct[-1] - distinct[0]
    step = np.spacing(np.float32(abs(middle - current)))
    is_blurred = _ROUNDING_NOISE * abs(middle) < spread < _FEWEST_STEPS * step
    return float(middle) if is_blurred else current
