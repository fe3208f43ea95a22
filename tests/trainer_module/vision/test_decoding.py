import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipeline.data.media.images import checked_image, pixels_of
from trainer_module.vision.decoding import decode_images, unpack

SIZE = (12, 20)
SMOOTH = Image.fromarray(
    np.random.default_rng(0).integers(0, 255, (3, 4, 3), dtype=np.uint8)
).resize((160, 96))


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def decoded(content, equalize=False):
    found = decode_images(tf.constant([content]), SIZE, False, equalize)
    return unpack(found["pixels"], SIZE)[0].numpy(), found["original_size"][0].numpy().tolist()


def assert_as_pillow_sees_it(content):
    checked, expected = checked_image(content), pixels_of(content)["pixels"]
    pixels, size = decoded(checked["image"])
    assert size == [checked["height"], checked["width"]] == list(expected.shape[:2])
    assert abs(pixels - tf.image.resize(expected, SIZE, antialias=True).numpy()).mean() < 4


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("turn", range(1, 9))
def test_every_exif_orientation_comes_out_upright(turn, endian):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "a maker", turn
    content = encoded(SMOOTH, exif=exif)
    assert checked_image(content)["image"] == content
    assert_as_pillow_sees_it(content)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("LA", "PNG"),
        ("RGB", "WEBP"),
        ("CMYK", "TIFF"),
    ],
)
def test_other_modes_and_formats_become_rgb(mode, kind):
    assert_as_pillow_sees_it(encoded(SMOOTH.convert(mode), kind))


def test_sixteen_bits_are_scaled():
    assert_as_pillow_sees_it(
        encoded(Image.fromarray(np.asarray(SMOOTH.convert("L"), np.uint16) * 257), "PNG")
    )


def test_equalising_removes_the_exposure():
    grey = np.asarray(SMOOTH.convert("L"))
    dark, light = (decoded(encoded(Image.fromarray(g), "PNG"), True)[0] for g in (grey // 2, grey))
    assert abs(dark.astype(int) - light).mean() < 3
    assert (int(dark.min()), int(dark.max())) == pytest.approx((0, 255), abs=5)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"GIF89a", "not JPEG or PNG"),
        (encoded(Image.new("1", (9000, 9000)), "PNG"), "over 64,000,000"),
    ],
    ids=["format", "size"],
)
def test_the_served_graph_refuses_before_it_decodes(content, problem):
    graph = tf.function(lambda images: decode_images(images, SIZE, False, False))
    with pytest.raises(tf.errors.InvalidArgumentError, match=problem):
        graph(tf.constant([content]))
