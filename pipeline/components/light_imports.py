"""Shortens a run's start, by skipping libraries that Keras, Beam and TFMA import needlessly.

They offer no option for this, so it is done through `sys.modules`. "Start-up" in
`docs/performance.md` says what it saves.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_OPTIONAL = ("IPython", "google.cloud.bigquery", "google.cloud.pubsub", "pymongo", "sklearn")
_RARELY_CALLED = (
    *("IPython.display", "matplotlib.pyplot", "nltk", "nltk.stem", "nltk.stem.porter"),
    *("sacrebleu", "sacrebleu.metrics", "scipy.ndimage", "scipy.stats"),
    *("tensorflow_model_analysis.notebook", "tensorflow_model_analysis.notebook.visualization"),
    "tfx.components.infra_validator.model_server_runners.kubernetes_runner",
)
_NAMED_EARLY = {
    "IPython.display": ("HTML", "display"),
    "sacrebleu.metrics": ("BLEUScore",),
    "tensorflow_model_analysis.notebook.visualization": (
        "PlotViewer",
        "SlicingMetricsViewer",
        "TimeSeriesViewer",
    ),
}
"""What the libraries name in an import or a type annotation, and otherwise at most call."""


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
        if attribute in _NAMED_EARLY.get(self.__name__, ()):
            return lambda *given, **named: self._loaded(attribute)(*given, **named)
        return self._loaded(attribute)

    def _loaded(self, attribute: str) -> Any:
        for name in _RARELY_CALLED:
            if isinstance(sys.modules.get(name), _Deferred):
                del sys.modules[name]
        return getattr(importlib.import_module(self.__name__), attribute)
