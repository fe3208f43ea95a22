"""Reads the pickles that TFDV and tf.Transform keep, without running what a pickle may name."""

import pickle
from collections.abc import Collection
from typing import Any, BinaryIO

from headrace_common.errors import HeadraceError

_PLAIN_DATA = {
    *(f"builtins.{name}" for name in ("dict", "list", "set", "frozenset", "int", "float")),
    *(f"collections.{name}" for name in ("Counter", "OrderedDict", "defaultdict")),
    *(
        f"tfx_bsl.cc.tfx_bsl_extension.sketches.{n}Sketch"
        for n in ("Kmv", "MisraGries", "Quantiles")
    ),
    *("numpy.dtype", "numpy.ndarray", "numpy._core.numeric._frombuffer", "_codecs.encode"),
    *("numpy._core.multiarray.scalar", "numpy._core.multiarray._reconstruct"),
}


class UnsafePickleError(HeadraceError):
    """A pickle names something that Headrace never writes there."""


def load_pickle(file: BinaryIO, classes: Collection[str] = ()) -> Any:
    """Loads a pickle that holds only plain data and the `classes`, named with their modules."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in {*_PLAIN_DATA, *classes}:
                raise UnsafePickleError(
                    f"{getattr(file, 'name', 'A cached file')} would run {module}.{name}, so "
                    "Headrace did not write it. Delete its folder, and check who can write there."
                )
            return super().find_class(module, name)

    return Unpickler(file).load()
