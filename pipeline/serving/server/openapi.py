"""Builds the OpenAPI document from a model's columns and outputs."""

from typing import Any

import numpy as np

from pipeline.serving.server.options import MOST_ROWS
from pipeline.serving.server.servable import Servable
from pipeline.workspace.records.layout import ColumnLayout
from trainer_module.metrics.names import output_name

Schema = dict[str, Any]
_REFUSALS = {
    "400": "A row cannot be read.",
    "401": "The token is absent or wrong.",
    "413": "The request is over a limit.",
    "503": "The server is busy or stopping. See Retry-After.",
}


def openapi(name: str, servable: Servable, needs_token: bool) -> Schema:
    fields = {
        c.name: _field(c, list(servable.categories.get(c.name, ()))) for c in servable.columns
    }
    outputs = {key: _output(values[0]) for key, values in servable.sample.items()}
    request: Schema = {
        "instances": _list({"$ref": "#/components/schemas/Row"})
        | {"minItems": 1, "maxItems": MOST_ROWS}
    }
    answer: Schema = {
        "predictions": _list(_object(outputs) if len(outputs) > 1 else outputs["prediction"])
    }
    request["with_version"] = {"type": "boolean", "description": "Adds each row's model_version."}
    for label in servable.label.several:
        if label.classes:
            outputs[output_name("prediction", label.name)]["enum"] = label.classes
    if servable.classes:
        outputs["prediction"]["enum"] = servable.classes
        if servable.label.has_tags:
            outputs["prediction"] = _list(outputs["prediction"])
        outputs |= {
            "top_classes": _list({"type": "string"}),
            "top_probabilities": _list({"type": "number"}),
        }
        request["classes"] = {"type": "boolean", "description": "Adds the names of the classes."}
        request["top_k"] = {"type": "integer", "description": "Gives only the likeliest classes."}
        answer["classes"] = _list({"type": "string"})
    refusal = _content(_object({"error": {"type": "string"}}))
    body = _content(_object(request) | {"required": ["instances"]})
    if servable.file_column:
        file = {"type": "string", "format": "binary"}
        form = _object({"image": _list(file) | {"minItems": 1}}) | {"required": ["image"]}
        body["content"] |= {"image/*": {"schema": file}, "multipart/form-data": {"schema": form}}
    predict = {
        "operationId": "predict",
        "requestBody": {"required": True, **body},
        "responses": {
            "200": {"description": "A prediction for each row.", **_content(_object(answer))},
            **{code: {"description": text, **refusal} for code, text in _REFUSALS.items()},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": str(servable.number)},
        "paths": {f"/v1/models/{name}:predict": {"post": predict}},
        "security": [{"token": []}] if needs_token else [],
        "components": {
            "schemas": {"Row": _object(fields)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _field(column: ColumnLayout, categories: list[str]) -> Schema:
    encoded = _object({"b64": {"type": "string", "contentEncoding": "base64"}})
    if column.type == "image":
        return encoded
    if column.holds_bytes:
        return _list({"anyOf": [{"type": "string"}, encoded]})
    if column.type == "array":
        return _output(np.zeros([1] * len(column.shape)))
    kind = column.type if column.type in ("number", "boolean") else "string"
    examples = ["2024-03-01T14:30:00"] if column.type == "datetime" else categories[:20]
    field: Schema = {"type": [kind, "null"], **({"examples": examples} if examples else {})}
    if unit := "seconds" if column.clock else column.suffix:
        field["description"] = f"In {unit}."
    return field


def _output(row: Any) -> Schema:
    if np.ndim(row):
        return _list(_output(row[0]))
    return {"type": "string" if isinstance(row, bytes) else "number"}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
