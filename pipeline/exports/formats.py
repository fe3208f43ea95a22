"""The formats that `export --to` takes. A format's libraries load only when it is chosen."""

import pkgutil
from typing import NamedTuple

from headrace_common.errors import ConfigError, suggestion
from headrace_common.extras import require_extra
from pipeline.exports.base import Format, Subject


class Entry(NamedTuple):
    maker: str
    """The `Format`, or a function that chooses one for the subject, as `module:name`."""
    libraries: tuple[str, ...] = ()
    """The modules that the extra of the format's name installs."""
    is_folder: bool = False


FORMATS = {
    "tflite": Entry("pipeline.exports.tflite:TfLiteFormat", ("ai_edge_litert",)),
    "onnx": Entry("pipeline.exports.onnx:onnx_format", ("tf2onnx",)),
    "mlflow": Entry("pipeline.exports.mlflow:MlflowFormat", ("mlflow",), is_folder=True),
    "container": Entry("pipeline.exports.container:ContainerFormat", is_folder=True),
}


def usable_entry(name: str) -> Entry:
    """Returns the format's entry, if there is one and its extra is installed."""
    if name not in FORMATS:
        raise ConfigError(f'--to: there is no format "{name}". {suggestion(name, FORMATS)}')
    require_extra(name, f"--to {name}", *FORMATS[name].libraries)
    return FORMATS[name]


def format_for(entry: Entry, subject: Subject) -> Format:
    return pkgutil.resolve_name(entry.maker)(subject)
