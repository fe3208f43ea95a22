"""GeoTIFF scenes keep their values and their masks' places, and no ground is in two splits."""

import http.server
import sys
import threading
from collections import defaultdict

import numpy as np
import pytest
import rasterio
from rasterio import warp
from rasterio.transform import from_origin

from headrace_common.errors import ConfigError, DataError
from pipeline.data import splits
from pipeline.data.media.pins import with_placements
from pipeline.data.media.reader import read_media
from pipeline.data.media.survey import survey_media
from pipeline.data.source import Precedent
from pipeline.data.tables.row_keys import row_keys
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import Layout
from tests.scenes import NORTH, WEST, fields, numbered, write
from trainer_module.data import arrays
from trainer_module.task_settings import Needs

IDS = fields()


def surveyed(folder, live=None, **settings):
    return survey_media(Data(path=str(folder), **settings), Needs(kind="tiles"), Precedent(live))


def tiles_in(folder, **settings):
    survey, tiles = with_placements(surveyed(folder, **settings)), []
    for chunk in read_media(survey.files, survey.layout):
        for bad in chunk.bad_rows:
            raise DataError(str(bad))
        chosen = splits.by_key(row_keys(chunk.rows, survey.layout.key_columns), survey.layout, ())
        for row, split in zip(chunk.rows.to_pylist(), chosen, strict=True):
            decoded = {n: arrays.decode(v) for n, v in row.items() if isinstance(v, bytes)}
            tiles.append(row | decoded | {"split": split})
    return tiles


def labelled_pixels(tiles):
    """The bands on the first date, as (bands, pixels), and the class of each labelled pixel."""
    bands = np.concatenate([tile["bands"][0][tile["mask"] >= 0] for tile in tiles])
    return bands.T, np.concatenate([tile["mask"][tile["mask"] >= 0] for tile in tiles])


def agreement(tiles, ids=IDS):
    bands, found = labelled_pixels(tiles)
    return (ids[tuple(bands[:2].astype(int))] == found).mean()


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("uint16", 60_000), ("int16", -9999), ("float32", np.nan), ("float64", -1.79e308)],
)
def test_bands_keep_their_values_and_no_data_has_no_label(tmp_path, dtype, nodata):
    values = np.concatenate([numbered(), np.full((3, 96, 96), 30_001)]).astype(dtype)
    values[:, :20], values[4, 50:] = nodata, nodata
    write(tmp_path / "images/a.tif", values, nodata=nodata)
    write(tmp_path / "masks/a.tif", IDS)
    bands, _ = labelled_pixels(tiles := tiles_in(tmp_path))
    assert (agreement(tiles), 20 <= bands[0].min() < 24, set(bands[2])) == (1, True, {30_001})
    np.testing.assert_array_equal(np.isnan(bands[4]), bands[0] >= 50)


@pytest.mark.parametrize("kind", ["inside", "beside", "alpha", "measured"])
def test_a_mask_band_marks_no_data_but_a_measured_fourth_band_does_not(tmp_path, kind):
    valid = numbered()[0] >= 40
    fourth = valid * (255 if kind == "alpha" else numbered()[1])
    values = np.stack([*numbered(), IDS, fourth]).astype(np.uint8)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "inside"):
        write(tmp_path / "a.tif", values, valid=valid if kind in ("inside", "beside") else None)
    write(tmp_path / "a_mask.tif", IDS)
    bands, _ = labelled_pixels(tiles_in(tmp_path))
    assert (len(bands), bands[0].min() >= 40) == (4, kind != "measured")


