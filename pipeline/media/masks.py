"""Images with masks: in folders side by side, or as VOC keeps them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import ImageOps

from pipeline.config.data import Format
from pipeline.inputs.files import InputFile
from pipeline.media.images import content_of, opened, pixels_of
from pipeline.media.importer import Example, FaultyExampleError, Listing, text_of
from pipeline.media.place import Place
from pipeline.media.tiles import TileImporter
from pipeline.media.voc import image_sets
from trainer_module.errors import DataError

_MASK_FOLDER = re.compile(r"(\w+_)?masks|mask|labels?|annotations?|gt|ground[_ ]?truth", re.I)
_MASK_SUFFIX = re.compile(r"[-_.](mask|label|gt|seg|segmentation)$", re.I)
_WHITE = 255


class MaskFolders(TileImporter):
    name: ClassVar[Format] = "mask_folders"
    expects = "the folders images/ and masks/, with files of the same names"

    def recognises(self, place: Place) -> bool:
        if not self.layout.needs.label:
            return bool(place.images)
        files = self.listing(place).files
        # Photos of faces in `mask` and `no_mask` are classes, and may have the same names.
        return any(f.beside and "mask" not in f.path.parent.name.lower() for f in files)

    def listing(self, place: Place) -> Listing:
        def key(path: Path) -> tuple[str | None, str]:
            return place.folders_of(path)[0], _MASK_SUFFIX.sub("", path.stem)

        masks = {key(path): (path,) for path in place.images if _is_mask(place, path)}
        files = [
            InputFile(
                p, split=key(p)[0], beside=masks.get(key(p), ()), facts={"file": place.name_of(p)}
            )
            for p in place.images
            if not _is_mask(place, p)
        ]
        return self.with_classes(files, place)

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        counts = np.zeros(_WHITE + 1)
        for path in (path for file in files for path in file.beside):
            with suppress(FaultyExampleError, OSError):  # The full read reports it.
                ids = _stored(path)
                counts += np.bincount(
                    ids.ravel().clip(0, _WHITE).astype(int), minlength=len(counts)
                )
        # Resizing and JPEG blur the edges of a black and white mask.
        is_blurred = np.count_nonzero(counts) > 64 and counts[16:-16].sum() < 0.2 * counts.sum()
        is_binary = counts[_WHITE] and (is_blurred or not counts[1:_WHITE].any())
        return {"binary_masks": bool(is_binary) and not self.layout.codes}

    def load(self, file: InputFile) -> Example:
        example = pixels_of(content_of(file.path), self.options.levels)
        example["bands"] = example.pop("pixels")[None]
        if not file.beside:
            return example
        ids, size = _stored(file.beside[0]), example["bands"].shape[1:3]
        if ids.ndim == 3 and (colours := (file.facts or {}).get("_colours")):
            ids = _by_colour(ids, colours, file.beside[0])
        elif ids.ndim == 3 and (ids != ids[..., :1]).any() and not self.options.binary_masks:
            raise FaultyExampleError(f"the mask {file.beside[0].name} has colours, not class ids")
        ids = ids[..., 0] if ids.ndim == 3 else ids
        if self.options.binary_masks:
            return example | self.mask(_WHITE * (ids > _WHITE / 2), size, file, known=[_WHITE])
        return example | self.mask(ids, size, file)


class VocMasks(MaskFolders):
    name = "voc_masks"
    expects = "VOC's JPEGImages/ and SegmentationClass/"

    def recognises(self, place: Place) -> bool:
        return any(path.parent.name.startswith("SegmentationClass") for path in place.images)

    def listing(self, place: Place) -> Listing:
        folders = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
        masks = {p.stem: (p,) for name in folders for p in place.images if p.parent.name == name}
        listed, lists = image_sets(place, "Segmentation")
        found = Listing([], indexes=lists)
        colours = None
        for path in place.ending("labelmap.txt", "class_names.txt")[:1]:
            lines = [
                line for line in text_of(path).splitlines() if line.strip(" #") and line[0] != "#"
            ]
            found.codes = {line.partition(":")[0].strip(): n for n, line in enumerate(lines)}
            found.indexes.append(path)
            colours = [_colour_in(line, path) for line in lines] if ":" in "".join(lines) else None
        for image in (path for path in place.images if path.parent.name == "JPEGImages"):
            # Most of VOC's photos have only boxes.
            if image.stem in (listed or masks) or not self.layout.needs.label:
                facts = {"file": place.name_of(image), "_colours": colours}
                split = listed.get(image.stem) or place.folders_of(image)[0]
                beside = masks.get(image.stem, ())
                found.files.append(InputFile(image, split=split, beside=beside, facts=facts))
        return found if found.codes else self.with_classes(found.files, place, lists)

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        return {}  # In VOC, 255 marks the outlines.


def looks_like_a_mask(path: Path) -> bool:
    try:
        with opened(content_of(path)) as image:
            return image.getcolors(32) is not None
    except (FaultyExampleError, OSError):
        return False


def _stored(path: Path) -> np.ndarray:
    with opened(content_of(path)) as image:
        ids = np.asarray(ImageOps.exif_transpose(image))
    return ids if ids.ndim == 2 else ids[..., :3] if ids.shape[2] > 2 else ids[..., 0]


def _by_colour(pixels: np.ndarray, colours: list[list[int]], path: Path) -> np.ndarray:
    ids, weights = np.full(pixels.shape[:2], -1), [2**16, 2**8, 1]
    packed = pixels @ weights
    for number, colour in enumerate(colours):
        ids[packed == np.dot(colour, weights)] = number
    outline = packed == np.dot([224, 224, 192], weights)
    if len(unlisted := pixels[(ids < 0) & ~outline]):
        raise FaultyExampleError(f"the colour {unlisted[0].tolist()} in {path.name} has no class")
    return ids


def _colour_in(line: str, path: Path) -> list[int]:
    if found := re.match(r"[^:]+:(\d+),(\d+),(\d+)", line):
        return list(map(int, found.groups()))
    raise DataError(f'{path}: expected "<name>:<red>,<green>,<blue>::", got "{line[:60]}".')


def _is_mask(place: Place, image: Path) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, place.folders_of(image)[1]))
