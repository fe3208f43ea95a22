"""Finds the files of a model that was trained elsewhere. Nothing here imports TensorFlow."""

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError, Message

from headrace_common.errors import ConfigError, listing
from headrace_common.locations import portable
from pipeline.workspace.storage.staging import stage_in
from trainer_module.export.model_files import ONNX_FILE, SERVING_FORMAT, WARM_UP

_GRAPH = "saved_model.pb"
_OF_A_SAVED_MODEL = (_GRAPH, "fingerprint.pb", "keras_metadata.pb", WARM_UP.as_posix())
_HOW_TO_EXPORT = {
    (".pt", ".pth", ".ckpt", ".safetensors", ".bin"): "Export it with torch.onnx.export.",
    (".keras", ".h5", ".hdf5"): "Export it with model.export(folder).",
    (".pkl", ".pickle", ".joblib"): "Convert it with skl2onnx, or use task.type estimator.",
}


def files_of_model(path: Path) -> dict[str, Path]:
    """Returns each file of the model at `path`, by the name that it has in a version.

    Raises:
        ConfigError: There is no ONNX model or SavedModel, or a part of it is missing.
    """
    path = path.parent if path.name == _GRAPH else path
    stage_in(str(path))
    try:
        if path.is_file():
            return _of_onnx(path)
        if not path.is_dir():
            raise ConfigError(f"There is no model at {portable(path)}.")
        return _in_folder(path)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None


def is_same_model(path: Path, version_folder: Path) -> bool:
    """Returns whether a version holds the model at `path`, whichever program pushed it."""
    ours = files_of_model(path)
    stage_in(str(version_folder))
    return all(
        (theirs := version_folder / name).is_file() and filecmp.cmp(file, theirs, shallow=False)
        for name, file in ours.items()
    )


def _in_folder(path: Path) -> dict[str, Path]:
    """Also looks where TFX's Trainer and Pusher put a SavedModel."""
    numbered = (own for own in path.iterdir() if own.name.isdecimal())
    newest_first = sorted(numbered, key=lambda own: -int(own.name))
    for folder in (path, path / SERVING_FORMAT, *newest_first):
        if (folder / _GRAPH).is_file():
            files = [folder / name for name in _OF_A_SAVED_MODEL]
            files += [file for own in ("variables", "assets") for file in (folder / own).rglob("*")]
            return {f.relative_to(folder).as_posix(): f for f in sorted(files) if f.is_file()}
        if len(models := sorted(folder.glob("*.onnx"))) == 1:
            return _of_onnx(models[0])
        if models:
            names = listing(model.name for model in models)
            raise ConfigError(f"{portable(folder)} has several models. Name one: {names}.")
    raise ConfigError(f"{portable(path)} has neither a {_GRAPH} nor an ONNX file.")


def _of_onnx(file: Path) -> dict[str, Path]:
    """Also lists the files of weights that PyTorch, for one, writes beside the graph."""
    import onnx

    problem = f"{portable(file)} is not an ONNX file or a SavedModel."
    for suffixes, advice in _HOW_TO_EXPORT.items():
        if file.suffix.lower() in suffixes:
            raise ConfigError(f"{problem} {advice}")
    try:
        model = onnx.ModelProto.FromString(file.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ConfigError(f"{problem} If it should be one, it is damaged or cut short.")
    files = {ONNX_FILE: file}
    for name in sorted({os.path.normpath(name) for name in _locations_in(model)}):
        if os.path.isabs(name) or Path(name).parts[:1] in ((), ("..",), (ONNX_FILE,)):
            raise ConfigError(f"{file.name} names {name} for its weights, which is not beside it.")
        stage_in(str(weights := file.parent / name))
        if not weights.is_file():
            raise ConfigError(
                f"{file.name} has its weights in {portable(weights)}, which is missing."
            )
        files[name] = weights
    return files


def _locations_in(message: Message) -> Iterator[str]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _locations_in(part)
