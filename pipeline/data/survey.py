"""`Survey`, the result of a quick look at the input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from headrace_common.errors import DataError, SettingError, SettingErrors
from pipeline.data.files import InputFile
from pipeline.workspace.records.input_files import Input, path_on_record
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import SPLITS, Dataset, Label


@dataclass(frozen=True)
class Survey:
    """The input files, how to read them, and a sample of their rows."""

    files: list[InputFile]
    layout: Layout
    sample: pa.RecordBatch
    classes: list[str]
    """The label's classes that have been seen so far. Empty for a number or several labels."""
    notes: list[str]
    is_whole: bool
    """Whether the sample has every row."""
    indexes: list[Path] = field(default_factory=list)
    """The files that the listing was read from, such as a COCO file."""
    is_representative: bool = True
    """False if the sample is only the first rows, which may be sorted by the label, or if a
    TFX module has yet to make the label."""
    doubts: Sequence[str] = ()
    """Findings that could make the score misleading. No model is pushed until the config settles
    them."""

    @property
    def paths(self) -> list[Path]:
        return [path for file in self.files for path in file.paths] + self.indexes

    def require_no_doubts(self) -> None:
        if self.doubts:
            raise DataError(
                "\n".join([*self.doubts, "No model is pushed until the config settles this."])
            )

    @cached_property
    def given_splits(self) -> list[str]:
        """The splits that have files of their own."""
        return sorted({file.split for file in self.files if file.split in SPLITS})

    def inputs(self, digests: Mapping[Path, str]) -> Iterator[Input]:
        """Yields each path with its digest, in the form that lineage records."""
        owners = {path: file for file in self.files for path in file.paths}
        for path, digest in digests.items():
            file = owners.get(path)
            place = {"source": file.source, "split": file.split, "span": file.span} if file else {}
            yield Input(path=path_on_record(path), sha256=digest, **place)

    def dataset(self) -> Dataset:
        """Returns the `Dataset` that ExampleGen would write, as far as the sample shows it."""
        labels = list(map(self._label, self.layout.labels or [self.layout.label]))
        columns = [column.as_column() for column in self.layout.columns]
        return Dataset(columns=columns, label=Label.of_several(labels))

    def _label(self, column: ColumnLayout) -> Label:
        is_yes_or_no = self.layout.label_order and column.type != "number"
        counts = dict.fromkeys(column.no_and_yes if is_yes_or_no else self.classes, 1)
        if column.tags:
            return Label(
                name=column.name, class_counts=counts, has_tags=True, rows=len(self.sample)
            )
        return Label(name=column.name, class_counts=counts)


class UnknownColumnsError(SettingErrors):
    """Settings name columns that the table lacks. `columns` lists those that it has."""

    def __init__(self, problems: list[SettingError], columns: list[str]) -> None:
        super().__init__(problems)
        self.columns = columns
