"""Reads predict requests that bring image files: as the whole body, or as a form's parts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import parse_options_header
from werkzeug.sansio import multipart

from pipeline.serving.server.options import MOST_FORM_PARTS
from pipeline.serving.server.protocol import AnswerFormat, answer_format
from pipeline.serving.server.requests import SIGNATURES, BadRequestError, ImageFile, Request
from pipeline.serving.server.rows import pixels_in
from pipeline.serving.server.servable import Servable

_IMAGE_START = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|BM|RIFF....WEBP|II[*+]\0|MM\0[*+]")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_FORM = "multipart/form-data"
_OPTIONS = ("top_k", "classes", "with_version")
_MOST_FIELDS = 100


def is_upload(body: bytes, content_type: str) -> bool:
    """Goes by the body first, because curl gives JSON and files the same type by default."""
    is_declared = content_type.lower().startswith(("image/", _FORM))
    return bool(_IMAGE_START.match(body) or (is_declared and not _JSON_START.match(body)))


def parse_upload(
    body: bytes, query: Mapping[str, str], content_type: str, servable: Servable
) -> tuple[Request, AnswerFormat]:
    """Returns a request with a row for each image. Other fields, such as an id, join the rows."""
    if not (column := servable.file_column):
        problem = "This model does not take a single image for each row"
        raise BadRequestError(f'{problem}. Send JSON with "instances".', 415)
    kind, parameters = parse_options_header(content_type)
    images, fields = [body], {name: [value] for name, value in query.items()}
    if kind.lower() == _FORM and not _IMAGE_START.match(body):
        images, texts = _form(body, parameters.get("boundary", ""))
        fields |= texts
    options = {name: fields.pop(name)[-1] for name in _OPTIONS if name in fields}
    answer = answer_format({**options, "instances": []}, servable.classes, servable.label.has_tags)
    columns: dict[str, Sequence[Any]] = {}
    for name, values in list(fields.items())[:_MOST_FIELDS]:
        if len(values) not in (1, len(images)):
            problem = f'The form has {len(values)} values of "{name[:100]}"'
            raise BadRequestError(f"{problem}. Give one, or one for each image.")
        columns[name] = values * (len(images) // len(values))
    is_array = column.type == "array"
    columns[column.name] = list(map(ImageFile, images)) if is_array else images
    pixels = sum(map(pixels_in, images)) if is_array else 0
    return Request(SIGNATURES[0], len(images), columns=columns, mask_pixels=pixels), answer


def _form(body: bytes, boundary: str) -> tuple[list[bytes], dict[str, list[str]]]:
    """Returns the files in their order, whatever their fields are called, and the texts."""
    decoder = multipart.MultipartDecoder(boundary.encode("latin-1"), max_parts=MOST_FORM_PARTS)
    decoder.receive_data(body)
    decoder.receive_data(None)
    parts: list[tuple[multipart.Field | multipart.File, list[bytes]]] = []
    try:
        while not isinstance(event := decoder.next_event(), multipart.Epilogue):
            if isinstance(event, multipart.Field | multipart.File):
                parts.append((event, []))
            elif isinstance(event, multipart.Data):
                parts[-1][1].append(event.data)
    except RequestEntityTooLarge:
        problem = f"The form has over {MOST_FORM_PARTS:,} parts. Send several requests."
        raise BadRequestError(problem, 413) from None
    except ValueError:
        raise BadRequestError("The form is cut short, or does not fit its boundary.") from None
    images, texts = [], defaultdict(list)
    for part, pieces in parts:
        content = b"".join(pieces)
        if isinstance(part, multipart.File) or part.name == "image":
            images.append(content)
        else:
            texts[part.name or ""].append(content.decode(errors="replace"))
    if not images:
        raise BadRequestError("The form has no file. With curl, send one as -F image=@photo.jpg.")
    return images, texts
