"""Imports a robot's episodes of frames, actions and states. Each camera's view is one example."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.media.images import pixels_of
from pipeline.data.media.importer import (
    Entry,
    Example,
    FaultyExampleError,
    Importer,
    Listing,
    UnsuitedExampleError,
)
from pipeline.data.media.npz import Npz, any_npz_has, npz_files, require_shape
from pipeline.data.media.place import Place
from pipeline.data.media.records import Features, record_entries

_FORMAT_FILE = "format.json"
_FRAME_NAMES = ("frames", "images")
_BLACK = "the views of cameras that are all black"
_SHORT = "the episodes that are shorter than task.context and task.horizon together"


class EpisodeImporter(Importer):
    kind = "episodes"
    group = "episode"
    free_axes: ClassVar[dict[str, int]] = dict.fromkeys(("frames", "actions", "states"), 1)
    task: ClassVar[dict[str, Any]] = {"type": "video_prediction"}

    def views(self, place: str, load: Callable[[], Example]) -> Iterator[Entry]:
        """Yields an entry for each camera. `load` gives (steps, cameras, height, width, 3)."""
        try:
            episode = self._checked(load())
        except FaultyExampleError as fault:
            yield place, partial(_fail, fault)
            return
        frames = episode.pop("frames")
        # Datasets fill the place of a camera that an episode lacks with black frames.
        filmed = [camera for camera in range(frames.shape[1]) if frames[:, camera].any()] or [0]
        episode["episode"] = hashlib.sha256(frames[:, filmed[0]].tobytes()).hexdigest()
        for camera in self.options.cameras or range(frames.shape[1]):
            view = {**episode, "frames": frames[:, camera], "camera": str(camera)}
            black = partial(_fail, UnsuitedExampleError("its frames are all black", _BLACK))
            name = f"{place} camera {camera}".strip() if frames.shape[1] > 1 else place
            yield name, view.copy if camera in filmed else black

    def _checked(self, episode: Example) -> Example:
        frames, needs = episode["frames"], self.layout.needs
        if len(frames) < needs.fewest_frames and self.leaves_out_short_episodes:
            raise UnsuitedExampleError(_too_short(frames, needs.fewest_frames), _SHORT)
        require_shape("frames", frames.shape, "steps", "cameras", "height", "width", 3)
        if frames.dtype != np.uint8:
            raise FaultyExampleError(f"its frames are {frames.dtype}, not uint8")
        if len(frames) < needs.fewest_frames:
            raise FaultyExampleError(_too_short(frames, needs.fewest_frames))
        if (camera := max(self.options.cameras, default=0)) >= frames.shape[1]:
            raise FaultyExampleError(f"it has no camera {camera}")
        for name in episode.keys() - {"frames"}:
            values = episode[name] = episode[name].astype(np.float32)
            require_shape(name, values.shape, "steps", "values")
            if len(values) < len(frames) - (name == "actions"):
                raise FaultyExampleError(f"it has {len(values)} {name} for {len(frames)} frames")
            if not np.isfinite(values).all():
                raise FaultyExampleError(f"its {name} hold NaN or infinity")
        return episode


class NpzEpisodes(EpisodeImporter):
    name = "npz_episodes"
    expects = '.npz files with the arrays "frames" and "actions"'

    def recognises(self, place: Place) -> bool:
        return any_npz_has(place, "actions")

    def listing(self, place: Place) -> Listing:
        return Listing(npz_files(place))

    def entries(self, file: InputFile) -> Iterator[Entry]:
        archive = Npz(file.path)
        frames = archive.array(archive.first_of(*_FRAME_NAMES) or "frames")
        episode = {"frames": frames[:, None] if frames.ndim == 4 else frames}
        names = ["actions", "states"] if "states" in archive.names else ["actions"]
        return self.views("", lambda: episode | {name: archive.array(name) for name in names})


class RoboNet(EpisodeImporter):
    name = "robonet"
    expects = "RoboNet's folder for each robot, with format.json and *.tfrecord"

    def recognises(self, place: Place) -> bool:
        return any(path.with_name(_FORMAT_FILE).exists() for path in place.ending(".tfrecord"))

    def listing(self, place: Place) -> Listing:
        records = place.ending(".tfrecord")
        shapes = {path.with_name(_FORMAT_FILE): [0] for path in records}
        for path in shapes:
            try:
                stated = json.loads(self.texts.of(path))
                frames = stated["T"], stated["ncam"], *stated["img_dim"]
                shapes[path] = [int(size) for size in (*frames, stated["adim"], stated["sdim"])]
            except (ValueError, KeyError, TypeError) as error:
                raise DataError(
                    f"{path} must give T, ncam, img_dim, adim and sdim: {error}."
                ) from None
        files = [
            InputFile(
                path,
                path.parent.name,
                place.split_named_in(path),
                facts={"file": place.name_of(path), "_shape": shapes[path.with_name(_FORMAT_FILE)]},
            )
            for path in records
        ]
        return Listing(files, indexes=list(shapes))

    def entries(self, file: InputFile) -> Iterator[Entry]:
        convert = partial(_episode, shape=(file.facts or {})["_shape"])
        for place, load in record_entries(file.path, convert):
            yield from self.views(place, load)


def _episode(features: Features, shape: list[int]) -> Example:
    steps, cameras, height, width, actions, states = shape
    stacked = pixels_of(features.one("images"))["pixels"]
    require_shape("images", stacked.shape, steps * cameras * height, width, 3)
    episode = {"frames": stacked.reshape(steps, cameras, height, width, 3)}
    for name, count, size in (("actions", steps - 1, actions), ("states", steps, states)):
        if size:
            require_shape(name, (len(features[name]),), count * size)
            episode[name] = np.reshape(features[name], (count, size))
    return episode


def _too_short(frames: np.ndarray, fewest: int) -> str:
    return f"the episode has {len(frames)} frames, and task.context and task.horizon take {fewest}"


def _fail(fault: FaultyExampleError) -> Example:
    raise fault
