"""Pickles an estimator together with the user's own code, and lists the libraries that it needs.

An ordinary pickle holds only the names of classes and functions. It would run whatever the user's
file says by the time that it is loaded, and cannot hold a lambda.
"""

import dis
import functools
import io
import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from headrace_common.user_code import is_library_file
from trainer_module.estimators.libraries import is_installed


class Pickled(NamedTuple):
    content: bytes
    modules: set[str]
    """The top-level modules that it refers to, or that its functions import."""
    has_bytecode: bool


def pickled(estimator: Any, folder: Path) -> Pickled:
    """Pickles the estimator. `folder` holds the file that made it."""
    with code_by_value(folder):
        (pickler := _Pickler(content := io.BytesIO())).dump(estimator)
    modules = {name.partition(".")[0] for name in pickler.modules if isinstance(name, str)}
    own = {module.__name__ for module in user_modules(folder)}
    return Pickled(content.getvalue(), modules - own, pickler.has_bytecode)


def user_modules(folder: Path) -> list[ModuleType]:
    """Returns the imported Python modules that are in `folder`, or in no installed library."""
    found = []
    for name, module in list(sys.modules.items()):
        members = vars(module) if type(module) is ModuleType else {}
        if members.get("__name__") != name or name == "__main__":
            continue
        file = members.get("__file__") or next(iter(members.get("__path__") or ()), "")
        if not file or is_library_file(file) or Path(file).suffix not in ("", ".py"):
            continue
        top = name.partition(".")[0]
        is_beside = Path(file).with_suffix("").is_relative_to(folder / top)
        if is_beside or not is_installed(top):
            found.append(module)
    return found


@contextmanager
def code_by_value(folder: Path) -> Iterator[None]:
    """Makes cloudpickle store the user's classes and functions themselves, and not their names."""
    modules = user_modules(folder)
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str | None] = set()
        self.has_bytecode = False

    def reducer_override(self, value: Any) -> Any:
        self.modules.add(type(value).__module__)
        if isinstance(value, type | FunctionType):
            self.modules.add(value.__module__)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, CodeType):
            self.has_bytecode = True
            self.modules.update(_imports_in(value))
            # cloudpickle would drop the file's name, which a message about a failure needs.
            return marshal.loads, (marshal.dumps(value),)
        elif hasattr(type(value), "cache_info"):  # A cached function would be stored by its name.
            return functools.lru_cache, (value.__wrapped__,)
        return super().reducer_override(value)


def _imports_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imports_in(inner)
