"""Converts a request's values to a model's columns, by the rules that apply to files."""

import itertools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.media.images import checked_image, opened, size_in_pixels
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.masks import MaskFolders
from pipeline.data.media.npz import require_shape
from pipeline.data.tables.reader import convert_column, reason_against
from pipeline.data.tables.values.cells import Spelling
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.server.protocol import as_bytes
from pipeline.serving.server.requests import BadRequestError, Columns, ImageFile, is_base64
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, Column
from trainer_module.data.tensors import canonical, dtype_of

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 5_000, 100
_NUMBERS = {int, float, type(None)}
_ANY_TEXT = ColumnLayout(name="", type="category")
_SCALARS = {str, bool, *_NUMBERS}
_LOGGED = {bytes, *_SCALARS}
ARRAY_BYTES = 200


class Converter:
    """Converts columns for one model.

    On a few rows, Arrow's kernels cost more than the model does, so their results are cached.
    """

    def __init__(
        self, layout: Layout, known: KnownCategories, features: Sequence[Column] = ()
    ) -> None:
        """`features` are the model's own columns, which say in what precision it takes a number."""
        self._layout, self._known = layout, known
        self.columns = [column for column in layout.columns if column.role == "feature"]
        self._as_taken: dict[str, Column] = {c.name: c for c in (*self.columns, *features)}
        self._dtypes = {
            c.name: dtype_of(self._as_taken[c.name]).as_numpy_dtype for c in self.columns
        }
        are_plain = not layout.options.missing
        self._numbers = [c.name for c in self.columns if c.type == "number" and are_plain]
        self._remembered: dict[str, dict[tuple[type, Any], Any]] = {
            c.name: {} for c in self.columns
        }

    def converted(self, given: Columns, first_row: int) -> dict[str, np.ndarray]:
        """Returns the columns in canonical form, or raises for the first bad row."""
        problems: dict[int, str] = {}
        numbers = self._as_numbers({name: given[name] for name in self._numbers})
        found = {
            c.name: numbers[c.name]
            if c.name in numbers
            else self._cells(given[c.name], c, problems)
            for c in self.columns
        }
        if problems:
            raise BadRequestError(
                f"Row {first_row + min(problems)}: {problems[min(problems)].rstrip('.')}."
            )
        return found

    def _as_numbers(self, given: Columns) -> dict[str, np.ndarray]:
        """Converts the columns that hold only JSON's numbers, at once if all of them do."""
        if set(map(type, itertools.chain(*given.values()))) <= _NUMBERS:
            with suppress(OverflowError):
                if not (abs(numbers := np.array([*given.values()], np.float64)) >= 1e38).any():
                    pairs = zip(given, numbers, strict=True)
                    return {name: own.astype(self._dtypes[name]) for name, own in pairs}
        each = (self._as_numbers({name: given[name]}) for name in given if len(given) > 1)
        return {name: own for found in each for name, own in found.items()}

    def _cells(
        self, given: list[Any], column: ColumnLayout, problems: dict[int, str]
    ) -> np.ndarray:
        kinds, kind = set(map(type, given)), self._dtypes[column.name]
        if not (column.is_plain and kinds <= _SCALARS):
            return self._by_arrow(given, column, problems)
        known, keys = self._remembered[column.name], list(zip(map(type, given), given, strict=True))
        with suppress(KeyError):
            return np.array([known[key] for key in keys], kind)
        cells = self._by_arrow(given, column, own := dict[int, str]())
        for index, problem in own.items():
            problems.setdefault(index, problem)
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        if not own:
            pairs = zip(keys, cells, strict=True)
            known.update(
                (key, cell) for key, cell in pairs if len(str(key[1])) <= _LONGEST_REMEMBERED
            )
        return cells

    def _by_arrow(
        self, given: list[Any], column: ColumnLayout, problems: dict[int, str]
    ) -> np.ndarray:
        values = pa.record_batch({column.name: _column(given, column, self._layout, problems)})
        cells = canonical(self._known.respelled(values)[0], self._as_taken[column.name])
        return cells.to_numpy(zero_copy_only=False)


def from_canonical(cells: np.ndarray, column: ColumnLayout) -> pa.Array:
    """Converts a canonical column back to its Arrow type, for the log.

    A float32 goes by way of text, so that it is 0.1 and not 0.10000000149.
    """
    if column.type == "datetime":  # Arrow cannot parse a year after 9999, though it writes one.
        return pa.array(cells.astype("datetime64[ms]"), ARROW_TYPES["datetime"], from_pandas=True)
    values = pa.array(cells, mask=cells == "" if cells.dtype == object else np.isnan(cells))
    is_rounded = cells.dtype == np.float32 and column.type == "number"
    return (values.cast(pa.string()) if is_rounded else values).cast(ARROW_TYPES[column.type])


