"""Counts how often the camera check is wrong on real images. It trains nothing.

    python -m benchmarks.camera_calibration --flowers FOLDER --bccd FOLDER --donkey FOLDER

Each folder is searched for JPEG files. A part of them stands for the training data. The others are
saved again, as healthy or broken cameras would give them, and checked in batches. A batch is a run
of neighbouring files, so it has one class of flowers or one stretch of a drive, or else a random
draw.
"""

import argparse
import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from pipeline.data.media.camera_check import CameraCheck, CameraReference
from pipeline.data.media.image_measures import SIDE, measure_names, measures_of, shorter_side
from trainer_module.data.dataset import Column

COLUMN = Column(name="image", type="image")
Change = Callable[[Image.Image], Image.Image]


def scaled(factor: float) -> Change:
    return lambda image: image.resize((round(image.width * factor), round(image.height * factor)))


def exposed(factor: float) -> Change:
    return lambda image: image.point(lambda value: min(round(value * factor), 255))


def blurred(share: float) -> Change:
    """The radius is a share of the shorter side: 0.008 is 2 pixels in 250."""
    return lambda image: image.filter(ImageFilter.GaussianBlur(share * min(image.size)))


def reordered(*order: int) -> Change:
    return lambda image: Image.merge("RGB", [image.getchannel(index) for index in order])


HEALTHY: dict[str, tuple[Change, int]] = {
    "quality 95": (scaled(1), 95),
    "quality 40": (scaled(1), 40),
    "size x 0.6": (scaled(0.6), 75),
    "size x 1.5": (scaled(1.5), 75),
    "light x 0.85": (exposed(0.85), 85),
}
BROKEN: dict[str, tuple[Change, int]] = {
    "light x 0.5": (exposed(0.5), 85),
    "light x 0.25": (exposed(0.25), 85),
    "blur 0.4%": (blurred(0.004), 85),
    "blur 0.8%": (blurred(0.008), 85),
    "blur 1.6%": (blurred(0.016), 85),
    "red for blue": (reordered(2, 1, 0), 85),
    "red for green": (reordered(1, 0, 2), 85),
}


def saved(image: Image.Image, change: Change, quality: int) -> bytes:
    change(image).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def divided(folder: Path, is_a_drive: bool) -> tuple[list[Path], list[Path]]:
    """Returns the training files and the others. Of a drive, the others are its end."""
    files = sorted(folder.rglob("*.jpg"), key=lambda f: (f.parent, len(f.name), f.name))
    if is_a_drive:
        return files[: len(files) * 7 // 10], files[len(files) * 7 // 10 :]
    return files[::2], files[1::2]


def batches(count: int, size: int) -> Iterator[np.ndarray]:
    """Yields 20 runs of neighbouring images, and 20 random draws."""
    random, size = np.random.default_rng(0), min(size, count)
    for start in np.linspace(0, count - size, 20).astype(int):
        yield np.arange(start, start + size)
        yield random.permutation(count)[:size]


def alerts(reference: CameraReference, measures: np.ndarray) -> bool:
    check = CameraCheck(reference)
    check.add(measures)
    check.judge()
    return bool(check.found)


def report(reference: CameraReference, measured: dict[str, np.ndarray]) -> None:
    """Prints the share of the batches with an alert. A camera breaks after 100 healthy images."""
    before = measured["quality 95"][:100]
    for name, measures in measured.items():
        cells = []
        for size in (20, 50, 200) if name in HEALTHY else (50, 100, 200):
            lead = before if name in BROKEN and size > 50 else before[:0]
            each = (np.concatenate([lead, measures[own]]) for own in batches(len(measures), size))
            cells.append(f"{np.mean([alerts(reference, own) for own in each]):4.0%} of {size:<3}")
        print(f"  {'healthy' if name in HEALTHY else 'broken':8}{name:15}", *cells, sep="  ")


def calibrate(folder: Path, is_a_drive: bool) -> None:
    training, others = divided(folder, is_a_drive)
    cells = [file.read_bytes() for file in training]
    side, start = min(shorter_side(cells[0], COLUMN), SIDE), time.process_time()
    measures = measures_of(cells, COLUMN, side)
    print(f"{folder.name}: {1000 * (time.process_time() - start) / len(cells):.1f} ms an image")
    classes = np.array([file.parent.name for file in training])
    reference = CameraReference.of(measures, measure_names(COLUMN), side, [classes])
    assert reference
    images = [Image.open(file).convert("RGB") for file in others]
    measured = {
        name: measures_of([saved(image, *camera) for image in images], COLUMN, side)
        for name, camera in (HEALTHY | BROKEN).items()
    }
    report(reference, measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("flowers", "bccd", "donkey"):
        parser.add_argument(f"--{name}", type=Path)
    for name, folder in vars(parser.parse_args()).items():
        if folder:
            calibrate(folder, is_a_drive=name == "donkey")


if __name__ == "__main__":
    main()
