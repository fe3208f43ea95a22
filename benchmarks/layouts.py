"""Writes arrays in the native layouts of MTLCC and RoboNet, for benchmarks and tests."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image


def write_records(path: Path, examples: Iterable[Mapping[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for example in examples:
            features = {key: _feature(values) for key, values in example.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def write_mtlcc(
    root: Path, classes: Mapping[int, str], lists: Mapping[str, Sequence[int]], years: Sequence[str]
) -> None:
    """Writes every file but the tiles. `lists` has train_fold0, test_fold0 and eval."""
    (root / "tileids").mkdir(parents=True, exist_ok=True)
    (root / "dataset.ini").write_text("".join(f"[{y}]\ndatadir=data{y}\n" for y in years))
    (root / "classes.txt").write_text("".join(f"{n}|{name}\n" for n, name in classes.items()))
    for name, tiles in lists.items():
        (root / "tileids" / f"{name}.tileids").write_text("".join(f"{t}\n" for t in tiles))


def write_mtlcc_tile(
    path: Path, bands: Sequence[np.ndarray], doy: np.ndarray, year: np.ndarray, mask: np.ndarray
) -> None:
    arrays = dict(zip(("x10", "x20", "x60"), bands, strict=True))
    arrays["labels"] = np.tile(mask, (len(doy), 1, 1))
    example: dict[str, Any] = {"dates/shape": [len(doy)]}
    for name, values in arrays.items():
        example |= {f"{name}/data": values.astype("<i8").tobytes(), f"{name}/shape": values.shape}
    example |= {
        "dates/doy": doy.astype("<i8").tobytes(),
        "dates/year": year.astype("<i8").tobytes(),
    }
    write_records(path, [example])


def write_robonet(path: Path, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Writes episodes, whose frames have the shape (steps, cameras, height, width, 3)."""
    write_records(
        path,
        (
            {
                "images": encoded(episode["frames"].reshape(-1, *episode["frames"].shape[3:])),
                "actions": episode["actions"].ravel(),
                "states": episode["states"].ravel(),
            }
            for episode in episodes
        ),
    )
    steps, cameras, *size, _ = episodes[0]["frames"].shape
    sizes = {"adim": episodes[0]["actions"].shape[1], "sdim": episodes[0]["states"].shape[1]}
    stated = {"T": steps, "ncam": cameras, "img_dim": size, **sizes}
    path.with_name("format.json").write_text(json.dumps(stated))


def encoded(pixels: np.ndarray) -> bytes:
    """Returns the pixels as a nearly lossless JPEG."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=100, subsampling=0)
    return buffer.getvalue()


def _feature(values: Any) -> tf.train.Feature:
    values = [values] if isinstance(values, bytes) else list(values)
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list={"value": values})
    if values and isinstance(values[0], float | np.floating):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(int64_list={"value": values}) if values else tf.train.Feature()
