"""Shortens a run's start, by skipping libraries that Keras, Beam and TFMA import needlessly.

They offer no option for this, so it is done through `sys.modules`. It saves about a sixth of the
imports' CPU time; "Start-up" in `docs/performance.md` has the measurement.
"""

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
    """Makes the optional libraries seem absent, and loads the rarely called ones on first use."""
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
    """Stands in for a module, and imports it when one of its attributes is first used.

    `importlib.util.LazyLoader` would load the module at the next `import` statement that names it.
    """

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if submodule := sys.modules.get(f"{self.__name__}.{attribute}"):
            return submodule
        for name in _RARELY_CALLED:
            if isinstance(sys.modules.get(name), _Deferred):
                del sys.modules[name]
        return getattr(importlib.import_module(self.__name__), attribute)
