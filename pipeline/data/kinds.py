"""Picks the source for a config's data. This is the one place that lists the kinds of data."""

from headrace_common.durations import DAY, as_times, bare_m_count, minutes_or_months
from headrace_common.errors import SettingError, suggestion
from pipeline.data.media.source import BoxSource, EpisodeSource, ImageSource, TileSource
from pipeline.data.source import Precedent, Source
from pipeline.data.sql.source import QuerySource
from pipeline.data.survey import Survey
from pipeline.data.tables.label_columns import refusal_of
from pipeline.data.tables.module_columns import with_module_needs
from pipeline.data.tables.source import TableSource
from pipeline.data.tables.values.zones import DATES_ALONE
from pipeline.data.validation.schemas import curated_types
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.staging import stage_in
from trainer_module.task_settings import Needs
from trainer_module.tasks.registry import needs_of

SOURCES: dict[str, type[Source]] = {
    source.kind: source
    for source in (TableSource, ImageSource, BoxSource, TileSource, EpisodeSource)
}
"""The source for each kind of data that a task can read. A query uses `QuerySource` instead."""


def source_type(kind: str) -> type[Source]:
    if kind not in SOURCES:
        raise SettingError("task.type", f'reads "{kind}". {suggestion(kind, list(SOURCES))}')
    return SOURCES[kind]


def source_of(config: Config) -> Source:
    if config.data.label_order and (config.submitted or not config.task.has_network):
        raise refusal_of("several labels")
    measures = list(filter(None, [config.gate.baseline]))
    needs = needs_of(config.task).model_copy(update={"measures": measures})
    if config.submitted:  # It learned from the values in the files, and not from cleaned ones.
        needs = needs.model_copy(update={"as_written": needs.kind == "table", "offsets": False})
    return source_for(config.data, with_module_needs(needs, config))


def source_for(data: Data, needs: Needs) -> Source:
    if data.query and needs.kind != QuerySource.kind:
        raise SettingError("data.query", "gives a table, which this task does not read.")
    return (QuerySource if data.query else source_type(needs.kind))(data, needs)


def survey(
    source: Source,
    root: Root,
    live: Layout | None,
    schema_file: str | None,
    accept_data: bool = False,
) -> Survey:
    """Surveys the source, and checks the settings about time against the layout that it finds.

    With `accept_data`, the columns need not keep the types that they have in the `live` layout.
    """
    data = source.data
    for key in ("window", "until"):
        if getattr(data, key) and not (data.has_span_marks or data.split.time):
            marks = "{SPAN}, or {YYYY}, {MM} and {DD}, in the path"
            raise SettingError(f"data.{key}", f"needs {marks}; or else data.split.time.")
    if schema_file:
        stage_in(schema_file)
    label_types = {label.name: label.type for label in live.labels} if live else {}
    live = None if accept_data else live
    latest = live or root.latest_layout()
    found = source.survey(Precedent(live, latest, curated_types(schema_file), label_types))
    time, columns = found.layout.split.time, found.layout.by_name
    if time and columns[time].type not in ("datetime", "number"):
        problem = f'"{time}" is read as {columns[time].type}, not as a datetime or a number.'
        raise SettingError("data.split.time", problem)
    split = data.split
    lengths = {"data.split.gap": split.gap, "data.window": data.time_window}
    sizes = zip(("eval", "test"), split.lengths or (), strict=False)
    lengths |= {f"data.split.{name}": n for name, n in sizes if n == getattr(split, name)}
    for key, length in lengths.items():
        require_unit_of_time(key, length, found)
    return found


def require_unit_of_time(key: str, length: str | float | None, found: Survey) -> None:
    """Requires a duration if the split's time column is a datetime, and else a plain number."""
    if length is None:
        return
    layout = found.layout
    if not (time := layout.split.time):
        raise SettingError(key, "needs data.split.time.")
    if (kind := layout.by_name[time].type) == "number" and isinstance(length, str):
        raise SettingError(key, f'"{time}" is a number, so give a plain number in its unit.')
    if kind == "datetime" and not isinstance(length, str):
        raise SettingError(key, f'"{time}" is a datetime, so give a duration such as {length:g}d.')
    if (count := bare_m_count(length)) and _may_mean_months(count, time, found):
        raise SettingError(key, minutes_or_months(length))


def _may_mean_months(count: int, time: str, found: Survey) -> bool:
    """Returns false only if the data covers so little time that minutes must be meant."""
    if found.layout.by_name[time].zone == DATES_ALONE or (count <= 12 and not found.is_whole):
        return True
    times = as_times(found.sample[time].drop_null())
    return bool(len(times) and times.max() - times.min() >= count * 7 * DAY)
