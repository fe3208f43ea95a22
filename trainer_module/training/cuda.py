"""Helps TensorFlow to the CUDA libraries of the `gpu` extra."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path


def load_libraries() -> None:
    """TensorFlow 2.21 has no run path to cuSOLVER's wheel, and then uses no GPU at all.

    It asks for each library by name, which finds one that is loaded already.
    """
    for folder in sys.path:
        for library in Path(folder).glob("nvidia/cusolver/lib/libcusolver.so.*"):
            with suppress(OSError):  # TensorFlow then says what it lacks.
                ctypes.CDLL(str(library))


def has_a_card() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))
