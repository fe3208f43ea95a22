"""Size limits, far above real use, that refuse a file before it can exhaust the machine."""

MAX_COLUMNS = 10_000
MAX_ROW_BYTES = 16 * 2**20
MAX_DOCUMENT_BYTES = 128 * 2**20
"""The largest JSON document. Unlike JSON Lines, it is held in memory whole."""
MAX_EXPANSION = 500
"""How many times its own size a compressed file may unpack to, beyond `FREE_EXPANSION_BYTES`."""
FREE_EXPANSION_BYTES = 64 * 2**20


def is_over_expanded(unpacked_bytes: int, packed_bytes: int) -> bool:
    return unpacked_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes)
