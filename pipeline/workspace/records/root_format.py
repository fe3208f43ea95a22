"""Checks that a root's format is one that this release knows, and that its files are Headrace's.

`pipeline.registry.migrations` reads what earlier releases stored.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headrace_common import atomic
from headrace_common.errors import ConfigError
from pipeline.workspace.storage import mirror

FORMAT_VERSION = 1
_CONTENT = json.dumps({"format_version": FORMAT_VERSION})


def mark(file: Path) -> None:
    if not file.exists():
        atomic.write_text(file, _CONTENT)


def require_known(file: Path) -> None:
    mirror.fetch(file)
    if not file.exists():
        return
    try:
        found = int(json.loads(file.read_bytes())["format_version"])
    except (ValueError, KeyError, TypeError):
        raise ConfigError(
            f"{file} is damaged, or is not Headrace's. If it is yours, choose another root. "
            f"Otherwise it should be {_CONTENT}."
        ) from None
    if found > FORMAT_VERSION:
        raise ConfigError(
            f"{file.parent} has format version {found}, and this Headrace knows only up to "
            f"{FORMAT_VERSION}. Upgrade Headrace, or choose another root."
        )


def is_foreign_json(path: Path, is_own: Callable[[Any], bool], is_root_used: bool) -> bool:
    if not path.is_file():
        return path.exists()
    try:
        return not is_own(json.loads(path.read_bytes()))
    except ValueError:  # In a root that Headrace has used, this is its own file, damaged.
        return not is_root_used


def is_layout(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= {"columns", "key_columns", "split"}


def is_foreign_lock(path: Path) -> bool:
    """Returns whether the file has content, which taking the lock would erase."""
    return path.is_file() and path.stat().st_size > 0


def foreign_file_error(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} was not written by Headrace, which needs that name in its root. "
        "Move it, or choose another root."
    )
