"""Tiles with a class for each pixel: `.npz` files, or folders of images and masks."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pipeline.inputs.files import InputFile
from pipeline.media.images import content_of, opened, pixels_of
from pipeline.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile, text_of
from pipeline.media.npz import Npz, any_npz_has, npz_files, require_shape
from pipeline.media.place import Place
from trainer_module.errors import DataError

CLASSES_FILE = "classes.txt"
_BAND_NAMES = ("bands", "image", "x")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")


class TileImporter(OneExampleAFile):
    kind = "tiles"
    default_label = "mask"
    free_axes: ClassVar[dict[str, int]] = dict.fromkeys(
        ("bands", "x10", "x20", "x60", "doy", "year"), 3
    )
    task: ClassVar[dict[str, Any]] = {"type": "segmentation"}

    def with_classes(self, files: list[InputFile], place: Place) -> Listing:
        path = place.root / CLASSES_FILE
        if not path.exists():
            return Listing(files)
        codes = class_list(path)
        unknown = [codes.pop(name) for name in list(codes) if name.lower() == "unknown"]
        for file in files:
            (file.facts or {})["_unknown"] = unknown
        return Listing(files, codes, [path])

    def mask(self, ids: np.ndarray, size: tuple[int, ...], file: InputFile) -> Example:
        require_shape(self.label, ids.shape, *size)
        if ids.dtype.kind == "f" and (ids != np.trunc(ids)).any():
            raise FaultyExampleError("its mask holds fractions or NaN, not class ids")
        ids, listed = ids.astype(np.int32), set(self.layout.codes.values())
        unknown = [*(set(self.options.unknown) - listed), *(file.facts or {}).get("_unknown", ())]
        ids[np.isin(ids, unknown) | (ids < 0)] = -1
        for unlisted in sorted(set(np.unique(ids).tolist()) - listed - {-1}) if listed else ():
            raise FaultyExampleError(f"the class id {unlisted} is not in {CLASSES_FILE}")
        return {self.label: ids}


class NpzTiles(TileImporter):
    name = "npz_tiles"
    expects = '.npz files with the arrays "bands" and "mask"'

    def recognises(self, place: Place) -> bool:
        return any_npz_has(place, *_BAND_NAMES)

    def listing(self, place: Place) -> Listing:
        return self.with_classes(npz_files(place), place)

    def load(self, file: InputFile) -> Example:
        archive = Npz(file.path)
        bands = archive.array(archive.first_of(*_BAND_NAMES) or "bands")
        bands = bands[None] if bands.ndim == 3 else bands
        require_shape("bands", bands.shape, "dates", "height", "width", "bands")
        example = {"bands": bands.astype(np.float32)}
        for name in ("doy", "year"):
            if name in archive.names:
                require_shape(name, archive.shape(name), len(bands))
                example[name] = archive.array(name).astype(np.int32)
        if mask := archive.first_of("mask", "labels", "y"):
            example |= self.mask(archive.array(mask), bands.shape[1:3], file)
        return example


class MaskFolders(TileImporter):
    name = "mask_folders"
    expects = "the folders images/ and masks/, with files of the same names"

    def recognises(self, place: Place) -> bool:
        has_masks = any(_is_mask(place, path) for path in place.images)
        return has_masks or (bool(place.images) and not self.layout.needs.label)

    def listing(self, place: Place) -> Listing:
        def key(path: Path) -> tuple[str | None, str]:
            return place.folders_of(path)[0], path.stem.removesuffix("_mask")

        masks = {key(path): (path,) for path in place.images if _is_mask(place, path)}
        files = [
            InputFile(
                p, split=key(p)[0], beside=masks.get(key(p), ()), facts={"file": place.name_of(p)}
            )
            for p in place.images
            if not _is_mask(place, p)
        ]
        return self.with_classes(files, place)

    def load(self, file: InputFile) -> Example:
        pixels = pixels_of(content_of(file.path))
        if not file.beside:
            return {"bands": pixels[None]}
        with opened(content_of(file.beside[0])) as image:
            ids = np.asarray(image)
        if ids.ndim == 3 and (ids[..., :3] != ids[..., :1]).any():
            raise FaultyExampleError(f"the mask {file.beside[0].name} has colours, not class ids")
        ids = ids[..., 0] if ids.ndim == 3 else ids
        return {"bands": pixels[None], **self.mask(ids, pixels.shape[:2], file)}


def class_list(path: Path) -> dict[str, int]:
    codes = {}
    for number, line in enumerate(text_of(path).splitlines(), 1):
        code, _, name = (part.strip() for part in line.partition("|"))
        if code.isdigit() and name and name not in codes:
            codes[name] = int(code)
        elif line.strip():
            raise DataError(f'{path}, line {number}: expected "<id>|<name>", with a new name.')
    return codes


def _is_mask(place: Place, image: Path) -> bool:
    return any(folder.lower() in _MASK_FOLDERS for folder in place.folders_of(image)[1])
