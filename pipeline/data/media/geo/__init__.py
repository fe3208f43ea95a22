"""Reads georeferenced scenes with rasterio, which is an extra."""

from headrace_common.extras import require_extra

require_extra("geo", "A GeoTIFF scene", "rasterio")
