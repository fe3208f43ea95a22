"""The JSON of TF Serving's predict requests and responses."""

import base64
import binascii
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer_module.errors import suggestion
from trainer_module.metrics.base import Outputs

Row = dict[str, Any]
SIGNATURES = ("serving_default", "examples")


class BadRequestError(Exception):
    def __init__(self, problem: str, status: int = 400) -> None:
        super().__init__(problem)
        self.status = status


@dataclass(frozen=True)
class Request:
    signature: str
    rows: list[Row]
    is_columnar: bool


def parse_request(body: bytes, features: Sequence[str]) -> Request:
    try:
        given = json.loads(body)  # As TF Serving does, it takes NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"The body is not JSON: {error}") from None
    given = {"instances": given} if isinstance(given, list) else given
    if not isinstance(given, dict) or ("instances" in given) == ("inputs" in given):
        raise BadRequestError('Give exactly one of "instances" and "inputs".')
    signature = given.get("signature_name") or SIGNATURES[0]
    if signature not in SIGNATURES:
        raise BadRequestError(
            f'"signature_name" is unknown. {suggestion(str(signature), SIGNATURES)}'
        )
    names = features if signature == SIGNATURES[0] else ["examples"]
    is_columnar = "inputs" in given
    rows = _transposed(given["inputs"], names) if is_columnar else _rows(given["instances"], names)
    return Request(signature, rows, is_columnar)


def response_body(outputs: Outputs, is_columnar: bool) -> bytes:
    """A model's only output goes without its name."""
    columns = {name: _plain(values, name.endswith("_bytes")) for name, values in outputs.items()}
    content: Any = columns
    if len(columns) == 1:
        (content,) = columns.values()
    elif not is_columnar:
        content = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    return json.dumps({"outputs" if is_columnar else "predictions": content}).encode()


def as_bytes(value: Any, field: str) -> bytes:
    if not (is_base64(value) and isinstance(value["b64"], str)):
        raise BadRequestError(f'"{field}" must be given as {{"b64": "…"}}.')
    try:
        return base64.b64decode("".join(value["b64"].split()), altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise BadRequestError(f'"{field}" is not valid base64.') from None


def is_base64(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["b64"]


def _rows(instances: Any, names: Sequence[str]) -> list[Row]:
    if not (isinstance(instances, list) and instances):
        raise BadRequestError('"instances" must be a list with at least one row.')
    rows = []
    for index, row in enumerate(instances):
        is_named = isinstance(row, dict) and not is_base64(row)
        if not is_named and len(names) > 1:
            raise BadRequestError(
                f'Row {index} of "instances" must be an object with named fields.'
            )
        rows.append(row if is_named else {names[0]: row})
    return rows


def _transposed(inputs: Any, names: Sequence[str]) -> list[Row]:
    inputs = {names[0]: inputs} if isinstance(inputs, list) and len(names) == 1 else inputs
    columns = (
        {n: inputs[n] for n in names if inputs.get(n) is not None}
        if isinstance(inputs, dict)
        else {}
    )
    if not columns:
        raise BadRequestError(f'"inputs" must be an object with lists such as "{names[0]}".')
    first = next(iter(columns))
    for name, values in columns.items():
        if not (isinstance(values, list) and values):
            raise BadRequestError(f'"{name}" must be a list with a value for each row.')
        if len(values) != len(columns[first]):
            raise BadRequestError(
                f'"{name}" has {len(values)} values, and "{first}" has {len(columns[first])}.'
            )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(values: Any, is_binary: bool) -> Any:
    if isinstance(values, bytes):
        return (
            {"b64": base64.b64encode(values).decode()}
            if is_binary
            else values.decode(errors="replace")
        )
    if isinstance(values, np.ndarray) and values.dtype == object:
        return [_plain(value, is_binary) for value in values]
    return values.tolist()