def test_a_mask_on_another_grid_or_in_another_crs_is_aligned(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    write(tmp_path / "masks/a.tif", IDS[16::2, 8::2], 20, WEST + 80, NORTH - 160)
    bands, _ = labelled_pixels(tiles := tiles_in(tmp_path))
    assert (agreement(tiles), (bands.min(axis=1) >= (16, 8)).all()) == (1, True)

    source = {"src_crs": "EPSG:32633", "src_transform": from_origin(WEST, NORTH, 10, 10)}
    target = {"dst_crs": "EPSG:4326", "dst_resolution": 2e-5, "dst_nodata": 9}
    turned, transform = warp.reproject(IDS, **source, **target)
    write(tmp_path / "masks/a.tif", turned, crs="EPSG:4326", transform=transform, nodata=9)
    assert agreement(tiles_in(tmp_path)) > 0.99


@pytest.mark.parametrize(
    ("mask", "options", "problem"),
    [
        (IDS, {"west": WEST + 50_000}, "its mask, a.tif, lies elsewhere"),
        (IDS[:50], {"crs": None, "transform": None}, "a.tif has 96 by 50 pixels"),
        (np.stack([IDS] * 3), {}, "the mask a.tif has 3 bands"),
        (IDS / 4, {}, "fractions"),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_mask_that_does_not_fit_is_refused(tmp_path, mask, options, problem):
    write(tmp_path / "images/a.tif", numbered())
    write(tmp_path / "masks/a.tif", mask, **options)
    with pytest.raises(DataError, match=problem):
        tiles_in(tmp_path)


def test_patches_of_labels_are_joined_unless_they_disagree(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    write(tmp_path / "labels/north.tif", IDS[:48])
    write(tmp_path / "labels/south.tif", IDS[40:], north=NORTH - 400)
    tiles = tiles_in(tmp_path)
    assert (agreement(tiles), np.ptp(labelled_pixels(tiles)[0][0]) > 88) == (1, True)
    write(tmp_path / "labels/south.tif", 3 - IDS[40:], north=NORTH - 400)
    with pytest.raises(DataError, match="south.tif and another give the same ground different"):
        tiles_in(tmp_path)


def test_white_is_a_class_only_in_black_and_white_masks(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    for ids, classes in ((255 * (IDS - 1), {0, 255}), (np.where(IDS > 1, 255, IDS), {1})):
        write(tmp_path / "masks/a.tif", ids)
        assert set(labelled_pixels(tiles_in(tmp_path))[1]) == classes


def test_zeros_without_data_are_the_background_of_one_class_and_not_of_two(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    for ids, classes in ((IDS - 1, {0, 1}), (IDS * (numbered()[0] > 40), {1, 2})):
        write(tmp_path / "masks/a.tif", ids, nodata=0)
        assert set(labelled_pixels(tiles_in(tmp_path))[1]) == classes


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a/2024-{:02}-01.tif", "masks/a.tif"),
        ("images/a_2024{:02}01.tif", "masks/a.tif"),
        ("2024_{:02}_01/scene.tif", "landcover.tif"),
        ("S2_2024{0:02}01T100031_N{0}.tif", "mask.tif"),
    ],
)
def test_dates_of_one_ground_make_a_series_in_order(tmp_path, image, mask):
    for month in (11, 2):
        write(tmp_path / image.format(month), np.stack([*numbered(), 0 * IDS + month]))
    write(tmp_path / mask, IDS)
    tiles = tiles_in(tmp_path)
    assert {tuple(tile["doy"]) for tile in tiles} == {(32, 306)}
    assert (agreement(tiles), np.nanmax(tiles[0]["bands"][..., 2], (1, 2)).tolist()) == (1, [2, 11])


def test_a_file_for_each_band_makes_one_image_at_the_finest_resolution(tmp_path):
    rows, columns = numbered()
    write(tmp_path / "x_B2_10m.tif", rows)
    write(tmp_path / "x_B8A_10m.tif", columns)
    write(tmp_path / "x_B11_20m.tif", IDS[::2, ::2], 20)
    write(tmp_path / "mask.tif", IDS)
    bands, ids = labelled_pixels(tiles := tiles_in(tmp_path))
    assert (agreement(tiles), (bands[2] == ids).all()) == (1, True)


def test_overlapping_scenes_in_two_crs_share_no_ground_between_splits(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    source = {"src_crs": "EPSG:32633", "src_transform": from_origin(WEST, NORTH, 10, 10)}
    turned, transform = warp.reproject(numbered(), **source, dst_crs="EPSG:32634", dst_nodata=999)
    write(tmp_path / "images/b.tif", turned, crs="EPSG:32634", transform=transform, nodata=999)
    write(tmp_path / "masks/all.tif", IDS)
    tiles, seen = tiles_in(tmp_path), defaultdict(set)
    for tile in tiles:
        seen[tile["split"]] |= set(map(tuple, tile["bands"][~np.isnan(tile["bands"][..., 0])]))
    assert ({tile["file"] for tile in tiles}, len(seen)) == ({"images/a.tif", "images/b.tif"}, 3)
    assert sum(map(len, seen.values())) == len(set().union(*seen.values())) > 0.7 * IDS.size


def test_a_live_model_keeps_its_areas_and_its_format(tmp_path):
    write(tmp_path / "images/a.tif", numbered())
    write(tmp_path / "masks/a.tif", IDS)
    live = surveyed(tmp_path).layout
    write(tmp_path / "images/b.tif", numbered(400, 400), west=WEST + 5000)
    write(tmp_path / "masks/b.tif", fields(400, 400), west=WEST + 5000)
    sides = [surveyed(tmp_path, own).layout.media.area_side for own in (live, None)]
    assert live.media.area_side == sides[0] < sides[1]
    for name in "ab":
        write(tmp_path / f"images/{name}.tif", np.stack([IDS] * 5))
        write(tmp_path / f"masks/{name}.tif", IDS)
    assert surveyed(tmp_path, Layout(format="mask_folders")).layout.format == "mask_folders"


def test_a_file_cannot_lead_gdal_to_a_url(tmp_path):
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"/vsicurl/http://127.0.0.1:{server.server_port}/a.tif"
        virtual = (
            '<VRTDataset rasterXSize="96" rasterYSize="96"><VRTRasterBand dataType="Byte" band="1">'
            f"<SimpleSource><SourceFilename>{url}</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        )
        scene = write(tmp_path / "images/a.tif", numbered())
        write(tmp_path / "masks/a.tif", IDS)
        with rasterio.open(scene, "r+") as file:
            file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=url)
        (tmp_path / "images/a.tif.ovr").write_text(virtual)
        assert agreement(tiles_in(tmp_path)) == 1
        for name in ("masks/a.tif", "images/a.tif.msk"):
            (tmp_path / name).write_text(virtual)
            with pytest.raises(DataError, match="a.tif cannot be read as a GeoTIFF"):
                tiles_in(tmp_path)
            write(tmp_path / "masks/a.tif", IDS)
        server.shutdown()
    assert asked == []


def test_without_rasterio_the_extra_is_named(tmp_path, monkeypatch):
    write(tmp_path / "images/a.tif", numbered())
    write(tmp_path / "masks/a.tif", IDS)
    for name in [name for name in sys.modules if name.startswith("pipeline.data.media.geo.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delitem(sys.modules, "pipeline.data.media.geo", raising=False)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ConfigError, match=r'pip install ".\[geo\]"'):
        surveyed(tmp_path)
