"""A request for predictions, whichever protocol brought it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from headrace_common.errors import suggestion

SIGNATURES = ("serving_default", "examples")
OWN = "own"
"""Stands for the `serving_default` that a team's own SavedModel came with."""
Columns = dict[str, list[Any]]
Router = Callable[[Any, Any], tuple[str, Sequence[str]]]
"""Takes a request's `signature_name` and its first row. Returns the signature and its inputs."""


class BadRequestError(Exception):
    """A refusal, with the message and the HTTP status that the client gets."""

    def __init__(self, problem: str, status: int = 400) -> None:
        super().__init__(problem.encode(errors="replace").decode())
        self.status = status


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An uploaded image, for a model that takes its pixels as an array."""

    content: bytes


@dataclass(frozen=True, slots=True)
class Request:
    """The values of one request, as rows or as columns, before any conversion."""

    signature: str
    count: int
    rows: list[Any] | None = None
    columns: dict[str, Sequence[Any]] | None = None
    """A request has either these or `rows`."""
    mask_pixels: int = 0
    """The pixels of its `ImageFile`s, for each of which the answer has values."""
    on_scored: Callable[..., None] | None = None
    """During a trial, this gets each scored piece in place of the log. See `TrialCall.add`."""

    def part(self, start: int, stop: int) -> "Request":
        """Returns a request for some of the rows, with all their fields."""
        if self.columns is None:
            return Request(self.signature, stop - start, (self.rows or [])[start:stop])
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        return Request(self.signature, stop - start, columns=columns)

    def piece(
        self, start: int, stop: int, inputs: Sequence[str], fields: Collection[str]
    ) -> tuple[Columns, set[str]]:
        """Returns the `fields` of some rows as columns, and the names of all fields given.

        `fields` includes the model's `inputs`.
        """
        if self.columns is not None:
            absent = [None] * (stop - start)
            found = {
                n: list(self.columns[n][start:stop]) if n in self.columns else absent
                for n in fields
            }
            return found, set(self.columns)
        rows, names, known = (self.rows or [])[start:stop], set[str](), set(inputs)
        for index, row in enumerate(rows):
            if type(row) is not dict or is_base64(row):
                if len(inputs) > 1:
                    problem = "must be an object with named fields"
                    raise BadRequestError(f'Row {start + index} of "instances" {problem}.')
                rows[index] = {inputs[0]: row}
            elif row and known.isdisjoint(row):
                raise BadRequestError(f"Row {start + index}: {no_known_field(row, inputs)}")
            else:
                names.update(row)
        return {name: [row.get(name) for row in rows] for name in fields}, names


def columnar(signature: str, given: dict[str, Any], inputs: Sequence[str]) -> Request:
    """Returns a request for columns, after checking that the inputs are lists of one length."""
    columns = {name: values for name, values in given.items() if values is not None}
    if not (known := [name for name in inputs if name in columns]):
        raise BadRequestError(
            f'"inputs" must have lists such as "{inputs[0]}": {no_known_field(given, inputs)}'
        )
    for name in known:
        if isinstance(columns[name], str | dict | int | float) or not len(columns[name]):
            raise BadRequestError(f'"{name}" must be a list with a value for each row.')
        if (size := len(columns[name])) != (count := len(columns[known[0]])):
            raise BadRequestError(f'"{name}" has {size} values, and "{known[0]}" has {count}.')
    absent = [None] * count  # A field that the model does not take may be anything.
    whole = {
        n: v if isinstance(v, list) and len(v) == count else absent
        for n, v in list(columns.items())[:1000]
        if n not in known
    }
    return Request(signature, count, columns=whole | {name: columns[name] for name in known})


def checked_signature(name: Any) -> str:
    if (name := name or SIGNATURES[0]) not in SIGNATURES:
        raise BadRequestError(
            f'"signature_name" is unknown. {suggestion(str(name)[:100], SIGNATURES)}'
        )
    return name


def no_known_field(given: Collection[str], inputs: Sequence[str]) -> str:
    hints = [(name[:100], suggestion(name[:100], inputs)) for name in list(given)[:5]] or [("", "")]
    name, hint = min(hints, key=lambda pair: not pair[1].startswith("Did"))
    return f'the model has no field "{name}", and knows none of the others either. {hint}'.strip()


def first_of(values: Any) -> Any:
    return values[0] if isinstance(values, list) and values else None


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and "b64" in value
