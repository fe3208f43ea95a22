import io

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from pipeline.data.media.camera_check import CameraCheck, CameraReference
from pipeline.data.media.image_measures import measure_names, measures_of, thumbnail_of
from trainer_module.data import arrays
from trainer_module.data.dataset import Column

IMAGE = Column(name="image", type="image")
WARM, COLD = (150, 110, 70), (70, 110, 150)


def photos(count, seed, colour=WARM):
    random = np.random.default_rng(seed)
    for _ in range(count):
        blocks = random.normal(0, 25, (12, 16, 1)).repeat(4, axis=0).repeat(4, axis=1)
        pixels = (colour + random.normal(0, 10, 3) + blocks) * random.uniform(0.8, 1.2)
        yield pixels.clip(0, 255).astype(np.uint8)


def measured(pictures, **options):
    def encoded(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", **options)
        return buffer.getvalue()

    return measures_of(list(map(encoded, pictures)), IMAGE, 48)


def checked(reference, *parts):
    check = CameraCheck(reference)
    check.add(np.concatenate(parts))
    check.judge()
    return check


@pytest.fixture(scope="module")
def reference():
    return CameraReference.of(measured(photos(100, 0)), measure_names(IMAGE), 48)


BREAKS = [
    ("dark", lambda p: p // 2),
    ("dark", np.zeros_like),
    ("bright", lambda p: (p * 2.0).clip(0, 255).astype(np.uint8)),
    ("blurred", lambda p: np.asarray(Image.fromarray(p).filter(ImageFilter.GaussianBlur(2)))),
    ("blurred", lambda p: ndimage.uniform_filter1d(p, 7, axis=1)),
    ("swapped", lambda p: p[..., ::-1]),
    ("colour", lambda p: p * np.array([1, 1, 0], np.uint8)),
]


@pytest.mark.parametrize(("kind", "broken"), BREAKS)
def test_a_camera_that_breaks_is_found_within_100_images_and_recovers(reference, kind, broken):
    healthy, faulty = measured(photos(110, 1)), measured(map(broken, photos(100, 2)))
    assert next(iter(checked(reference, healthy, faulty).current)) == kind
    check = checked(reference, healthy, faulty, healthy)
    assert not check.current
    assert 110 < check.found[kind][1].stop <= 210


def test_another_size_or_quality_is_no_fault(reference):
    larger = (pixels.repeat(5, 0).repeat(5, 1) for pixels in photos(40, 3))
    assert not checked(reference, measured(larger)).found
    assert not checked(reference, measured(photos(40, 3), quality=30)).found


def test_few_images_or_one_that_repeats_are_no_fault(reference):
    dark = measured(pixels // 3 for pixels in photos(19, 4))
    assert not checked(reference, dark).found
    assert not checked(reference, dark[[0] * 200]).found


def test_a_batch_of_a_rare_class_with_its_own_look_is_no_fault():
    night = [pixels // 3 for pixels in photos(50, 6, COLD)]
    train = np.concatenate([measured(photos(200, 5)), measured(night[:12])])
    classes, names = np.repeat(["day", "night"], [200, 12]), measure_names(IMAGE)
    assert checked(CameraReference.of(train, names, 48), measured(night[12:])).found
    assert not checked(CameraReference.of(train, names, 48, [classes]), measured(night[12:])).found


def test_a_stretch_like_one_in_training_is_no_fault():
    tunnel, names = measured(pixels // 3 for pixels in photos(150, 7)), measure_names(IMAGE)
    train = np.concatenate([np.tile(measured(photos(100, 8)), (11, 1)), tunnel[:100]])
    shuffled = np.random.default_rng(0).permutation(train)
    assert checked(CameraReference.of(shuffled, names, 48), tunnel[100:]).found
    assert not checked(CameraReference.of(train, names, 48), tunnel[100:]).found


def test_a_series_is_measured_without_the_dates_that_pad_it():
    column = Column(name="bands", type="array", dtype="float32", shape=[None, None, None, 4])
    series = np.zeros((5, 8, 8, 4), np.float32)
    series[:2] = [1000, 2000, 3000, 2000]
    series[0, 0, 0, 0] = np.nan
    [found] = measures_of([cell := arrays.encode(series)], column)
    assert found[[0, 2, 3, 4, 5]] == pytest.approx([2000, 0.5, 1, 1.5, 1], rel=0.02)
    assert Image.open(io.BytesIO(thumbnail_of(cell, column))).size == (8, 8)
