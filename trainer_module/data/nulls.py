"""Sets some of an Arrow array's values to null."""

import pyarrow as pa
import pyarrow.compute as pc


def nulled(values: pa.Array, where: pa.Array) -> pa.Array:
    """Does what `pc.if_else(where, None, values)` should. That garbles a slice of texts."""
    return pc.if_else(where, pa.nulls(len(values), values.type), values)
