"""Digests of source code, so that an edit reruns the stages that use it."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.workspace.storage.digests import value_digest
from trainer_module.tasks.registry import BUILT_IN, source_file

_PROJECT = Path(__file__).parents[2]
_OWN_PACKAGES = ("headrace_common", "pipeline", "trainer_module")
_OWN_FOLDERS = tuple(f"{_PROJECT / package}/" for package in _OWN_PACKAGES)
_OWN_IMPORT = re.compile(
    rb"from (?:headrace_common|pipeline|trainer_module)[\w.]* import (?:\([^)]*\)|.*)"
)
_ANY_IMPORT = re.compile(
    rb"^ *(?:import (?=[\w.]+(?: as \w+)? *(?:#|$))|from (?=[\w.]+ import ))(\w+)", re.MULTILINE
)
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "farmhash": "pyfarmhash",
    "google": "protobuf",
    "grpc": "grpcio",
    "ruamel": "ruamel.yaml",
    "sklearn": "scikit-learn",
    "tensorflow_serving": "tensorflow-serving-api",
}
"""Of the modules that Headrace imports and that are named otherwise."""


def own_code(stage_file: str) -> dict[str, object]:
    """The ingredients for a stage's module, all it imports of Headrace, and their libraries."""
    files = _closure(Path(stage_file), folder=None)
    return {"Headrace's code": value_digest(sorted(map(_digest, files))), **_libraries(files)}


def all_code() -> str:
    files = (file for package in _OWN_PACKAGES for file in (_PROJECT / package).rglob("*.py"))
    return value_digest(sorted(map(_digest, files)))


def task_code(task_type: str, *functions: str) -> dict[str, object]:
    file, is_built_in = source_file(task_type), task_type in BUILT_IN
    modules = [] if is_built_in else user_modules(file)
    own = _closure(file, None if is_built_in else file.parent) - set(modules)
    users = {path for entry in user_files(task_type, *functions) for path in user_modules(entry)}
    return {
        "task.type": task_type.rpartition("/")[2],
        "the task's code": value_digest(sorted(map(_digest, own))),
        **_libraries(own | users),
        **{
            path.relative_to(entry.parent).as_posix(): _digest(path)
            for entry in user_files(task_type, *functions)
            for path in user_modules(entry)
        },
    }


def user_files(*references: str | None) -> list[Path]:
    """The files in settings such as `my_task.py:MyTask`. A built-in task names none."""
    return [Path(given.rpartition(":")[0]) for given in references if given and ":" in given]


def user_modules(file: Path) -> list[Path]:
    """A user's file, and the modules beside it that it imports, however indirectly."""
    return sorted(path for path in _closure(file, file.parent) if not _is_own(path))


def _libraries(files: Iterable[Path]) -> dict[str, str]:
    """The version of each installed library that the files import."""
    found: dict[str, str] = {}
    for file in files:
        if _is_own(file):
            names = [_DISTRIBUTIONS.get(name, name) for name in _own_libraries(file)]
        else:
            modules = {
                name.partition(".")[0] for level, name in _imports(file.read_bytes()) if not level
            }
            modules -= {*sys.stdlib_module_names, *_OWN_PACKAGES, "headrace"}
            names = [name for module in modules for name in _distributions().get(module, ())]
        found |= {name: own for name in names if (own := _version(name))}
    return found


@cache
def _own_libraries(file: Path) -> set[str]:
    modules = {name.decode() for name in _ANY_IMPORT.findall(file.read_bytes())}
    return modules - {*sys.stdlib_module_names, *_OWN_PACKAGES}


_distributions = cache(metadata.packages_distributions)  # This takes most of a second.


@cache
def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # It belongs to an extra.
        return None


def _is_own(file: Path) -> bool:
    """Parsing all of Headrace would cost each run a second, so its files count as plain bytes."""
    return str(file).startswith(_OWN_FOLDERS)


def _closure(start: Path, folder: Path | None) -> set[Path]:
    found, waiting = set(), [start]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _own_imports(file) if _is_own(file) else _imported_files(file, folder)
    return found


@cache
def _own_imports(file: Path) -> list[Path]:
    statements = b"\n".join(_OWN_IMPORT.findall(file.read_bytes()))
    return list(_imported_files(file, None, statements))


def _imported_files(file: Path, folder: Path | None, source: bytes | None = None) -> Iterator[Path]:
    for level, name in _imports(file.read_bytes() if source is None else source):
        parts = [part for part in name.split(".") if part]
        base = _PROJECT if parts and parts[0] in _OWN_PACKAGES else folder
        base = file.parents[level - 1] if level else base
        for depth in range(1, len(parts) + 1):
            if base:
                module = base.joinpath(*parts[:depth])
                candidates = (module.with_name(f"{module.name}.py"), module / "__init__.py")
                yield from filter(Path.is_file, candidates)


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node.func):
            found += [(0, str(arg.value)) for arg in node.args[:1] if isinstance(arg, ast.Constant)]
    return found


def _digest(file: Path) -> str:
    """In a user's file, comments and layout do not count."""
    source = file.read_bytes()
    source = source if _is_own(file) else ast.unparse(ast.parse(source)).encode()
    return hashlib.sha256(source).hexdigest()[:24]
