"""Works out which of the data's columns go into which of a model's inputs."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

from headrace_common.errors import SettingError, counted, listing, suggestion
from trainer_module.data.dataset import Column, Dataset
from trainer_module.export.outside.feeding import Feature, Input
from trainer_module.export.outside.graphs import TensorType
from trainer_module.export.outside.pixels import SCALINGS, Pixels
from trainer_module.export.runtime import UnfitModelError
from trainer_module.signature_settings import Normalization, SignatureSettings

_KEY = "signature.columns"


def match_inputs(
    inputs: Mapping[str, TensorType],
    parsed: Mapping[str, str] | None,
    dataset: Dataset,
    settings: SignatureSettings,
    declared: Collection[str] = (),
) -> list[Input]:
    """Returns how to make each input.

    `parsed` has the features of a model of `tf.Example`. Those that its schema has `declared` may
    be absent from the data, as they then were in training.
    """
    if not inputs:
        raise UnfitModelError("The model has no input.")
    given = given_columns(parsed or inputs, settings)
    if parsed:
        (name, kind), *others = inputs.items()
        if others or kind.dtype != "string":
            raise UnfitModelError(
                f"The model parses tf.Example, but has several inputs: {listing(inputs)}."
            )
        absent = set(declared) - {*given, *(column.name for column in dataset.columns)}
        features = {
            key: Feature(dtype=dtype, placeholder="")
            if key in absent
            else _feature(key, parsed, given.get(key), dataset)
            for key, dtype in parsed.items()
        }
        return [Input(name=name, dtype="string", shape=_row_shape(kind, 1), features=features)]
    return [
        _input(
            name, kind, given.get(name) or _columns_for(name, inputs, dataset), dataset, settings
        )
        for name, kind in inputs.items()
    ]


def given_columns(names: Collection[str], settings: SignatureSettings) -> dict[str, list[str]]:
    """Returns `signature.columns` by the name of the input."""
    given = settings.columns or {}
    if isinstance(given, list):
        if len(names) > 1:
            problem = f"the model has several inputs, so give the columns of each: {listing(names)}"
            raise SettingError(_KEY, f"{problem}.")
        return dict.fromkeys(names, given)
    for name in given.keys() - set(names):
        raise SettingError(_KEY, f'the model has no input "{name}". {suggestion(name, names)}')
    return given


def column_named(name: str, columns: Collection[str]) -> str | None:
    """Finds an input's column. Exporters change case, and replace signs in names by "_"."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]+", "", text.removesuffix(":0")).lower()

    alike = [column for column in columns if plain(column) == plain(name)]
    return name if name in columns else alike[0] if len(alike) == 1 else None


def _columns_for(name: str, inputs: Mapping[str, TensorType], dataset: Dataset) -> list[str]:
    features, kind = [column.name for column in dataset.features()], inputs[name]
    width = _width(kind)
    named = column_named(name, [column.name for column in dataset.columns])
    if named and (width in (1, None) or not dataset.column(named).is_plain):
        return [named]
    if len(inputs) > 1:
        raise SettingError(
            _KEY,
            f'the data has no column for the model\'s input "{name}" ({kind}). '
            f"{suggestion(name, features)} Name its columns, as in {{{name}: [a, b]}}.",
        )
    informative = [column.name for column in dataset.features() if not column.is_identifier]
    if width in (len(informative), None) or not dataset.features()[0].is_plain:
        return informative
    if width == len(features):
        return features
    if kind.shape in ((len(informative),), (len(features),)):
        raise UnfitModelError(
            f'The model\'s input "{name}" ({kind}) takes one row. Export it with an axis for rows.'
        )
    left_out = [c.name for c in dataset.columns if c.role in ("identifier", "ignored")]
    raise SettingError(
        _KEY,
        f'the model\'s input "{name}" ({kind}) takes {counted(width or 0, "value")} a row, but the '
        f"data has {counted(len(features), 'feature')}: {listing(features, 20)}. "
        + (f"Left out are: {listing(left_out)}. " if left_out else "")
        + "List the columns that it takes, in its order. Any encoding must be inside the model.",
    )


def _input(
    name: str, kind: TensorType, names: Sequence[str], dataset: Dataset, settings: SignatureSettings
) -> Input:
    columns = [_usable(own, kind.dtype, dataset) for own in names]
    made = Input(name=name, dtype=kind.dtype, shape=[], is_sparse=kind.is_sparse, columns=[*names])
    if columns[0].type == "image" and kind.dtype != "string":
        pixels, shape = _pixels(name, kind, columns[0], settings)
        return made.model_copy(update={"pixels": pixels, "shape": shape})
    sizes = [size for column in columns for size in column.shape]
    if None in sizes:  # An array of any size goes in as it is.
        return made
    width = sum(math.prod(size or 1 for size in column.shape) for column in columns)
    if _width(kind) not in (width, None):
        problem = f"takes {counted(_width(kind) or 0, 'value')} a row, but is given {width:,}"
        raise SettingError(_KEY, f'the model\'s input "{name}" ({kind}) {problem}.')
    return made.model_copy(update={"shape": _row_shape(kind, width)})


def _width(kind: TensorType) -> int | None:
    """Returns how many values the input takes for each row, or None for any number."""
    if kind.shape is None or None in kind.shape[1:]:
        return None
    return math.prod(size or 1 for size in kind.shape[1:])


