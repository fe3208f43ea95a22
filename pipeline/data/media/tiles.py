"""The base of the importers of segmentation tiles, and the importer of `.npz` tiles."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.media.importer import (
    Example,
    FaultyExampleError,
    Importer,
    Listing,
    OneExampleAFile,
)
from pipeline.data.media.npz import Npz, any_npz_has, npz_files, require_shape
from pipeline.data.media.place import Place
from pipeline.data.media.texts import Texts

CLASSES_FILE = "classes.txt"
_BAND_NAMES = ("bands", "image", "x")


class TileImporter(Importer):
    kind = "tiles"
    labels_are_codes = True
    default_label = "mask"
    free_axes: ClassVar[dict[str, int]] = dict.fromkeys(
        ("bands", "x10", "x20", "x60", "doy", "year"), 3
    )
    task: ClassVar[dict[str, Any]] = {"type": "segmentation"}

    def with_classes(
        self, files: list[InputFile], place: Place, indexes: Sequence[Path] = ()
    ) -> Listing:
        path = place.root / CLASSES_FILE
        if not path.exists():
            # Lists in subfolders name no classes, but show if one id has several meanings.
            lists = place.ending(CLASSES_FILE)
            joined_codes({own: _any_class_list(own, self.texts) for own in lists})
            return Listing(files, indexes=[*indexes])
        codes = class_list(path, self.texts)
        unknown = [codes.pop(name) for name in list(codes) if name.lower() == "unknown"]
        for file in files:
            (file.facts or {})["_unknown"] = unknown
        return Listing(files, codes, [*indexes, path])

    def unknown_ids(self, file: InputFile, known: Sequence[int] = ()) -> list[int]:
        """Returns the ids that mark a pixel of this file's mask as unlabelled."""
        stated = set(self.options.unknown) - set(self.layout.codes.values()) - set(known)
        return [*stated, *(file.facts or {}).get("_unknown", ())]

    def mask(
        self, ids: np.ndarray, size: tuple[int, ...], file: InputFile, known: Sequence[int] = ()
    ) -> Example:
        """Returns the checked mask as an example's label, with -1 for pixels to ignore."""
        require_shape(self.label, ids.shape, *size)
        if ids.dtype.kind == "f" and (ids != np.trunc(ids)).any():
            raise FaultyExampleError("its mask holds fractions or NaN, not class ids")
        ids, listed = ids.astype(np.int32), set(self.layout.codes.values())
        ids[np.isin(ids, self.unknown_ids(file, known)) | (ids < 0)] = -1
        for unlisted in sorted(set(np.unique(ids).tolist()) - listed - {-1}) if listed else ():
            raise FaultyExampleError(f"the class id {unlisted} is not in {CLASSES_FILE}")
        return {self.label: ids}


class NpzTiles(TileImporter, OneExampleAFile):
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


def joined_codes(lists: Mapping[Any, Mapping[str, int]]) -> dict[str, int]:
    """Merges class lists, given by their paths. Raises `DataError` if their ids disagree."""
    codes: dict[str, int] = {}
    names: dict[int, tuple[str, Any]] = {}
    for where, own in lists.items():
        for name, code in own.items():
            other, elsewhere = names.setdefault(code, (name, where))
            if other == name and codes.setdefault(name, code) == code:
                continue
            known = code if other != name else codes[name]
            other, elsewhere = names[known]
            raise DataError(
                f'The classes of masks differ: {code} is "{name}" in {where}, and {known} is '
                f'"{other}" in {elsewhere}. Export all masks with one list of classes.'
            )
    return codes


def _any_class_list(path: Path, texts: Texts) -> dict[str, int]:
    with suppress(DataError):
        return class_list(path, texts)
    return {}


def class_list(path: Path, texts: Texts) -> dict[str, int]:
    codes = {}
    for number, line in enumerate(texts.of(path).splitlines(), 1):
        code, _, name = (part.strip() for part in line.partition("|"))
        if code.isdigit() and name and name not in codes:
            codes[name] = int(code)
        elif line.strip():
            raise DataError(f'{path}, line {number}: expected "<id>|<name>", with a new name.')
    return codes
