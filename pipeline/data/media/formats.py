"""Lists the importers, and picks the one that recognises a set of files."""

from collections.abc import Iterator

from pipeline.data.media.coco import Coco
from pipeline.data.media.detection_records import DetectionRecords
from pipeline.data.media.drives import DonkeyTubs, DrivingFolders
from pipeline.data.media.episodes import NpzEpisodes, RoboNet
from pipeline.data.media.geotiffs import GeoTiffs
from pipeline.data.media.importer import Importer
from pipeline.data.media.labelled_images import AggregationRecords, ImageFolders, ImageTable
from pipeline.data.media.masks import MaskFolders, VocMasks
from pipeline.data.media.mtlcc import Mtlcc
from pipeline.data.media.place import Place
from pipeline.data.media.rlds import Rlds
from pipeline.data.media.tiles import NpzTiles
from pipeline.data.media.voc import Voc
from pipeline.data.media.yolo import Yolo
from pipeline.workspace.config.data import Format
from pipeline.workspace.records.layout import Layout

_MOST_SPECIFIC_FIRST: tuple[type[Importer], ...] = (
    DonkeyTubs,
    DrivingFolders,
    Mtlcc,
    RoboNet,
    Rlds,
    AggregationRecords,
    DetectionRecords,
    Voc,
    Coco,
    Yolo,
    VocMasks,
    NpzEpisodes,
    NpzTiles,
    GeoTiffs,
    MaskFolders,
    ImageTable,
    ImageFolders,
)
IMPORTERS: dict[Format, type[Importer]] = {kind.name: kind for kind in _MOST_SPECIFIC_FIRST}


def importer_of(layout: Layout) -> Importer:
    return IMPORTERS[layout.format](layout)


def recognised(place: Place, layout: Layout, *kinds: str) -> Format | None:
    return next(all_recognised(place, layout, *kinds), None)


def all_recognised(place: Place, layout: Layout, *kinds: str) -> Iterator[Format]:
    """Yields the formats that fit the files, most specific first, among these kinds or all."""
    fitting = (kind for kind in IMPORTERS.values() if not kinds or kind.kind in kinds)
    return (kind.name for kind in fitting if kind(layout).recognises(place))


def expectation(kind: str) -> str:
    choices = [importer.expects for importer in IMPORTERS.values() if importer.kind == kind]
    return f"Expected {'; or '.join(reversed(choices))}."
