"""Each layout as its own tools write it, read by ExampleGen."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.layouts import encoded, write_mtlcc, write_mtlcc_tile, write_records, write_robonet
from headrace_common.errors import ConfigError, DataError
from pipeline.data.media.images import pixels_of
from pipeline.project import starter
from pipeline.workspace.config.loader import load
from tests import media
from tests.support import REPOSITORY, Project
from trainer_module.data import arrays
from trainer_module.data.dataset import SPLITS

SHORT = ("task.context=1", "task.horizon=3")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


def imported(folder, task, *overrides):
    """With the config that `init` writes."""
    project = Project(folder.parent)
    project.path.unlink()
    starter.init(str(folder), None, (), None, project.path, None, overrides)
    assert load(project.path).config.task.type == task
    project.run(through="ExampleGen")
    return project, pd.concat([project.examples(split).assign(split=split) for split in SPLITS])


def assert_refused(project, *problems):
    """And, once a share of bad rows is allowed, left out."""
    with pytest.raises(DataError) as refusal:
        project.run(through="ExampleGen")
    for problem in problems:
        assert re.search(problem, str(refusal.value))
    project.run("data.max_bad_rows=0.5", through="ExampleGen")
    assert f"Left out {len(problems)} bad row" in str(project.notes)


def test_class_folders_with_strays_copies_and_bad_images(folder, random):
    media.write_class_folders(folder / "images", count=20)
    (folder / "images/flat/Thumbs.db").write_bytes(b"x")
    (folder / "images/flat/._3.png").write_bytes(b"a resource fork")
    (folder / "images/flat/_DSC1.PNG").write_bytes((folder / "images/flat/3.png").read_bytes())
    media.save(folder / "cover.jpg", media.noise(random))
    project, rows = imported(folder, "image_classification")
    assert rows["label"].value_counts().to_dict() == {"flat": 21, "upright": 20}
    assert rows.groupby("content")["split"].nunique().max() == 1
    assert "Left out 1 row without a label" in str(project.notes)

    (folder / "images/flat/cut.jpg").write_bytes(encoded(media.noise(random, 99, 99))[:-900])
    (folder / "images/flat/text.jpg").write_text("<html>")
    media.save(folder / "images/flat/vast.png", Image.new("1", (9000, 9000)))
    assert_refused(
        project,
        "cut.jpg: the image is corrupt",
        "text.jpg: it is not an image",
        "vast.png: .* limit of 64,000,000",
    )


def test_folders_named_for_splits_are_those_splits(folder):
    for split, count in (("train", 20), ("val", 3)):
        media.write_class_folders(folder / split, count)
    _, rows = imported(folder, "image_classification")
    assert ((rows["split"] == "test") == rows["file"].str.startswith("val/")).all()


def test_a_table_of_paths(folder, random):
    for index in range(40):
        media.save(folder / f"images/{index}.jpg", media.noise(random))
    table = pd.DataFrame(
        {"photo": [f"images/{i}.jpg" for i in range(40)], "label": ["a", "b"] * 20}
    )
    table.to_csv(folder / "list.csv", index=False)
    project, rows = imported(folder, "image_classification")
    assert dict(zip(rows["file"], rows["label"], strict=True)) == dict(table.values)
    (folder / "images/7.jpg").unlink()
    assert_refused(project, "7.jpg: it is listed, but absent")


def write_drive(folder, random, frames=6, **arrays_instead):
    folder.mkdir()
    pixels = random.integers(0, 50, (frames, 24, 32, 3), dtype=np.uint8)
    pixels[..., 0] = 250
    content = {"predictors": pixels, "targets": np.eye(3)[np.arange(frames) % 3]}
    np.savez(folder / "predictors_and_targets.npz", **content | arrays_instead)


def test_three_drives_fill_three_splits_and_are_never_unpickled(folder, random):
    class Trap:
        def __reduce__(self):
            return (folder / "unpickled").touch, ()

    for name in ("1", "2", "3", "notes"):
        write_drive(folder / name, random)
    project, rows = imported(folder, "image_classification")
    split_of = dict(rows[["drive", "split"]].drop_duplicates().values)
    assert (len(rows), sorted(split_of.values())) == (18, sorted(SPLITS))
    assert rows.query("drive == '1'")["label"].tolist() == ["left", "up", "right"] * 2
    assert (pixels_of(rows["image"].iloc[0])["pixels"][..., 2] == 250).all()  # Blue was first.

    write_drive(folder / "4", random, targets=np.array([Trap()]))
    write_drive(folder / "5", random, predictors=np.zeros((6, 24, 32), np.uint8))
    assert_refused(project, "4/pred.*pickled objects", r"5/pred.*the shape \(6, 24, 32\)")
    assert not (folder / "unpickled").exists()
    assert {
        drive: split for split in SPLITS for drive in project.examples(split)["drive"]
    } == split_of


def test_one_donkey_tub_is_split_in_blocks_without_its_deleted_frames(folder, random):
    lines = []
    for index in range(60):
        media.save(folder / f"images/{index}_cam.jpg", media.noise(random))
        lines.append(
            {"_index": index, "cam/image_array": f"{index}_cam.jpg", "user/angle": index / 60 - 0.5}
        )
    (folder / "catalog_0.catalog").write_text("\n".join(map(json.dumps, lines)))
    (folder / "manifest.json").write_text('["cam/image_array"]\n{"deleted_indexes": [4, 5]}\n')
    project, rows = imported(folder, "image_classification", "data.block_frames=10")
    assert sorted(rows["frame"]) == [0, 1, 2, 3, *range(6, 60)]
    assert rows["user/angle"].tolist() == pytest.approx((rows["frame"] / 60 - 0.5).tolist())
    assert rows.groupby(rows["frame"] // 10)["split"].nunique().max() == 1
    assert project.check("data.cuts=[0]", "data.classes=[left, right]").survey.classes == [
        "left",
        "right",
    ]


def test_local_aggregation_records(folder, random):
    for name, count in (("train-00000-of-00001", 40), ("validation-00000-of-00001", 5)):
        examples = (
            {"images": encoded(media.noise(random)), "labels": [i % 2], "index": [i]}
            for i in range(count)
        )
        write_records(folder / name, examples)
    _, rows = imported(folder, "embedding")
    assert rows.query("split == 'test'")["label"].tolist() == ["0", "1", "0", "1", "0"]


def boxes_of(row):
    return [
        (n, *box[:4])
        for n, box in zip(row["classes"], arrays.decode(row["boxes"]).round(3), strict=True)
    ]


def test_voc_with_its_lists(folder, random):
    scenes = [media.scene(random, index % 3) for index in range(12)]
    for index, (pixels, boxes) in enumerate(scenes):
        media.write_voc_image(folder, index, pixels, boxes + [("red", 5, 5, 5, 5)] * (index == 1))
    (folder / "ImageSets/Main").mkdir(parents=True)
    for name, stems in (
        ("train", range(8)),
        ("val", [8, 9]),
        ("test", [10, 11]),
        ("trainval", range(10)),
    ):
        (folder / f"ImageSets/Main/{name}.txt").write_text("\n".join(map(str, stems)))
    project, rows = imported(folder, "detection")
    rows = rows.set_index("file")
    assert [boxes_of(rows.loc[f"JPEGImages/{i}.jpg"]) for i in range(12)] == [s[1] for s in scenes]
    assert rows["split"].value_counts().to_dict() == {"train": 8, "eval": 2, "test": 2}
    assert "Left out boxes without an area: 1." in str(project.notes)

    media.write_voc_image(folder, 2, scenes[2][0], [("red", 80, 10, 140, 30)])
    (folder / "Annotations/3.xml").write_text("<annotation><object>")
    assert_refused(
        project, '2.jpg: the box of "red" .* outside the image of 96 x 64', "3.xml cannot be read"
    )


def test_coco_with_text_ids_and_foreign_paths(folder, random):
    scenes, codes = [media.scene(random, 2) for _ in range(30)], {"red": 4, "green": 9}
    for index, (pixels, _) in enumerate(scenes):
        media.save(folder / f"pictures/{index}.png", pixels)
    content = {
        "images": [{"id": f"n{i}", "file_name": f"C:\\data\\{i}.png"} for i in range(30)],
        "categories": [{"id": code, "name": name} for name, code in codes.items()],
        "annotations": [
            {
                "image_id": f"n{i}",
                "category_id": codes[name],
                "bbox": [a, b, c - a, d - b],
                "iscrowd": i == 3,
            }
            for i, (_, boxes) in enumerate(scenes)
            for name, a, b, c, d in boxes
        ],
    }
    (folder / "instances.json").write_text(json.dumps(content))
    project, rows = imported(folder, "detection")
    rows = rows.set_index(rows["image_id"].map(json.loads))
    assert [boxes_of(rows.loc[f"n{i}"]) for i in range(30)] == [boxes for _, boxes in scenes]
    assert arrays.decode(rows.loc["n3", "boxes"])[:, 4].all()
    assert project.check().survey.layout.codes == codes


def test_detection_records_take_the_text_over_the_id(folder, random):
    def record(pixels, boxes, with_text):
        sides = np.array([box[1:] for box in boxes]).reshape(-1, 4) / [96, 64, 96, 64]
        example = {
            f"image/object/bbox/{n}": sides[:, i]
            for i, n in enumerate(("xmin", "ymin", "xmax", "ymax"))
        }
        example["image/object/class/label"] = [
            7 if box[0] == "red" or with_text else 2 for box in boxes
        ]
        example["image/object/class/text"] = [box[0].encode() for box in boxes if with_text]
        return {**example, "image/encoded": encoded(pixels[..., 0]), "image/format": b"png"}

    scenes = [media.scene(random, index % 3) for index in range(40)]
    write_records(
        folder / "a.record-00000-of-00001", (record(*s, i % 2) for i, s in enumerate(scenes))
    )
    (folder / "labels.pbtxt").write_text(
        "item { id: 7 name: '/m/01' display_name: \"red\" }\n"
        "# id: 3\nitem {\n name: 'green'\n id: 2\n}"
    )
    project, rows = imported(folder, "detection")
    rows = rows.set_index("place")
    assert [boxes_of(rows.loc[f"record {i + 1}"]) for i in range(40)] == [s[1] for s in scenes]
    write_records(folder / "b.record", [record(scenes[1][0], [("blue", 1, 1, 9, 9)], True)])
    assert_refused(project, 'b.record, record 1: the class "blue" is not in the label map')


def test_mtlcc_with_years_and_folds(folder, random):
    lists = {"train_fold0": [1], "train_fold1": [1, 2, 3], "test_fold1": [4], "eval": [5]}
    write_mtlcc(folder, {0: "none", 3: "wheat", 7: "maize"}, lists, ["2016", "2017"])
    tile, *others = (media.field(random) for _ in range(5))
    for year in (2016, 2017):
        for n, own in enumerate([tile, *others], 1):
            write_mtlcc_tile(folder / f"data{year}/{n}.tfrecord{'.gz' * (n % 2)}", *own)
    project, rows = imported(folder, "segmentation", "data.tile_fold=1")
    assert rows.query("__source__ == '2017'")["split"].tolist() == ["train"] * 3 + ["eval", "test"]
    assert (arrays.decode(rows["x20"].iloc[0]) == tile[0][1].astype(int)).all()
    assert (arrays.decode(rows["mask"].iloc[0]) == np.where(tile[3], tile[3], -1)).all()
    with pytest.raises(ConfigError, match=r"no \[2018\]. Did you mean"):
        project.check("data.years=2018")

    (folder / "data2016/1.tfrecord.gz").unlink()
    write_mtlcc_tile(folder / "data2016/2.tfrecord", *tile[:3], tile[3] * 2)
    write_mtlcc_tile(folder / "data2017/2.tfrecord", [tile[0][0][..., :1], *tile[0][1:]], *tile[1:])
    assert_refused(
        project,
        "1.tfrecord.gz: it is listed, but absent",
        "class id 6 is not in classes.txt",
        r'2017/2.tfrecord: "x10" has the shape',
    )


def test_npz_tiles(folder, random):
    for index in range(30):
        bands, doy, _, mask = media.field(random)
        np.savez(folder / f"{index}.npz", bands=bands[0], doy=doy, mask=np.where(mask, mask, 255))
    project, rows = imported(folder, "segmentation")
    assert set(np.unique(arrays.decode(rows["mask"].iloc[0]))) == {-1, 3, 7}
    np.savez(folder / "odd.npz", bands=bands[0], doy=doy, mask=mask[1:])
    assert_refused(project, r'odd.npz: "mask" has the shape \(11, 12\), not \(12, 12\)')


def test_image_and_mask_folders(folder, random):
    for index in range(30):
        media.save(folder / f"images/{index}.jpg", media.noise(random))
        media.save(folder / f"masks/{index}.png", np.eye(24, dtype=np.uint8))
    (folder / "classes.txt").write_text("0|ground\n1|road\n")
    project, rows = imported(folder, "segmentation")
    assert arrays.decode(rows["bands"].iloc[0]).shape == (1, 24, 24, 3)
    assert project.check().survey.classes == ["ground", "road"]


def test_robonet_keeps_an_episode_s_cameras_together(folder, random):
    episodes = [media.moving_square(random, cameras=2) for _ in range(30)]
    episodes[0]["frames"][:, 1] //= 2
    write_robonet(folder / "sawyer/0.tfrecord", episodes)
    project, rows = imported(folder, "video_prediction", *SHORT)
    assert (len(rows), set(rows["__source__"])) == (60, {"sawyer"})
    assert rows.groupby("episode")["split"].nunique().max() == 1
    second = rows.set_index("place").loc["record 1 camera 1"]
    assert abs(arrays.decode(second["frames"]).astype(int) - episodes[0]["frames"][:, 1]).max() < 5
    assert (arrays.decode(second["actions"]) == episodes[0]["actions"]).all()
    write_robonet(folder / "franka/0.tfrecord", [media.moving_square(random, steps=3)])
    assert_refused(project, "franka/0.tfrecord, record 1: the episode has 3 frames, .* take 4")


def test_npz_episodes(folder, random):
    for index in range(30):
        episode = media.moving_square(random, steps=4 + index % 2)
        np.savez(
            folder / f"{index}.npz", frames=episode["frames"][:, 0], actions=episode["actions"]
        )
    project, rows = imported(folder, "video_prediction", *SHORT)
    assert {len(arrays.decode(cell)) for cell in rows["frames"]} == {4, 5}
    np.savez(folder / "odd.npz", frames=episode["frames"], actions=np.zeros((4, 3)))
    assert_refused(project, r'odd.npz: "actions" has the shape \(4, 3\), not \(4, 2\)')


def test_a_folder_of_something_else_says_what_was_expected(folder):
    (folder / "notes.txt").write_text("hello")
    project = Project(folder.parent, data={"path": "set"}, task="detection")
    with pytest.raises(
        ConfigError, match="data.path: there is nothing that this task reads .* or COCO"
    ):
        project.check()


@pytest.mark.parametrize(
    "path", sorted((REPOSITORY / "examples").rglob("*.yaml")), ids=lambda p: p.stem
)
def test_every_example_config_is_valid(path):
    assert load(path).problems == []


def test_a_class_may_be_called_train(folder, random):
    for name in ("ferry", "train", "plane"):
        for index in range(12):
            media.save(folder / name / f"{index}.png", media.noise(random))
    (folder / "plane/0.png").write_bytes((folder / "ferry/0.png").read_bytes())
    project, rows = imported(folder, "image_classification")
    assert rows["label"].value_counts().to_dict() == {"ferry": 12, "train": 12, "plane": 12}
    assert "Found 1 image under several labels" in str(project.notes)


def test_yolo_boxes_are_shares_around_a_centre(folder, random):
    (folder / "labels").mkdir()
    (folder / "data.yaml").write_text("names: [oak, elm]\n")
    for index in range(30):
        media.save(folder / f"images/{index}.png", media.noise(random, 40, 80))
        (folder / f"labels/{index}.txt").write_text(f"{index % 2} 0.5 0.25 0.5 0.25\r\n")
    _, rows = imported(folder, "detection")
    row = rows.set_index("file").loc["images/1.png"]
    assert list(row["classes"]) == ["elm"]
    assert arrays.decode(row["boxes"])[0, :4].tolist() == [20, 5, 60, 15]


@pytest.mark.parametrize(
    ("images", "masks", "ids", "classes"),
    [
        ("images", "masks", [0, 255], {0, 255}),
        ("JPEGImages", "SegmentationClass", [0, 4, 255], {0, 4, -1}),
    ],
)
def test_255_is_a_class_only_in_black_and_white_masks(folder, random, images, masks, ids, classes):
    for index in range(30):
        media.save(folder / images / f"{index}.jpg", media.noise(random))
        media.save(folder / masks / f"{index}.png", random.choice(ids, (24, 24)).astype(np.uint8))
    _, rows = imported(folder, "segmentation")
    assert set(np.unique(arrays.decode(rows["mask"].iloc[0]))) == classes


def test_coco_boxes_turn_with_their_photo(folder, random):
    (exif := Image.Exif())[0x0112] = 6
    images, boxes = [], []
    for index in range(30):
        media.save(folder / f"{index}.jpg", media.noise(random, 40, 80), exif=exif)
        images.append({"id": index, "file_name": f"{index}.jpg", "width": 80, "height": 40})
        boxes.append({"id": index, "image_id": index, "category_id": 1, "bbox": [60, 0, 20, 10]})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "gull"}]}
    (folder / "boxes.json").write_text(json.dumps(content))
    _, rows = imported(folder, "detection")
    assert arrays.decode(rows["boxes"].iloc[0])[0, :4].tolist() == [30, 60, 40, 80]
