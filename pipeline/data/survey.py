"""What a quick look at the input finds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from headrace_common.errors import DataError, SettingError, SettingErrors
from pipeline.data.files import InputFile
from pipeline.workspace.records.input_files import Input, path_on_record
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import SPLITS, Dataset, Label


@dataclass(frozen=True)
class Survey:
    files: list[InputFile]
    layout: Layout
    sample: pa.RecordBatch
    classes: list[str]
    """Those seen so far. A numeric label has none."""
    notes: list[str]
    is_whole: bool
    """Whether the sample has every row."""
    indexes: list[Path] = field(default_factory=list)
    """The files that the listing was read from, such as a COCO file."""
    is_representative: bool = True
    """False if the sample is only the first rows, which may be sorted by the label."""
    doubts: Sequence[str] = ()
    """What would make the score false, and only the config can settle. No model is pushed."""

    @property
    def paths(self) -> list[Path]:
        return [path for file in self.files for path in file.paths] + self.indexes

    def require_no_doubts(self) -> None:
        if self.doubts:
            raise DataError("\n".join(self.doubts))

    @cached_property
    def given_splits(self) -> list[str]:
        """Those that have files of their own."""
        return sorted({file.split for file in self.files if file.split in SPLITS})

    def inputs(self, digests: Mapping[Path, str]) -> Iterator[Input]:
        """Each path with its digest, as lineage records it."""
        owners = {path: file for file in self.files for path in file.paths}
        for path, digest in digests.items():
            file = owners.get(path)
            place = {"source": file.source, "split": file.split, "span": file.span} if file else {}
            yield Input(path=path_on_record(path), sha256=digest, **place)

    def dataset(self) -> Dataset:
        """What ExampleGen would describe, as far as the sample tells."""
        label = Label(name=self.layout.label.name, class_counts=dict.fromkeys(self.classes, 1))
        return Dataset(columns=[column.as_column() for column in self.layout.columns], label=label)


class UnknownColumnsError(SettingErrors):
    """Carries the table's real columns, so that the caller can check more against them."""

    def __init__(self, problems: list[SettingError], columns: list[str]) -> None:
        super().__init__(problems)
        self.columns = columns
