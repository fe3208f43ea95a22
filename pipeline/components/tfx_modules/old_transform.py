"""Lets a module call tf.Transform in the ways that only its earlier releases accept."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_ONCE_POSITIONAL = {"compute_and_apply_vocabulary": 6, "apply_vocabulary": 5, "vocabulary": 5}
"""How many parameters still have the order that they had before 1.14 made them keywords."""
_RENAMED = {
    "string_to_int": "compute_and_apply_vocabulary",
    "apply_vocab": "apply_vocabulary",
    "uniques": "vocabulary",
}


def accept_old_calls() -> None:
    import tensorflow_transform as tft

    for name in (*_ONCE_POSITIONAL, "bucketize", "quantiles"):
        setattr(tft, name, _lenient(getattr(tft, name), _ONCE_POSITIONAL.get(name, 0)))
    for old, new in _RENAMED.items():
        setattr(tft, old, getattr(tft, new))


def _lenient(function: Callable[..., Any], positional: int) -> Callable[..., Any]:
    names = list(inspect.signature(function).parameters)[:positional]

    @functools.wraps(function)
    def call(*arguments: Any, always_return_num_quantiles: bool = True, **options: Any) -> Any:
        del always_return_num_quantiles  # Since 0.29, there are always as many as are asked for.
        if len(arguments) > len(names):
            return function(*arguments, **options)
        return function(**dict(zip(names, arguments, strict=False)), **options)

    return call
