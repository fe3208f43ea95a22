"""Checks before a run that the training can fit in the memory that this process may use."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace_common.errors import SettingError
from pipeline.data.survey import Survey
from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.footprints import training_bytes
from trainer_module.train_settings import TrainSettings

_LARGEST_MACHINE_BYTES = 16 * 2**40


def memory_problems(
    task: TaskSettings, train: TrainSettings, found: Survey, is_on_vertex: bool
) -> Iterator[SettingError]:
    """Yields an error if training cannot fit. It names the setting whose default saves the most."""
    dataset, train = _with_shapes(found), train.with_defaults(task.defaults_for_training())
    trains_elsewhere = is_on_vertex or train.device in ("tpu", "multi_worker")
    limit, holder = (_LARGEST_MACHINE_BYTES, "a machine") if trains_elsewhere else memory_limit()
    if (needed := training_bytes(task, train, dataset)) <= limit:
        return
    usual_size = task.train_defaults.get("batch_size", type(train)().batch_size)
    usual_batch = train.model_copy(update={"batch_size": usual_size})
    with_default = {"train.batch_size": training_bytes(task, usual_batch, dataset)}
    for name in sorted(task.model_fields_set & set(type(task).model_fields) - {"type"}):
        usual = task.model_copy(update={name: type(task).model_fields[name].default})
        with_default[f"task.{name}"] = training_bytes(usual, train, dataset)
    yield SettingError(
        min(with_default, key=with_default.__getitem__),
        f"training needs at least {_gigabytes(needed)} of memory, and {holder} allows "
        f"{_gigabytes(limit)}. Make the model or the batch smaller.",
    )


def memory_limit(system: Path = Path("/")) -> tuple[int, str]:
    """Returns the bytes that this process may use, and what sets that limit."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine")]
    for kind, name in ((resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")):
        if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((soft, name))
    for file in _cgroup_limit_files(system):
        with suppress(OSError, ValueError):  # A group with no limit has no file, or says "max".
            limits.append((int(file.read_text()), "this container or cgroup"))
    return min(limits)


def _cgroup_limit_files(system: Path) -> Iterator[Path]:
    """Yields the limit files of this process's cgroup and its parents, for cgroups v1 and v2."""
    membership, mount = system / "proc/self/cgroup", system / "sys/fs/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:
                yield mount / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield mount / "memory" / folder / "memory.limit_in_bytes"


def _with_shapes(found: Survey) -> Dataset:
    """Uses the first example's shapes in place of the largest, which only ExampleGen finds."""
    dataset, shapes = found.dataset(), {}
    for column in dataset.features("array"):
        for first in arrays.of_column(found.sample[column.name].drop_null()[:1]):
            shapes[column.name] = list(first.shape)
    return dataset.model_copy(update={"largest": shapes})


def _gigabytes(count: int) -> str:
    return f"{min(count, 2**70) / 2**30:,.1f} GB"
