"""Imports Pascal VOC, which has an XML file for each image."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.media.boxes import Box, BoxImporter, around_points, rotated, with_fields
from pipeline.data.media.images import content_of, image_in
from pipeline.data.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile
from pipeline.data.media.pairing import paired
from pipeline.data.media.place import SPLIT_WORDS, Place
from pipeline.data.media.texts import Texts

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COORDINATE = re.compile(r"([xy])(\d*|_(left|right)_(top|bottom))")


class Voc(BoxImporter, OneExampleAFile):
    name = "voc"
    expects = "VOC, with an XML file named as each image"

    def recognises(self, place: Place) -> bool:
        return bool({xml.stem for xml in place.ending(".xml")} & {i.stem for i in place.images})

    def listing(self, place: Place) -> Listing:
        xmls = [xml for xml in place.ending(".xml") if not xml.name.endswith(".aux.xml")]  # GDAL's.
        images = photos_of(place)
        annotations = paired(place, images, xmls, stated_name=self._image_name)
        for xml in sorted(set(xmls) - set(annotations.values())):  # Reading reports it as absent.
            images.append(xml.with_suffix(".jpg"))
            annotations[images[-1]] = xml
        splits, lists = image_sets(place, "Main", images, self.texts)
        files = [
            InputFile(
                image,
                split=split or place.folders_of(image)[0],
                beside=(annotations[image],) if image in annotations else (),
                facts={"file": place.name_of(image)},
            )
            for image, split in splits.items()
        ]
        return Listing(files, indexes=lists)

    def load(self, file: InputFile) -> Example:
        image = image_in(file.path, self.options.levels, self.bands)
        if not file.beside:
            return image
        try:
            boxes, size = _annotation(self._parsed(file.beside[0]))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise FaultyExampleError(f"{file.beside[0].name} cannot be read: {error}") from None
        return self.with_boxes(image, boxes, size)

    def boxes_in(self, xml: Path) -> list[Box]:
        """Returns an annotation's boxes as they are written, without looking at its image."""
        return _annotation(self._parsed(xml))[0]

    def _parsed(self, xml: Path) -> ElementTree.Element:
        return ElementTree.fromstring(self.texts.decoded(content_of(xml), xml.name))

    def _image_name(self, xml: Path) -> str | None:
        with suppress(ElementTree.ParseError, DataError, FaultyExampleError, OSError):
            return PureWindowsPath((self._parsed(xml).findtext("filename") or "").strip()).name
        return None


def photos_of(place: Place) -> list[Path]:
    """Returns the images, without the masks that VOC keeps beside `JPEGImages`."""
    roots = {root for image in place.images if (root := _dataset_of(image))}
    return [i for i in place.images if _dataset_of(i) or roots.isdisjoint(i.parents)]


def image_sets(
    place: Place, folder: str, images: Sequence[Path], texts: Texts
) -> tuple[dict[Path, str | None], list[Path]]:
    """Returns the images to use, with their splits, and the split lists in folders of that name.

    A list applies only to its own dataset. If a dataset has lists, only the images in them are
    used.
    """
    words = SPLIT_WORDS | {"trainval": "train"}
    lists = [p for p in place.ending(".txt") if p.parent.name == folder and p.stem.lower() in words]
    above_images = {path for parent in {i.parent for i in images} for path in parent.parents}
    above_images |= {image.parent for image in images}
    by_dataset: dict[Path, dict[str, str]] = defaultdict(dict)
    for path in sorted(lists, key=lambda path: path.stem.lower() != "trainval"):
        dataset = next((parent for parent in path.parents if parent in above_images), place.root)
        names = (line.strip().replace("\\", "/") for line in texts.of(path).splitlines())
        by_dataset[dataset] |= dict.fromkeys(names, words[path.stem.lower()])
    splits: dict[Path, str | None] = {}
    for image in images:
        listed = next((by_dataset[p] for p in image.parents if by_dataset.get(p)), {})
        parts = (*image.parent.parts, image.stem)
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if (split := next((listed[e] for e in endings if e in listed), None)) or not listed:
            splits[image] = split
    return splits, lists


def _dataset_of(image: Path) -> Path | None:
    return next((folder.parent for folder in image.parents if folder.name == "JPEGImages"), None)


def _annotation(root: ElementTree.Element) -> tuple[list[Box], list[float]]:
    size = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
    entries = root.findall("object") + root.findall("objects/object")
    if not (entries or root.tag.lower() == "annotation" or all(size)):
        raise ValueError(f"it starts with <{root.tag}>, and VOC with <annotation>")
    # LabelMe keeps the objects that were deleted.
    return [_box(e) for e in entries if (e.findtext("deleted") or "").strip() != "1"], size


def _box(entry: ElementTree.Element) -> Box:
    name = _text(entry, "name")
    fields = {field.tag: field.text for field in [*entry, *entry.findall("bndbox/*")]}
    attributes = {
        (attribute.findtext("name") or "").strip(): attribute.findtext("value")
        for attribute in entry.findall("attributes/attribute")
    }
    if entry.find("robndbox/cx") is not None:  # As roLabelImg writes it.
        x, y, width, height, angle = (
            float(_text(entry, f"robndbox/{tag}")) for tag in ("cx", "cy", "w", "h", "angle")
        )
        if abs(angle) > math.tau + 1e-3:
            raise ValueError(f"the rotation of a robndbox is in radians, but is {angle:g}")
        box = Box(name, [x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        return with_fields(rotated(box, math.degrees(angle)), fields, {})
    if entry.find("bndbox/xmin") is None and (points := _points(entry)):
        fields.pop("angle", None)  # The corners include it.
        return with_fields(Box(name, around_points(points), is_rotated=True), fields, {})
    corners = [float(_text(entry, f"bndbox/{corner}")) for corner in _CORNERS]
    return with_fields(Box(name, corners), fields, attributes)


def _points(entry: ElementTree.Element) -> list[tuple[float, float]]:
    """Returns the points of a polygon, or of a rotated box that is given by its corners."""
    axes: dict[str, list[float]] = {"x": [], "y": []}
    for shape in ("robndbox", "polygon", "bndbox"):
        for element in entry.iterfind(f"{shape}//*"):
            if found := _COORDINATE.fullmatch(element.tag):
                axes[found[1]].append(float(element.text or ""))
    return list(zip(axes["x"], axes["y"], strict=True))


def _text(entry: ElementTree.Element, tag: str) -> str:
    if text := (entry.findtext(tag) or "").strip():
        return text
    raise ValueError(f"an object has no {tag}")
