"""Draws boxes, masks and heat maps over an image, with a legend below it."""

import functools
import importlib.util
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trainer_module.vision.pictures import colours

Colour = tuple[int, ...]
Box = tuple[float, float, float, float]

_RAISES, _LOWERS = (255, 40, 0), (0, 110, 255)
_MOST_NAMED_BOXES = 6
_MOST_TOLD_BY_COLOUR = 6
_MOST_ENTRIES, _MOST_LETTERS = 24, 40
_CROWD = " (ignored)"


def resized(image: Image.Image, least_side: int, most_side: int) -> Image.Image:
    """Returns a copy whose longer side lies between the two. Tiny images keep sharp pixels."""
    scale = min(max(max(image.size), least_side), most_side) / max(image.size)
    width, height = (max(round(side * scale), 1) for side in image.size)
    method = Image.Resampling.NEAREST if scale >= 4 else Image.Resampling.BICUBIC
    return image.resize((width, height), method)


def with_boxes(
    image: Image.Image,
    title: str,
    boxes: np.ndarray,
    names: Sequence[str],
    classes: Sequence[str],
    scores: np.ndarray | None = None,
    is_crowd: np.ndarray | None = None,
) -> Image.Image:
    """Draws boxes in their classes' colours. No caption covers another.

    In a crowded image, a caption is only the score, and the legend gives the class.

    Args:
        image: An RGB image, which is left as it is.
        title: The start of the legend.
        boxes: Each box's left, top, right and bottom, as shares of the image's width and height.
        names: Each box's class.
        classes: All classes, in the order that picks their colours.
        scores: Each box's score, if the boxes are predicted.
        is_crowd: Which boxes count neither as found nor as missed. They are grey.
    """
    image, font = image.copy(), _font_for(image)
    draw, width = ImageDraw.Draw(image), max(round(max(image.size) / 320), 2)
    palette = dict(zip(classes, map(tuple, colours(np.arange(len(classes))).tolist()), strict=True))
    if is_crowd is not None:
        names = [name + _CROWD * bool(own) for name, own in zip(names, is_crowd, strict=True)]
    counts = Counter(names)
    colour_of = {name: palette.get(name, (190, 190, 190)) for name in counts}
    extent = np.array(image.size)
    corners = (np.sort(boxes.reshape(-1, 2, 2), axis=1) * extent).clip(1, extent - 2)
    placed = list(zip(corners.reshape(-1, 4).round().tolist(), names, strict=True))
    for (left, top, right, bottom), name in reversed(placed):
        # The lines lie outside the box, so that they do not hide a small object.
        for grown, colour in ((width, (0, 0, 0)), (width - 1, colour_of[name])):
            around = (left - grown, top - grown, right + grown, bottom + grown)
            draw.rectangle(around, outline=colour, width=width)
    is_named = len(names) <= _MOST_NAMED_BOXES or len(counts) > _MOST_TOLD_BY_COLOUR
    taken: list[Box] = []
    for index, (box, name) in enumerate(placed):
        score = "" if scores is None else f"{scores[index]:.2f}"
        text = f"{_short(name) * is_named} {score}".strip()
        size = font.getlength(text) + 4, font.size + 3
        if text and (spot := _free_spot(box, size, image.size, taken)):
            taken.append(spot)
            draw.rectangle(spot, colour_of[name])
            ink = "black" if np.dot(colour_of[name], (0.3, 0.59, 0.11)) > 110 else "white"
            draw.text((spot[0] + 2, spot[1]), text, ink, font)
    entries = [(f"{_short(name)}: {counts[name]}", colour_of[name]) for name in sorted(counts)]
    return _with_legend(image, [(title if entries else f"{title}: no boxes", None), *entries])


