"""Imports images with segmentation masks, from parallel folders or in VOC's format."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps

from headrace_common.errors import DataError, counted
from pipeline.data.files import InputFile
from pipeline.data.media.images import content_of, opened, pixels_of, raster_in
from pipeline.data.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile
from pipeline.data.media.pairing import nearest, paired
from pipeline.data.media.place import Place
from pipeline.data.media.rasters import Raster, upright
from pipeline.data.media.texts import Texts
from pipeline.data.media.tiles import TileImporter, joined_codes
from pipeline.data.media.voc import image_sets
from pipeline.workspace.config.data import Format

MASK_FOLDER = re.compile(r"(\w+_)?masks|mask|labels?|annotations?|gt|ground[_ ]?truth", re.I)
_MASK_SUFFIX = re.compile(r"[-_.](mask|label|gt|seg|segmentation)$", re.I)
_WHITE = 255
_OUTLINE = [224, 224, 192]
_VOC_FOLDERS = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
"""Where an image has a mask in several of these, the last one counts."""


class MaskFolders(TileImporter, OneExampleAFile):
    name: ClassVar[Format] = "mask_folders"
    expects = "the folders images/ and masks/, with files of the same names"

    def recognises(self, place: Place) -> bool:
        if not self.layout.needs.label:
            return bool(place.images)
        photos, masks = _photos_and_masks(place)
        names = set(map(_name, masks))
        # Photos of faces in `mask` and `no_mask` are classes, and may have the same names.
        return any(_name(p) in names and "mask" not in p.parent.name.lower() for p in photos)

    def listing(self, place: Place) -> Listing:
        photos, masks = _photos_and_masks(place)
        mask_of = paired(place, photos, masks, _name) if self.layout.needs.label else {}
        files = [
            InputFile(
                photo,
                split=place.folders_of(photo)[0],
                beside=(mask_of[photo],) if photo in mask_of else (),
                facts={"file": place.name_of(photo)},
            )
            for photo in photos
        ]
        return self.with_classes(files, place)

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        counts, colours = np.zeros(_WHITE + 1), set()
        for path in (path for file in files for path in file.beside):
            with suppress(FaultyExampleError, OSError):  # The full read reports it.
                ids = _read_mask(path)
                counts += np.bincount(
                    ids.ravel().clip(0, _WHITE).astype(int), minlength=len(counts)
                )
                if ids.ndim == 3:
                    pure = ids[((ids == 0) | (ids == _WHITE)).all(axis=2)]
                    colours |= set(np.unique((pure > 0) @ [4, 2, 1]).tolist()) - {0}
        # Resizing and JPEG blur the edges of a black and white mask.
        is_blurred = np.count_nonzero(counts) > 64 and counts[16:-16].sum() < 0.2 * counts.sum()
        is_binary = counts[_WHITE] and (is_blurred or not counts[1:_WHITE].any())
        return {"binary_masks": bool(is_binary) and len(colours) < 2 and not self.layout.codes}

    def load(self, file: InputFile) -> Example:
        example = self.bands_in(content_of(file.path))
        if not file.beside:
            return example
        colours = (file.facts or {}).get("_colours")
        ids, size = _read_mask(file.beside[0], colours), example["bands"].shape[1:3]
        if ids.shape[:2] == size[::-1] != size:  # The tool that drew it did not turn the photo.
            ids = upright(ids, example["_turn"])
        if ids.ndim == 3 and colours:
            ids = _by_colour(ids, colours, file.beside[0])
        elif ids.ndim == 3 and (ids != ids[..., :1]).any() and not self.options.binary_masks:
            raise FaultyExampleError(f"the mask {file.beside[0].name} has colours, not class ids")
        ids = ids.max(axis=2) if ids.ndim == 3 else ids
        if self.options.binary_masks:
            return example | self.mask(_WHITE * (ids > _WHITE / 2), size, file, known=[_WHITE])
        return example | self.mask(ids, size, file)

    def bands_in(self, encoded: bytes) -> Example:
        """Reads an ordinary picture as three 8-bit bands, and a raster as its own values."""
        column = self.layout.by_name.get("bands")
        if column is None:  # The survey has yet to decide.
            found = raster_in(encoded)
        elif (column.dtype, column.shape[-1]) == ("uint8", 3):
            found = None
        else:
            found = raster_in(encoded, even_a_picture=True)
        example = found or pixels_of(encoded, self.options.levels)
        bands = example.pop("pixels")
        if column and (count := bands.shape[-1]) != column.shape[-1]:
            problem = f"it has {counted(count, 'band')}, and the model takes {column.shape[-1]}"
            raise FaultyExampleError(problem)
        return example | {"bands": bands[None]}


class VocMasks(MaskFolders):
    name = "voc_masks"
    expects = "VOC's JPEGImages/ and SegmentationClass/"

    def recognises(self, place: Place) -> bool:
        return any(_lies_in(name, path) for name in _VOC_FOLDERS for path in place.images)

    def listing(self, place: Place) -> Listing:
        photos = [path for path in place.images if _lies_in("JPEGImages", path)]
        mask_of: dict[Path, Path] = {}
        for name in _VOC_FOLDERS:
            mask_of |= paired(place, photos, [p for p in place.images if _lies_in(name, p)])
        splits, lists = image_sets(place, "Segmentation", photos, self.texts)
        map_files = place.ending("labelmap.txt", "class_names.txt")
        maps = {path: _label_map(path, self.texts) for path in map_files}
        codes = joined_codes({path: own for path, (own, _) in maps.items()})
        colours_in = cache(lambda folder: maps[nearest(folder, [*maps])[0]][1] if maps else None)
        files = []
        for photo, split in splits.items():
            # Most of VOC's photos have only boxes.
            if split or photo in mask_of or not self.layout.needs.label:
                facts = {"file": place.name_of(photo), "_colours": colours_in(photo.parent)}
                split = split or place.folders_of(photo)[0]
                beside = (mask_of[photo],) if photo in mask_of else ()
                files.append(InputFile(photo, split=split, beside=beside, facts=facts))
        if codes:
            return Listing(files, codes, [*lists, *maps])
        return self.with_classes(files, place, lists)

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        return {}  # In VOC, 255 marks the outlines.


def looks_like_a_mask(path: Path) -> bool:
    try:
        with opened(content_of(path)) as image:
            return isinstance(image, Image.Image) and image.getcolors(32) is not None
    except (FaultyExampleError, OSError):
        return False


def _read_mask(path: Path, colours: list[list[int]] | None = None) -> np.ndarray:
    """Returns a mask's ids or colours. A palette gives colours if `colours` lists each once."""
    with opened(content_of(path)) as image:
        if isinstance(image, Raster):
            if image.bands > 1:
                problem = f"the mask {path.name} has {image.bands} bands, not one of class ids"
                raise FaultyExampleError(problem)
            return image.read()[..., 0]
        mask = ImageOps.exif_transpose(image)
        if colours and mask.mode == "P":
            used = [np.ravel(c).tolist() for _, c in mask.convert("RGB").getcolors(256) or ()]
            is_listed = all(colours.count(c) == 1 or c == _OUTLINE for c in used)
            if is_listed and len(used) == len(mask.getcolors(256) or ()):
                mask = mask.convert("RGB")
        ids = np.asarray(mask)
    return ids if ids.ndim == 2 else ids[..., :3] if ids.shape[2] > 2 else ids[..., 0]


