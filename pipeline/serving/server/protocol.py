"""Reads predict requests and writes their responses, in TF Serving's JSON format."""

import base64
import binascii
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from pipeline.serving.server.options import MOST_CONTAINERS, SMALL_BYTES
from pipeline.serving.server.requests import (
    OWN,
    BadRequestError,
    Request,
    Router,
    columnar,
    first_of,
    is_base64,
)
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.tags import tag_lists

# A quick test, which spares nearly all requests a call of Python for each number.
_LARGE_NUMBER = re.compile(rb"[.eE](?:(?<=\d{16}\.)|(?<=\d[eE])\+?\d\d)")


@dataclass(frozen=True, slots=True)
class AnswerFormat:
    """The form in which a request wants its predictions."""

    is_columnar: bool
    classes: Sequence[str]
    names_classes: bool = False
    top_k: int = 0
    has_tags: bool = False
    """Whether `prediction` has a line for each tag, which JSON gets as a list."""
    with_version: bool = False

    def encoded(self, outputs: Outputs) -> dict[str, str]:
        """Returns some rows' outputs as JSON lists without brackets, for `body` to join."""
        if self.top_k:
            chances = outputs["probabilities"]
            order = np.argsort(-chances, axis=1, kind="stable")[:, : self.top_k]
            outputs = {name: values for name, values in outputs.items() if name != "probabilities"}
            outputs["top_classes"] = np.array(self.classes)[order]
            outputs["top_probabilities"] = np.take_along_axis(chances, order, axis=1)
        columns = {
            name: _plain(values, name.endswith("_bytes")) for name, values in outputs.items()
        }
        if self.has_tags:
            columns["prediction"] = tag_lists(outputs["prediction"]).to_pylist()
        if len(columns) == 1:  # A model's only output goes without its name.
            columns = {"": columns.popitem()[1]}
        elif not self.is_columnar:
            columns = {
                "": [
                    dict(zip(columns, row, strict=True))
                    for row in zip(*columns.values(), strict=True)
                ]
            }
        return {name: json.dumps(values)[1:-1] for name, values in columns.items()}

    def body(self, pieces: Sequence[Mapping[str, str]]) -> Iterator[str]:
        is_named = "" not in pieces[0]
        yield ('{"outputs": ' if self.is_columnar else '{"predictions": ') + "{" * is_named
        for index, name in enumerate(pieces[0]):
            yield ", " * bool(index) + f"{json.dumps(name)}: " * is_named + "["
            yield from (", " * bool(n) + piece[name] for n, piece in enumerate(pieces))
            yield "]"
        yield (
            "}" * is_named
            + (f', "classes": {json.dumps(self.classes)}' if self.names_classes else "")
            + "}"
        )


def parse_request(
    body: bytes,
    query: Mapping[str, str],
    route: Router,
    classes: Sequence[str],
    has_tags: bool = False,
) -> tuple[Request, AnswerFormat]:
    if len(body) > SMALL_BYTES and body.count(b"{") + body.count(b"[") > MOST_CONTAINERS:
        raise BadRequestError(f"The body has over {MOST_CONTAINERS:,} objects and lists.", 413)
    try:
        # NaN and Infinity are accepted, as in TF Serving.
        given = json.loads(body, parse_float=_number if _LARGE_NUMBER.search(body) else None)
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"The body is not JSON: {error}") from None
    given = {"instances": given} if isinstance(given, list) else given
    if not isinstance(given, dict) or ("instances" in given) == ("inputs" in given):
        raise BadRequestError('Give exactly one of "instances" and "inputs".')
    signature, inputs = route(given.get("signature_name"), _first_row(given))
    answer = answer_format({**query, **given}, () if signature == OWN else classes, has_tags)
    if answer.is_columnar:
        columns = given["inputs"]
        columns = (
            {inputs[0]: columns} if isinstance(columns, list) and len(inputs) == 1 else columns
        )
        return columnar(signature, columns if isinstance(columns, dict) else {}, inputs), answer
    if not (isinstance(rows := given["instances"], list) and rows):
        raise BadRequestError('"instances" must be a list with at least one row.')
    return Request(signature, len(rows), rows), answer


def _first_row(given: Mapping[str, Any]) -> Any:
    if isinstance(columns := given.get("inputs"), dict):
        return {name: first_of(values) for name, values in columns.items()}
    return first_of(given.get("instances", columns))


def _number(text: str) -> float | int | str:
    """Parses a JSON float so that a long id such as 731000000000000001.0 keeps its digits.

    A number that no float holds stays text, which a column of numbers refuses.
    """
    if abs(number := float(text)) < 2**53:
        return number
    if math.isinf(number):
        return text
    exact = Decimal(text)
    is_written_out = len(exact.as_tuple().digits) > exact.adjusted()
    return int(exact) if is_written_out and exact == int(exact) else number


def as_bytes(value: Any, field: str) -> bytes:
    if isinstance(value, bytes):
        return value
    if not (is_base64(value) and isinstance(value["b64"], str)):
        raise BadRequestError(f'"{field}" must be given as {{"b64": "…"}}.')
    try:
        return base64.b64decode("".join(value["b64"].split()), altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise BadRequestError(f'"{field}" is not valid base64.') from None


def answer_format(given: Mapping[str, Any], classes: Sequence[str], has_tags: bool) -> AnswerFormat:
    top_k, names_classes = str(given.get("top_k", 0)), given.get("classes") in (True, "true")
    if not (top_k.isascii() and top_k.isdigit() and len(top_k) < 10):
        raise BadRequestError('"top_k" must be a whole number.')
    if (int(top_k) or names_classes) and not classes:
        raise BadRequestError("This model gives no probabilities of classes.")
    is_columnar, with_version = (
        "instances" not in given,
        given.get("with_version") in (True, "true"),
    )
    return AnswerFormat(is_columnar, classes, names_classes, int(top_k), has_tags, with_version)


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
