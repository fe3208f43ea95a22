"""Slides a segmentation model over GeoTIFF scenes, and writes its maps as GeoTIFFs."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from rasterio.windows import Window

from headrace_common import atomic
from headrace_common.errors import ConfigError, DataError, HeadraceError, listing
from headrace_common.progress import watcher
from pipeline.data.files import InputFile
from pipeline.data.media.geo.files import gdal, open_geotiff
from pipeline.data.media.geo.scenes import Scene
from pipeline.data.media.geotiffs import GeoTiffs
from pipeline.data.media.image_measures import SIDE
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.place import Place
from pipeline.data.source import Chunk
from pipeline.serving.batch.image_check import ImageCheck
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.media_writers import new_folder
from pipeline.serving.batch.model import VERSION_COLUMN, Model
from pipeline.workspace.records.layout import Layout
from trainer_module.data import arrays
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs
from trainer_module.vision.pictures import colours

_WINDOW_BYTES = 768 * 2**20
_WINDOW_SIDES = (512, 256, 128, 64, 32)
_MOST_RECURRENT_REACH = 48
_REACH_OF_OTHER_MODELS = 64
_SAMPLE_TILES = 100
_NOT_WRITTEN = "The map could not be written whole, perhaps because the disk is full"


def predict_scenes(
    model: Model,
    place: Place,
    reading: Layout,
    output: Path,
    strict: bool,
    on_predicted: OnPredicted | None,
    kept_images: float,
) -> Iterator[int]:
    """Writes one scene's classes to a file, or each scene's classes and confidence to a folder."""
    importer = GeoTiffs(reading)
    files, is_folder = importer.listing(place).files, model.is_a_folder(output)
    names = [(file.facts or {})["_name"] for file in files]
    if not files:
        raise ConfigError(f"INPUT: there is no GeoTIFF scene in {place.root}.")
    if files[1:] and not is_folder:
        raise ConfigError(
            f"INPUT has {len(files):,} scenes ({listing(names)}), and {output.name} can hold one. "
            "Name a folder as the output."
        )
    from trainer_module.export.served import ServedModel

    served, camera = ServedModel.at(model.folder), model.camera()
    check = ImageCheck(model, files, strict, on_predicted, kept_images)

    def write(file: InputFile, paths: Mapping[str, Path]) -> None:
        try:
            with importer.opened(file) as scene:
                days = {"doy": scene.days_of_year()} if "doy" in reading.by_name else {}
                for place, values in _sample(scene, camera.side if camera else SIDE):
                    named = {"file": [(file.facts or {})["file"]], "place": [place]}
                    rows = pa.record_batch(_cells(values, days) | named)
                    check.add(Chunk(rows, [], rows), served.predict(rows) if on_predicted else {})
                _write_maps(scene, days, model, served.predict, paths)
        except FaultyExampleError as fault:
            raise DataError(f"{file.path}: {str(fault).rstrip('.')}.") from None

    with new_folder(output) if is_folder else atomic.writing_file(output) as draft:
        for file, name in zip(files, names, strict=True):
            write(file, _paths_in(draft, name) if is_folder else {"prediction": draft})
            yield 1
        check.conclude()


def _sample(scene: Scene, side: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yields tiles from all over a scene, which stand for it in the input check and the log."""
    down, across = (math.ceil(own / side) for own in (scene.grid.height, scene.grid.width))
    count = min(down * across, _SAMPLE_TILES)
    for number in np.random.default_rng(0).choice(down * across, count, replace=False).tolist():
        top, left = (side * own for own in divmod(number, across))
        window = Window(left, top, side, side).crop(scene.grid.height, scene.grid.width)
        if not np.isnan(values := scene.values(window)).all():
            yield f"row {top}, column {left}", values


def _cells(values: np.ndarray, days: dict[str, np.ndarray]) -> dict[str, list[Any]]:
    return {name: [arrays.encode(array)] for name, array in ({"bands": values} | days).items()}


def _paths_in(folder: Path, name: str) -> dict[str, Path]:
    paths = {"prediction": folder / f"{name}.tif", "confidence": folder / f"{name}.confidence.tif"}
    paths["prediction"].parent.mkdir(parents=True, exist_ok=True)
    return _paths_in(folder, f"{name}_") if any(map(Path.exists, paths.values())) else paths