def _label_map(path: Path, texts: Texts) -> tuple[dict[str, int], list[list[int]] | None]:
    """Returns each class's id, and the colour of each id if the file has colours."""
    lines = [line for line in texts.of(path).splitlines() if line.strip(" #") and line[0] != "#"]
    codes = {line.partition(":")[0].strip(): number for number, line in enumerate(lines)}
    return codes, [_colour_in(line, path) for line in lines] if ":" in "".join(lines) else None


def _by_colour(pixels: np.ndarray, colours: list[list[int]], path: Path) -> np.ndarray:
    ids, weights = np.full(pixels.shape[:2], -1), [2**16, 2**8, 1]
    packed = pixels @ weights
    for number, colour in enumerate(colours):
        is_own = packed == np.dot(colour, weights)
        if (ids[is_own] >= 0).any():
            raise FaultyExampleError(f"the colour {colour} in {path.name} has several classes")
        ids[is_own] = number
    outline = packed == np.dot(_OUTLINE, weights)
    if len(unlisted := pixels[(ids < 0) & ~outline]):
        raise FaultyExampleError(f"the colour {unlisted[0].tolist()} in {path.name} has no class")
    return ids


def _colour_in(line: str, path: Path) -> list[int]:
    if found := re.match(r"[^:]+:(\d+),(\d+),(\d+)", line):
        return list(map(int, found.groups()))
    raise DataError(f'{path}: expected "<name>:<red>,<green>,<blue>::", got "{line[:60]}".')


def _photos_and_masks(place: Place) -> tuple[list[Path], list[Path]]:
    masks = [p for p in place.images if any(map(MASK_FOLDER.fullmatch, place.folders_of(p)[1]))]
    return sorted(set(place.images) - set(masks)), masks


def _name(path: Path) -> str:
    return _MASK_SUFFIX.sub("", path.stem)


def _lies_in(folder: str, path: Path) -> bool:
    return folder in path.parts[:-1]
