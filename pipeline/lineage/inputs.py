"""The exact files that examples were made from, one to a line."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline.data.findings import Survey
from trainer_module.locations import portable
from trainer_module.settings import Record

INPUTS_FILE = "inputs.jsonl"


class Input(Record):
    path: str
    sha256: str
    source: str | None = None
    split: str | None = None
    span: str | None = None


def write_inputs(target: Path, found: Survey, digests: Mapping[Path, str]) -> None:
    owners = {path: file for file in found.files for path in file.paths}
    with target.open("w", encoding="utf-8") as lines:
        for path, digest in digests.items():
            owner = owners.get(path)
            place = (
                {"source": owner.source, "split": owner.split, "span": owner.span} if owner else {}
            )
            name = os.fsencode(portable(path)).decode(errors="replace")
            lines.write(Input(path=name, sha256=digest, **place).model_dump_json() + "\n")


def read_inputs(path: Path) -> Iterator[Input]:
    with path.open("rb") as lines:
        yield from map(Input.model_validate_json, lines)
