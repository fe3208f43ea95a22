"""What changes a box or its class in each format is converted, or is refused by name."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from benchmarks.layouts import write_records
from headrace_common.errors import DataError
from tests import media
from tests.support import Project
from trainer_module.data import arrays

LYING, UPRIGHT = [20, 35, 80, 45], [45, 10, 55, 70]
BNDBOX = "<bndbox><xmin>20</xmin><ymin>35</ymin><xmax>80</xmax><ymax>45</ymax></bndbox>"
ATTRIBUTE = "<attributes><attribute><name>{}</name><value>{}</value></attribute></attributes>"
ROBNDBOX = "<robndbox><cx>50</cx><cy>40</cy><w>60</w><h>10</h><angle>{}</angle></robndbox>"


def photo(path, **options):
    """100 wide and 80 high."""
    random = np.random.default_rng(list(str(path).encode()))
    return media.save(path, media.noise(random, 80, 100), **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_voc(path, name="rod", shape=BNDBOX, head=""):
    write(path, f"<annotation>{head}<object><name>{name}</name>{shape}</object></annotation>")


def write_coco(path, files, name="rod", **fields):
    entry = {"category_id": 1, "bbox": [20, 35, 60, 10], **fields}
    content = {
        "images": [{"id": n, "file_name": file} for n, file in enumerate(files)],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": n, **entry} for n in range(len(files))],
    }
    write(path, json.dumps(content))


def only_box(folder, **settings):
    (row,) = media.read("boxes", folder, **settings).values()
    (box,) = arrays.decode(row["boxes"]).astype(float).round(1).tolist()
    return box


def classes(folder, **settings):
    return {file: row["classes"] for file, row in media.read("boxes", folder, **settings).items()}


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"attributes": {"rotation": 90.0}}, [*UPRIGHT, 0]),
        ({"attributes": {"rotation": 330}}, [21.5, 20.7, 78.5, 59.3, 0]),
        ({"attributes": {"rotation": 180}, "rotation": 0}, [*LYING, 0]),
        ({"attributes": {"rotation": 90}, "bbox": [20, 5, 60, 10]}, [45, 0, 55, 40, 0]),
        ({"bbox": [], "segmentation": [[45, 10, 55, 10, 50, 20], [50, 70, 52, 60]]}, [*UPRIGHT, 0]),
        ({"bbox": [20, 35, 60, 10, 1.57], "segmentation": [[45, 10], [55, 70]]}, [*UPRIGHT, 0]),
        ({"iscrowd": "0", "ignore": 0, "attributes": {"difficult": False}}, [*LYING, 0]),
        ({"iscrowd": 0, "ignore": 1}, [*LYING, 1]),
        ({"attributes": {"is_crowd": True}}, [*LYING, 1]),
    ],
)
def test_coco_fields(tmp_path, fields, box):
    write_coco(tmp_path / "a.json", [photo(tmp_path / "a.png").name], **fields)
    assert only_box(tmp_path) == box


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"bbox": [20, 35, 60, 10, 1.57]}, "a rotation as a fifth number"),
        ({"rotation": 30}, "has the rotation 30"),
        ({"bbox_mode": 0}, "has the bbox_mode 0"),
        ({"bbox": None, "segmentation": {"counts": "x"}}, 'Give "bbox" as'),
        ({"bbox": [0.2, 0.3, 0.5, 0.1]}, "in shares of the image"),
        ({"attributes": {"rotation": 45}, "bbox": [200, 5, 60, 10]}, "outside the image"),
    ],
)
def test_coco_fields_that_are_refused(tmp_path, fields, problem):
    write_coco(tmp_path / "a.json", [photo(tmp_path / "a.png").name], **fields)
    with pytest.raises(DataError, match=f"a.png: .*{problem}"):
        only_box(tmp_path)


def test_coco_without_annotations_labels_nothing_and_ids_may_not_repeat(tmp_path):
    write_coco(tmp_path / "a.json", [photo(tmp_path / "a.png").name])
    images = [{"id": 1, "file_name": photo(tmp_path / "b.png").name}]
    write(tmp_path / "b.json", json.dumps({"images": images, "categories": []}))
    assert classes(tmp_path) == {"a.png": ["rod"], "b.png": None}
    images.append({"id": 1, "file_name": "a.png"})
    write(tmp_path / "b.json", json.dumps({"images": images, "categories": []}))
    with pytest.raises(DataError, match="several images have the id 1"):
        classes(tmp_path)


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (BNDBOX + ATTRIBUTE.format("rotation", "90.0"), [*UPRIGHT, 0]),
        (ROBNDBOX.format(math.pi / 2), [*UPRIGHT, 0]),
        (
            "<robndbox><x_left_top>45</x_left_top><y_left_top>10</y_left_top><x_right_bottom>55"
            "</x_right_bottom><y_right_bottom>70</y_right_bottom></robndbox><angle>90</angle>",
            [*UPRIGHT, 0],
        ),
        (
            "<polygon><pt><x>45</x><y>70</y></pt><pt><x>55</x><y>10</y></pt></polygon>",
            [*UPRIGHT, 0],
        ),
        (f"<part><name>tip</name>{BNDBOX.replace('80', '30')}</part>{BNDBOX}", [*LYING, 0]),
        (f"{BNDBOX}</object><object><name>old</name><deleted>1</deleted>{BNDBOX}", [*LYING, 0]),
        (BNDBOX + "<difficult>True</difficult>", [*LYING, 1]),
        (BNDBOX + "<difficult>Unspecified</difficult><truncated>1</truncated>", [*LYING, 0]),
    ],
)
def test_voc_objects(tmp_path, shape, box):
    write_voc(photo(tmp_path / "a.png").with_suffix(".xml"), shape=shape)
    assert only_box(tmp_path) == box


@pytest.mark.parametrize(
    ("shape", "problem"),
    [
        (ROBNDBOX.format(90), "in radians, but is 90"),
        (BNDBOX.replace("</bndbox>", "<angle>30</angle></bndbox>"), "has the angle 30"),
    ],
)
def test_voc_rotations_that_are_refused(tmp_path, shape, problem):
    write_voc(photo(tmp_path / "a.png").with_suffix(".xml"), shape=shape)
    with pytest.raises(DataError, match=problem):
        only_box(tmp_path)


def test_other_xml_is_not_taken_for_an_image_without_objects(tmp_path):
    write(photo(tmp_path / "a.png").with_suffix(".xml"), "<annotations><box/></annotations>")
    with pytest.raises(DataError, match="starts with <annotations>"):
        only_box(tmp_path)


@pytest.mark.parametrize(
    ("settings", "numbers", "box"),
    [
        ("", ".5 .5 .6 .125 .83", LYING),
        ("kpt_shape: [2, 2]", ".5 .5 .6 .125 .3 .5 .7 .5", LYING),
        ("kpt_shape: [2, 3]", ".5 .5 .6 .125 .3 .5 1 0 0 0", LYING),
        ("", ".5 .5 .6 .125 .3 .5 2 0 0 0", LYING),
        ("", ".5 .5 .6 .5 .8 .5 1 .75 .5 1", [50, 40, 100, 80]),
        ("", ".1 -.1 .3 .25 .1 .5 -.1 .25", [0, 0, 30, 40]),
    ],
    ids=["confidence", "points", "keypoints", "unstated keypoints", "polygon", "rotated"],
)
def test_yolo_lines(tmp_path, settings, numbers, box):
    photo(tmp_path / "images/a.png")
    write(tmp_path / "labels/a.txt", f"0 {numbers}\n")
    write(tmp_path / "data.yaml", f"names: [rod]\n{settings}")
    assert only_box(tmp_path) == [*box, 0]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("0 .5 .5 .6 .1 1.57", "is a rotation, give the box's four corners"),
        ("0 .5 .5 .6 .1 .3 .5 .9", "Keypoints need kpt_shape"),
        ("0.5 .5 .5 .6 .1", "the class 0.5"),
    ],
)
def test_yolo_lines_that_are_refused(tmp_path, line, problem):
    write(photo(tmp_path / "a.png").with_suffix(".txt"), line)
    with pytest.raises(DataError, match=f"a.txt, line 1: .*{problem}"):
        only_box(tmp_path, format="yolo")


def write_record(path, image, **more):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), (0.0, 0.0, 0.5, 0.25), strict=True)
    example = {f"image/object/bbox/{side}": np.array([share]) for side, share in sides}
    example |= {"image/encoded": image.read_bytes(), "image/object/class/label": [1]}
    write_records(path, [example | {f"image/{key}": value for key, value in more.items()}])
    image.unlink()


@pytest.mark.parametrize(
    ("turn", "more", "box"),
    [
        (1, {"object/group_of": [1]}, [0, 0, 50, 20, 1]),
        (1, {"object/weight": np.array([0.0])}, [0, 0, 50, 20, 1]),
        (1, {"object/weight": np.array([1.0]), "width": [10], "height": [8]}, [0, 0, 50, 20, 0]),
        (3, {}, [50, 60, 100, 80, 0]),
        (6, {"width": [100], "height": [80]}, [60, 0, 80, 50, 0]),
        (6, {"width": [80], "height": [100]}, [0, 0, 40, 25, 0]),
    ],
)
def test_records_flags_and_turns(tmp_path, turn, more, box):
    (exif := Image.Exif())[0x0112] = turn
    write_record(tmp_path / "a.record", photo(tmp_path / "a.jpg", exif=exif), **more)
    assert only_box(tmp_path) == box


def test_records_have_the_label_map_beside_them(tmp_path):
    for name in ("car", "dog"):
        write_record(tmp_path / name / "a.record", photo(tmp_path / name / "a.png"))
        write(tmp_path / name / "map.pbtxt", f"item {{ id: 1 name: '{name}' }}")
    assert classes(tmp_path) == {"car/a.record": ["car"], "dog/a.record": ["dog"]}
    write(tmp_path / "dog/old.pbtxt", "item { id: 1 name: 'cat' }")
    with pytest.raises(DataError, match="give the class 1 the names cat, dog"):
        classes(tmp_path)


@pytest.mark.parametrize(
    ("images", "annotations"),
    [
        ("{}/JPEGImages", "{}/Annotations"),
        ("JPEGImages/{}", "Annotations/{}"),
        ("{}_photos", "xml/{}"),
        ("{}", "{}"),
    ],
)
def test_voc_frames_of_one_name_keep_their_own_annotations(tmp_path, images, annotations):
    for name in ("car", "dog", "none"):
        photo(tmp_path / images.format(name) / "0.jpg")
    for name in ("car", "dog"):
        write_voc(tmp_path / annotations.format(name) / "0.xml", name)
    photo(tmp_path / images.format("car") / "1.jpg")
    expected = {"car/0": ["car"], "dog/0": ["dog"], "none/0": None, "car/1": None}
    assert classes(tmp_path) == {
        f"{images.format(key[:-2])}{key[-2:]}.jpg": value for key, value in expected.items()
    }
    write_voc(tmp_path / annotations.format("dog") / "1.xml", "dog")
    with pytest.raises(DataError, match="dog/.*1.jpg: it is listed, but absent"):
        classes(tmp_path)


def test_voc_lists_speak_for_their_own_dataset(tmp_path):
    for name, lists in {"a": ("train", "test"), "b": ("test", "train"), "c": ()}.items():
        for stem in (0, 1):
            photo(tmp_path / f"{name}/JPEGImages/{stem}.jpg")
            write_voc(tmp_path / f"{name}/Annotations/{stem}.xml")
        for stem, split in enumerate(lists):
            write(tmp_path / f"{name}/ImageSets/Main/{split}.txt", str(stem))
    splits = [row["split"] for _, row in sorted(media.read("boxes", tmp_path).items())]
    assert splits == [None, "test", "test", None, None, None]


def test_an_annotation_that_fits_two_images_is_refused_unless_it_names_one(tmp_path):
    photo(tmp_path / "day/0.jpg"), photo(tmp_path / "night/0.png")
    write_voc(tmp_path / "xml/0.xml")
    with pytest.raises(DataError, match=r"\(xml/0.xml\) is for which image \(day/0.jpg, night/"):
        classes(tmp_path)
    write_voc(tmp_path / "xml/0.xml", head="<filename>0.png</filename>")
    assert classes(tmp_path) == {"day/0.jpg": None, "night/0.png": ["rod"]}


@pytest.mark.parametrize(
    ("images", "index", "stated"),
    [
        ("{}/images", "{}/annotations/instances_default.json", ""),
        ("images/{}", "annotations/instances_{}.json", ""),
        ("{}/left/images", "{}.json", "D:\\{}\\left\\images\\"),
    ],
)
def test_coco_frames_of_one_name_keep_their_own_annotations(tmp_path, images, index, stated):
    for name in ("car", "dog"):
        photo(tmp_path / images.format(name) / "0.png")
        write_coco(tmp_path / index.format(name), [stated.format(name) + "0.png"], name)
    assert classes(tmp_path) == {f"{images.format(n)}/0.png": [n] for n in ("car", "dog")}

    photo(tmp_path / images.format("dog") / "1.png")
    for name in ("car", "dog"):
        files = [f"{stated.format(name)}{stem}.png" for stem in (0, 1)]
        write_coco(tmp_path / index.format(name), files, name)
    with pytest.raises(DataError, match="1.png: it is listed, but absent"):
        classes(tmp_path)


def test_coco_names_that_do_not_tell_images_apart_are_refused(tmp_path):
    photo(tmp_path / "day/0.png"), photo(tmp_path / "night/0.png"), photo(tmp_path / "day/1.png")
    write_coco(tmp_path / "a.json", ["0.png"])
    with pytest.raises(DataError, match='"0.png" may be any of .*day/0.png, .*night/0.png'):
        classes(tmp_path)
    write_coco(tmp_path / "a.json", ["x/1.png", "y/1.png"])
    with pytest.raises(DataError, match='"x/1.png" and "y/1.png" can only be'):
        classes(tmp_path)


@pytest.mark.parametrize(
    ("file", "text"), [("data.yaml", "names: [{}, {}]"), ("labels/classes.txt", "{}\n{}\n")]
)
def test_each_yolo_folder_has_its_own_class_numbers(tmp_path, file, text):
    for name, other in (("car", "dog"), ("dog", "car")):
        photo(tmp_path / name / "images/0.png")
        write(tmp_path / name / "labels/0.txt", "0 .5 .5 .2 .2")
        write(tmp_path / name / file, text.format(name, other))
    assert classes(tmp_path) == {"car/images/0.png": ["car"], "dog/images/0.png": ["dog"]}
    sources = {name: str(tmp_path / name) for name in ("car", "dog")}
    assert list(classes(None, sources=sources).values()) == [["car"], ["dog"]]


def test_of_two_yaml_files_the_given_one_names_the_classes(tmp_path):
    write(photo(tmp_path / "0.png").with_suffix(".txt"), "0 .5 .5 .2 .2")
    for name in ("car", "dog"):
        write(tmp_path / f"{name}.yaml", f"names: [{name}]")
    assert list(classes(tmp_path / "dog.yaml").values()) == [["dog"]]
    with pytest.raises(DataError, match="named differently in .*car.yaml, .*dog.yaml"):
        classes(tmp_path)


def test_yolo_labels_in_a_folder_of_another_spelling_are_found(tmp_path):
    for code, (images, labels) in enumerate((("train", "train"), ("valid", "val"))):
        photo(tmp_path / f"images/{images}/0.png")
        write(tmp_path / f"labels/{labels}/0.txt", f"{code} .5 .5 .2 .2")
    photo(tmp_path / "images/test/0.png")
    assert classes(tmp_path) == {
        "images/train/0.png": ["0"],
        "images/valid/0.png": ["1"],
        "images/test/0.png": [],
    }


def test_a_class_of_crowds_stops_the_run_until_the_config_says_what_they_are(tmp_path):
    for name, is_crowd in (("bolt", 0), ("rust", 1)):
        files = [photo(tmp_path / f"set/{name}{n}.png").name for n in range(30)]
        write_coco(tmp_path / f"set/{name}.json", files, name, iscrowd=is_crowd)
    project = Project(tmp_path, data={"path": "set"}, task="detection")
    with pytest.raises(DataError, match='30 of 30 "rust".* Set data.crowds to objects'):
        project.run(through="ExampleGen")
    project.run("data.crowds=ignore", through="ExampleGen")
    assert 'neither learned nor scored: 30 of 30 "rust"' in str(project.notes)
    assert 'will never find "rust"' in str(project.notes)
    rows = media.read("boxes", tmp_path / "set", crowds="objects")
    assert arrays.decode(rows["rust0.png"]["boxes"]).tolist() == [[*LYING, 0]]
