"""`backtest`: replays the whole pipeline over past periods, in a temporary root."""

import itertools
import statistics
import tempfile
from datetime import tzinfo
from pathlib import Path

import numpy as np

from headrace_common.calendar_time import JUST_AFTER, Timeline
from headrace_common.durations import as_times, is_duration, length_of, months_in, shown
from headrace_common.errors import ConfigError, DataError, SettingError
from headrace_common.progress import Watcher, watched_by, watcher
from pipeline.components import checks
from pipeline.components.runners.results import RunResult
from pipeline.components.runners.session import run_pipeline
from pipeline.data.kinds import require_unit_of_time, source_type
from pipeline.data.survey import Survey
from pipeline.data.tables.values.zones import clock_of
from pipeline.project.results import Backtest, BacktestPeriod
from pipeline.registry import retention
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.config import Config, Push
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE, Root, new_run_id
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.records.verdict import storable
from trainer_module.data.dataset import GAP, SPLITS, Dataset, row_groups
from trainer_module.metrics.sums import Sums
from trainer_module.tasks.registry import create_task


def backtest(loaded: LoadedConfig, periods: int, every: str | None) -> Backtest:
    config, survey = loaded.require_valid(), checks.check(loaded).survey
    split, layout = config.data.split, survey.layout
    if not split.time or not source_type(layout.needs.kind).has_plain_columns:
        raise SettingError("data.split", "a backtest needs a table that is split by time.")
    length = _length(every, config, survey)
    is_datetime, found = layout.by_name[split.time].type == "datetime", []
    with tempfile.TemporaryDirectory(prefix="headrace-backtest-") as scratch:
        watcher().stage_started("Reading")
        whole = _in_root(
            config, Path(scratch, "all"), window=None, split=split.model_copy(update={"gap": None})
        )
        run = _run(whole, "ExampleGen").run
        read = Store(Root.of(whole)).stages(run)["ExampleGen"]
        assert read.folder and read.record
        first, last = (
            read.record.details["periods"]["train"][0],
            read.record.details["periods"]["test"][1],
        )
        if isinstance(length, str) and months_in(length):
            zone = clock_of(layout.by_name[split.time].zone)
            ends = month_borders(
                _times(read.folder / "examples", split.time), zone, length, periods
            )
        else:
            after = last + _step(read.folder / "examples", split.time)
            ends = (after - length_of(length) * np.arange(periods, -1, -1)).tolist()
        if ends[0] <= first:
            raise ConfigError(
                f"--periods: the data covers only {(last - first) / length_of(length):.0f} of "
                "them. Ask for fewer periods, or for shorter ones with --every."
            )
        for start, end in itertools.pairwise(ends):
            watcher().stage_started(name := shown(start, is_datetime))
            replay = _in_root(config, Path(scratch, "replay"), until=name)
            verdict, reasons = _replayed(replay)
            live = Registry.of(replay).live()
            rows, metrics = _scores(live, config, read.folder / "examples", start, end)
            found.append(
                BacktestPeriod(
                    start=name,
                    verdict=verdict,
                    reasons=reasons,
                    version=live and live.number,
                    rows=rows,
                    metrics=metrics,
                )
            )
            score = next((f", then {n} {v:.4g}" for n, v in metrics.items() if v is not None), "")
            watcher().told(f"  {name}  {verdict}{score}")
    names = dict.fromkeys(name for period in found for name in period.metrics)
    scores = {n: [v for p in found if (v := p.metrics.get(n)) is not None] for n in names}
    means = {name: statistics.fmean(values) if values else None for name, values in scores.items()}
    return Backtest(periods=found, pushed=sum(p.verdict == "pushed" for p in found), metrics=means)


def month_borders(times: np.ndarray, zone: tzinfo, length: str, periods: int) -> list[float]:
    """Returns where each period of calendar months starts, and then where the last one ends.

    Each border is counted from the last row, so none drifts. A period starts at its first row, so
    that it is named after a date that the data has.
    """
    timeline, after = Timeline(times, zone), float(times[-1]) + JUST_AFTER
    borders = [timeline.before(after, *[length] * count) for count in range(periods, -1, -1)]
    firsts = times[np.searchsorted(times, borders[:-1])].tolist()
    # A period without rows starts at the first whole second, because `until` is given in seconds.
    return [
        first if first < end else 1000 * float(np.ceil(start / 1000))
        for first, (start, end) in zip(firsts, itertools.pairwise(borders), strict=True)
    ] + [after]


def _times(examples: Path, time: str) -> np.ndarray:
    """Returns the distinct times of all rows, in order."""
    shards = [s for s in Dataset.of_examples(examples).shards if s.split in (*SPLITS, GAP)]
    each = [np.unique(as_times(group.load([time])[0])) for group in row_groups(examples, shards)]
    return np.unique(np.concatenate(each))


def _length(every: str | None, config: Config, survey: Survey) -> str | float:
    given = every or (config.data.split.lengths or (None, None))[1]
    if given is None:
        raise ConfigError("--every: say how often the model is retrained, such as 7d.")
    try:
        length = given if is_duration(str(given)) else float(given)
    except ValueError:
        length = 0
    if not 0 < length_of(length) < np.inf:
        raise ConfigError(
            f'--every: expected a number or a duration such as 7d or 1mo, got "{given}".'
        )
    require_unit_of_time("--every", length, survey)
    return length


def _in_root(config: Config, root: Path, **data: object) -> Config:
    """Returns a config that writes only under `root`, and so runs none of the user's components."""
    apart = {
        "root": str(root),
        "push": Push(),
        **dict.fromkeys(("metadata", "vertex", "components")),
    }
    return config.model_copy(update=apart | {"data": config.data.model_copy(update=data)})


def _run(config: Config, last_stage: str = "Pusher") -> RunResult:
    with Root.of(config).locked(), watched_by(Watcher()):
        return run_pipeline(config, new_run_id(), RunOptions(last_stage=last_stage))


def _replayed(config: Config) -> tuple[str, list[str]]:
    try:
        result = _run(config)
    except DataError as refusal:
        return "refused", str(refusal).splitlines()
    # The disk then holds about one run, however many periods there are.
    retention.collect(Root.of(config), Registry.of(config), {}, retention.Rule(1, 1, 0), False)
    return result.verdict or "", result.reasons


def _step(examples: Path, time: str) -> float:
    """Returns the usual time between rows. The last period ends that long after the last row."""
    *_, group = row_groups(examples, Dataset.of_examples(examples).shards_of("test"))
    steps = np.diff(np.unique(as_times(group.load([time])[0])))
    is_datetime = Dataset.of_examples(examples).column(time).type == "datetime"
    return max(float(np.median(steps)) if len(steps) else 1, 1000 * is_datetime)


def _scores(
    live: Version | None, config: Config, examples: Path, start: float, end: float
) -> tuple[int, dict[str, float | None]]:
    from pipeline.evaluation.gate.baseline import Baseline

    dataset, layout = Dataset.of_examples(examples), Layout.read(examples / LAYOUT_FILE)
    task, sums, count = create_task(config.task, dataset), Sums.empty(), 0
    model = live and Baseline(live, False, layout, as_served=True)
    for group in row_groups(examples, [s for s in dataset.shards if s.split in (*SPLITS, GAP)]):
        times = as_times(group.load([layout.split.time or ""])[0])
        count += (is_inside := (times >= start) & (times < end)).sum()
        if model and is_inside.any():
            rows = group.load().filter(is_inside)
            sums += task.scorecard().terms(rows, model.score(rows, task)[1]).merged()
    return int(count), storable(task.scorecard().values(sums.total())) if live and count else {}
