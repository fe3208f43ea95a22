"""Removes work that Beam repeats for each step of a pipeline, however few rows the step has.

Beam has no option for any of it, so `reduce_fixed_costs` replaces three of its private functions.
Each replacement gives the same results, and has a test.
"""

import sys
from collections.abc import Callable
from functools import lru_cache, partialmethod
from types import FunctionType, MethodType
from typing import Any

import apache_beam.pipeline
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.transforms import core
from apache_beam.utils import interactive_utils

SAMPLING_PERIOD_MS = 10

_inspect_arguments = core.get_function_args_defaults
_ask_ipython = interactive_utils.is_in_ipython


class ParsedOnce(PipelineOptions):
    """Options that keep their views. Beam's own build an argument parser for each new view."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)  # All views share their values.
        return views[cls]


def reduce_fixed_costs() -> None:
    # After each bundle, a worker waits for the thread that times its steps, which by default
    # sleeps for up to 200 ms at a time.
    StateSampler.__init__ = partialmethod(
        StateSampler.__init__, sampling_period_ms=SAMPLING_PERIOD_MS
    )
    core.get_function_args_defaults = _arguments_and_defaults
    apache_beam.pipeline.is_in_ipython = interactive_utils.is_in_ipython = _is_in_ipython


def _arguments_and_defaults(function: Callable[..., Any]) -> tuple[list[str], list[Any]]:
    """Beam inspects every method of every `DoFn` several times, the inherited ones too."""
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        arguments, defaults = _of_method(function.__func__)
        return list(arguments), list(defaults)
    return _inspect_arguments(function)


@lru_cache(maxsize=256)
def _of_method(unbound: FunctionType) -> tuple[list[str], list[Any]]:
    return _inspect_arguments(MethodType(unbound, object()))


def _is_in_ipython() -> bool:
    """Beam imports IPython in order to ask this, which takes a fifth of a second."""
    return "IPython" in sys.modules and _ask_ipython()
