"""Helps TensorFlow to find CUDA. It imports no Keras, so a process with Keras 2 can use it too."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path


def load_cuda_libraries() -> None:
    """Preloads cuSOLVER, without which TensorFlow 2.21 uses no GPU at all.

    That release cannot find the library's wheel, but does find a library that is already loaded.
    """
    for folder in sys.path:
        for library in Path(folder).glob("nvidia/cusolver/lib/libcusolver.so.*"):
            with suppress(OSError):  # TensorFlow then says what it lacks.
                ctypes.CDLL(str(library))