def plain_values(given: list[Any]) -> list[Any]:
    """Returns a field's values for the log, with None in place of any list or object."""
    return [value if type(value) in _LOGGED else None for value in given]


def as_texts(values: list[Any]) -> pa.Array:
    """Returns the values as text. A float too large to be exact shows that, as in 7.31e+17."""
    texts = (
        np.format_float_scientific(value, trim="-")
        if type(value) is float and abs(value) >= 2**53
        else _text(value, _ANY_TEXT)
        for value in values
    )
    return pc.utf8_trim_whitespace(pa.array(texts, pa.string()))


def bytes_in(values: np.ndarray | list[Any]) -> int:
    """Estimates the memory that a column holds."""
    if not isinstance(values, np.ndarray):
        return sys.getsizeof(values) + sum(map(sys.getsizeof, values))
    return ARRAY_BYTES + (bytes_in([*values.flat]) if values.dtype == object else values.nbytes)


def pixels_in(encoded: bytes) -> int:
    """Reads an image's size from its header. Other bytes count as 0, and are refused later."""
    try:
        with opened(encoded) as image:
            return size_in_pixels(image)
    except FaultyExampleError as fault:
        if "limit" in str(fault):
            raise BadRequestError(f"{str(fault).capitalize()}.", 413) from None
        return 0


def _column(
    given: list[Any], column: ColumnLayout, layout: Layout, problems: dict[int, str]
) -> pa.Array:
    def each(convert: Callable[[Any, ColumnLayout], Any], kind: pa.DataType) -> pa.Array:
        cells = []
        for index, value in enumerate(given):
            try:
                cells.append(convert(value, column))
            except (BadRequestError, FaultyExampleError) as error:
                named = f'"{column.name}"' in str(error)
                problems.setdefault(index, str(error) if named else f'"{column.name}": {error}')
                cells.append(None)
        return pa.array(cells, kind)

    def array(value: Any, column: ColumnLayout) -> bytes:
        if isinstance(value, ImageFile):
            value = MaskFolders(layout).bands_in(value.content)["bands"]
        return _array(value, column)

    if not column.is_plain:
        encode = _image if column.type == "image" else _strings if column.holds_bytes else array
        return each(encode, pa.large_binary())
    # JSON's numbers are not read as text, in which a point may separate thousands.
    parts = [each(_number, pa.float64())] if column.type == "number" else []
    if not (parts and all(value is None or _is_number(value) for value in given)):
        parts.append(each(_text, pa.string()))
    spelling = Spelling(column.decimal or ".", column.day_first)
    converted = [convert_column(part, column, layout, spelling) for part in parts]
    for part, (_, is_bad, _) in zip(parts, converted, strict=True):
        if is_bad.true_count:  # Only the first bad row is reported.
            index = pc.index(is_bad, True).as_py()
            cell = part[index].as_py() if part.type == pa.string() else given[index]
            problems.setdefault(index, f'"{column.name}": {reason_against(cell, column, spelling)}')
    return pc.coalesce(*(part.values for part in converted)) if parts[1:] else converted[0].values


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _number(value: Any, _column: ColumnLayout) -> float | None:
    try:
        return float(value) if _is_number(value) else None
    except OverflowError:
        return sys.float_info.max  # It is refused as too large, where infinity would be missing.


def _text(value: Any, column: ColumnLayout) -> str | None:
    if (
        value is None
        or (type(value) is float and value != value)
        or (column.type == "number" and _is_number(value))
    ):
        return None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half a character.
    if is_base64(value) or isinstance(value, bytes):
        return as_bytes(value, column.name).decode(errors="replace")
    if isinstance(value, list | dict | np.ndarray):
        raise BadRequestError(f'"{column.name}" must be one {column.type}, not a list or an object')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()


def _image(value: Any, column: ColumnLayout) -> bytes:
    return checked_image(as_bytes(value, column.name), column.levels, column.bands)["image"]


def _strings(value: Any, column: ColumnLayout) -> bytes | None:
    """Takes a list of strings, or one alone. Each is text, or {"b64": …}."""
    if value is None:
        return None
    items = [
        own.encode(errors="replace") if isinstance(own, str) else as_bytes(own, column.name)
        for own in (value if isinstance(value, list | np.ndarray) else [value])
    ]
    require_shape(column.name, (len(items),), *(size or "any" for size in column.shape))
    return arrays.encode(np.array(items, object))


def _array(value: Any, column: ColumnLayout) -> bytes:
    try:
        array = np.array(value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadRequestError(
            f'"{column.name}" must be nested lists of numbers, of equal lengths'
        ) from None
    require_shape(column.name, array.shape, *(size or "any" for size in column.shape))
    with np.errstate(invalid="ignore"):
        typed = array.astype(column.dtype)
    if typed.dtype.kind != "f" and (typed != array).any():
        raise BadRequestError(f'"{column.name}" must hold whole numbers that fit {column.dtype}')
    return arrays.encode(typed)
