"""A mask stays with its image, and its ids keep their classes."""

import numpy as np
import pytest
from PIL import Image

from headrace_common.errors import DataError
from tests import media
from trainer_module.data import arrays

CORNER = np.pad(np.ones((2, 3), np.uint8), [(0, 4), (0, 5)])
BLACK, RED, GREEN = [0, 0, 0], [255, 0, 0], [0, 255, 0]


def write_pair(image, mask, ids, **options):
    media.save(image, media.noise(np.random.default_rng(0), 6, 8), **options)
    media.save(mask, ids)


def painted(colour):
    return np.array([BLACK, colour], np.uint8)[CORNER]


def masks_in(folder, **settings):
    rows = media.read("tiles", folder, **settings)
    return [arrays.decode(row["mask"]).tolist() for row in rows.values()]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{}/images", "{}/masks"),
        ("images/{}", "masks/{}"),
        ("{}/JPEGImages", "{}/SegmentationClass"),
        ("JPEGImages/{}", "SegmentationClass/{}"),
    ],
)
def test_images_of_one_name_keep_their_own_masks(tmp_path, images, masks):
    for code, name in enumerate(("east", "west"), 1):
        paths = (tmp_path / folder.format(name) / "0.png" for folder in (images, masks))
        write_pair(*paths, CORNER * code)
    assert masks_in(tmp_path) == [CORNER.tolist(), (2 * CORNER).tolist()]


def test_two_masks_for_one_image_are_refused(tmp_path):
    for name in ("cat", "dog"):
        write_pair(tmp_path / "images/0.png", tmp_path / f"{name}_masks/0.png", CORNER)
    with pytest.raises(DataError, match="cat_masks/0.png, dog_masks/0.png"):
        masks_in(tmp_path)


def test_one_pure_colour_is_a_class_and_two_are_not_merged(tmp_path):
    write_pair(tmp_path / "images/0.png", tmp_path / "masks/0.png", painted(GREEN))
    assert masks_in(tmp_path) == [(255 * CORNER).tolist()]
    write_pair(tmp_path / "images/1.png", tmp_path / "masks/1.png", painted(RED))
    with pytest.raises(DataError, match="has colours, not class ids"):
        masks_in(tmp_path)


def test_each_label_map_gives_its_own_masks_colours_and_ids_must_agree(tmp_path):
    in_palette = Image.fromarray(1 - CORNER)
    in_palette.putpalette(GREEN + BLACK)
    for name, colour, mask in (("a", "255,0,0", painted(RED)), ("b", "0,255,0", in_palette)):
        own = tmp_path / name
        write_pair(own / "JPEGImages/0.png", own / "SegmentationClass/0.png", mask)
        (own / "labelmap.txt").write_text(f"background:0,0,0::\nroad:{colour}::\n")
    assert masks_in(tmp_path) == [CORNER.tolist()] * 2

    (tmp_path / "b/labelmap.txt").write_text("background:0,0,0::\nroof:0,255,0::\n")
    sources = {name: str(tmp_path / name) for name in "ab"}
    for folder, settings in ((tmp_path, {}), (None, {"sources": sources})):
        with pytest.raises(DataError, match='1 is "roof" in .*b.*, and 1 is "road" in'):
            masks_in(folder, **settings)


def test_a_mask_of_the_stored_pixels_turns_with_its_photo(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    write_pair(tmp_path / "images/0.jpg", tmp_path / "masks/0.png", CORNER, exif=exif)
    assert masks_in(tmp_path) == [np.rot90(CORNER, -1).tolist()]
