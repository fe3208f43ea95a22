"""Staged candidates: models that have passed the gate, and wait for a trial or for approval.

They are kept in `<serving folder>/staged/`, which TF Serving ignores because it is no number:

    <run>/              the model with its records, as a version has them
    <run>.json          the `Terms`, written last, so a candidate exists once they do
    <run>.ended.json    the `Ending`, written once, by whoever ends it first
"""

import itertools
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from headrace_common import atomic, damage
from headrace_common.base_models import Record
from headrace_common.calendar_time import months_before
from headrace_common.durations import DAY, length_of, months_in
from headrace_common.locations import url_of
from pipeline.registry.provenance import ModelProvenance
from pipeline.registry.version_folder import Version
from pipeline.registry.versions import Registry
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.conditional import write_once

STAGED_FOLDER = "staged"
OUT_OF_DATE = "another model went live after it was judged"
LEAST_DEFAULT_DAYS = 30.0
_ENDED = ".ended.json"
_MOST_YEARS = 1_000

Outcome = Literal["promoted", "withdrawn", "expired", "replaced"]


class Terms(Record):
    """What a candidate was staged for."""

    run: str
    """The id of the run that staged it. If an orchestrator repeats that run, a number is added."""
    fingerprint: str
    staged: datetime
    against: int
    """The live version that the gate compared it with, or 0 if there was none."""
    share: float | None
    """The share of the traffic that it answers: 0 in the shadow, and None without a trial."""
    needs_approval: bool
    """Whether only `headrace promote` may make it live."""
    days: float | str | None = None
    """The `push.trial_days` at the time."""
    default_days: float | str = LEAST_DEFAULT_DAYS
    """How long its trial may take without that setting."""
    provenance: ModelProvenance | None = None
    """What identifies the model if it is trained again after it has lost its trial."""

    @property
    def trial(self) -> Literal["shadow"] | float | None:
        """The trial as `push.trial` spells it."""
        return "shadow" if self.share == 0 else self.share

    @property
    def purpose(self) -> str:
        """Completes the words "staged for"."""
        if self.share is None:
            return "approval"
        trial = f"a trial on {100 * self.share:g}% of the traffic"
        return (trial if self.share else "a shadow trial") + " and approval" * self.needs_approval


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

    def deadline(self, trial_days: float | str | None) -> datetime:
        """Returns when its trial runs out of time, given today's `push.trial_days`."""
        length = trial_days or self.terms.default_days
        if months := min(months_in(length), 12 * _MOST_YEARS):
            moment = months_before(1000 * self.started.timestamp(), -months)
            return datetime.fromtimestamp(moment / 1000, UTC)
        days = length_of(length) / DAY if isinstance(length, str) else length
        return self.started + timedelta(days=min(days, 365 * _MOST_YEARS))

    def is_overdue(self, trial_days: float | str | None) -> bool:
        return self.deadline(trial_days) < datetime.now(UTC)


