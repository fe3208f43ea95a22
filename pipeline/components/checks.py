"""Finds the problems of a config and its data before a run, as `headrace check` does.

For a built-in task, the checks do not import TensorFlow.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
from pydantic import ValidationError

from headrace_common.errors import MOST_PROBLEMS, DataError, SettingError, SettingErrors, suggestion
from pipeline.components.memory_check import memory_problems
from pipeline.components.submission_check import require_fair_submission, submission_problems
from pipeline.components.tfx_modules.checks import module_problems
from pipeline.data import bad_rows
from pipeline.data.kinds import require_unit_of_time, source_of, survey
from pipeline.data.source import Source
from pipeline.data.survey import Survey, UnknownColumnsError
from pipeline.data.validation.column_settings import unknown_validation_columns
from pipeline.evaluation.gate.outside import baseline_problems
from pipeline.evaluation.gate.slices import MOST_SLICES_OF_A_COLUMN, column_of
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.registry.trainings.origins import find_origin
from pipeline.registry.trainings.search_space import space_problems
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.columns import unknown_column
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.estimator import estimator_problems
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.config.loader import LoadedConfig, explain
from pipeline.workspace.config.monitor import NO_LATE_LABELS
from pipeline.workspace.config.placement import cluster_problems
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import RunOptions
from trainer_module.metrics import names
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import BUILT_IN, loaded_settings, task_class
from trainer_module.tasks.tfx.eval_config import KEY as EVAL_CONFIG
from trainer_module.train_settings import TrainSettings
from trainer_module.training import keras_names
from trainer_module.training.plan import batch_shares
from trainer_module.vision.settings import ImageSettings

_FILES_TO_TRY = 3
_BOUNDS = ("floors", "ceilings", "slice_floors", "slice_ceilings")


@dataclass(frozen=True)
class Checked:
    """A config that has passed the checks, with its source and the survey of its data."""

    config: Config
    source: Source
    survey: Survey

    def planned(self, options: RunOptions) -> RunOptions:
        """Returns the options, with a refit if the survey chose a split by time by itself."""
        layout = self.survey.layout
        is_due = layout.is_split_found and layout.split.time and self.config.train.refit is None
        return options.model_copy(update={"refit": True}) if is_due else options

    @property
    def heading(self) -> str:
        task = self.config.task.type.rpartition(":")[2]
        return f"{self.config.name}  {self.source.describe(self.survey, task)}"


def check(loaded: LoadedConfig, accept_data: bool = False) -> Checked:
    """Checks a config against itself, the root and a sample of the data.

    Raises:
        ConfigError: With all of the config's problems.
        DataError: With the data's first problem, if the config has none.
    """
    config, problems = loaded.config, list(loaded.problems)
    misplaced = list(cluster_problems(config))
    if misplaced or any(problem.key in ("root", "push.path") for problem in problems):
        raise loaded.error(problems + misplaced)
    root, registry = Root.of(config), Registry.of(config)
    root.require_known_format()
    live, task, train = registry.live(), config.task, config.train
    source, found, columns, refusal = None, None, None, None
    try:
        source = source_of(config)
        layout = live.layout if live else None
        found = survey(source, root, layout, config.validation.schema_file, accept_data)
        columns = list(found.layout.by_name)
    except UnknownColumnsError as error:
        problems, columns = problems + error.problems, error.columns
    except SettingError as error:
        # A setting that the loader has refused is absent here, which is no second problem.
        problems += [error] * all(known.key != error.key for known in problems)
    except DataError as error:
        refusal = error

    for finder in (
        lambda: _task_problems(task, config.gate, train.monitor, found),
        lambda: _bound_problems(config.gate, task.type in BUILT_IN),
        lambda: _slice_problems(
            config.gate, columns and [*columns, *task.derived_columns()], found
        ),
        lambda: _eval_config_problems(config, columns, found),
        lambda: unknown_validation_columns(config.validation, columns),
        lambda: _freezing_problems(task, train),
        lambda: _training_problems(train, config.data.sources or (), found),
        lambda: _lifecycle_problems(config, found),
        lambda: baseline_problems(config.gate.baseline, found),
        lambda: estimator_problems(config),
        lambda: space_problems(config),
        lambda: module_problems(config),
        lambda: _origin_problems(train, root, registry, live) if task.type != "tfx" else iter(()),
        lambda: submission_problems(config),
        lambda: memory_problems(task, train, found, bool(config.vertex)) if found else iter(()),
    ):
        try:
            problems += islice(finder(), MOST_PROBLEMS + 1)
        except SettingError as error:
            problems.append(error)
        except SettingErrors as error:
            problems += error.problems
    if problems:
        raise loaded.error({str(problem): problem for problem in problems}.values())
    if source is None or found is None:
        raise refusal or AssertionError("A survey ends in a result or in an error.")
    require_fair_submission(config, found, live)
    return Checked(config, source, found)


def require_readable_start(checked: Checked) -> None:
    """Raises `DataError` if the last few files begin with bad rows. A run reads all rows itself."""
    layout = checked.survey.layout
    for file in checked.survey.files[-_FILES_TO_TRY:]:
        first = next(checked.source.read([file], layout), None)
        if first and first.bad_rows and not checked.config.data.max_bad_rows:
            listed = bad_rows.describe(first.bad_rows, len(first.bad_rows))
            raise DataError(f"{listed}\n{checked.source.bad_row_advice}")


def require_known_metrics(gate: Gate, known: Sequence[str]) -> None:
    if problems := list(_unknown_metrics(_gate_metrics(gate), known)):
        raise SettingErrors(problems)


def require_few_slices(gate: Gate, derived: Mapping[str, pa.Array]) -> None:
    """Checks the slices on derived columns, which have values only once TensorFlow has run."""
    for index, part in ((i, part) for i, spec in enumerate(gate.slices) for part in spec):
        key, values = f"gate.slices.{index}", derived.get(name := column_of(part))
        if values is not None and isinstance(part, str):
            for problem in _too_many_slices(key, name, values):
                raise problem
        elif values is not None and values.type != pa.float64():
            raise SettingError(key, f'ranges need a number, and "{name}" is not one.')


def _too_many_slices(key: str, name: str, values: pa.Array) -> Iterator[SettingError]:
    if len(values.unique()) > MOST_SLICES_OF_A_COLUMN:
        advice = f"For ranges, write {{column: {name}, edges: [10, 20]}}."
        yield SettingError(key, f'"{name}" has over {MOST_SLICES_OF_A_COLUMN:,} values. {advice}')


def _gate_metrics(gate: Gate) -> dict[str, str | None]:
    named: dict[str, str | None] = {
        f"gate.{setting}.{name}": name for setting in _BOUNDS for name in getattr(gate, setting)
    }
    return {**named, "gate.metric": gate.metric}


def _unknown_metrics(named: dict[str, str | None], known: Sequence[str]) -> Iterator[SettingError]:
    for key, name in named.items():
        if name is not None and name not in known:
            is_other_kind = name in (*names.for_classes(0), *names.for_classes(2))
            hint = f"It has: {', '.join(known)}." if is_other_kind else suggestion(name, known)
            yield SettingError(key, f'this task and label have no metric "{name}". {hint}')


def _bound_problems(gate: Gate, is_built_in: bool) -> Iterator[SettingError]:
    """Finds bounds outside a metric's range. The range is known only for built-in tasks."""
    for setting in _BOUNDS:
        for name, bound in getattr(gate, setting).items():
            least, most = names.range_of(name) if is_built_in else (-math.inf, math.inf)
            if not least <= bound <= most:
                limit = f"at most {most:.4g}" if bound > most else f"at least {least:.4g}"
                always_met = (bound > most) == setting.endswith("ceilings")
                result = "every model meets" if always_met else "no model can meet"
                problem = f"{name} is {limit}, so {result} {bound:g}."
                is_percentage = most == 1 and 10 <= bound <= 100
                advice = f" For {bound:g}%, write {bound / 100:g}." if is_percentage else ""
                yield SettingError(f"gate.{setting}.{name}", problem + advice)
    for scope in ("", "slice_"):
        ceilings = getattr(gate, f"{scope}ceilings")
        for name, floor in getattr(gate, f"{scope}floors").items():
            if floor > ceilings.get(name, math.inf):
                problem = f"no model can meet both {floor:g} and the ceiling of {ceilings[name]:g}."
                yield SettingError(f"gate.{scope}floors.{name}", problem)


