"""Finds the images that COCO files name, perhaps by their paths on another machine."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from headrace_common.errors import DataError, listing
from pipeline.data.media.pairing import shared_depth
from pipeline.data.media.place import words_of

_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)|data", re.I)
_ADVICE = 'Write its folders in "file_name", or set data.image_folder.'

_Fit = tuple[int, ...]


def located(
    names: Mapping[Path, Sequence[str]], images: Sequence[Path]
) -> dict[tuple[Path, str], Path]:
    """Returns the path for each COCO file and each "file_name" in it, which may not exist.

    Of images with one name, the best has the most folders of "file_name", then is nearest to the
    COCO file, and then shares the most words with its path, as `val2017` does with
    `instances_val2017.json`.

    Raises:
        DataError: Several images fit one name equally well, or one image fits several names.
    """
    by_ending = defaultdict(list)
    for image in images:
        for length in range(1, len(image.parts) + 1):
            by_ending[image.parts[-length:]].append(image)

    @cache
    def nearness(folder: Path, index: Path) -> _Fit:
        depth = shared_depth(folder, index.parent)
        own, other = (set(words_of("/".join(path.parts[depth:]))) for path in (folder, index))
        is_usual = bool(_IMAGE_FOLDER.fullmatch(folder.name))
        return depth, len(own & other), folder == index.parent, is_usual

    def best_for(index: Path, name: str) -> tuple[Path, _Fit]:
        parts = _stated(name).parts
        for length in range(len(parts), 0, -1):
            if alike := by_ending.get(parts[-length:]):
                best = max(nearness(image.parent, index) for image in alike)
                first, *rivals = (i for i in alike if nearness(i.parent, index) == best)
                if rivals:
                    shown = listing(map(str, [first, *rivals]), most=3)
                    raise DataError(f'In {index}, "{name}" may be any of {shown}. {_ADVICE}')
                return first, (length, *best)
        return index.parent / _stated(name), ()

    chosen = {(index, name): best_for(index, name) for index, own in names.items() for name in own}
    best_fit: dict[Path, _Fit] = defaultdict(tuple)
    for (index, _), (image, fit) in chosen.items():
        for path in (index, image):
            best_fit[path] = max(best_fit[path], fit)
    paths, named_as = {}, dict[tuple[Path, Path], str]()
    for (index, name), (image, fit) in chosen.items():
        # It is the image of another entry, and lies elsewhere than this file's others.
        if fit < best_fit[image] and fit < best_fit[index]:
            image = index.parent / _stated(name)
        if _stated(other := named_as.setdefault((index, image), name)) != _stated(name):
            raise DataError(f'In {index}, "{other}" and "{name}" can only be {image}. {_ADVICE}')
        paths[index, name] = image
    return paths


def _stated(name: str) -> Path:
    return Path(name.replace("\\", "/"))