class Staging:
    """The staged candidates of one serving folder."""

    def __init__(self, registry: Registry) -> None:
        self.registry, self.folder = registry, registry.folder / STAGED_FOLDER

    def all(self) -> list[Staged]:
        """Returns every candidate that was ever staged, oldest first. Only records are fetched.

        A promotion counts from the moment that its version exists, even if it was killed before it
        wrote the ending.
        """
        found = self.as_recorded()
        promotions = {} if all(own.ending for own in found) else self._promotions()
        return [replace(own, ending=own.ending or promotions.get(own.terms.run)) for own in found]

    def as_recorded(self) -> list[Staged]:
        """Returns the same candidates as `all`, with only the endings that have been written."""
        mirror.fetch(self.folder, only=lambda file: file.parent == self.folder)
        each = filter(None, map(self._terms_in, damage.names_in(self.folder)))
        found: list[Staged] = []
        free: dict[int, datetime] = {}  # Only rivals of the same live version wait for each other.
        for terms in sorted(each, key=lambda terms: terms.staged):
            ending, model = self._ending_of(terms), StagedModel(self.folder / terms.run)
            started = max(terms.staged, free.get(terms.against, terms.staged))
            found.append(Staged(terms, model, ending, started))
            free[terms.against] = max(started, ending.ended) if ending else started
        return found

    def open(self) -> list[Staged]:
        """Returns those that may still go live. The first has its turn, and the others wait.

        One that was judged against an earlier live version is out of date, and is not among them.
        """
        if not (pending := [own for own in self.as_recorded() if not own.ending]):
            return []
        live = self.registry.highest_number()
        return [own for own in pending if own.terms.against == live]

    def current(self) -> Staged | None:
        return next(iter(self.open()), None)

    def free_name(self, run: str) -> str:
        """Returns a name for the run's candidate that no earlier try of that run has used."""
        stored = (file.relative_to(self.folder) for file in mirror.remote_files(self.folder))
        taken = {*damage.names_in(self.folder), *(file.parts[0] for file in stored)}
        names = itertools.chain([run], (f"{run}.{number}" for number in itertools.count(2)))
        return next(name for name in names if taken.isdisjoint([name, f"{name}.json"]))

    def begin(self, terms: Terms) -> Staged:
        """Makes a candidate of the model that is in its place already."""
        terms.write(path := self.folder / f"{terms.run}.json")
        mirror.store(path)
        return next(own for own in self.as_recorded() if own.terms.run == terms.run)

    def end(self, run: str, outcome: Outcome, reason: str) -> Ending:
        """Ends a candidate's staging, unless that has ended. Returns the ending that holds."""
        path = self._ending_file(run)
        with self.registry.locked():
            wanted = Ending(outcome=outcome, reason=reason, ended=datetime.now(UTC))
            content = self._promotions().get(run, wanted).model_dump_json()
            if url_of(path):
                return Ending.model_validate_json(write_once(path, content.encode()))
            if not path.exists():
                atomic.write_text(path, content)
        return Ending.read(path)

    def end_out_of_date(self) -> None:
        """Ends those that a later version has left out of date, or has been made from."""
        pending = [own.terms for own in self.as_recorded() if not own.ending]
        live = self.registry.highest_number() if pending else 0
        for terms in pending:
            if terms.against < live:
                self.resume_promotion(terms.run)
                self.end(terms.run, "replaced", OUT_OF_DATE)

    def resume_promotion(self, run: str) -> Version | None:
        """Returns the version that a candidate has become, and finishes publishing it."""
        with self.registry.locked():
            version = self.version_of(run)
            if version and version.number == self.registry.highest_number():
                self.registry.announce(version)
        return version

    def version_of(self, run: str) -> Version | None:
        """Returns the version that a staged candidate has become, if any."""
        return self._versions().get(run)

    def _versions(self) -> dict[str, Version]:
        return {
            record.staging.candidate: version
            for version in self.registry.versions()
            if (record := version.record) and record.staging and record.action == "promoted"
        }

    def _promotions(self) -> dict[str, Ending]:
        return {
            run: Ending(outcome="promoted", reason=record.reason, ended=record.created)
            for run, version in self._versions().items()
            if (record := version.record)
        }

    def _terms_in(self, name: str) -> Terms | None:
        if not name.endswith(".json") or name.endswith(_ENDED):
            return None
        terms = damage.read_record(Terms, self.folder / name)
        return terms if terms and name == f"{terms.run}.json" else None

    def _ending_file(self, run: str) -> Path:
        return self.folder / f"{run}{_ENDED}"

    def _ending_of(self, terms: Terms) -> Ending | None:
        if not (path := self._ending_file(terms.run)).exists():
            return None
        damaged = Ending(outcome="withdrawn", reason=f"{path.name} is damaged", ended=terms.staged)
        return damage.read_record(Ending, path) or damaged
