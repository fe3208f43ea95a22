"""Picks the source for a config's data. This is the one place that lists the kinds of data."""

from pipeline.config.data import Data
from pipeline.inputs.source import Precedent, Source
from pipeline.inputs.survey import Survey
from pipeline.media.source import MediaSource
from pipeline.records.layout import Layout
from pipeline.records.root import Root
from pipeline.storage.staging import stage_in
from pipeline.tables.source import TableSource
from pipeline.validation.schemas import curated_types
from trainer_module.errors import SettingError
from trainer_module.task_settings import Needs


def source_for(data: Data, needs: Needs) -> Source:
    return (TableSource if needs.kind == "table" else MediaSource)(data, needs)


def survey(source: Source, root: Root, live: Layout | None, schema_file: str | None) -> Survey:
    """A quick look at the input: which files there are, how they are read, and what is amiss."""
    if schema_file:
        stage_in(schema_file)
    found = source.survey(Precedent(live, live or root.latest_layout(), curated_types(schema_file)))
    time, columns = found.layout.split.time, found.layout.by_name
    if time and columns[time].type not in ("datetime", "number"):
        problem = f'"{time}" is read as {columns[time].type}, not as a datetime or a number.'
        raise SettingError("data.split.time", problem)
    return found
