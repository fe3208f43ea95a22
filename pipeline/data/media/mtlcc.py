"""Imports MTLCC's format: a record for each tile and year, and lists of the tiles in each fold."""

import configparser
from pathlib import Path

import numpy as np

from headrace_common.errors import DataError, SettingError, suggestion
from pipeline.data.files import InputFile
from pipeline.data.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile
from pipeline.data.media.npz import require_shape
from pipeline.data.media.place import Place
from pipeline.data.media.records import Features, features_of
from pipeline.data.media.tiles import CLASSES_FILE, TileImporter, class_list
from pipeline.data.tables.formats.tfrecords import records

_SUFFIXES = (".tfrecord.gz", ".tfrecord")


class Mtlcc(TileImporter, OneExampleAFile):
    name = "mtlcc"
    expects = "MTLCC's dataset.ini, classes.txt and tileids/"
    group = "tile"

    def recognises(self, place: Place) -> bool:
        is_loose = not self.layout.needs.label and place.ending(*_SUFFIXES)
        return bool(is_loose) or place.root / "dataset.ini" in place.files

    def listing(self, place: Place) -> Listing:
        if not self.layout.needs.label:  # For predictions: every tile that there is.
            paths = place.ending(*_SUFFIXES)
            return Listing([InputFile(path, facts={"file": place.name_of(path)}) for path in paths])
        root, fold = place.root, self.options.tile_fold
        codes = class_list(root / CLASSES_FILE, self.texts)
        unknown = [codes.pop(name) for name in list(codes)[:1]]
        names = {"train": f"train_fold{fold}", "val": f"test_fold{fold}", "test": "eval"}
        lists = {split: root / "tileids" / f"{name}.tileids" for split, name in names.items()}
        if not lists["train"].exists():
            raise SettingError("data.tile_fold", f"there is no {lists['train']}.")
        lists = {split: path for split, path in lists.items() if path.exists()}
        files = []
        for year, folder in self._years(root / "dataset.ini").items():
            for split, path in lists.items():
                for tile in self.texts.of(path).split():
                    choices = [folder / f"{tile}{suffix}" for suffix in _SUFFIXES]
                    record = next(filter(Path.exists, choices), choices[0])
                    facts = {"file": place.name_of(record), "tile": tile, "_unknown": unknown}
                    files.append(InputFile(record, year, split, facts=facts))
        return Listing(files, codes, [root / "dataset.ini", root / CLASSES_FILE, *lists.values()])

    def load(self, file: InputFile) -> Example:
        file.path.stat()  # Reports a missing tile as missing, not as damaged.
        features = features_of(file.path, next(records(file.path), b""))
        dates = {name: _array(features, f"dates/{name}") for name in ("doy", "year")}
        require_shape("dates/doy", dates["doy"].shape, "dates")
        example = {name: values.astype(np.int32) for name, values in dates.items()}
        for name in ("x10", "x20", "x60"):
            bands = _array(features, f"{name}/data")
            require_shape(name, bands.shape, len(dates["doy"]), "height", "width", "bands")
            example[name] = bands.astype(np.float32)
        if features["labels/data"] and self.layout.needs.label:
            maps = _array(features, "labels/data")
            require_shape("labels", maps.shape, "dates", "height", "width")
            example |= self.mask(maps[0], example["x10"].shape[1:3], file)
        return example

    def _years(self, path: Path) -> dict[str, Path]:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read_string(self.texts.of(path))
            folders = {
                year: path.parent / parser.get(year, "datadir") for year in parser.sections()
            }
        except configparser.Error as error:
            raise DataError(f"{path}: {str(error).splitlines()[0]}") from None
        for year in sorted(set(self.options.years) - set(folders)):
            raise SettingError("data.years", f"{path} has no [{year}]. {suggestion(year, folders)}")
        return {year: folders[year] for year in self.options.years or folders}


def _array(features: Features, key: str) -> np.ndarray:
    content, shape = features.one(key), features[f"{key.partition('/')[0]}/shape"]
    try:
        return np.frombuffer(content, "<i8").reshape(shape)
    except (ValueError, TypeError):
        raise FaultyExampleError(
            f'"{key}" is not int64 values of the shape {tuple(shape)}'
        ) from None
