"""Pascal VOC: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from pipeline.inputs.files import InputFile
from pipeline.media.boxes import Box, BoxImporter
from pipeline.media.images import content_of, image_in
from pipeline.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile, text_of
from pipeline.media.place import Place

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc(BoxImporter, OneExampleAFile):
    name = "voc"
    expects = "VOC, with an XML file named as each image"

    def recognises(self, place: Place) -> bool:
        return bool({xml.stem for xml in place.ending(".xml")} & {i.stem for i in place.images})

    def listing(self, place: Place) -> Listing:
        xmls = place.ending(".xml")
        by_stem, known = {xml.stem: xml for xml in xmls}, set(xmls)
        # Beside the photographs, VOC has masks of the same names.
        images = [i for i in place.images if i.parent.name == "JPEGImages"] or place.images
        stems = {image.stem for image in images}
        images = images + [xml.with_suffix(".jpg") for xml in xmls if xml.stem not in stems]
        listed, lists = image_sets(place, "Main")
        files = []
        for image in images:
            own = image.with_suffix(".xml")
            xml = own if own in known else by_stem.get(image.stem)
            if image.stem in listed or not listed:
                files.append(
                    InputFile(
                        image,
                        split=listed.get(image.stem) or place.folders_of(image)[0],
                        beside=(xml,) if xml else (),
                        facts={"file": place.name_of(image)},
                    )
                )
        return Listing(files, indexes=lists)

    def load(self, file: InputFile) -> Example:
        image = image_in(file.path, self.options.levels)
        return self.with_boxes(image, *_annotation(file.beside[0])) if file.beside else image


def image_sets(place: Place, folder: str) -> tuple[dict[str, str], list[Path]]:
    """The split of each image that the lists in that folder name, and those lists."""
    lists = [p for p in place.ending(".txt") if p.parent.name == folder]
    lists = [path for path in lists if path.stem in ("train", "val", "test", "trainval")]
    listed = {
        stem: "train" if path.stem == "trainval" else path.stem
        for path in sorted(lists, key=lambda path: path.stem != "trainval")
        for stem in map(str.strip, text_of(path).splitlines())
    }
    return listed, lists


def _annotation(path: Path) -> tuple[list[Box], list[float]]:
    try:
        root = ElementTree.fromstring(content_of(path))
        size = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        boxes = [
            Box(
                _text(entry, "name"),
                [float(_text(entry, f"bndbox/{corner}")) for corner in _CORNERS],
                (entry.findtext("difficult") or "").strip() == "1",
            )
            for entry in root.findall("object")
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FaultyExampleError(f"{path.name} cannot be read: {error}") from None
    return boxes, size


def _text(entry: ElementTree.Element, tag: str) -> str:
    if text := (entry.findtext(tag) or "").strip():
        return text
    raise ValueError(f"an object has no {tag}")
