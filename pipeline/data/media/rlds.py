"""Imports robot episodes from RLDS: a TFDS folder, whose records each hold one episode."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from headrace_common.errors import DataError, listing
from pipeline.data.files import InputFile
from pipeline.data.media.episodes import EpisodeImporter
from pipeline.data.media.importer import Entry, Example, FaultyExampleError, Listing
from pipeline.data.media.place import SPLIT_WORDS, Place, words_of
from pipeline.data.media.tfds_features import Feature, decoded, step_features
from pipeline.data.tables.formats.tfrecords import decode_examples, records

_FEATURES_FILE = "features.json"
_SHARD = re.compile(
    r"(?P<dataset>.+)-(?P<split>\w+)\.(?P<format>tfrecord|array_record|riegeli|parquet)"
    r"(-\d+(-of-\d+)?)?"
)
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_ACTIONS = ("action", "actions", "action_dict")
_STATES = ("state", "states", "robot_state", "proprio", "robot_obs", "qpos")
_NO_CAMERAS = {"depth", "seg", "segmentation", "mask", "masks", "flow", "goal"}
_ON_THE_ARM = {"wrist", "hand", "gripper", "finger"}


class Rlds(EpisodeImporter):
    name = "rlds"
    expects = "an RLDS dataset, with features.json and *.tfrecord-* shards"
    leaves_out_short_episodes = True

    def recognises(self, place: Place) -> bool:
        return any('"steps"' in self.texts.of(folder / _FEATURES_FILE) for folder in _shards(place))

    def listing(self, place: Place) -> Listing:
        files, shards = [], _shards(place)
        for folder, names in shards.items():
            roles = self._roles(folder / _FEATURES_FILE)
            if not (readable := [name for name in names if name["format"] == "tfrecord"]):
                raise DataError(
                    f"{folder} is stored as {names[0]['format']}, and only TFRecord shards are "
                    "read. Build the dataset with `tfds build --file_format tfrecord`."
                )
            for name in readable:
                path = folder / name[0]
                named = (word for word in words_of(name["split"]) if word in SPLIT_WORDS)
                split = place.folders_of(path)[0] or next(named, None)
                facts = {"file": place.name_of(path), "_roles": roles}
                files.append(
                    InputFile(
                        path, name["dataset"], None if place.is_one_file else split, facts=facts
                    )
                )
        return Listing(files, indexes=[folder / _FEATURES_FILE for folder in shards])

    def entries(self, file: InputFile) -> Iterator[Entry]:
        listed = (file.facts or {})["_roles"]
        roles = {role: [Feature(*own) for own in features] for role, features in listed.items()}
        for number, record in enumerate(records(file.path), 1):
            load = partial(self._episode, decode_examples(file.path, [record]), roles)
            yield from self.views(f"record {number:,}", load)

    def _roles(self, path: Path) -> dict[str, list[Any]]:
        """Returns the features that hold the frames, the actions and the states."""
        try:
            features = step_features(json.loads(self.texts.of(path)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"{type(error).__name__}: {error}"
            raise DataError(f'{path} does not describe episodes of "steps" ({problem}).') from None
        features.sort(key=lambda feature: re.sub(r"\d+", lambda n: n[0].zfill(9), feature.key))
        numbers = [f for f in features if f.encoding != "image" and -1 not in f.shape]
        states = [f"{folder}{name}" for folder in ("observation/", "") for name in _STATES]
        roles = {
            "frames": _cameras(features),
            "actions": _first_named(numbers, _ACTIONS),
            "states": _first_named(numbers, states),
        }
        for role, what in (("frames", "camera with uint8 images"), ("actions", 'numeric "action"')):
            if not roles[role]:
                found = listing(feature.key.removeprefix("steps/") for feature in features)
                raise DataError(f"The steps in {path} have no {what}. They have {found}.")
        return {role: [list(feature) for feature in own] for role, own in roles.items() if own}

    def _episode(self, record: pa.RecordBatch, roles: dict[str, list[Feature]]) -> Example:
        arrays = {
            feature.key: decoded(record, feature) for own in roles.values() for feature in own
        }
        if len({len(values) for values in arrays.values()}) > 1:
            counts = listing(f'{len(values)} of "{key}"' for key, values in arrays.items())
            raise FaultyExampleError(f"its features differ in their number of steps: {counts}")
        cameras = roles["frames"]
        chosen = [c for n, c in enumerate(cameras) if n in self.options.cameras] or cameras
        main = min(chosen, key=lambda camera: not _ON_THE_ARM.isdisjoint(words_of(camera.key)))
        size = arrays[main.key].shape[1:3]
        episode = {"frames": np.stack([_in_rgb(arrays[c.key], size) for c in cameras], axis=1)}
        for role in sorted(roles.keys() - {"frames"}):
            flat = [arrays[f.key].reshape(-1, math.prod(f.shape)) for f in roles[role]]
            episode[role] = np.concatenate(flat, axis=1)
        # No frame follows the last step, so RLDS leaves its action undefined.
        return episode | {"actions": episode["actions"][:-1]}


def _shards(place: Place) -> dict[Path, list[re.Match[str]]]:
    """Returns the shards' names in each TFDS folder. Of a dataset's versions, the latest counts."""
    found = defaultdict(list)
    for path in place.files:
        if (name := _SHARD.fullmatch(path.name)) and path.with_name(_FEATURES_FILE).exists():
            found[path.parent].append(name)
    versions = [folder for folder in found if _VERSION.fullmatch(folder.name)]
    versions.sort(key=lambda folder: [int(number) for number in folder.name.split(".")])
    older = set(versions) - set({folder.parent: folder for folder in versions}.values())
    return {folder: names for folder, names in found.items() if folder not in older}


def _cameras(features: Sequence[Feature]) -> list[Feature]:
    """Returns the colour images, or else the grey ones, which beside colour are mostly depths."""
    pictures = [
        feature
        for feature in features
        if feature.dtype == "uint8" and len(feature.shape) == 3
        if _NO_CAMERAS.isdisjoint(words_of(feature.key))
    ]
    return [p for p in pictures if p.shape[2] in (3, 4)] or [p for p in pictures if p.shape[2] == 1]


def _first_named(features: Sequence[Feature], names: Sequence[str]) -> list[Feature]:
    """Returns the tensor, or all tensors of the dict, under the first of the names that exists."""
    under = (
        [f for f in features if f"{f.key}/".startswith(f"steps/{name}/") and all(f.shape)]
        for name in names
    )
    return next(filter(None, under), [])


def _in_rgb(frames: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    frames = np.broadcast_to(frames[..., :3], (*frames.shape[:3], 3))
    if frames.shape[1:3] == size:
        return frames
    resized = [Image.fromarray(frame).resize((size[1], size[0])) for frame in frames]
    return np.array(resized, np.uint8).reshape(-1, *size, 3)
