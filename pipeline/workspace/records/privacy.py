"""Closes a root's copies of the data to accounts that may not read the data itself."""

from collections.abc import Sequence
from pathlib import Path

from headrace_common.locations import url_of
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.access import shut_out_of, strangers_to, take_away

_MAY_PASS = 0o011


def protect(root: Root, sources: Sequence[Path]) -> None:
    """Removes permissions from the root, but not from the serving folder.

    `sources` are the input files. There are none if the data is in a database.
    """
    if url_of(root.path):  # The store has its own rules, and its mirror is private.
        return
    is_local = sources and not any(map(url_of, sources))
    if not (bits := shut_out_of(sources, root.path) if is_local else strangers_to(root.path)):
        return
    if set(root.path.iterdir()) <= set(root.own_paths):  # It is not also the user's own folder.
        # Once there are versions, a server's account may need to pass through on its way to them.
        take_away(bits & ~_MAY_PASS if (root.path / "serving").exists() else bits, root.path)
    made_later = (root.parts, root.artifacts, root.trainings, root.bad_rows("").parent)
    for folder in made_later:
        folder.mkdir(exist_ok=True)
    for path in (*made_later, root.logs, root.archive(""), root.metadata, root.frames):
        take_away(bits, path)
