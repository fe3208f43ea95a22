"""Classes that are not written in UTF-8 are read rightly, or are refused."""

import json
import os

import numpy as np
import pytest

from headrace_common.errors import DataError
from pipeline.data.media.survey import survey_media
from pipeline.data.source import Precedent
from pipeline.workspace.config.data import Data
from tests import media
from tests.pipeline.data.media.test_annotations import BNDBOX, classes, photo, write_record
from trainer_module.task_settings import Needs


def yolo(folder, name, encoding):
    photo(folder / "a.png").with_suffix(".txt").write_text("0 .5 .5 .2 .2")
    (folder / "classes.txt").write_text(name, encoding)
    return "boxes"


def coco(folder, name, encoding):
    content = {
        "images": [{"id": 1, "file_name": photo(folder / "a.png").name}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [5, 5, 9, 9]}],
    }
    (folder / "a.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    return "boxes"


def voc(folder, name, encoding, head="", stem="a"):
    text = f"{head}<annotation><object><name>{name}</name>{BNDBOX}</object></annotation>"
    photo(folder / f"{stem}.png").with_suffix(".xml").write_text(text, encoding)
    return "boxes"


def records(folder, name, encoding):
    text = {"object/class/text": name.encode(encoding)}
    write_record(folder / "a.record", photo(folder / "a.png"), **text)
    return "boxes"


def masks(folder, name, encoding):
    photo(folder / "images/a.png")
    media.save(folder / "masks/a.png", np.ones((80, 100), np.uint8))
    (folder / "classes.txt").write_text(f"1|{name}", encoding)
    return "tiles"


def class_folders(folder, name, encoding):
    photo(folder / "a.png").rename(made(folder / os.fsdecode(name.encode(encoding))) / "a.png")
    return "images"


def made(folder):
    folder.mkdir()
    return folder


def surveyed(folder, kind, **settings):
    return survey_media(Data(path=str(folder), **settings), Needs(kind=kind), Precedent())


LAYOUTS = pytest.mark.parametrize("write", [yolo, coco, voc, records, masks, class_folders])


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "encoding"), [("пёс", "cp1251"), ("汽车", "gbk"), ("犬", "cp932"), ("żółw", "cp1250")]
)
def test_another_code_page_is_refused_until_it_is_named(tmp_path, write, name, encoding):
    kind = write(tmp_path, name, encoding)
    with pytest.raises(DataError, match="is not UTF-8.* in data.encoding"):
        surveyed(tmp_path, kind)
    assert surveyed(tmp_path, kind, encoding=encoding).classes == [name]


@LAYOUTS
def test_western_text_is_read_with_a_note(tmp_path, write):
    found = surveyed(tmp_path, write(tmp_path, "Fußgänger", "cp1252"))
    assert found.classes == ["Fußgänger"]
    assert 'read as Windows-1252, which gives "Fußgänger"' in found.notes[0]


def test_files_of_one_set_may_differ_in_their_encodings(tmp_path):
    declaration = '<?xml version="1.0" encoding="{}"?>'
    written = {
        "chance": ("猫", "gbk", ""),  # These two bytes are also UTF-8, for è.
        "unicode": ("汽车", "utf-8", ""),
        "marked": ("汽车", "utf-8-sig", ""),
        "wide": ("car", "utf-16", declaration.format("UTF-16")),
        "declared": ("кошка", "koi8-r", declaration.format("KOI8-R")),
        "declared wide": ("ねこ", "shift_jis", declaration.format("Shift_JIS")),
        "declared wrongly": ("行人", "gbk", declaration.format("utf-8")),
    }
    for stem, given in written.items():
        voc(tmp_path, *given, stem)
    expected = {f"{stem}.png": [name] for stem, (name, *_) in written.items()}
    assert classes(tmp_path, encoding="gbk") == expected


def test_escapes_in_a_label_map_are_read(tmp_path):
    write_record(tmp_path / "a.record", photo(tmp_path / "a.png"))
    (tmp_path / "map.pbtxt").write_text(r"item { id: 1 name: 'caf\303\251 d\'\347\214\253' }")
    assert classes(tmp_path) == {"a.record": ["café d'猫"]}