def _task_problems(
    task: TaskSettings, gate: Gate, monitor: str | None, found: Survey | None
) -> Iterator[SettingError]:
    try:
        settings = loaded_settings(task)
    except ValidationError as error:
        model = task_class(task.type).settings_type
        yield from explain(error, model, task.model_dump(), ("task",)).values()
        return
    if found:
        yield from settings.column_problems(found.layout.by_name)
    found = found if found and found.is_representative else None
    if found:
        # The sample may lack classes that come later; the Trainer checks again with all of them.
        problems = settings.label_problems(found.dataset().label)
        yield from (p for p in problems if found.is_whole or "no class" not in p.problem)
    for key, name in (("gate.metric", gate.metric), ("train.monitor", monitor)):
        if problem := names.ranking_problem(
            (name or "").rpartition("/")[2], settings.quantile_levels()
        ):
            yield SettingError(key, problem)
    if known := _metric_names(settings, found):
        named = _gate_metrics(gate)
        if "map" in known and not (found and found.is_whole):
            known = [*known, *(name for name in named.values() if name and name.startswith("ap_"))]
        yield from _unknown_metrics(named, known)
        monitored = monitor and monitor.rpartition("/")[2]
        yield from _unknown_metrics({"train.monitor": monitored}, [*known, "loss"])


