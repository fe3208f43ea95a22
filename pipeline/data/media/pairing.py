"""Finds the annotation of each image, where files in several folders have the same name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from headrace_common.errors import DataError, listing
from pipeline.data.media.place import Place, words_of


def paired(
    place: Place,
    images: Sequence[Path],
    annotations: Sequence[Path],
    name: Callable[[Path], str] = lambda path: path.stem,
    stated_name: Callable[[Path], str | None] = lambda annotation: None,
) -> dict[Path, Path]:
    """Returns the annotation of each image that has one.

    Files of one `name` belong together if they are in one folder. Next, they do if their folders
    agree in the words that both kinds of folder use: `gate/images` goes with `gate/labels`, and
    `train_images` with `xml/train`. Last, the name is enough if only one pair is left with it.
    `stated_name` reads from an annotation which of `a.jpg` and `a.png` it is for.

    Raises:
        DataError: The folders do not tell which files belong together.
    """
    words = {
        folder: words_of(place.name_of(folder))
        for folder in {path.parent for path in (*images, *annotations)}
    }
    in_images, in_annotations = (
        {word for folder in {path.parent for path in side} for word in words[folder]}
        for side in (images, annotations)
    )
    shared = in_images & in_annotations
    marks = {folder: tuple(w for w in own if w in shared) for folder, own in words.items()}
    found: dict[Path, Path] = {}

    def pair_by(key: Callable[[Path], Hashable], candidates: Iterable[Path]) -> None:
        taken = set(found.values())
        free_images, free = defaultdict(list), defaultdict(list)
        for image in (path for path in images if path not in found):
            free_images[name(image), key(image)].append(image)
        for annotation in (path for path in candidates if path not in taken):
            free[name(annotation), key(annotation)].append(annotation)
        for own_key, own in free.items():
            if rivals := free_images.get(own_key):
                stated = stated_name(own[0]) if rivals[1:] else None
                rivals = [image for image in rivals if image.name == stated] or rivals
                if rivals[1:] or own[1:]:
                    raise _ambiguity(place, rivals, own)
                found[rivals[0]] = own[0]

    pair_by(lambda path: path.parent, annotations)
    pair_by(lambda path: marks[path.parent], annotations)
    # An annotation that has a folder of images to go with is never for an image of another one.
    occupied = {marks[image.parent] for image in images} - {()}
    pair_by(lambda path: None, (a for a in annotations if marks[a.parent] not in occupied))
    return found


def nearest(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Returns the files that share the most folders with `folder`, preferring any above it."""

    def nearness(file: Path) -> tuple[int, bool]:
        return shared_depth(folder, file.parent), folder.is_relative_to(file.parent)

    best = max(map(nearness, files), default=None)
    return [file for file in files if nearness(file) == best]


def shared_depth(first: Path, second: Path) -> int:
    return len({first, *first.parents} & {second, *second.parents})


def _ambiguity(place: Place, images: list[Path], annotations: list[Path]) -> DataError:
    shown = (listing(map(place.name_of, side), most=3) for side in (annotations, images))
    return DataError(
        "In {}, it is not clear which annotation ({}) is for which image ({}). ".format(
            place.root, *shown
        )
        + "Give each image one annotation, in folders that match, such as a/images and a/labels."
    )
