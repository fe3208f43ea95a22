"""Trains on a large made-up GeoTIFF scene and maps it, and prints each step's time and memory.

    python -m benchmarks.scenes [SIDE]

The scene has four 16-bit bands and 10,000 pixels a side, unless SIDE says otherwise. It needs the
`geo` extra, and 3 GB of disk.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

from benchmarks.processes import measure

_MOST_BYTES = 6 * 10**9
_ROWS, _FIELD = 250, 50
_SPECTRA = np.array([[600, 900, 500, 3500], [1400, 1500, 1700, 2300], [700, 600, 400, 300]])
_CONFIG = {
    "name": "scene",
    "data": {"path": "scene"},
    "task": {"type": "segmentation", "width": 4, "crop": 48},
    "train": {"steps": 100, "learning_rate": 0.02, "warmup_steps": 10, "validate_every": 100},
}


def write_scene(folder: Path, side: int) -> None:
    """Writes square fields of three classes, with a corner that has no data."""
    random = np.random.default_rng(0)
    classes = random.integers(0, len(_SPECTRA), (side // _FIELD + 1,) * 2, np.uint8)
    grid = {"height": side, "width": side, "crs": "EPSG:32633", "tiled": True}
    grid["transform"] = from_origin(400_000, 5_100_000, 10, 10)
    folder.mkdir()
    with (
        rasterio.open(folder / "a.tif", "w", count=4, dtype="uint16", nodata=0, **grid) as scene,
        rasterio.open(folder / "mask.tif", "w", count=1, dtype="uint8", **grid) as mask,
    ):
        for top in range(0, side, _ROWS):
            rows, columns = np.ogrid[top : min(top + _ROWS, side), :side]
            ids = classes[rows // _FIELD, columns // _FIELD]
            bands = _SPECTRA.T[:, ids] + random.integers(-250, 250, (4, *ids.shape))
            window = Window(0, top, side, len(rows))
            scene.write((bands * (rows + columns > side // 5)).astype(np.uint16), window=window)
            mask.write(ids, 1, window=window)


def accuracy(folder: Path) -> float:
    with (
        rasterio.open(folder / "map.tif") as made,
        rasterio.open(folder / "scene/mask.tif") as true,
    ):
        assert (made.crs, made.transform, made.shape) == (true.crs, true.transform, true.shape)
        return float((made.read(1, masked=True) == true.read(1)).mean())


def main(side: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_scene(folder / "scene", side)
        (folder / "scene.yaml").write_text(json.dumps(_CONFIG))
        for command, *rest in (["run"], ["predict", "scene/a.tif", "-o", "map.tif"]):
            measured = measure("pipeline.cli.main", command, "scene.yaml", *rest, cwd=folder)
            print(f"{measured.printed}{command}, {side:,} pixels a side: {measured}", flush=True)
        print(f"The map is right for {accuracy(folder):.2%} of the pixels with data.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