def _metric_names(settings: TaskSettings, found: Survey | None) -> Sequence[str]:
    if settings.type not in BUILT_IN:  # The user's task, which is imported by now, can be asked.
        task = task_class(settings.type)
        return task(settings, found.dataset()).scorecard().names if found else ()
    if found:
        return settings.metric_names_for(found.dataset().label) or ()
    possible = (settings.metric_names(classes) or () for classes in ([], ["a", "b"]))
    return list(dict.fromkeys(name for some in possible for name in some))


def _slice_problems(
    gate: Gate, columns: list[str] | None, found: Survey | None
) -> Iterator[SettingError]:
    parts = [(f"gate.slices.{i}", part) for i, spec in enumerate(gate.slices) for part in spec]
    for key, part in [*parts, *(("gate.groups", name) for name in gate.groups)]:
        name = column_of(part)
        column = found.layout.by_name.get(name) if found else None
        if columns is not None and name not in columns:
            yield unknown_column(key, name, columns, "the data")
        elif not (found and column):
            continue
        elif not column.is_plain:
            yield SettingError(key, f'"{name}" is not a column of single values.')
        elif not isinstance(part, str):
            if column.type != "number" and column.role != "ignored":
                yield SettingError(key, f'ranges need a number, and "{name}" is a {column.type}.')
        elif key != "gate.groups":
            yield from _too_many_slices(key, name, found.sample[name])


def _eval_config_problems(
    config: Config, columns: list[str] | None, found: Survey | None
) -> Iterator[SettingError]:
    thresholds = Thresholds.of(config.task)
    for problem in _slice_problems(thresholds.added_to(Gate()), columns, found):
        yield SettingError(EVAL_CONFIG, f"in a slicing spec, {problem.problem}")
    if thresholds.weight not in (None, config.data.weight):
        weighs = f'it weights the rows by "{thresholds.weight}".'
        yield SettingError(EVAL_CONFIG, f"{weighs} Name that column in data.weight.")
    if found and found.is_representative:
        yield from thresholds.problems(found.classes)


def _freezing_problems(task: TaskSettings, train: TrainSettings) -> Iterator[SettingError]:
    if not (isinstance(task, ImageSettings) and task.freeze_backbone):
        return
    if not (task.pretrained or train.init_from):
        problem = "the backbone would keep its random weights."
        advice = "Remove this to train from scratch, or set task.pretrained or train.init_from."
        yield SettingError("task.freeze_backbone", f"{problem} {advice}")


def _training_problems(
    train: TrainSettings, named: Iterable[str], found: Survey | None
) -> Iterator[SettingError]:
    sources = sorted({file.source for file in found.files} if found else named)
    for name in train.shares(sources):
        if name not in sources and (found or sources):
            problem = f'there is no data source "{name}". {suggestion(name, sources)}'
            yield SettingError("train.sources", problem)
    if train.batch_size % train.cpu_replicas:
        problem = f"{train.batch_size} does not divide among {train.cpu_replicas} replicas."
        yield SettingError("train.batch_size", problem)
    yield from keras_names.problems(train)
    batch_shares(train, sources)


def _lifecycle_problems(config: Config, found: Survey | None) -> Iterator[SettingError]:
    if found:
        require_unit_of_time("train.half_life", config.train.half_life, found)
    monitor = config.monitor
    if monitor and (monitor.labels or monitor.labels_query) and not config.task.takes_late_labels:
        yield SettingError("monitor.labels", NO_LATE_LABELS)
    for name in config.monitor.exclude if config.monitor and found else ():
        if found and name not in found.layout.by_name:
            yield unknown_column("monitor.exclude", name, list(found.layout.by_name), "the data")


def _origin_problems(
    train: TrainSettings, root: Root, registry: Registry, live: Version | None
) -> Iterator[SettingError]:
    try:
        find_origin(train.init_from, root, registry, live)
    except SettingError as error:
        yield error
