"""The list of the files that the examples were made from, stored as one JSON line for each."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace_common.base_models import Record
from headrace_common.locations import portable
from pipeline.workspace.records.spans import SpanKey

INPUTS_FILE = "inputs.jsonl"


class Input(Record):
    path: str
    sha256: str
    source: str | None = None
    split: str | None = None
    span: str | None = None


def write_inputs(target: Path, inputs: Iterable[Input]) -> None:
    with target.open("w", encoding="utf-8") as lines:
        lines.writelines(entry.model_dump_json() + "\n" for entry in inputs)


def path_on_record(path: Path) -> str:
    return os.fsencode(portable(path)).decode(errors="replace")


def read_inputs(path: Path) -> Iterator[Input]:
    with path.open("rb") as lines:
        yield from map(Input.model_validate_json, lines)


def unchanged_spans(earlier: Iterable[Input], now: Iterable[Input]) -> set[SpanKey]:
    """Returns the spans whose content is unchanged. A file that is its own span may have moved."""
    before, after = _digests_by_span(earlier), _digests_by_span(now)
    unchanged = {key for key, digests in after.items() if before.get(key) == digests}
    vacated = Counter(
        digests for key, digests in before.items() if not key.is_marked and key not in unchanged
    )
    for key, digests in after.items():
        if not key.is_marked and key not in unchanged and vacated[digests]:
            vacated[digests] -= 1
            unchanged.add(key)
    return unchanged


def _digests_by_span(inputs: Iterable[Input]) -> dict[SpanKey, tuple[str, ...]]:
    digests = defaultdict(list)
    for file in inputs:
        if file.source:
            key = SpanKey(file.source, file.split, file.span or file.path, bool(file.span))
            digests[key].append(file.sha256)
    return {key: tuple(sorted(own)) for key, own in digests.items()}
