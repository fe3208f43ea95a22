"""Finds the input files that the config names, and the span that each belongs to."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from headrace_common.errors import SettingError, listing, suggestion
from headrace_common.locations import resolved, url_of
from pipeline.data.span_windows import spans_in_window
from pipeline.workspace.config.data import Data
from pipeline.workspace.storage.staging import remote_matches, stage_in
from trainer_module.data.dataset import DEFAULT_SOURCE

SPAN_DIGITS = {"YYYY": r"\d{4}", "MM": r"\d\d?", "DD": r"\d\d?", "SPAN": r"\d+"}
_MOST_NAMED = 10
SPAN_MARK = re.compile(rf"\{{({'|'.join(SPAN_DIGITS)})\}}")
NOT_DATA = re.compile(
    r"[._]|~\$|(readme|license|licence)(\.\w+)?$|thumbs\.db$|desktop\.ini$"
    r"|(success|done|ready|manifest)$|.*\.(crc|md|tmp|part|lock|done|yaml|yml|py)$",
    re.IGNORECASE,
)


class Section(NamedTuple):
    """A stretch of a large file that one worker reads by itself."""

    start: int
    end: int
    """`start` and `end` count bytes in a text file, and row groups in a Parquet file."""
    first_place: int
    """The line or row number at its start."""
    encoding: str | None = None
    """The file's encoding, if the text before this section has revealed it."""


@dataclass(frozen=True, slots=True)
class InputFile:
    """One file of input, with the data source, split and span that it belongs to."""

    path: Path
    source: str = DEFAULT_SOURCE
    split: str | None = None
    """The split that all its rows go to, or None if the split rule divides them."""
    span: str | None = None
    beside: tuple[Path, ...] = ()
    """Other files that are read with it, such as its mask."""
    facts: dict[str, Any] | None = None
    """JSON values that are known without opening the file, such as the label that its folder gives.
    """
    section: Section | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, *self.beside


Finder = Callable[[str, str, bool], list[InputFile]]
"""Lists the files at a pattern. Takes the pattern, its setting's key, and whether it is one span. A
span may have no files; for any other pattern that is an error."""


def input_files(data: Data, find: Finder) -> tuple[list[InputFile], list[str]]:
    """Returns the files, and a note for each span that has no data."""
    files: list[InputFile] = []
    notes = []
    for key, pattern, given in data_patterns(data):
        if not SPAN_MARK.search(pattern):
            stage_in(pattern)
            files += [replace(file, **given) for file in find(pattern, key, False)]
            continue
        used, spans = 0, dict(_spans_latest_first(pattern))
        for span in spans_in_window(list(spans), data):
            if used == data.span_count:
                break
            stage_in(span_pattern := spans[span])
            if found := find(span_pattern, key, True):
                files += [replace(file, **given, span=span) for file in found]
                used += 1
            else:
                notes.append(f"The span {span} has no data, so it is not used.")
        if not used:
            raise SettingError(key, f"no span with data matches {pattern}.")
    return sorted(files, key=lambda file: (file.source, file.split or "", file.path)), notes


def matching_files(pattern: str, key: str) -> list[Path]:
    """Returns the files at a pattern. If there are none, raises a `SettingError` for `key`."""
    if files := files_at(pattern):
        return files
    path = Path(pattern)
    if path.is_dir() or glob.has_magic(pattern) or not path.parent.is_dir():
        raise SettingError(key, f"there are no data files at {pattern}.")
    beside = sorted(entry.name for entry in path.parent.iterdir() if not NOT_DATA.match(entry.name))
    raise SettingError(key, f"there is no {pattern}. {suggestion(path.name, beside)}")


def files_at_argument(pattern: str) -> list[Path]:
    """Returns the files at a path from the command line. Span marks match every span."""
    pattern = str(resolved(SPAN_MARK.sub("*", pattern)))
    stage_in(pattern)
    return matching_files(pattern, "DATA")


def describe(files: list[InputFile]) -> str:
    """Names the files briefly for a message: by their spans, their folder or their names."""
    if spans := sorted({file.span for file in files if file.span}, key=lambda s: (len(s), s)):
        first, last = spans[0], spans[-1]
        return f"span {first}" if first == last else f"{len(spans)} spans, {first} to {last}"
    if len(files) > _MOST_NAMED:
        folder = os.path.commonpath([file.path.parent for file in files])
        return f"{len(files):,} files in {os.path.basename(folder)}"
    return listing((file.path.name for file in files), most=2)


def data_patterns(data: Data) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields the key and pattern of each path in the config, and the `InputFile` fields it sets."""
    if data.path:
        yield "data.path", data.path, {}
    for split, pattern in data.files or ():
        if pattern:
            yield f"data.files.{split}", pattern, {"split": None if split == "train" else split}
    for name, pattern in (data.sources or {}).items():
        yield f"data.sources.{name}", pattern, {"source": name}
    for name, pattern in data.validation_sets.items():
        yield f"data.validation_sets.{name}", pattern, {"split": name}


def files_at(pattern: str) -> list[Path]:
    if Path(pattern).is_file():
        return [Path(pattern)]
    return sorted({file for match in matches_of(pattern) for file in _files_under(match)})


def matches_of(pattern: str, skipped: re.Pattern[str] = NOT_DATA) -> list[Path]:
    """Expands a glob. The leading folders that exist are taken literally, even `[old]`."""
    path = Path(pattern)
    if path.exists():
        return [path]
    base = next(parent for parent in path.parents if parent.exists())
    matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)
    return [base / match for match in matches if not skipped.match(Path(match).name)]


def is_a_root(folder: Path) -> bool:
    """Returns whether this is a pipeline's root, which is never data, even in a data folder."""
    return os.path.exists(folder / "metadata.sqlite")


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif not is_a_root(path):
        for entry in path.iterdir():
            if not NOT_DATA.match(entry.name):
                yield from _files_under(entry)


def _spans_latest_first(pattern: str) -> list[tuple[str, str]]:
    """Returns each span's name and pattern. A span exists once its own file or folder does."""
    parts = Path(pattern).parts
    depth = max(index for index, part in enumerate(parts) if SPAN_MARK.search(part)) + 1
    head = str(Path(*parts[:depth]))
    pieces = SPAN_MARK.split(head)
    marks = pieces[1::2]
    expression = "".join(
        f"({SPAN_DIGITS[piece]})" if index % 2 else _as_expression(piece)
        for index, piece in enumerate(pieces)
    )
    spans = {}
    for match in (remote_matches if url_of(head) else matches_of)(SPAN_MARK.sub("[0-9]*", head)):
        if found := re.fullmatch(expression, str(match)):
            digits = dict(zip(marks, found.groups(), strict=True))
            ordered = [digits[mark] for mark in SPAN_DIGITS if mark in digits]
            filled = SPAN_MARK.sub(lambda mark, digits=digits: digits[mark[1]], pattern)  # type: ignore[misc]
            spans[tuple(map(int, ordered))] = ("-".join(ordered), filled)
    return [spans[key] for key in sorted(spans, reverse=True)]


def _as_expression(piece: str) -> str:
    return re.escape(piece).replace(r"\*\*", ".*").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
