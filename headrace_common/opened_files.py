"""Notes which files a user's code reads, so that an edit to one of them reruns its stages."""

import ast
import os
import re
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

# Python is not told of the files that these libraries open by themselves.
_NATIVE_READERS = re.compile(
    rb"gfile|read_file|TextFile|Asset|parquet|feather|pyarrow|polars|duckdb|h5py|imread|load_weights"
    rb"|load_model|saved_model"
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", os.path.expanduser("~/."))

_folders: set[str] = set()
_read: dict[str, set[str]] = defaultdict(set)
"""The files that were read, by the user's module that was running."""
_written: set[str] = set()


def watch(folder: Path) -> None:
    """Starts to note what the modules in this folder read. Python cannot remove the hook again."""
    if not _folders:
        sys.addaudithook(_on_event)
    _folders.add(f"{folder}/")


def read_by(modules: Iterable[Path]) -> set[Path]:
    """Returns the files that these modules have read or tried to, but not those they wrote."""
    found = {path for module in modules for path in (*_read[str(module)], *_named_in(module))}
    return {Path(path) for path in found - _written if not os.path.isdir(path)}


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or isinstance(arguments[0], int):
        return
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame and not _is_users(module := str(frame.f_globals.get("__file__"))):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return  # A library is being imported.
        frame = frame.f_back
    if frame is None:
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _written.add(path)
    elif _is_users(path) or not path.startswith((*_LIBRARIES, *_SYSTEM)):
        is_scratch = os.path.dirname(path) == tempfile.gettempdir() and not _is_users(path)
        _read[module] |= set() if is_scratch or path.endswith((".py", ".pyc")) else {path}


def _is_users(path: str) -> bool:
    return path.startswith(tuple(_folders)) and not path.startswith(_LIBRARIES)


def _named_in(module: Path) -> set[str]:
    """Returns the files named in a module's strings, if it may pass them to a native library."""
    if not _NATIVE_READERS.search(source := module.read_bytes()):
        return set()
    constants = (
        node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)
    )
    names = [name for name in constants if isinstance(name, str) and "\0" not in name]
    paths = (os.path.join(base, name) for name in names for base in (module.parent, os.getcwd()))
    return {os.path.abspath(path) for path in paths if os.path.isfile(path)}
