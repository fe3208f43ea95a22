"""Prepares a `ModuleProcess` for the user's modules, and imports them there."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import logging
import os
import re
import shutil
import sys
import sysconfig
from collections import deque
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace_common import opened_files
from pipeline.components.tfx_modules.old_hub import OldHub
from pipeline.components.tfx_modules.old_transform import accept_old_calls
from trainer_module.tasks.tfx.functions import import_folders
from trainer_module.training.cuda import load_cuda_libraries

_OWN_PACKAGES = ("headrace_common", "pipeline", "trainer_module")
_NOT_THE_USERS = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib")),
    *(f"{Path(__file__).parents[3] / package}/" for package in _OWN_PACKAGES),
)
_RELATIVE_IMPORT = re.compile(rb"^\s*from \.", re.MULTILINE)
_MOST_COPIED_ENTRIES, _LARGEST_COPIED_BYTES = 500, 2**19

_places: dict[str, Path] = {}
_searched: list[str] = []
_copies: dict[Path, int] = {}
"""When each of the project's files was copied to the current folder."""


def set_up(project: Path) -> None:
    """Selects Keras, and fills the empty current folder with a stand-in of the project."""
    _places.update(project=project, current=Path.cwd())
    _mirror(project, Path.cwd())
    _copies.update({file: file.stat().st_mtime_ns for file in _files_here()})
    import tensorflow as tf

    if os.environ["TF_USE_LEGACY_KERAS"] == "1":
        sys.meta_path.insert(0, _Keras2())
        sys.modules.pop("keras", None)
    sys.meta_path.insert(0, OldHub())
    keras = importlib.import_module("keras")
    load_cuda_libraries()
    accept_old_calls()
    # Keras would end a training for want of a picture.
    if not (shutil.which("dot") and importlib.util.find_spec("pydot")):
        drawing = sys.modules[keras.utils.plot_model.__module__]
        for module in (drawing, keras.utils, tf.keras.utils):
            vars(module)["plot_model"] = _draw_nothing


def module_at(path: Path) -> ModuleType:
    """Imports a user's module, with its own folder and the project's first on the import path."""
    folders = import_folders(path, _places["project"])
    name = path.stem
    if _RELATIVE_IMPORT.search(path.read_bytes()):
        packages = list(itertools.takewhile(lambda p: (p / "__init__.py").exists(), path.parents))
        top = (packages or [path.parent])[-1]
        name = ".".join(path.with_suffix("").relative_to(top.parent).parts)
        folders.append(top.parent)
    _search_first(folders)
    if "." in name and name != path.stem:
        return importlib.import_module(name)
    if name in sys.modules and Path(_file_of(sys.modules[name])) != path:
        name = f"headrace_user_{name}"  # A library has its name.
    if name not in sys.modules:
        specification = importlib.util.spec_from_file_location(name, path)
        assert specification and specification.loader
        sys.modules[name] = module = importlib.util.module_from_spec(specification)
        try:
            specification.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def files_used() -> set[Path]:
    """Returns the user's files that have been imported, and those that their code has read."""
    modules, current = set(_user_modules().values()), _places["current"]
    read = {
        _places["project"] / file.relative_to(current) if file.is_relative_to(current) else file
        for file in opened_files.read_by(modules)
    }
    return modules | read


def keep_written_files(target: Path) -> None:
    """Copies what the modules have written to the current folder, which goes with the process."""
    for file in _files_here():
        if _copies.get(file) != file.stat().st_mtime_ns:
            copy = target / file.relative_to(_places["current"])
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _files_here() -> list[Path]:
    walk = os.walk(_places["current"])
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def _search_first(folders: list[Path]) -> None:
    """Puts the folders first on the path, and forgets the modules of others that they hide."""
    # Python takes bytecode for current if size and whole-second time match, so it can miss an edit.
    sys.dont_write_bytecode = True
    for name, file in _user_modules().items():
        first = name.removeprefix("headrace_user_").partition(".")[0]
        namesakes = [
            own for own in (folders[0] / f"{first}.py", folders[0] / first) if own.exists()
        ]
        if namesakes and not any(map(file.is_relative_to, namesakes)):
            del sys.modules[name]
    sys.path[:] = [*map(str, folders), *(entry for entry in sys.path if entry not in _searched)]
    _searched[:] = map(str, folders)
    for folder in folders:
        opened_files.watch(folder)
        # TFX's own template has a package called `pipeline`, as Headrace does.
        package = sys.modules["pipeline"].__path__
        if (folder / "pipeline").is_dir() and str(folder / "pipeline") not in package:
            package.append(str(folder / "pipeline"))
    importlib.invalidate_caches()


def _user_modules() -> dict[str, Path]:
    files = {name: _file_of(module) for name, module in list(sys.modules.items())}
    return {
        name: Path(file)
        for name, file in files.items()
        if file.endswith(".py") and not file.startswith(_NOT_THE_USERS)
        if os.path.isabs(file) and os.path.isfile(file) and "__autograph_generated" not in file
    }


def _file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")  # An attribute would load a lazy module.
    return file if isinstance(file, str) else ""


def _mirror(project: Path, target: Path) -> None:
    """Copies small files and links the rest, so that what a module writes stays out of the project.

    The module can then read by relative paths, and draw into a folder such as `images/`.
    """
    waiting, room = deque([Path()]), _MOST_COPIED_ENTRIES
    while waiting:
        folder = waiting.popleft()
        try:
            names = os.listdir(project / folder)
        except OSError:
            continue
        if folder.name and (len(names) > room or "format.json" in names):  # The latter is a root.
            (target / folder).symlink_to(project / folder)
            continue
        (target / folder).mkdir(exist_ok=True)
        room -= len(names)
        for name in names:
            own, copy = project / folder / name, target / folder / name
            may_copy = room >= 0 and not name.startswith(".") and os.access(own, os.R_OK)
            if may_copy and own.is_dir() and not own.is_symlink():
                waiting.append(folder / name)
            elif may_copy and own.is_file() and own.stat().st_size <= _LARGEST_COPIED_BYTES:
                shutil.copyfile(own, copy)
            else:
                copy.symlink_to(own)


def _draw_nothing(*_arguments: Any, **_options: Any) -> None:
    logging.warning("plot_model draws nothing, because Graphviz is not installed.")


class _Keras2(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes `keras` the package `tf_keras`, with the inner modules that Keras 2 once showed."""

    def find_spec(self, name: str, *_rest: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name.split(".")[0] == "keras" else None

    def exec_module(self, module: ModuleType) -> None:
        inner = module.__name__.removeprefix("keras")
        for name in (f"tf_keras{inner}", f"tf_keras.src{inner}"):
            try:
                sys.modules[module.__name__] = importlib.import_module(name)
            except ModuleNotFoundError:
                continue
            return
        raise ModuleNotFoundError(f"Keras 2 has no module {module.__name__}", name=module.__name__)
