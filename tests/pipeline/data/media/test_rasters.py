"""An image loses no band silently."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from headrace_common.errors import DataError
from pipeline.data.media.images import checked_image, opened, pixels_of
from pipeline.data.media.importer import OMISSIONS, FaultyExampleError
from pipeline.workspace.records.layout import ColumnLayout, Layout
from tests import media
from trainer_module.data import arrays

GDAL = {"photometric": "minisblack", "planarconfig": "contig", "metadata": None}
AS_ALPHA = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
MANY_BANDS = {
    "fourth called alpha": (4, "uint8", AS_ALPHA),
    "fourth unnamed": (4, "uint8", {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    "sixteen bits with alpha": (4, "uint16", AS_ALPHA),
    "lzw": (13, "uint16", GDAL | {"compression": "lzw", "predictor": True}),
    "tiled floats": (13, "float32", GDAL | {"compression": "zstd", "tile": (16, 16)}),
    "planes": (13, "int16", GDAL | {"planarconfig": "separate", "bigtiff": True}),
    "pages": (5, "uint16", {"imagej": True, "metadata": {"axes": "CYX"}}),
    "plain imwrite": (13, "uint16", {}),
}


def values_of(bands, dtype):
    most = 256 if dtype == "uint8" else 9000
    return np.random.default_rng(0).integers(0, most, (20, 24, bands)).astype(dtype)


def tiff(values, **options):
    if options.get("planarconfig") == "separate" or options.get("imagej"):
        values = np.moveaxis(values, 2, 0)
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def bands_read(folder, content, live=None):
    media.save(folder / "masks/0.png", np.eye(20, 24, dtype=np.uint8))
    (folder / "images").mkdir(exist_ok=True)
    (folder / "images/0.tif").write_bytes(content)
    return arrays.decode(media.read("tiles", folder, live)["images/0.tif"]["bands"])[0]


@pytest.mark.parametrize(("bands", "dtype", "options"), MANY_BANDS.values(), ids=MANY_BANDS)
def test_every_band_is_read_unless_the_model_takes_three(tmp_path, bands, dtype, options):
    content = tiff(values := values_of(bands, dtype), **options)
    np.testing.assert_array_equal(bands_read(tmp_path, content), values)
    (tmp_path / "masks/0.png").unlink()
    (row,) = media.read("images", tmp_path, format="image_folders").values()
    np.testing.assert_array_equal(arrays.decode(row["image"]), values)
    with pytest.raises(FaultyExampleError, match=f"it has {bands} bands.* takes three"):
        checked_image(content)
    with opened(content) as header:  # The server counts a request's pixels by this.
        assert (header.width, header.height) == (24, 20)


def test_overviews_are_no_bands_and_no_data_is_nan(tmp_path):
    values = values_of(5, "float32")
    values[0, 0] = -9999
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(values, extratags=[(42113, "s", 0, "-9999")], **GDAL)
        file.write(values[::2, ::2], subfiletype=1, **GDAL)
    expected = np.where(values < 0, np.nan, values)
    np.testing.assert_array_equal(bands_read(tmp_path, buffer.getvalue()), expected)


def test_a_model_of_three_bands_refuses_a_fourth_and_one_of_four_refuses_three(tmp_path):
    def live(dtype, bands):
        column = ColumnLayout(name="bands", type="array", dtype=dtype, shape=[None] * 3 + [bands])
        return Layout(format="mask_folders", columns=[column])

    with pytest.raises(DataError, match="it has 4 bands, and this model takes three"):
        bands_read(tmp_path, tiff(values_of(4, "uint16"), **GDAL), live("uint8", 3))
    with pytest.raises(DataError, match="it has 3 bands, and the model takes 4"):
        bands_read(tmp_path, tiff(values_of(3, "uint8")), live("float32", 4))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", GDAL),
        ("float32", {"photometric": "rgb"}),
        ("uint16", {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_three_bands_of_any_type_are_scaled_to_a_picture(dtype, options):
    found = checked_image(tiff(values := values_of(3, dtype), **options), (0, 9000))
    assert abs(pixels_of(found["image"])["pixels"] - values / 9000 * 255).max() < 0.51
    assert found["_range"] == (values.min(), values.max())


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_transparency_is_dropped_and_counted(kind):
    values = values_of(4, "uint8")
    for hidden_rows in (0, 5):
        values[..., 3], values[:hidden_rows, :, 3] = 255, 0
        Image.fromarray(values).save(buffer := io.BytesIO(), kind)
        found = checked_image(buffer.getvalue())
        assert (pixels_of(found["image"])["pixels"] == values[..., :3]).all()
        assert ("the alpha band" in str(found.get(OMISSIONS))) == bool(hidden_rows)


def test_a_raster_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch):
    content = tiff(values_of(13, "uint16"), compression="lzw", **GDAL)
    with pytest.raises(DataError, match="0.tif: the image is corrupt"):
        bands_read(tmp_path, content[:-5000])
    monkeypatch.setattr("pipeline.data.media.rasters.MAX_ARRAY_BYTES", 9999)
    with pytest.raises(DataError, match="its 13 bands are over the limit"):
        bands_read(tmp_path, content)
