"""Works out who may read a file, and closes its copies to everyone else."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

GROUP, OTHERS = stat.S_IRWXG, stat.S_IRWXO


def shut_out_of(sources: Iterable[Path], copy: Path) -> int:
    """Returns the permission bits of those who could reach the copy, but not all its sources."""
    copy = Path(os.path.realpath(copy))
    shared, needs = {copy, *copy.parents}, dict[Path, int]()
    for source in (Path(os.path.realpath(path)) for path in sources):
        needs[source] = stat.S_IROTH
        for folder in source.parents:
            if folder in shared or folder in needs:
                break
            needs[folder] = stat.S_IXOTH
    group, bits = next(path for path in (copy, *copy.parents) if path.exists()).stat().st_gid, 0
    for path, needed in needs.items():
        with suppress(FileNotFoundError):  # Whatever reads it reports that.
            status = path.stat()
            is_open_to_group = status.st_mode & (needed << 3 if status.st_gid == group else needed)
            bits |= (0 if is_open_to_group else GROUP) | (0 if status.st_mode & needed else OTHERS)
    return bits


def strangers_to(folder: Path) -> int:
    """Returns the bits of all but the owner. A folder with the setgid bit keeps its group."""
    above = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return OTHERS if above.stat().st_mode & stat.S_ISGID else GROUP | OTHERS


def take_away(bits: int, path: Path) -> None:
    """Clears permission bits, unless another account owns the path or it has no permissions."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & bits:
            path.chmod(mode & ~bits)


def make_private(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    take_away(strangers_to(folder), folder)