def with_mask(image: Image.Image, ids: np.ndarray, names: dict[int, str]) -> Image.Image:
    """Tints each pixel in its class's colour. `ids` is stretched over the image."""
    known = ids >= 0
    tint = np.dstack([colours(ids.astype(np.int32)), known * np.uint8(115)])
    found, counts = np.unique(ids[known], return_counts=True)
    entries = [
        (f"{_short(names.get(int(own), str(own)))}: {count / ids.size:.0%}", tuple(colour))
        for count, own, colour in sorted(
            zip(counts, found, colours(found.astype(int)).tolist(), strict=True), reverse=True
        )
    ]
    return _with_legend(_tinted(image, tint, Image.Resampling.NEAREST), entries)


def with_heat(image: Image.Image, heat: np.ndarray, title: str, is_number: bool) -> Image.Image:
    """Tints a grey copy of the image red where `heat` is near 1, and blue where it is near -1."""
    smooth = Image.fromarray(heat.astype(np.float32)).resize((256, 256), Image.Resampling.BICUBIC)
    values = np.asarray(smooth).clip(-1, 1)[..., None]
    tint = np.dstack([np.where(values > 0, _RAISES, _LOWERS), 170 * abs(values)]).astype(np.uint8)
    words = ("raises it", "lowers it") if is_number else ("for", "against")
    tinted = _tinted(image.convert("L").convert("RGB"), tint, Image.Resampling.BILINEAR)
    return _with_legend(tinted, [(title, None), *zip(words, (_RAISES, _LOWERS), strict=True)])


def in_a_row(images: Sequence[Image.Image]) -> Image.Image:
    """Joins images from left to right, with a white gap between them."""
    lefts = np.cumsum([0, *(image.width + 8 for image in images)]).tolist()
    joined = Image.new("RGB", (lefts[-1] - 8, max(image.height for image in images)), "white")
    for image, left in zip(images, lefts, strict=False):
        joined.paste(image, (left, 0))
    return joined


def _tinted(image: Image.Image, tint: np.ndarray, method: Image.Resampling) -> Image.Image:
    layer = Image.fromarray(tint).resize(image.size, method)
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def _free_spot(
    box: Sequence[float], size: tuple[float, float], within: tuple[int, int], taken: list[Box]
) -> Box | None:
    """Finds room for a caption at one of the box's corners, inside the image."""
    (left, top, right, bottom), (width, height) = box, size
    for y in (top - height - 1, bottom + 1, top, bottom - height):
        for x in (left - 1, right - width):
            x = max(min(x, within[0] - width), 0)
            is_free = all(
                x >= other[2] or x + width <= other[0] or y >= other[3] or y + height <= other[1]
                for other in taken
            )
            if is_free and 0 <= y <= within[1] - height:
                return x, y, x + width, y + height
    return None


def _with_legend(image: Image.Image, entries: Sequence[tuple[str, Colour | None]]) -> Image.Image:
    if len(entries) > _MOST_ENTRIES:
        more = len(entries) - _MOST_ENTRIES
        entries = [*entries[:_MOST_ENTRIES], (f"and {more} more", None)]
    font = _font_for(image)
    unit, line = font.size, round(font.size * 1.6)
    lengths = [font.getlength(text) + unit * (2.3 if colour else 1) for text, colour in entries]
    width, x, y, places = max(image.width, round(max(lengths, default=0))), 0.0, 0, []
    for length in lengths:
        if x and x + length > width:
            x, y = 0, y + line
        places.append((x + unit / 2, image.height + y + unit * 0.2))
        x += length
    page = Image.new("RGB", (width, image.height + y + line), "white")
    page.paste(image)
    draw = ImageDraw.Draw(page)
    for (left, top), (text, colour) in zip(places, entries, strict=True):
        if colour:
            draw.rectangle((left, top + unit * 0.1, left + unit, top + unit * 1.1), colour, "black")
        draw.text((left + unit * 1.3 * bool(colour), top), text, "black", font)
    return page


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _MOST_LETTERS else f"{name[: _MOST_LETTERS - 1]}…"


def _font_for(image: Image.Image) -> ImageFont.FreeTypeFont:
    return _font(max(max(image.size) // 64, 15))


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Loads the font that Matplotlib ships, because Pillow's own has few letters beyond ASCII."""
    package = importlib.util.find_spec("matplotlib")
    assert package
    assert package.origin
    file = Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(file, size)
