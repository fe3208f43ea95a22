"""Imports the frames of driving logs. Nearby frames are almost equal, so they share a split."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.media.images import as_png, checked_image, image_in
from pipeline.data.media.importer import Entry, Example, FaultyExampleError, Importer, Listing
from pipeline.data.media.npz import Npz, require_shape
from pipeline.data.media.place import Place
from pipeline.data.media.texts import Texts
from pipeline.workspace.config.columns import unknown_column

_DIRECTIONS = ("left", "up", "right")
_IMAGE_KEY = "cam/image_array"
_CONTROLS = ("user/angle", "user/throttle")


class Drives(Importer):
    kind = "images"
    group = "drive"
    task: ClassVar[dict[str, Any]] = {
        "type": "image_classification",
        "size": [60, 80],
        "equalize": True,
        "pooling": "flatten",
        "least_area": 0.9,
    }

    @abstractmethod
    def frames(self, file: InputFile) -> range:
        """Returns the numbers, within the drive, of the frames in this file."""

    def position(self, file: InputFile, frame: int) -> Example:
        drive = (file.facts or {})["drive"]
        block = f"{drive}/{frame // self.options.block_frames}"
        return {"drive": drive, "block": block, "frame": frame}


class DrivingFolders(Drives):
    name = "driving"
    expects = "folders named in digits, each with a predictors_and_targets.npz"

    def recognises(self, place: Place) -> bool:
        return bool(self.listing(place).files)

    def listing(self, place: Place) -> Listing:
        return Listing(
            [
                InputFile(path, facts={"file": place.name_of(path), "drive": path.parent.name})
                for path in place.ending("predictors_and_targets.npz")
                if path.parent.name.isdigit()
            ]
        )

    def frames(self, file: InputFile) -> range:
        try:
            return range(*Npz(file.path).shape("targets")[:1] or [0])
        except (FaultyExampleError, OSError):
            return range(0)

    def entries(self, file: InputFile) -> Iterator[Entry]:
        archive = Npz(file.path)
        targets = archive.array("targets")
        require_shape("targets", targets.shape, "frames", len(_DIRECTIONS))
        require_shape("predictors", archive.shape("predictors"), len(targets), "height", "width", 3)
        for frame, pixels in enumerate(archive.rows("predictors")):
            yield f"frame {frame:,}", partial(self._example, file, frame, pixels, targets[frame])

    def _example(self, file: InputFile, frame: int, bgr: np.ndarray, target: np.ndarray) -> Example:
        if sorted(target.tolist()) != [0, 0, 1]:
            raise FaultyExampleError(f"the target {target.tolist()} is not one-hot")
        if bgr.dtype != np.uint8:
            raise FaultyExampleError(f'"predictors" holds {bgr.dtype}, not uint8')
        image = checked_image(as_png(bgr[..., ::-1]))
        return {**image, **self.position(file, frame), self.label: _DIRECTIONS[target.argmax()]}


class DonkeyTubs(Drives):
    name = "donkey_tub"
    expects = "Donkey Car tubs, with catalog_*.catalog files"
    default_label = "user/angle"
    has_named_columns = True

    def recognises(self, place: Place) -> bool:
        return bool(place.ending(".catalog"))

    def listing(self, place: Place) -> Listing:
        catalogs = place.ending(".catalog")
        files = [file for catalog in catalogs for file in self._files(catalog, place)]
        return Listing(files, indexes=catalogs)

    def likely_labels(self, place: Place) -> list[str]:
        """Returns the angle and the throttle, which a car needs, if both vary."""
        catalogs = place.ending(".catalog")
        facts = [file.facts or {} for own in catalogs for file in self._files(own, place)]
        vary = all(len({own.get(name) for own in facts} - {None}) > 1 for name in _CONTROLS)
        return list(_CONTROLS) if vary else []

    def frames(self, file: InputFile) -> range:
        frame = (file.facts or {})["frame"]
        return range(frame, frame + 1)

    def entries(self, file: InputFile) -> Iterator[Entry]:
        yield "", lambda: image_in(file.path) | self.position(file, self.frames(file)[0])

    def _files(self, catalog: Path, place: Place) -> Iterator[InputFile]:
        tub, manifest = catalog.parent, catalog.with_name("manifest.json")
        described = _json_lines(manifest, self.texts) if manifest.exists() else []
        deleted = {
            n for e in described if isinstance(e, dict) for n in e.get("deleted_indexes", ())
        }
        drive = tub.name if tub == place.root else place.name_of(tub)
        for line, entry in enumerate(_json_lines(catalog, self.texts)):
            if not (isinstance(entry, dict) and isinstance(entry.get(_IMAGE_KEY), str)):
                raise DataError(f'{catalog}, line {line + 1:,}: it has no "{_IMAGE_KEY}".')
            for label in self.labels if not line and self.layout.needs.label else ():
                if label not in entry:
                    raise unknown_column("data.label", label, list(entry), catalog.name)
            if (frame := entry.get("_index", line)) not in deleted:
                image = tub / "images" / entry.pop(_IMAGE_KEY)
                scalars = {k: v for k, v in entry.items() if isinstance(v, str | float | int)}
                lists = (name for name in self.labels if isinstance(entry.get(name), list))
                scalars |= {name: json.dumps(entry[name]) for name in lists}
                facts = {**scalars, "file": place.name_of(image), "drive": drive, "frame": frame}
                yield InputFile(image, facts=facts)


def _json_lines(path: Path, texts: Texts) -> list[Any]:
    entries = []
    for number, line in enumerate(texts.of(path).splitlines(), 1):
        try:
            entries += [json.loads(line)] if line.strip() else []
        except ValueError:
            raise DataError(f"{path}, line {number:,}: this is not JSON.") from None
    return entries
