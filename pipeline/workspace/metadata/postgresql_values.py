"""Lets ML Metadata keep any text on PostgreSQL.

Its client has two faults there. It quotes a text with a backslash wrongly, so that the statement
breaks. And it indexes the text of every property, which PostgreSQL refuses above 2,704 bytes.

So a custom property with such a text is stored as a `proto_value` that holds the original `Value`,
which ML Metadata neither quotes nor indexes. Other fields, such as a URI, must remain text, and get
a stand-in character for the backslash. Both are undone on reading.

TFX opens its own stores, also under a user's runner, and writes the properties of users' components
through them. That is why this wraps `MetadataStore._call_method`, which is private: every request
of every store passes through it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.message import Message
from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig, Value

_TYPE_PREFIX = "headrace/"
_MOST_INDEXED_BYTES = 2_600
_BACKSLASH = "\uf05c"  # From Unicode's private use area. Cygwin spells a backslash so, too.


@cache
def install() -> None:
    """Wraps every `MetadataStore`'s requests. Stores on other databases are not affected."""
    call = MetadataStore._call_method  # noqa: SLF001

    def translated(store: MetadataStore, method: str, request: Message, response: Message) -> None:
        config = store._config  # noqa: SLF001
        if not (isinstance(config, ConnectionConfig) and config.HasField("postgresql")):
            return call(store, method, request, response)
        stored = type(request)()
        stored.CopyFrom(request)
        _translate(stored, _pack, lambda text: text.replace("\\", _BACKSLASH))
        call(store, method, stored, response)
        return _translate(response, _unpack, lambda text: text.replace(_BACKSLASH, "\\"))

    MetadataStore._call_method = translated  # noqa: SLF001


def _translate(
    message: Message, on_property: Callable[[str, Value], None], on_text: Callable[[str], str]
) -> None:
    for field, content in message.ListFields():
        if field.name == "custom_properties":
            for name, value in content.items():
                on_property(name, value)
        elif isinstance(content, str):
            setattr(message, field.name, on_text(content))
        elif field.type == field.TYPE_STRING:
            content[:] = [on_text(text) for text in content]
        elif field.type == field.TYPE_MESSAGE:
            for inner in _messages_in(content):
                _translate(inner, on_property, on_text)


def _messages_in(content: Any) -> list[Message]:
    """Returns the messages in a field that holds one message, a list of them or a map."""
    if isinstance(content, Message):
        return [content]
    entries = content.values() if hasattr(content, "values") else content
    return [entry for entry in entries if isinstance(entry, Message)]


def _pack(name: str, value: Value) -> None:
    text = value.string_value
    size = len((name + text).encode()) + 2 * value.struct_value.ByteSize()  # A struct is base64.
    if size > _MOST_INDEXED_BYTES or "\\" in text or "\0" in text:
        packed = Value()
        packed.proto_value.Pack(value, _TYPE_PREFIX)
        value.CopyFrom(packed)


def _unpack(_name: str, value: Value) -> None:
    if value.proto_value.type_url.startswith(_TYPE_PREFIX):
        value.CopyFrom(Value.FromString(value.proto_value.value))
