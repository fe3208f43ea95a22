"""Reads from a TFX module which label it learns, and whether `preprocessing_fn` makes that."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.project.from_tfx.code_reader import CodeReader, Function
from pipeline.project.from_tfx.values import Opaque, is_known

_LABEL_CONSTANT = re.compile(r"_?(LABEL|TARGET)(_KEY|_NAME|_COL|_COLUMN)?", re.IGNORECASE)
_KEEPS_MEANING = re.compile(
    r"cast|squeeze|reshape|expand_dims|identity|to_dense|SparseTensor|as_string|one_hot"
    r"|compute_and_apply_vocabulary"
)


def labels_in(trainer: Path, project: Path) -> list[str]:
    """Returns what `run_fn` passes as a `label_key`, and then constants such as LABEL_KEY."""
    reader = CodeReader([project, trainer.parent])
    if isinstance(run_fn := reader.read(trainer, trainer.stem).names.get("run_fn"), Function):
        reader.call(run_fn)
    found = [call.kwargs.get("label_key") for call in reader.calls]
    for own in reader.modules.values():
        found += [value for name, value in own.names.items() if _LABEL_CONSTANT.fullmatch(name)]
    return [label for label in found if isinstance(label, str) and is_known(label)]


def outputs_of(transform: Path, project: Path) -> dict[str, Any]:
    """Returns the outputs of `preprocessing_fn` whose names can be read, with how each is made."""
    reader = CodeReader([project, transform.parent])
    function = reader.read(transform, transform.stem).names.get("preprocessing_fn")
    found = reader.call(function, [Opaque("inputs")]) if isinstance(function, Function) else None
    return found if isinstance(found, dict) else {}


def only_recodes(output: Any, column: str) -> bool:
    """Returns whether the output is sure to be the column itself, in another type or as ids."""
    parts = list(_parts_of([output]))
    return bool(parts) and all(
        _KEEPS_MEANING.fullmatch(part.last_name)
        if part.is_call
        else f"{part.name}.".startswith((f"inputs.{column}.", "tensorflow."))
        for part in parts
    )


def _parts_of(values: Sequence[Any]) -> Iterator[Opaque]:
    for value in values:
        if isinstance(value, Opaque):
            yield value
            yield from _parts_of([*value.args, *value.kwargs.values()])
        elif isinstance(value, list | tuple):
            yield from _parts_of(value)
