"""Reads TFDV schemas, and maps their features to Headrace's column types and back."""

from pathlib import Path

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.errors import SettingError
from trainer_module.data.dataset import ColumnType

SCHEMA_FILE = "schema.pbtxt"

_TYPE_OF_DOMAIN: dict[str, ColumnType] = {
    "bool_domain": "boolean",
    "time_domain": "datetime",
    "natural_language_domain": "text",
    "image_domain": "image",
}
_TAGGED_TYPES: tuple[ColumnType, ...] = ("array", "categories")


def read_schema(path: Path) -> schema_pb2.Schema:
    try:
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), schema_pb2.Schema())
    except OSError as error:
        raise SettingError("validation.schema", f"cannot read {path}: {error.strerror}.") from None
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise SettingError("validation.schema", f"{path} is not a TFDV schema: {error}") from None


def schema_text(schema: schema_pb2.Schema) -> str:
    return text_format.MessageToString(schema, as_utf8=True)


def curated_types(path: str | None) -> dict[str, ColumnType]:
    features = read_schema(Path(path)).feature if path else []
    return {feature.name: type_of(feature) for feature in features if not feature.deprecated}


def type_of(feature: schema_pb2.Feature) -> ColumnType:
    if tagged := [kind for kind in _TAGGED_TYPES if kind in feature.annotation.tag]:
        return tagged[0]
    if kind := _TYPE_OF_DOMAIN.get(feature.WhichOneof("domain_info")):
        return kind
    is_category = feature.type == schema_pb2.BYTES or feature.int_domain.is_categorical
    return "category" if is_category else "number"


def typed_feature(name: str, kind: ColumnType) -> schema_pb2.Feature:
    feature = schema_pb2.Feature(name=name, type=schema_pb2.BYTES)
    if kind == "number":
        feature.type = schema_pb2.FLOAT
    elif kind == "boolean":
        feature.type = schema_pb2.INT
        feature.bool_domain.SetInParent()
    elif kind == "datetime":
        feature.type = schema_pb2.INT
        feature.time_domain.integer_format = schema_pb2.TimeDomain.UNIX_MILLISECONDS
    elif kind == "text":
        feature.natural_language_domain.SetInParent()
    elif kind == "image":
        feature.image_domain.SetInParent()
    elif kind in _TAGGED_TYPES:
        feature.annotation.tag.append(kind)
    return feature
