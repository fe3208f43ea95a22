"""Tells whether a path or glob would match a file, which need not exist yet."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.data.files import SPAN_DIGITS, SPAN_MARK, is_a_root, matches_of


def would_read(pattern: str, file: Path, skipped: re.Pattern[str]) -> bool:
    """Returns whether reading `pattern` would read `file`, directly or through a link.

    Entries of a folder whose names match `skipped` are not read.
    """
    pattern = os.path.join(os.getcwd(), pattern)
    real = Path(os.path.realpath(file))
    # A write may follow a link, or replace it.
    targets = {real, Path(os.path.realpath(file.parent), file.name)}
    has_hard_links = real.is_file() and real.stat().st_nlink > 1
    names = set(targets)
    for entry in _entries(pattern, skipped, links_only=not has_hard_links):
        place = os.path.realpath(entry)
        names |= {entry / t.relative_to(place) for t in targets if t.is_relative_to(place)}
        if has_hard_links and entry.is_file() and entry.samefile(real):
            names.add(entry)
    return Path(pattern) in names or any(_is_named(pattern, name, skipped) for name in names)


def _is_named(pattern: str, file: Path, skipped: re.Pattern[str]) -> bool:
    for match in (file, *file.parents):
        is_skipped = bool(skipped.match(match.name))
        if is_a_root(match):
            return False
        if _fits(match.parts, Path(pattern).parts):
            return not is_skipped or match == Path(pattern)
        if is_skipped:
            return False
    return False


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if pattern and pattern[0] == "**":
        return any(_fits(names[start:], pattern[1:]) for start in range(len(names) + 1))
    if not (names and pattern):
        return not (names or pattern)
    expression = fnmatch.translate(pattern[0])
    for mark, digits in SPAN_DIGITS.items():
        expression = expression.replace(re.escape(f"{{{mark}}}"), digits)
    is_alike = names[0] == pattern[0] or bool(re.match(expression, names[0]))
    return is_alike and _fits(names[1:], pattern[1:])


def _entries(pattern: str, skipped: re.Pattern[str], links_only: bool) -> Iterator[Path]:
    """Yields the folders on the way to the pattern's matches, the matches, and their content."""
    whole = Path(SPAN_MARK.sub("[0-9]*", pattern))
    for start in whole.parents:
        yield from matches_of(str(start), skipped)
    seen: set[str] = set()
    waiting = matches_of(str(whole), skipped)
    yield from waiting
    while waiting:
        folder = waiting.pop()
        if not folder.is_dir() or is_a_root(folder) or os.path.realpath(folder) in seen:
            continue
        seen.add(os.path.realpath(folder))
        for entry in os.scandir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
            if not skipped.match(entry.name):
                if entry.is_symlink() or not links_only:
                    yield Path(entry)
                if entry.is_dir():
                    waiting.append(Path(entry))