def _row_shape(kind: TensorType, width: int) -> list[int]:
    if kind.shape is None:
        return [] if kind.dtype == "string" else [width]
    if not kind.shape:
        raise UnfitModelError("The model takes a single value. Export it with an axis for rows.")
    sizes = [size or 1 for size in kind.shape[1:]]
    if None in kind.shape[1:]:
        sizes[kind.shape[1:].index(None)] = width // math.prod(sizes)
    return sizes


def _usable(name: str, dtype: str, dataset: Dataset) -> Column:
    """Returns the column, if it is a feature that can be given to the model as this type."""
    names = [column.name for column in dataset.columns]
    if name not in names:
        raise SettingError(_KEY, f'there is no column "{name}". {suggestion(name, names)}')
    column = dataset.column(name)
    if column.role != "feature":
        raise not_a_feature(column)
    if column.type == ("boolean" if dtype == "string" else "datetime"):
        raise SettingError(
            "data.types",
            f'the model takes "{name}" as {dtype}, but it is read as a {column.type}. '
            + (f"Add {{{name}: category}}." if dtype == "string" else "Convert it in the model."),
        )
    return column


def not_a_feature(column: Column) -> Exception:
    problem = f'the model uses "{column.name}", which is'
    if column.role == "identifier":
        advice = "Give its type, to make it a feature."
        return SettingError("data.types", f"{problem} left out as an identifier. {advice}")
    if column.role == "ignored":
        return SettingError("data.ignore", f"{problem} ignored. Take it off this list.")
    return UnfitModelError(
        f'The model uses "{column.name}", which is the {column.role} and unknown in serving.'
    )


def _feature(
    key: str, parsed: Mapping[str, str], given: Sequence[str] | None, dataset: Dataset
) -> Feature:
    dtype, names = parsed[key], [column.name for column in dataset.columns]
    name = given[0] if given else column_named(key, names)
    if not name and (images := dataset.features("image")):
        texts = [own for own, kind in parsed.items() if kind == "string"]
        pictures = [own for own in texts if re.search("encoded|raw|bytes", own)] or texts
        name = images[0].name if pictures == [key] else None
        if not name and len(pictures) == 1:  # Such records also hold the label, a size or a name.
            return Feature(dtype=dtype)
    if not name:
        raise UnfitModelError(
            f'The model parses the feature "{key}", but the data has no such column. '
            f"{suggestion(key, names)} If it has another name now, set {_KEY}."
        )
    if name in names and dataset.column(name).role != "feature":
        classes = dataset.label.classes if name == dataset.label.name else []
        return Feature(
            dtype=dtype, placeholder=classes[0] if classes and dtype == "string" else "0"
        )
    return Feature(dtype=dtype, column=_usable(name, dtype, dataset).name)


def _pixels(
    name: str, kind: TensorType, column: Column, settings: SignatureSettings
) -> tuple[Pixels, list[int]]:
    """Returns how to decode the images, and the shape of one. A float's scaling is a guess."""
    shape = list(kind.shape[1:]) if kind.shape else [None, None, 3]
    if column.band_levels:
        raise UnfitModelError("A model from elsewhere can take images of one or three bands only.")
    is_flat = len(shape) == 1 and settings.size
    if is_flat and settings.size and shape[0] in [n * math.prod(settings.size) for n in (1, 3)]:
        shape = [*settings.size, (shape[0] or 0) // math.prod(settings.size)]
    shape += [1] * (len(shape) == 2)
    is_first = len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3)
    if len(shape) != 3 or not (is_first or shape[2] in (1, 3)):
        raise UnfitModelError(
            f'The data has images, but the model\'s input "{name}" is {kind}. Expected are '
            "[n, channels, height, width] or [n, height, width, channels], with 1 or 3 channels. "
            "For pixels in one long row, set signature.size."
        )
    bands, height, width = shape if is_first else (shape[2], *shape[:2])
    size = settings.size or (height, width)
    if not (size[0] and size[1]):
        problem = f'the model\'s input "{name}" ({kind}) takes any size'
        raise SettingError("signature.size", f"{problem}. Give the one that it was trained on.")
    if (height or size[0], width or size[1]) != size:
        raise SettingError("signature.size", f'the model\'s input "{name}" is {kind}.')
    scaling = settings.pixels or "0..255"
    scaling = scaling if isinstance(scaling, Normalization) else SCALINGS[scaling]
    if not {len(scaling.mean), len(scaling.std)} <= {1, bands}:
        raise SettingError("signature.pixels", f"the model takes {counted(bands or 0, 'channel')}.")
    if not kind.dtype.startswith("float") and scaling != SCALINGS["0..255"]:
        raise SettingError("signature.pixels", f"the model takes {kind.dtype}, which is 0..255.")
    pixels = Pixels(
        size=(size[0], size[1]),
        channels=settings.channels if bands == 3 else "gray",
        channels_first=is_first,
        scaling=scaling,
        crop=settings.crop,
        levels=column.levels,
    )
    sizes = [bands or 1, *pixels.size] if is_first else [*pixels.size, bands or 1]
    return pixels, [-1] if is_flat else sizes[: len(kind.shape or range(4)) - 1]
