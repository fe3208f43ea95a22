"""Works out a training's length, validation interval and batch shares from the size of the data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from headrace_common.errors import SettingError, suggestion
from trainer_module.data.dataset import Dataset
from trainer_module.train_settings import TrainSettings

_DEFAULT_PATIENCE = 12


@dataclass(frozen=True)
class Plan:
    steps: int | None
    validate_every: int
    patience: int | None
    rows_a_batch: dict[str | None, int]
    """Each data source's rows in a batch. The only key is None if the sources are pooled."""

    @classmethod
    def of(cls, settings: TrainSettings, dataset: Dataset) -> Self:
        known = dataset.sources("train")
        for name in settings.shares(known):
            if name not in known:
                problem = f'no training rows come from "{name}". {suggestion(name, known)}'
                raise SettingError("train.sources", problem)
        rows_a_batch = batch_shares(settings, known)
        epoch = sum(dataset.rows("train", name) for name in rows_a_batch) / settings.batch_size
        steps = settings.steps
        if settings.epochs:
            steps = max(math.ceil(settings.epochs * epoch), settings.least_steps)
        # Validation should take a small share of the time, whatever the size of the eval split.
        longest_gap = max(200, 2 * dataset.rows("eval") / settings.batch_size)
        return cls(
            steps=steps,
            validate_every=settings.validate_every or round(min(max(epoch, 10), longest_gap)),
            patience=settings.patience or (None if steps else _DEFAULT_PATIENCE),
            rows_a_batch=rows_a_batch,
        )

    def stretches(
        self, start: int, intervals: Iterable[int], stops: Iterable[int] = ()
    ) -> Iterator[range]:
        """Cuts the steps from `start` on at each multiple of an interval, and at each stop."""
        intervals = [self.validate_every, *intervals]
        stops = [*stops, self.steps or 0]
        while self.steps is None or start < self.steps:
            multiples = [(start // interval + 1) * interval for interval in intervals]
            end = min(multiples + [stop for stop in stops if stop > start])
            yield range(start, end)
            start = end


def batch_shares(settings: TrainSettings, sources: Sequence[str]) -> dict[str | None, int]:
    """Returns each data source's rows in a batch, rounded by the largest remainder method."""
    if not (shares := settings.shares(sources)):
        return {None: settings.batch_size}
    total = sum(shares.values())
    exact = {name: settings.batch_size * shares[name] / total for name in sorted(shares)}
    rows: dict[str | None, int] = {name: int(share) for name, share in exact.items()}
    by_remainder = sorted(exact, key=lambda name: rows[name] - exact[name])
    for name in by_remainder[: settings.batch_size - sum(rows.values())]:
        rows[name] += 1
    for name in exact:
        if not rows[name]:
            problem = f'the share of "{name}" is under one row in a batch of {settings.batch_size}.'
            raise SettingError("train.sources", f"{problem} Raise it, or train.batch_size.")
    return rows
