"""Records the libraries that an estimator was fitted with, and compares them with today's."""

import importlib.util
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata

from headrace_common.base_models import Record

distributions = cache(metadata.packages_distributions)
"""The distributions that provide each top-level module. It takes most of a second."""


class Library(Record):
    module: str
    distribution: str
    version: str

    def __str__(self) -> str:
        return f"{self.distribution}=={self.version}"

    def installed_version(self) -> str | None:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(self.distribution)
        # Another distribution may provide the module, as `xgboost-cpu` does.
        return next(map(metadata.version, distributions().get(self.module, ())), None)


def libraries_of(modules: Iterable[str]) -> list[Library]:
    """Returns the installed libraries that provide these top-level modules."""
    return [
        Library(module=module, distribution=name, version=metadata.version(name))
        for module in sorted(modules)
        for name in distributions().get(module, ())[:1]
    ]


@cache
def is_installed(module: str) -> bool:
    """Returns whether a library provides this top-level module, and not by `pip install -e`."""
    names = distributions().get(module, ())
    origins = (metadata.distribution(name).read_text("direct_url.json") for name in names)
    editable = [json.loads(text or "{}").get("dir_info", {}).get("editable") for text in origins]
    return bool(names) and not any(editable)


def missing(libraries: Sequence[Library]) -> list[Library]:
    return [library for library in libraries if not importlib.util.find_spec(library.module)]


def differences(libraries: Sequence[Library]) -> list[str]:
    """Describes each library whose installed version is another."""
    versions = ((library, library.installed_version()) for library in libraries)
    return [
        f"{library.distribution} {library.version} ({installed or 'an unknown version'} here)"
        for library, installed in versions
        if installed != library.version
    ]


def install_command(libraries: Sequence[Library]) -> str:
    return f"pip install {' '.join(dict.fromkeys(map(str, libraries)))}"
