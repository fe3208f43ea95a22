"""Which requests reach the `serving_default` that a team's SavedModel came with."""

from types import SimpleNamespace

import pytest

from pipeline.serving.server.own_requests import is_for, tensors_of
from pipeline.serving.server.requests import OWN, BadRequestError, Request
from trainer_module.data.dataset import Column

TABLE = [Column(name=name, type="number") for name in "ab"]
IMAGES = [Column(name="image", type="image")]
RECORDS = SimpleNamespace(inputs={"examples": "string"}, takes_examples=True)
MATRIX = SimpleNamespace(inputs={"x": "int64"}, takes_examples=False)
BY_NAME = SimpleNamespace(inputs={"a": "float32", "b": "float32"}, takes_examples=False)


@pytest.mark.parametrize(
    ("own", "columns", "row", "is_named", "expected"),
    [
        (RECORDS, TABLE, {"b64": "CgA="}, False, True),
        (RECORDS, TABLE, {"examples": b"\n\0"}, True, True),
        (RECORDS, TABLE, {"a": 1, "b": 2}, True, False),
        (RECORDS, IMAGES, {"b64": "CgA="}, False, True),
        (RECORDS, IMAGES, {"b64": "/9j/4A=="}, True, False),
        (MATRIX, TABLE, [1, 2], False, True),
        (MATRIX, TABLE, {"a": 1, "b": 2}, True, False),
        (BY_NAME, TABLE, {"a": [1], "b": [2]}, False, True),
        (BY_NAME, TABLE, {"a": 1, "b": 2}, True, True),
        (BY_NAME, TABLE, {"a": 1, "b": 2}, False, False),
    ],
)
def test_the_form_of_a_request_decides(own, columns, row, is_named, expected):
    assert is_for(own, row, columns, is_named) == expected


@pytest.mark.parametrize("rows", [[[1, 2], [3]], [[1.5, 2]], [["1", "2"]], [[None, 2]], [[2**70]]])
def test_what_is_no_tensor_of_the_type_is_refused(rows):
    with pytest.raises(BadRequestError, match='"x" must hold int64 values'):
        tensors_of(MATRIX, Request(OWN, len(rows), rows), 0, len(rows))
