"""Spares a run the libraries that Keras, Beam and TFMA load for parts that it does not use."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_OPTIONAL = ("google.cloud.bigquery", "google.cloud.pubsub", "pymongo", "sklearn")
_RARELY_CALLED = ("matplotlib.pyplot", "nltk", "nltk.stem", "nltk.stem.porter", "scipy.stats")


@contextmanager
def light_imports() -> Iterator[None]:
    """Within it, optional libraries seem absent, and rarely called ones load on first use."""
    stand_ins = dict.fromkeys(_OPTIONAL) | {name: _Deferred(name) for name in _RARELY_CALLED}
    stand_ins = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(stand_ins)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in stand_ins.items():
            if sys.modules.get(name) is module:
                sys.modules.pop(name, None)


class _Deferred(ModuleType):
    """`importlib.util.LazyLoader` will not do: each further import statement loads its module."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if submodule := sys.modules.get(f"{self.__name__}.{attribute}"):
            return submodule
        for name in _RARELY_CALLED:
            if isinstance(sys.modules.get(name), _Deferred):
                del sys.modules[name]
        return getattr(importlib.import_module(self.__name__), attribute)
