"""The sources of images, boxes, tiles and episodes. Each format on disk has one `Importer`."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from headrace_common.errors import listing
from pipeline.data.files import InputFile, describe
from pipeline.data.floors import floor_lines
from pipeline.data.media import backbones
from pipeline.data.media.formats import recognised
from pipeline.data.media.geotiffs import AREA, GeoTiffs
from pipeline.data.media.labels import labels_of
from pipeline.data.media.pins import with_pins, with_placements
from pipeline.data.media.place import Place
from pipeline.data.media.reader import read_media
from pipeline.data.media.review import notes_on_copies, notes_on_crowds
from pipeline.data.media.survey import survey_media
from pipeline.data.source import Chunk, FileGroup, Precedent, Source
from pipeline.data.survey import Survey
from pipeline.workspace.config.data import Format
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage.staging import stage_in
from trainer_module.data.dataset import CONTENT, Dataset

_FILES_A_GROUP = 512
_HEAVY_BYTES = 32 * 2**20


class MediaSource(Source):
    """The base of the sources that read their files with an `Importer`."""

    row_group_size = 128
    # An importer goes by the whole folder, in which a table or a JSON file has a meaning.
    skipped_names = re.compile(r"\.|.*\.(html?|py|ya?ml|md)$", re.IGNORECASE)
    bad_row_advice = "Correct or remove the file."
    files_are_spans = False
    splits_by_rule_alone = False

    @classmethod
    def format_to_predict(cls, place: Place, layout: Layout) -> Format | None:
        """Returns the format in which `predict` reads these files, or None if it cannot."""
        return recognised(place, layout, cls.kind)

    def survey(self, precedent: Precedent) -> Survey:
        if self.data.image_folder:
            stage_in(self.data.image_folder)
        return survey_media(self.data, self.needs, precedent)

    def settle(self, found: Survey) -> Survey:
        return with_pins(with_placements(found))

    def identifying_columns(self, layout: Layout) -> list[str] | None:
        """Returns the content's digest. Two folders may use one drive or tile name by chance."""
        return None if layout.split.by else [CONTENT]

    def groups(self, files: Sequence[InputFile], known: Collection[Path]) -> list[FileGroup]:
        """Groups small files by a hash, so that classes mix and a new file changes one group."""
        found: list[FileGroup] = []
        light = defaultdict(list)
        for file in files:
            if file.path.exists() and file.path.stat().st_size > _HEAVY_BYTES:
                found.append((file,))
            else:
                light[file.source, file.split, file.span].append(file)
        for alike in light.values():
            count = 2 ** ((len(alike) - 1) // _FILES_A_GROUP).bit_length()
            groups = defaultdict(list)
            for file in sorted(alike, key=_hash):
                groups[_hash(file) % count].append(file)
            found += [tuple(groups[number]) for number in sorted(groups)]
        return found

    def read(self, files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
        return read_media(files, layout)

    def review(self, examples: Path, dataset: Dataset) -> list[str]:
        return list(notes_on_copies(examples, dataset))

    def describe(self, found: Survey, task: str) -> str:
        return f"{task}, from {found.layout.format}: {describe(found.files)}"

    def comments(self, found: Survey) -> tuple[dict[str, str], list[str]]:
        kind = "tags" if found.layout.label.tags else "classes"
        seen = f"; {kind}: {listing(found.classes)}" if found.classes else ""
        ending = ["", "# train:", "#   steps: 2000"]
        return {"path": f"read as {found.layout.format}{seen}"}, ending


class ImageSource(MediaSource):
    """Images with a class, a number, tags or several labels each, or with no label."""

    kind = "images"

    def suggested_settings(self, found: Survey, given: dict[str, Any]) -> dict[str, Any]:
        return backbones.for_whole_images(found, given)

    def comments(self, found: Survey) -> tuple[dict[str, str], list[str]]:
        remarks, ending = super().comments(found)
        label = found.dataset().label
        # If the labels are inside the files, the survey has seen too few to know the classes.
        if self.needs.label and any(
            found.layout.label.name in (f.facts or ()) for f in found.files
        ):
            tags = labels_of(found.files, found.layout)[0] if label.has_tags else None
            ending += floor_lines(label, tags)
        return remarks, ending


class BoxSource(MediaSource):
    """Images with a box and a class for each object."""

    kind = "boxes"
    prediction_form = "boxes"

    def suggested_settings(self, found: Survey, given: dict[str, Any]) -> dict[str, Any]:
        return backbones.for_boxes(found, given)

    def review(self, examples: Path, dataset: Dataset) -> list[str]:
        crowds = notes_on_crowds(examples, dataset) if dataset.label.name else ()
        return [*super().review(examples, dataset), *crowds]

    @classmethod
    def format_to_predict(cls, place: Place, layout: Layout) -> Format | None:
        """Reads VOC and YOLO as plain images. COCO has ids to keep, and records hold images."""
        name = super().format_to_predict(place, layout)
        is_plain = name in (None, "voc", "yolo")
        return ImageSource.format_to_predict(place, layout) if is_plain else name


class TileSource(MediaSource):
    """Images, or series of them, with a class for each pixel."""

    kind = "tiles"
    prediction_form = "masks"

    def identifying_columns(self, layout: Layout) -> list[str] | None:
        """Returns the area for scenes, so that test files cannot cover the training ground."""
        is_by_area = layout.format == GeoTiffs.name and not self.data.split.is_stated
        return [AREA] if is_by_area else super().identifying_columns(layout)


class EpisodeSource(MediaSource):
    """Sequences of frames, with a robot's actions."""

    kind = "episodes"
    prediction_form = "frames"
    is_its_own_label = True


def _hash(file: InputFile) -> int:
    return zlib.crc32(os.fsencode("/".join(file.path.parts[-2:])))
