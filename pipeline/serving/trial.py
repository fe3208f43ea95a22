"""The rules of a trial that `predict` and the server share: who answers a row, and how."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline.registry.staging import StagedModel, Staging
from pipeline.registry.versions import Registry
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.data import Split
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial_log import trial_folder
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs

GAVE_NAN = "it gave NaN or infinity where the live model gave a number"
_NO_SHARE = "push.trial gave no share when the config was read. `headrace withdraw` ends the trial"


@dataclass(frozen=True)
class Trial:
    """The trial that has its turn."""

    run: str
    share: float
    """The share of the ids that the candidate answers, which is 0 in the shadow."""
    against: int
    """The number of the live version."""
    model: StagedModel
    log_folder: Path
    staging: Staging
    obstacle: str = ""
    """Why a canary may not answer in this process, if it may not."""
    time: str | None = None
    """The column in `monitor.time`."""

    @classmethod
    def current(cls, config: Config, registry: Registry) -> Self | None:
        """Returns the trial, if there is one. Without `monitor`, nothing is logged or tried."""
        staging = Staging(registry)
        if not (config.monitor and (staged := staging.current()) and staged.is_on_trial):
            return None
        terms = staged.terms
        folder = trial_folder(Root.of(config), terms.run)
        # Whoever takes the share out of the config expects the canary to stop answering.
        obstacle = _NO_SHARE if config.push.trial in (None, "shadow") else ""
        share, time = terms.share or 0, config.monitor.time or None
        return cls(terms.run, share, terms.against, staged.model, folder, staging, obstacle, time)

    def __str__(self) -> str:
        return f"The candidate of the run {self.run}"

    def chooses_rows(
        self, columns: Mapping[str, Any], ids_of: Callable[[Mapping[str, Any]], list[str | None]]
    ) -> np.ndarray:
        """Marks the rows that the candidate is to answer, given the columns of `monitor.id`."""
        ids, entity = ids_of(columns), entity_of(columns, self._split, self.time)
        if len(entity) < len(columns):
            entities = ids_of({name: columns[name] for name in entity})
            ids = [whole and own for whole, own in zip(ids, entities, strict=True)]
        return self.chooses(ids)

    @cached_property
    def _split(self) -> Split:
        return layout.split if (layout := self.model.layout) else Split()

    def chooses(self, ids: Sequence[str | None]) -> np.ndarray:
        """Marks the ids that the candidate is to answer. `ids` are as `row_ids` gives them.

        The run is hashed too, so that the same customers do not bear the risk of every trial.
        A row without an id stays with the live model, because no label could ever be joined to it.
        """
        limit = self.share * 2**64
        return np.array([own is not None and self._hash(own) < limit for own in ids], bool)

    def withdraw(self, reason: str) -> None:
        """`reason` is stored and sent to the webhook, so it must not quote a row's values."""
        self.staging.end(self.run, "withdrawn", reason)

    def _hash(self, row_id: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.run}|{row_id}".encode()).digest()[:8])


def entity_of(id_columns: Collection[str], split: Split, time: str | None) -> list[str]:
    """Returns the id's columns that say whom a row is about, such as the customer.

    A canary is assigned by these, so that one customer meets one model throughout a trial.
    """
    timeless = [name for name in id_columns if name not in (split.time, time)]
    if split.by and set(split.by) <= set(timeless):
        return list(split.by)
    return timeless or list(id_columns)


def label_difference(live: Label, candidate: Label) -> str:
    """Says why the two models' answers would not mean the same, or returns ""."""
    ours, theirs = live.each, candidate.each
    if [(own.name, own.kind) for own in ours] != [(own.name, own.kind) for own in theirs]:
        return "it predicts another label than the live model"
    if [(own.classes, own.codes) for own in ours] != [(own.classes, own.codes) for own in theirs]:
        return "it has other classes than the live model"
    return ""


def output_difference(live: Outputs, candidate: Outputs) -> str:
    """Says why the two models' outputs for the same rows cannot share a response, or returns ""."""
    forms = [
        {name: (values.shape, values.dtype.kind) for name, values in outputs.items()}
        for outputs in (live, candidate)
    ]
    if forms[0] != forms[1]:
        return "it has other outputs than the live model"
    return "two models' embeddings cannot be compared" if "embedding" in live else ""


def has_new_nan(live: Outputs, candidate: Outputs) -> bool:
    """Returns whether only the candidate's outputs for some row are not finite."""
    return bool((_not_finite(candidate) & ~_not_finite(live)).any())


def mixed(live: Outputs, candidate: Outputs, by_candidate: np.ndarray) -> Outputs:
    """Returns each row's outputs from the model that answers it, in the live model's types."""
    found = {}
    for name, values in live.items():
        own = np.where(by_candidate.reshape(-1, *[1] * (values.ndim - 1)), candidate[name], values)
        found[name] = own.astype(values.dtype) if values.dtype.kind in "fiu" else own
    return found


def _not_finite(outputs: Outputs) -> np.ndarray:
    found = np.zeros((), bool)
    for values in outputs.values():
        if values.dtype.kind == "f":
            found = found | ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        elif values.ndim == 1 and len(values) and isinstance(values[0], np.ndarray):
            found = found | [own.dtype.kind == "f" and not np.isfinite(own).all() for own in values]
    return found
