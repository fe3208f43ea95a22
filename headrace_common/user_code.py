"""Imports a user's Python file, and finds that file's lines in an exception."""

import ast
import importlib
import importlib.util
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from headrace_common import opened_files

_PROJECT = Path(__file__).parents[1]
_PACKAGES = ("headrace", "headrace_common", "pipeline", "trainer_module")
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    *(f"{_PROJECT / package}/" for package in _PACKAGES),
    str(_PROJECT / "beam_runner.py"),
)
_FRAME = re.compile(r'File "(/[^"]+)", line (\d+), in (\S+)')
# The user's file may be called `task.py` or `random.py`.
_PREFIX = "headrace_user_"

_imported: dict[str, tuple[Path, bytes]] = {}
"""The path and content of each user's file that was imported, by its module's name."""
_stamps: dict[Path, int] = {}
"""The change time of each file that those modules read as they were imported."""
_folders: list[str] = []


def module_at(path: Path) -> ModuleType:
    """Imports a user's file. It is imported again after an edit to it, or to what it imports."""
    if any(_is_outdated(name, path.parent) for name in _imported) or _stamps != _stamps_of(_stamps):
        _stamps.clear()
        while _imported:
            sys.modules.pop(_imported.popitem()[0], None)
    name = _PREFIX + path.stem.replace(".", "_")
    if name in _imported:
        return sys.modules[name]
    _search_in(str(path.parent))
    opened_files.watch(path.parent)
    # Python takes bytecode for current if size and whole-second time match, so it can miss an edit.
    sys.dont_write_bytecode = True
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification and specification.loader
    earlier = set(sys.modules)
    sys.modules[name] = module = importlib.util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        for new in set(sys.modules) - earlier:
            file = vars(sys.modules[new]).get("__file__") or ""
            if file.startswith(str(path.parent)) and not file.startswith(_LIBRARY_FOLDERS):
                _imported[new] = Path(file), Path(file).read_bytes()
                _stamps.update(_stamps_of(opened_files.read_by([Path(file)])))
    return module


def is_library_file(file: str) -> bool:
    """Returns whether the file belongs to Python, to an installed package or to Headrace."""
    return f"{file}/".startswith(_LIBRARY_FOLDERS)


def function_problem(reference: str) -> str | None:
    """Returns what is wrong with `file.py:name`, without an import that may load TensorFlow."""
    file, _, name = reference.rpartition(":")
    try:
        ast.parse(source := Path(file).read_bytes())
    except OSError:
        return f"there is no file {file}."
    except SyntaxError as error:
        return f"{file}:{error.lineno}: {error.msg}."
    is_named = re.search(rf"\b{name}\b".encode(), source)
    return None if is_named else f'{file} has no function "{name}".'


def user_traceback(error: BaseException) -> str:
    """Returns the frames of an exception that lie in the user's files, or "" if none does.

    TensorFlow and Keras move frames into a message or a cause, so all of those are searched.
    """
    text = "".join(traceback.format_exception(error))
    places = [(file, int(line), name) for file, line, name in _FRAME.findall(text)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1, "<module>"))
    return user_lines(places)


def user_lines(places: Iterable[tuple[str, int, str]]) -> str:
    """Formats those frames that lie in the user's files. Each is a file, a line and a function."""
    frames = [
        traceback.FrameSummary(*place)
        for place in dict.fromkeys(places)
        if not place[0].startswith(_LIBRARY_FOLDERS)
        and "__autograph_generated" not in place[0]
        and Path(place[0]).is_file()
    ]
    return "".join(traceback.format_list(frames))


def last_line(error: BaseException) -> str:
    """Returns an exception's type and message, without colours or Autograph's traceback."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    if text.startswith("in user code:"):  # Autograph puts its own traceback first.
        return re.split(r"\n\n {4}(?=\w+: )", text, maxsplit=1)[-1]
    return f"{type(error).__name__}: {text[:2000]}"


def _is_outdated(name: str, folder: Path) -> bool:
    """Returns whether the module was edited, or hides a module of the same name in `folder`."""
    file, content = _imported[name]
    first = name.removeprefix(_PREFIX).partition(".")[0]
    namesakes = [path for path in (folder / f"{first}.py", folder / first) if path.exists()]
    if namesakes and not any(map(file.is_relative_to, namesakes)):
        return True
    return not file.is_file() or file.read_bytes() != content


def _stamps_of(files: Iterable[Path]) -> dict[Path, int]:
    return {file: file.stat().st_ctime_ns if file.exists() else 0 for file in files}


def _search_in(folder: str) -> None:
    """Adds the folder to `sys.path`: after the installed packages, before other projects."""
    sys.path[:] = [entry for entry in sys.path if entry not in _folders]
    if folder not in sys.path:
        _folders[:] = dict.fromkeys([folder, *_folders])
    sys.path += _folders
    importlib.invalidate_caches()
