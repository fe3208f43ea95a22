"""Requests that bring image files. The image tasks' tests send them to a server with curl."""

from types import SimpleNamespace

import numpy as np
import pytest
from urllib3 import encode_multipart_formdata

from pipeline.data.media.images import as_png
from pipeline.serving.server.options import MOST_FORM_PARTS
from pipeline.serving.server.requests import BadRequestError
from pipeline.serving.server.uploads import is_upload, parse_upload
from pipeline.workspace.records.layout import ColumnLayout
from trainer_module.data.dataset import Label

DARK, LIGHT = (as_png(np.full((4, 5, 3), level, np.uint8)) for level in (0, 255))
IMAGE = ColumnLayout(name="image", type="image")
CURL = "application/x-www-form-urlencoded"


def parsed(body, content_type, query=None, column=IMAGE):
    model = SimpleNamespace(file_column=column, classes=["a", "b"], label=Label())
    return parse_upload(body, query or {}, content_type, model)


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (DARK, CURL, True),
        (DARK, "", True),
        (b"no picture", "image/jpeg", True),
        (b' {"instances": []}', CURL, False),
        (b'{"instances": []}', "image/png", False),
        (b"instances", CURL, False),
    ],
)
def test_the_body_tells_a_file_from_json(body, content_type, expected):
    assert is_upload(body, content_type) == expected


def test_a_form_keeps_the_order_of_its_files_and_gives_each_its_fields():
    parts = [("photo", ("a.png", LIGHT)), ("id", "1"), ("image", DARK), ("id", "2"), ("top_k", "1")]
    request, answer = parsed(*encode_multipart_formdata(parts), query={"site": "north"})
    assert request.columns == {"image": [LIGHT, DARK], "id": ["1", "2"], "site": ["north"] * 2}
    assert (answer.top_k, answer.is_columnar) == (1, False)


@pytest.mark.parametrize(
    ("parts", "kept", "status", "problem"),
    [
        ([("id", "1")], None, 400, "has no file"),
        ([("image", DARK), ("id", "1"), ("id", "2")], None, 400, '2 values of "id"'),
        ([("image", DARK)], -50, 400, "cut short"),
        ([("image", b"")] * (MOST_FORM_PARTS + 1), None, 413, "10,000 parts"),
    ],
)
def test_a_bad_form_is_refused(parts, kept, status, problem):
    body, content_type = encode_multipart_formdata(parts)
    with pytest.raises(BadRequestError, match=problem) as refusal:
        parsed(body[:kept], content_type)
    assert refusal.value.status == status


def test_a_model_of_other_inputs_asks_for_json():
    with pytest.raises(BadRequestError, match="Send JSON"):
        parsed(DARK, CURL, column=None)
