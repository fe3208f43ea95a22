"""A quick look at the input: which files there are, how they will be read, and what is amiss."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pipeline.config.config import Config
from pipeline.config.data import Data
from pipeline.data import splits
from pipeline.data.files import InputFile, describe, input_files
from pipeline.data.layout import Layout
from pipeline.data.leakage import leak_warnings
from pipeline.root import Root
from pipeline.tables.formats import open_table
from pipeline.tables.raw import TableFile
from pipeline.tables.sample import Sample, sample_of
from pipeline.tables.spellings import spellings_in
from pipeline.tables.survey import lay_out, typed_sample
from pipeline.validation.schemas import curated_types
from trainer_module.dataset import Dataset, Label
from trainer_module.errors import DataError, SettingError, SettingErrors, suggestion


@dataclass(frozen=True)
class Survey:
    files: list[InputFile]
    layout: Layout
    sample: pa.RecordBatch
    notes: list[str]
    is_whole: bool
    """Whether the sample has every row."""

    @property
    def classes(self) -> list[str]:
        """Those in the sample. A numeric label has none."""
        label = self.layout.label
        found = self.sample[label.name].drop_null().unique()
        return [] if label.type == "number" else sorted(found.to_pylist())

    def dataset(self) -> Dataset:
        """What ExampleGen would describe, as far as the sample tells."""
        label = Label(name=self.layout.label.name, class_counts=dict.fromkeys(self.classes, 1))
        return Dataset(columns=[column.as_column() for column in self.layout.columns], label=label)


class UnknownColumnsError(SettingErrors):
    """Carries the table's real columns, so that the caller can check more against them."""

    def __init__(self, problems: list[SettingError], columns: list[str]) -> None:
        super().__init__(problems)
        self.columns = columns


def survey(config: Config, live: Layout | None) -> Survey:
    data = config.data
    options = data.read_options

    def has_rows(path: Path) -> bool:
        return any(len(b.rows) or b.malformed for b in open_table(path, options).batches())

    files, notes = input_files(data, has_rows)
    tables = [open_table(file.path, options) for file in files]
    names = list(dict.fromkeys(name for table in tables for name in table.names))
    if names and (problems := list(_unknown_columns(data, names, describe(files), live))):
        raise UnknownColumnsError(problems, names)
    sample = sample_with_rows(tables, describe(files))

    known = live.by_name if live else {}
    layout, layout_notes = lay_out(
        sample, data, known, curated_types(config.validation.schema_file)
    )
    spellings_in(tables[0], sample_of(tables[:1]).columns, layout.columns)  # Asks now, if it must.
    layout = layout.model_copy(update={"split": data.split})
    _require_usable(layout)
    rows = typed_sample(sample, layout)
    earlier = live or Root(config.root).latest_layout()
    earlier_keys = earlier.key_columns if earlier and not earlier.split.by else []
    layout = layout.model_copy(
        update={"key_columns": splits.key_columns(layout, rows, earlier_keys)}
    )
    return Survey(
        files, layout, rows, [*notes, *layout_notes, *leak_warnings(rows, layout)], sample.is_whole
    )


def sample_with_rows(tables: list[TableFile], where: str) -> Sample:
    tables = [table for table in tables if table.names]
    if not tables:
        raise DataError(f"There is no data in {where}.")
    sample = sample_of(tables)
    if not sample.rows:
        malformed = (
            row for table in tables for batch in table.batches() for row in batch.malformed
        )
        raise DataError(str(next(malformed, f"There is only a header in {where}, and no rows.")))
    return sample


def unknown_column(key: str, name: str, columns: list[str], where: str) -> SettingError:
    return SettingError(key, f'there is no column "{name}" in {where}. {suggestion(name, columns)}')


def _unknown_columns(
    data: Data, names: list[str], where: str, live: Layout | None
) -> Iterator[SettingError]:
    named = [("data.label", data.label), ("data.weight", data.weight)]
    named += [("data.split.time", data.split.time), *(("data.split.by", n) for n in data.split.by)]
    # Ignoring a column that the live model knows is how one accepts that it is gone.
    known = live.by_name if live else {}
    named += [("data.ignore", name) for name in data.ignore if name not in known]
    named += [(f"data.types.{name}", name) for name in data.types if name not in known]
    for key, name in named:
        if name is not None and name not in names:
            yield unknown_column(key, name, names, where)
    if data.label in (*data.ignore, data.weight):
        yield SettingError("data.label", f'"{data.label}" cannot also be ignored or be the weight.')


def _require_usable(layout: Layout) -> None:
    if not any(column.role == "feature" for column in layout.columns):
        raise DataError("No column is left to learn from, besides identifiers and ignored ones.")
    time = layout.split.time
    if time and layout.by_name[time].type not in ("datetime", "number"):
        problem = f'"{time}" is read as {layout.by_name[time].type}, not as a datetime or a number.'
        raise SettingError("data.split.time", problem)
