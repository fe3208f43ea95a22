"""Arranges each public image set in a format that Headrace reads, with a fixed split."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks.layouts import write_mtlcc, write_mtlcc_tile, write_robonet

_TILE, _TILES_ACROSS = 12, 8


def flowers(data: Path, work: Path, side: int | None = None) -> dict[str, Any]:
    """Every fifth file is held out. With `side`, the photos are shrunk to that many pixels."""
    for index, image in enumerate(sorted((data / "flowers" / "images").glob("*/*"))):
        split = "train" if index % 5 else "test"
        link = work / "photos" / split / image.parent.name / image.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if side:
            Image.open(image).resize((side, side)).save(link.with_suffix(".png"))
        else:
            link.symlink_to(image)
    return {"path": "photos"}


def donkey_tub(data: Path, _work: Path) -> dict[str, Any]:
    """The last 200 of the 1,000 frames are held out."""
    return {
        "path": str(data / "donkey_tub"),
        "cuts": [-0.15, 0.15],
        "classes": ["left", "straight", "right"],
        "split": {"time": "frame"},
    }


def bccd(data: Path, _work: Path) -> dict[str, Any]:
    """The data's official splits are kept."""
    return {"path": str(data / "bccd")}


def bccd_40(data: Path, work: Path) -> dict[str, Any]:
    """Keeps 40 images of the official train list, 10 of the val list, and the whole test list."""
    (lists := work / "cells" / "ImageSets" / "Main").mkdir(parents=True)
    for name in ("Annotations", "JPEGImages"):
        (work / "cells" / name).symlink_to(data / "bccd" / name)
    for split, kept in (
        ("train", slice(0, 200, 5)),
        ("val", slice(0, 80, 8)),
        ("test", slice(None)),
    ):
        names = (data / "bccd" / "ImageSets" / "Main" / f"{split}.txt").read_text().split()
        (lists / f"{split}.txt").write_text("\n".join(names[kept]))
    return {"path": "cells"}


def eolearn_slovenia(data: Path, work: Path) -> dict[str, Any]:
    """Tiles are held out where (row + column) % 4 is 0. The coarse bands are cloud masks."""
    patch, root = data / "eolearn_slovenia" / "TestEOPatch", work / "tiles"
    names = ("data/NDVI", "data/CLP", "mask/CLM")
    bands = [np.load(patch / f"{name}.npy").astype(float) * 1e4 for name in names]
    mask = np.load(patch / "mask_timeless" / "LULC.npy")[..., 0]
    dates = list(map(datetime.fromisoformat, json.loads((patch / "timestamps.json").read_text())))
    doy, year = np.array([(date.timetuple().tm_yday, date.year) for date in dates]).T
    lists: dict[str, list[int]] = {"train_fold0": [], "test_fold0": [], "eval": []}
    for tile, (row, column) in enumerate(np.ndindex(_TILES_ACROSS, _TILES_ACROSS)):
        window = tuple(slice(_TILE * start, _TILE * (start + 1)) for start in (row, column))
        own = [b[:, *window][:, ::step, ::step] for b, step in zip(bands, (1, 2, 6), strict=True)]
        write_mtlcc_tile(root / "dataall" / f"{tile}.tfrecord.gz", own, doy, year, mask[window])
        is_watched = (row + column) % 8 == 6
        name = "test_fold0" if is_watched else "train_fold0" if (row + column) % 4 else "eval"
        lists[name].append(tile)
    classes = {code: f"class {code}" if code else "unknown" for code in np.unique(mask).tolist()}
    write_mtlcc(root, classes, lists, ["all"])
    return {"path": "tiles"}


def bridge_robot(data: Path, work: Path) -> dict[str, Any]:
    """Camera 0 of every fifth episode is held out. Of the others, every tenth is watched."""
    episodes = []
    for record in tf.data.TFRecordDataset(
        list(map(str, (data / "bridge_robot").glob("*.tfrecord*")))
    ):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        images = features["steps/observation/image_0"].bytes_list.value
        actions, states = (
            np.reshape(features[f"steps/{name}"].float_list.value, (len(images), -1))
            for name in ("action", "observation/state")
        )
        frames = np.stack([tf.io.decode_image(image).numpy() for image in images])
        episodes.append({"frames": frames[:, None], "actions": actions[:-1], "states": states})
    rest = [episode for index, episode in enumerate(episodes) if index % 5]
    train = [episode for index, episode in enumerate(rest) if index % 10]
    for split, own in (("train", train), ("val", rest[::10]), ("test", episodes[::5])):
        write_robonet(work / "robots" / "widowx" / f"{split}.tfrecord", own)
    return {"path": "robots"}
