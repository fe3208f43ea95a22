"""Small generated images and sequences, in which there is something to learn."""

import json
import zlib

import numpy as np
from PIL import Image

from benchmarks.layouts import write_records
from headrace_common.errors import DataError
from pipeline.data.media.images import as_png
from pipeline.data.media.reader import read_media
from pipeline.data.media.survey import survey_media
from pipeline.data.source import Precedent
from pipeline.workspace.config.data import Data
from trainer_module.task_settings import Needs

COLOURS = {"red": (230, 40, 40), "green": (40, 210, 40)}
TINY_BACKBONE = {"widths": [8, 16], "blocks": 0}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def read(kind, path=None, live=None, **settings):
    """Each example by its file, with its split, without a pipeline. A bad one is raised."""
    data = Data(**({"path": str(path)} if path else {}), **settings)
    survey, rows = survey_media(data, Needs(kind=kind), Precedent(live)), {}
    for file in survey.files:
        for chunk in read_media([file], survey.layout):
            for bad in chunk.bad_rows:
                raise DataError(str(bad))
            name = file.path.relative_to(path).as_posix() if path and path.is_dir() else file.path
            rows[name] = chunk.rows.to_pylist()[0] | {"split": file.split}
    return rows


def noise(random, height=24, width=24):
    return random.integers(0, 60, (height, width, 3), dtype=np.uint8)


def stripes(random, kind, size=24):
    """The direction is the class. Colour and phase, which stand out more, say nothing."""
    y, x = np.indices((size, size))
    wave = np.sin((x if kind == "upright" else y) * 1.1 + random.uniform(0, 7))
    pixels = (
        random.uniform(60, 190, 3) + 45 * wave[..., None] + random.normal(0, 6, (size, size, 3))
    )
    return pixels.clip(0, 255).astype(np.uint8)


def write_class_folders(folder, count=60):
    random = np.random.default_rng(0)
    for kind in ("upright", "flat"):
        for index in range(count):
            save(folder / kind / f"{index}.png", stripes(random, kind))
    return folder


def scene(random, count, height=64, width=96):
    """An image, and its boxes as (class, left, top, right, bottom)."""
    pixels, boxes = noise(random, height, width), []
    for half in range(count):
        name, (across, down) = random.choice(list(COLOURS)), random.integers(18, 34, 2)
        left = half * width // 2 + random.integers(0, width // 2 - across)
        top = random.integers(0, height - down)
        pixels[top : top + down, left : left + across] = COLOURS[name]
        boxes.append((str(name), int(left), int(top), int(left + across), int(top + down)))
    return pixels, boxes


def write_voc_image(folder, stem, pixels, boxes):
    save(folder / "JPEGImages" / f"{stem}.jpg", pixels, quality=95)
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, a, b, c, d in boxes
    )
    size = f"<size><width>{pixels.shape[1]}</width><height>{pixels.shape[0]}</height></size>"
    (folder / "Annotations").mkdir(exist_ok=True)
    (folder / "Annotations" / f"{stem}.xml").write_text(f"<annotation>{size}{objects}</annotation>")


def field(random, size=12, dates=6, padding=2):
    """Class 3 grows over the dates and class 7 wilts, so no mean over dates tells them apart."""
    mask = random.choice([3, 7], (size // 3, size // 3)).repeat(3, axis=0).repeat(3, axis=1)
    growth = np.linspace(-1, 1, dates)[:, None, None] * np.where(mask == 3, 1, -1)
    fine = 3000 + 1000 * growth[..., None] + random.normal(0, 200, (dates, size, size, 2))
    fine = np.concatenate([fine, np.zeros((padding, size, size, 2))])
    doy = np.r_[np.linspace(30, 330, dates), [0] * padding]
    mask[0] = 0
    return [fine, fine[:, ::2, ::2], fine[:, ::6, ::6, :1]], doy, np.where(doy > 0, 2016, 0), mask


def moving_square(random, steps=4, size=16, cameras=1):
    """Each action moves the square by up to two pixels."""
    actions = random.choice([-2, 0, 2], (steps - 1, 2))
    states = np.cumsum([random.integers(4, 8, 2), *actions], axis=0)
    frames = np.full((steps, cameras, size, size, 3), 30, np.uint8)
    colour = random.integers(150, 255, 3)
    for frame, (top, left) in zip(frames, states, strict=True):
        frame[:, max(top, 0) : top + 5, max(left, 0) : left + 5] = colour
    return {
        "frames": frames,
        "actions": actions.astype(np.float32),
        "states": states.astype(np.float32),
    }


def write_rlds(path, episodes, images="png"):
    """`images` is "png", or how TFDS encodes a tensor: "none", "bytes" or "zlib"."""

    def stored(values):
        if values.dtype != np.uint8 or images == "none":
            return values.ravel().tolist()
        if images == "png":
            return [as_png(frame) for frame in values]
        return [zlib.compress(f.tobytes()) if images == "zlib" else f.tobytes() for f in values]

    step = {}
    for key, values in episodes[0].items():
        node = step
        for name in key.split("/"):
            node = node.setdefault("featuresDict", {"features": {}})["features"].setdefault(
                name, {}
            )
        shape = {"dimensions": list(map(str, values.shape[1:]))} if values.ndim > 1 else {}
        leaf, encoding = {"shape": shape, "dtype": values.dtype.name}, "none"
        encoding = images if values.dtype == np.uint8 else encoding
        node |= {"image": leaf} if encoding == "png" else {"tensor": leaf | {"encoding": encoding}}
    steps = {"steps": {"sequence": {"feature": step, "length": "-1"}}}
    write_records(path, [{f"steps/{k}": stored(v) for k, v in own.items()} for own in episodes])
    path.with_name("features.json").write_text(json.dumps({"featuresDict": {"features": steps}}))
