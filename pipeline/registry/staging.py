"""Staged candidates: models that have passed the gate, and wait for a trial or for approval.

They are kept in `<serving folder>/staged/`, which TF Serving ignores because it is no number:

    <run>/              the model with its records, as a version has them
    <run>.json          the `Terms`, written last, so a candidate exists once they do
    <run>.ended.json    the `Ending`, written once, by whoever ends it first
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from headrace_common import atomic, damage
from headrace_common.base_models import Record
from headrace_common.locations import url_of
from pipeline.registry.version_folder import Version
from pipeline.registry.versions import Registry
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.conditional import write_once

STAGED_FOLDER = "staged"
_TERMS_FILE = re.compile(r"(\d{8}-\d{6}-[0-9a-f]+)\.json")

Outcome = Literal["promoted", "withdrawn", "expired", "replaced"]


class Terms(Record):
    """What a candidate was staged for."""

    run: str
    fingerprint: str
    staged: datetime
    against: int
    """The live version that the gate compared it with, or 0 if there was none."""
    share: float | None
    """The share of the traffic that it answers: 0 in the shadow, and None without a trial."""
    needs_approval: bool
    """Whether only `headrace promote` may make it live."""


class Ending(Record):
    outcome: Outcome
    reason: str
    ended: datetime


@dataclass(frozen=True)
class StagedModel(Version):
    """A staged candidate's folder. It has no number until it is promoted."""

    @property
    def number(self) -> int:
        return 0


@dataclass(frozen=True)
class Staged:
    terms: Terms
    model: StagedModel
    ending: Ending | None
    started: datetime
    """When its turn came: when it was staged, or when the trial that it waited for ended."""

    @property
    def is_on_trial(self) -> bool:
        return self.terms.share is not None


class Staging:
    """The staged candidates of one serving folder."""

    def __init__(self, registry: Registry) -> None:
        self.registry, self.folder = registry, registry.folder / STAGED_FOLDER

    def all(self) -> list[Staged]:
        """Returns every candidate that was ever staged, oldest first. Only records are fetched."""
        mirror.fetch(self.folder, only=lambda file: file.parent == self.folder)
        runs = filter(None, map(_TERMS_FILE.fullmatch, damage.names_in(self.folder)))
        each = (damage.read_record(Terms, self.folder / found[0]) for found in runs)
        found, free = [], datetime.min.replace(tzinfo=UTC)
        for terms in sorted(filter(None, each), key=lambda terms: terms.staged):
            ending, model = self._ending_of(terms), StagedModel(self.folder / terms.run)
            found.append(Staged(terms, model, ending, max(terms.staged, free)))
            free = max(free, ending.ended) if ending else free
        return found

    def open(self) -> list[Staged]:
        """Returns those that may still go live. The first has its turn, and the others wait.

        One that was judged against an earlier live version is out of date, and is not among them.
        """
        if not (pending := [own for own in self.all() if not own.ending]):
            return []
        live = self.registry.highest_number()
        return [own for own in pending if own.terms.against == live]

    def current(self) -> Staged | None:
        return next(iter(self.open()), None)

    def end(self, run: str, outcome: Outcome, reason: str) -> Ending:
        """Ends a candidate's staging, unless that has ended. Returns the ending that holds."""
        path = self._ending_file(run)
        content = Ending(outcome=outcome, reason=reason, ended=datetime.now(UTC)).model_dump_json()
        if url_of(path):
            return Ending.model_validate_json(write_once(path, content.encode()))
        with self.registry.locked():
            if not path.exists():
                atomic.write_text(path, content)
        return Ending.read(path)

    def _ending_file(self, run: str) -> Path:
        return self.folder / f"{run}.ended.json"

    def _ending_of(self, terms: Terms) -> Ending | None:
        if not (path := self._ending_file(terms.run)).exists():
            return None
        damaged = Ending(outcome="withdrawn", reason=f"{path.name} is damaged", ended=terms.staged)
        return damage.read_record(Ending, path) or damaged
