"""Digests of source code and versions of libraries, for the cache keys of the stages.

A stage's key covers the stage's module and everything that it imports, directly or not. So an edit
reruns the stages that use the edited code, and no others. `docs/cache.md` has the rules.
"""

import ast
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import grimp

from pipeline.workspace.storage.digests import value_digest
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import BUILT_IN, source_file

_PROJECT = Path(__file__).parents[2]
_OWN_PACKAGES = ("headrace_common", "pipeline", "trainer_module")
_OWN_FOLDERS = tuple(f"{_PROJECT / package}/" for package in _OWN_PACKAGES)
_SHARED_BY_ALL_STAGES = ("pipeline.components.stage", "pipeline.components.cached_stage", __name__)
"""Modules whose imports are not followed. They import whatever any stage may need, such as every
file reader, so a stage must itself import the code that shapes its outputs."""
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "dateutil": "python-dateutil",
    "farmhash": "pyfarmhash",
    "google": "protobuf",
    "mlflow": "mlflow-skinny",
    "grpc": "grpcio",
    "ruamel": "ruamel.yaml",
    "sklearn": "scikit-learn",
    "tensorflow_serving": "tensorflow-serving-api",
}
"""The libraries that Headrace imports under a name other than their distribution's."""


def own_code(stage_file: str) -> dict[str, object]:
    """Returns a stage's ingredients for code: one digest, and the version of each library."""
    files = covered_files(Path(stage_file))
    return {"Headrace's code": _digest_of_all(files), **_library_versions(files)}


def task_code(task_type: str, *references: str) -> dict[str, object]:
    """Returns the ingredients for a task's code and for the user's files in `references`."""
    users = {file for entry in user_files(task_type, *references) for file in user_modules(entry)}
    imported = (name for file in users for level, name in _imports(file.read_bytes()) if not level)
    starts = [file for name in imported for file in _own_files(name)]
    own = covered_files(*starts, *([source_file(task_type)] if task_type in BUILT_IN else []))
    return {
        "task.type": task_type.rpartition("/")[2],
        "the task's code": _digest_of_all(own),
        **_library_versions(own | users),
        **user_code(task_type, *references),
    }


def user_code(*references: str) -> dict[str, str]:
    """Returns the digest of each of the user's modules, under its path from the named file."""
    return {
        os.path.relpath(file, entry.parent): _digest(file)
        for entry in user_files(*references)
        for file in user_modules(entry)
    }


def user_sources(task: TaskSettings, *references: str | None) -> Iterator[tuple[str, Path]]:
    """Yields the user's modules for a task and for `references`, each with a name for a copy.

    The name is the path from the named file's folder, or from the one above that holds them all.
    """
    for entry in user_files(*task.user_code(), *references):
        files = user_modules(entry, task.import_folders(entry))
        top = os.path.commonpath([file.parent for file in (entry, *files)])
        yield from ((os.path.relpath(file, top), file) for file in files)


def task_sources(task: TaskSettings) -> list[tuple[str, str]]:
    """Returns the name and the digest of each of the user's modules that the task imports."""
    return [(name, _digest(file)) for name, file in user_sources(task)]


def code_of(files: Sequence[Path], folder: Path) -> dict[str, str]:
    """Returns the ingredients for these files of the user's, each by its path from `folder`."""
    digests = {os.path.relpath(file, folder): _digest(file) for file in files}
    return {**digests, **_library_versions(files)}


def all_code() -> str:
    """Returns one digest of all of Headrace's modules."""
    return _digest_of_all(f for name in _OWN_PACKAGES for f in (_PROJECT / name).rglob("*.py"))


def covered_files(*starts: Path) -> set[Path]:
    """Returns these files of Headrace's, and all of its files that they import, directly or not."""
    return _reachable(starts, _own_imports)


def user_files(*references: str | None) -> list[Path]:
    """Returns the files in settings such as `my_task.py:MyTask`. A built-in name has no file."""
    return [Path(given.rpartition(":")[0]) for given in references if given and ":" in given]


def user_modules(file: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """Returns a user's file, and the modules that it imports, directly or not.

    It looks for them in `folders`, and by default beside the file.
    """
    found = _reachable([file], partial(_user_imports, folders=folders or [file.parent]))
    return sorted(path for path in found if not _is_own(path))


def _reachable(starts: Iterable[Path], imports: Callable[[Path], Iterable[Path]]) -> set[Path]:
    found, waiting = set(), list(starts)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += imports(file)
    return found


@cache
def _import_graph() -> grimp.ImportGraph:
    """grimp scans Headrace's modules several times as fast as `ast` parses them."""
    return grimp.build_graph(
        *_OWN_PACKAGES,
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )


@cache
def _imported_by(own_file: Path) -> set[str]:
    """Names the modules that Python runs for this one: its package, and those it imports."""
    module = ".".join(own_file.relative_to(_PROJECT).with_suffix("").parts)
    module = module.removesuffix(".__init__")
    if module in _SHARED_BY_ALL_STAGES:
        return set()
    return {module, *_import_graph().find_modules_directly_imported_by(module)}


def _own_imports(file: Path) -> Iterator[Path]:
    return (found for module in _imported_by(file) for found in _own_files(module))


@cache
def _own_files(module: str) -> list[Path]:
    return list(_files_of(module, _PROJECT)) if module.partition(".")[0] in _OWN_PACKAGES else []


def _user_imports(file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    for level, name in _imports(file.read_bytes()):
        if level or name.partition(".")[0] not in _OWN_PACKAGES:
            for folder in [file.parents[level - 1]] if level else folders:
                yield from _files_of(name, folder)


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    """Yields the file of a dotted name under `folder`, and those of the packages above it."""
    for part in filter(None, module.split(".")):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Returns each import in a user's file, as its number of leading dots and its dotted name."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node.func):
            found += [(0, str(arg.value)) for arg in node.args[:1] if isinstance(arg, ast.Constant)]
    return found


def _library_versions(files: Iterable[Path]) -> dict[str, str]:
    names = sorted({name for file in files for name in _libraries(file)})
    return {name: version for name in names if (version := _version(name))}


def _libraries(file: Path) -> list[str]:
    """Names the distributions that a file imports."""
    if _is_own(file):
        return [_DISTRIBUTIONS.get(name, name) for name in _third_party(_imported_by(file))]
    modules = _third_party(name for level, name in _imports(file.read_bytes()) if not level)
    return [name for module in modules for name in _installed_distributions().get(module, ())]


def _third_party(modules: Iterable[str]) -> set[str]:
    packages = {module.partition(".")[0] for module in modules}
    return packages.difference(sys.stdlib_module_names, _OWN_PACKAGES, ["headrace"])


# This takes most of a second, so it is asked only about a user's imports.
_installed_distributions = cache(metadata.packages_distributions)


@cache
def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # The library belongs to an extra that is not installed.
        return None


def _is_own(file: Path) -> bool:
    return str(file).startswith(_OWN_FOLDERS)


def _digest_of_all(files: Iterable[Path]) -> str:
    return value_digest(sorted(map(_digest, files)))


def _digest(file: Path) -> str:
    """Ignores comments and layout in a user's file. To parse Headrace's would slow every run."""
    source = file.read_bytes()
    source = source if _is_own(file) else ast.unparse(ast.parse(source)).encode()
    return hashlib.sha256(source).hexdigest()[:24]
