"""Reads georeferenced scenes with rasterio, which is an extra."""

from importlib.util import find_spec

from headrace_common.errors import ConfigError

if find_spec("rasterio") is None:
    raise ConfigError('GeoTIFF scenes need an extra. Run: pip install "headrace[geo]"')
