"""A quick look at the input: which files there are, how they will be read, and what is amiss."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pipeline.config.config import Config
from pipeline.config.data import Data, MediaOptions
from pipeline.data import splits
from pipeline.data.files import InputFile, describe, files_at, input_files, matching_files
from pipeline.data.findings import Survey, UnknownColumnsError, unknown_column
from pipeline.data.layout import Layout
from pipeline.data.leakage import leak_warnings
from pipeline.data.offsets import with_offsets
from pipeline.root import Root
from pipeline.storage.staging import stage_in
from pipeline.tables.categories import respelled
from pipeline.tables.formats import open_table
from pipeline.tables.raw import TableFile
from pipeline.tables.sample import Sample, sample_of
from pipeline.tables.spellings import spellings_in
from pipeline.tables.survey import lay_out, training_spellings, typed_sample
from pipeline.validation.schemas import curated_types
from trainer_module.errors import MOST_PROBLEMS, DataError, SettingError
from trainer_module.tasks.registry import needs_of


def survey(config: Config, live: Layout | None) -> Survey:
    needs = needs_of(config.task)
    for path in filter(None, (config.validation.schema_file, config.data.image_folder)):
        stage_in(path)
    earlier = live or Root.of(config).latest_layout()
    if needs.kind == "table":
        found = _survey_tables(config, live, earlier)
    else:
        from pipeline.media.survey import survey_media  # Tables need no image library.

        found = survey_media(config.data, needs, live, earlier)
    time, columns = found.layout.split.time, found.layout.by_name
    if time and columns[time].type not in ("datetime", "number"):
        problem = f'"{time}" is read as {columns[time].type}, not as a datetime or a number.'
        raise SettingError("data.split.time", problem)
    return found


def _survey_tables(config: Config, live: Layout | None, earlier: Layout | None) -> Survey:
    data = config.data
    options = data.read_options
    if data.format not in ("auto", "table"):
        raise SettingError("data.format", "this task reads tables. Set task.type.")
    if not data.label:
        raise SettingError("data.label", "is required.")
    for name in sorted(data.model_fields_set & set(MediaOptions.model_fields)):
        raise SettingError(f"data.{name}", "applies to images, but this task reads tables.")

    def has_rows(path: Path) -> bool:
        return any(len(b.rows) or b.malformed for b in open_table(path, options).batches())

    def find(pattern: str, key: str, is_span: bool) -> list[InputFile]:
        paths = filter(has_rows, files_at(pattern)) if is_span else matching_files(pattern, key)
        return [InputFile(path) for path in paths]

    files, notes = input_files(data, find)
    tables = [open_table(file.path, options) for file in files]
    names = list(dict.fromkeys(name for table in tables for name in table.names))
    unknown = _unknown_columns(data, names, describe(files), live)
    if names and (problems := list(islice(unknown, MOST_PROBLEMS + 1))):
        raise UnknownColumnsError(problems, names)
    sample = sample_with_rows(tables, describe(files))

    known = live.by_name if live else {}
    layout, layout_notes = lay_out(
        sample, data, known, curated_types(config.validation.schema_file)
    )
    spellings_in(tables[0], sample_of(tables[:1]).columns, layout.columns)  # Asks now, if it must.
    layout = layout.model_copy(update={"split": data.split})
    if not any(column.role == "feature" for column in layout.columns):
        raise DataError("No column is left to learn from, besides identifiers and ignored ones.")
    rows = typed_sample(sample, layout)
    # A user's task gets each number as it is in the data.
    layout = with_offsets(layout, rows if config.task.type == "tabular" else None)
    earlier_keys = earlier.key_columns if earlier and not earlier.split.by else []
    keys = splits.key_columns(layout, rows, earlier_keys)
    spellings = training_spellings(layout, rows, live.spellings if live else {})
    layout = layout.model_copy(update={"key_columns": keys, "spellings": spellings})
    rows = respelled(rows, spellings)
    labels = rows[data.label].drop_null().unique()
    classes = [] if layout.label.type == "number" else sorted(labels.to_pylist())
    notes += [*layout_notes, *leak_warnings(rows, layout)]
    return Survey(files, layout, rows, classes, notes, sample.is_whole)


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