def _write_maps(
    scene: Scene,
    days: dict[str, np.ndarray],
    model: Model,
    predict: Callable[[pa.RecordBatch], Outputs],
    paths: Mapping[str, Path],
) -> None:
    """Predicts each window with all the surroundings that the model sees, so no seam shows."""
    codes = ModelDescription.read(model.folder / DESCRIPTION).dataset.label.codes
    side, reach = _side_and_reach(scene, model.task_settings)
    windows = list(scene.grid.windows(side))
    tags = {VERSION_COLUMN: model.version}
    with ExitStack() as opened:
        maps = {
            name: _Map.create(path, scene, side, tags, codes if name == "prediction" else None)
            for name, path in paths.items()
        }
        for own in maps.values():
            opened.callback(own.close)
        for done, window in enumerate(windows, 1):
            rows, columns = np.array(window.toranges())
            wide = scene.grid.around(columns, rows, reach)
            assert wide
            top, left = window.row_off - wide.row_off, window.col_off - wide.col_off
            inner = slice(top, top + window.height), slice(left, left + window.width)
            values, outputs = scene.values(wide), {}
            has_data = ~np.isnan(values[:, *inner]).all(axis=(0, 3))
            if has_data.any():
                outputs = predict(pa.record_batch(_cells(values, days)))
            for name, own in maps.items():
                own.write(window, outputs[name][0][inner] if outputs else None, has_data)
            watcher().advanced(done, len(windows), scene.finest.path.name)
    for own in maps.values():
        own.require_whole(windows)


def _side_and_reach(scene: Scene, settings: Mapping[str, Any]) -> tuple[int, int]:
    """Returns the side of a window that fits in memory, and how many pixels the model sees around.

    The recurrent cells see two pixels further with each date, but what they carry that far fades.
    """
    reach = _REACH_OF_OTHER_MODELS
    if layers := settings.get("context_layers"):
        reach = min(2 * scene.dates, _MOST_RECURRENT_REACH) + 2 ** int(layers) - 1
    # The graph holds about 10 copies of the series, and 20 arrays as deep as a cell's state.
    floats = 10 * scene.dates * (scene.bands + 1) + 20 * int(settings.get("width", 64))
    room = math.isqrt(_WINDOW_BYTES // (4 * floats)) - 2 * reach
    return next((side for side in _WINDOW_SIDES if side <= room), _WINDOW_SIDES[-1]), reach


@dataclass
class _Map:
    """A GeoTIFF of class ids, or of confidences in percent, that is written window by window."""

    path: Path
    file: Any
    scale: int
    checksum: int = 0

    @classmethod
    def create(
        cls, path: Path, scene: Scene, side: int, tags: dict[str, Any], codes: dict[str, int] | None
    ) -> "_Map":
        dtype = np.min_scalar_type(max(codes.values()) + 1 if codes else 100)
        grid, (points, crs_of_points) = scene.grid, scene.finest.control_points
        where = {"crs": grid.crs, "transform": grid.transform}
        with _writing():
            file = open_geotiff(
                path,
                "w",
                height=grid.height,
                width=grid.width,
                count=1,
                dtype=dtype,
                nodata=np.iinfo(dtype).max,
                tiled=True,
                blockxsize=min(side, 256),
                blockysize=min(side, 256),
                compress="deflate",
                bigtiff="if_safer",
                **({"crs": crs_of_points, "gcps": points} if points else where),
            )
            file.update_tags(**tags, **{f"class_{n}": name for name, n in (codes or {}).items()})
            if codes and dtype == np.uint8:
                file.write_colormap(1, dict(enumerate(colours(np.arange(256)).tolist())))
        return cls(path, file, 1 if codes else 100)

    def write(self, window: Window, values: np.ndarray | None, has_data: np.ndarray) -> None:
        stored = np.full(has_data.shape, self.file.nodata, self.file.dtypes[0])
        if values is not None:
            stored[has_data] = np.round(self.scale * values[has_data])
        self.checksum = zlib.crc32(stored.tobytes(), self.checksum)
        with _writing():
            self.file.write(stored, 1, window=window)

    def close(self) -> None:
        with _writing():
            self.file.close()

    def require_whole(self, windows: list[Window]) -> None:
        """Reads the file back, because GDAL only logs a write that fails as the file is closed."""
        checksum = 0
        with _writing(), open_geotiff(self.path) as file:
            for window in windows:
                checksum = zlib.crc32(file.read(1, window=window).tobytes(), checksum)
        if checksum != self.checksum:
            raise HeadraceError(f"{_NOT_WRITTEN}.")


def _writing() -> AbstractContextManager[None]:
    return gdal(_NOT_WRITTEN, HeadraceError)
