"""Lets a module import `tensorflow_hub`, which many do without using it.

TFX requires version 0.15, whose `__init__.py` imports `pkg_resources` and `tf.estimator`. Neither
exists any more, but the parts for TensorFlow 2 need neither.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
from types import ModuleType
from typing import Any

_PACKAGE = "tensorflow_hub"
_PARTS = {"KerasLayer": "keras_layer", "load": "module_v2", "resolve": "module_v2"}


class OldHub(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the package those parts, in place of running its `__init__.py`."""

    def find_spec(self, name: str, *_rest: Any) -> importlib.machinery.ModuleSpec | None:
        found = importlib.machinery.PathFinder.find_spec(name) if name == _PACKAGE else None
        if not (found and importlib.metadata.version("tensorflow-hub").startswith("0.15.")):
            return None
        found.loader = self
        return found

    def exec_module(self, module: ModuleType) -> None:
        for name, part in {**_PARTS, "__version__": "version"}.items():
            setattr(module, name, getattr(importlib.import_module(f"{_PACKAGE}.{part}"), name))
        # The package has no public way to register how it finds a model.
        importlib.import_module(f"{_PACKAGE}.config")._run()  # noqa: SLF001
