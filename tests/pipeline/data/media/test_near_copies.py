"""Near copies of an image are found, and stay out of the test split's way."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from pipeline.data.examples.copy_groups import find_copies
from pipeline.data.examples.part_writer import PartSpec, write_parts
from pipeline.data.media import near_copies as search
from pipeline.data.media.source import ImageSource
from pipeline.data.media.thumbnails import are_copies, thumbnail_of
from pipeline.data.source import Precedent
from pipeline.workspace.config.data import Data
from tests import media
from tests.support import Project
from trainer_module.data.dataset import ROW_KEY, SPLITS
from trainer_module.task_settings import Needs

CHANGES = (
    lambda image: image.resize((48, 40)),
    lambda image: image.crop((3, 2, 92, 77)),
    lambda image: ImageEnhance.Brightness(image).enhance(1.15),
)


def photo(seed):
    """Has detail at several scales, as a photo does."""
    random = np.random.default_rng(seed)
    layers = [random.integers(0, 256, (side, side, 3), np.uint8) for side in (4, 9, 20)]
    pixels = np.mean([Image.fromarray(layer).resize((96, 80)) for layer in layers], axis=0)
    return Image.fromarray(pixels.astype(np.uint8))


def groups_of(images, classes=None):
    thumbnails = []
    for image in images:
        image.save(file := io.BytesIO(), "JPEG", quality=80)
        thumbnails.append(thumbnail_of(file.getvalue()))
    return search.near_copies(np.stack(thumbnails), np.array(classes or [0] * len(images)))


def write_copies(folder, seeds, changes=(Image.Image.copy, *CHANGES)):
    for seed in seeds:
        for number, change in enumerate(changes):
            media.save(folder / f"{'ab'[seed % 2]}/{seed}_{number}.jpg", change(photo(seed)))


def test_copies_are_found_through_an_index_and_few_pairs_are_compared(monkeypatch):
    compared = []
    monkeypatch.setattr(search, "_AT_ONCE", 64)  # The index then has many lists.
    monkeypatch.setattr(
        search, "are_copies", lambda *pairs: compared.append(len(pairs[0])) or are_copies(*pairs)
    )
    photos = [photo(seed) for seed in range(200)]
    groups = groups_of(photos + [change(image) for change in CHANGES for image in photos[:20]])
    assert len(set(groups[:200])) == 200
    assert (groups[200:].reshape(3, 20) == groups[:20]).all()
    assert sum(compared) < 2 * len(groups)


def test_plain_small_and_drawn_images_are_not_copies():
    random, images = np.random.default_rng(0), []
    for level in range(100, 120):
        plain = Image.new("RGB", (64, 64), (level,) * 3)
        drawn = plain.copy()
        ImageDraw.Draw(drawn).ellipse((level - 90, 20, level - 65, 45), fill="white")
        noisy = Image.fromarray(np.asarray(drawn) // 2 + media.noise(random, 64, 64) // 2)
        images += [plain, drawn, noisy, photo(0).resize((level - 90, 16))]
    assert len(set(groups_of(images))) == len(images)


def test_a_shared_background_or_another_class_makes_no_copy():
    marked = photo(0)
    ImageDraw.Draw(marked).rectangle((40, 40, 48, 48), fill="black")
    assert len(set(groups_of([photo(0), marked, CHANGES[0](photo(0))], [0, 0, 1]))) == 3


def written_part(folder):
    source = ImageSource(Data(path=str(folder / "set")), Needs(kind="images"))
    found = source.survey(Precedent())
    spec = PartSpec(source, tuple(found.files), {}, found.layout, folder / "part")
    write_parts([spec])
    return spec


def rows_of(spec):
    files = spec.folder.glob("*.parquet")
    return pd.concat(pd.read_parquet(file).assign(split=file.stem) for file in files)


def test_what_the_live_model_learned_stays_in_train_with_its_copies(tmp_path):
    write_copies(tmp_path / "set", range(30))
    spec = written_part(tmp_path)
    learned = rows_of(spec).query("split == 'train'")
    np.save(tmp_path / "keys.npy", learned[ROW_KEY].to_numpy())
    write_parts([moved := find_copies([spec], spec.layout, tmp_path / "keys.npy").applied_to(spec)])
    held_out = rows_of(moved).query("split != 'train'")
    assert not pictures(held_out) & pictures(learned)


def test_new_images_move_none_of_the_live_model_s(tmp_path):
    write_copies(tmp_path / "set", range(20))
    spec = written_part(tmp_path)
    write_parts([live := find_copies([spec], None, None).applied_to(spec)])
    before = rows_of(live).set_index("file")
    np.save(tmp_path / "keys.npy", before.query("split == 'train'")[ROW_KEY].to_numpy())
    write_copies(tmp_path / "set", range(20, 40))
    spec = written_part(tmp_path)
    write_parts([later := find_copies([spec], live.layout, tmp_path / "keys.npy").applied_to(spec)])
    after = rows_of(later).set_index("file")["split"]
    assert after[before.index].equals(before["split"])
    assert "test" in set(after.drop(before.index))


def test_a_fixed_camera_s_images_are_split_one_by_one(tmp_path):
    levels = np.linspace(0.8, 1.1, 30)
    lights = [lambda image, own=own: ImageEnhance.Brightness(image).enhance(own) for own in levels]
    write_copies(tmp_path / "set", range(2), lights)
    found = find_copies([written_part(tmp_path)], None, None)
    assert not found.moved
    assert "60 images look nearly the same" in found.notes[0]


def pictures(rows):
    return {Path(name).stem.partition("_")[0] for name in rows["file"]}


@pytest.mark.slow
def test_a_run_keeps_copies_together_and_out_of_given_test_files(tmp_path):
    write_copies(tmp_path / "set/train", range(30))
    project = Project(tmp_path, data={"path": "set"}, task="image_classification")
    project.run(through="ExampleGen")
    found = [pictures(project.examples(split)) for split in SPLITS]
    assert sum(map(len, found)) == 30
    assert list(map(len, found)) == pytest.approx([21, 3, 6], abs=3)
    assert "Found 120 images that are near copies" in str(project.notes)

    write_copies(tmp_path / "set/test", range(26, 36), [lambda image: image.resize((70, 70))])
    project.run(through="ExampleGen")
    assert pictures(project.examples("test")) == set(map(str, range(30, 36)))
    assert "Left out 4 test rows" in str(project.notes)
