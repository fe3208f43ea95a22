"""Brings input data from an object store into its mirror."""

import fnmatch
import glob
from pathlib import Path

from headrace_common.locations import url_of
from pipeline.workspace.storage.mirror import fetch, remote_files


def stage_in(pattern: str) -> None:
    """Downloads a file, folder or glob. Files that the store no longer has leave the mirror."""
    if url_of(pattern):
        fetch(_plain_start(pattern), only=lambda file: bool(_match(file, pattern)), prune=True)


def remote_matches(pattern: str) -> list[Path]:
    """Lists the files and folders in the store that match, without downloading them."""
    return sorted(
        {match for f in remote_files(_plain_start(pattern)) if (match := _match(f, pattern))}
    )


def _plain_start(pattern: str) -> Path:
    return next(
        path for path in (Path(pattern), *Path(pattern).parents) if not glob.has_magic(str(path))
    )


def _match(file: Path, pattern: str) -> Path | None:
    """Returns the file, or the folder above it, that the pattern names."""
    candidate = file if "**" in pattern else Path(*file.parts[: len(Path(pattern).parts)])
    return candidate if fnmatch.fnmatchcase(str(candidate), pattern.replace("**/", "*")) else None
