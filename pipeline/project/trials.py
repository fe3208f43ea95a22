"""The trial's part of `monitor`: finds the trial, judges it, and with `--act` ends it."""

import shlex
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.log_reading import MakeLabels
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.evaluation.trials.reading import Rescale, TrialReading, unjudged
from pipeline.project import releasing
from pipeline.project.made_labels import label_maker
from pipeline.registry.staging import Ending, Outcome, Staged, Staging
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.prediction_log import logged_files, logged_rows
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial import Trial
from pipeline.workspace.records.trial_log import ANSWERED_BY_CANDIDATE, trial_folder
from pipeline.workspace.storage import mirror


class Trials:
    """The trials that concern one call of the monitor. `earlier` is what the last call found."""

    def __init__(self, loaded: LoadedConfig, live: Version, earlier: Monitoring | None) -> None:
        self._loaded, self._config, self._live = loaded, loaded.config, live
        self._root, self._registry = Root.of(self._config), Registry.of(self._config)
        self._staging = Staging(self._registry)
        self._all = self._staging.all()
        ended = [own for own in self._all if _is_news(own, earlier)]
        self._staged = self._going_on() or next(reversed(ended), None) or self._out_of_date()
        self.notes = [
            f"The trial of run {own.terms.run} has ended. {self._account_of(own.ending)}"
            for own in ended
            if own.ending and own is not self._staged
        ]

    def answered_by_canaries(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows that any candidate has answered, which the ordinary log lacks."""
        for staged in (own for own in self._all if own.terms.share):
            for files in logged_files(trial_folder(self._root, staged.terms.run)).values():
                for rows in logged_rows(files, lambda _path, _cause: None):
                    yield rows.filter(rows[ANSWERED_BY_CANDIDATE])

    def judged(
        self, labels: Labels, time: TimeColumn | None, make_labels: MakeLabels | None, metric: str
    ) -> Trial | None:
        """Returns the trial's verdict so far, or None if there is no trial to show."""
        if not (staged := self._staged):
            return None
        if staged.terms.against != self._live.number:
            reason = f"The trial was against version {staged.terms.against}, which is not live."
            return unjudged(staged, metric, reason)
        mirror.fetch(staged.model.folder, only=lambda file: file.suffix == ".json")
        if staged.ending and not staged.model.record:  # `gc` has removed the model.
            return unjudged(staged, metric, staged.ending.reason)
        reading = TrialReading(self._config, staged, self._live, labels)
        trial = reading.judged(time, make_labels, self._rescale(staged, make_labels))
        self.notes += reading.notes
        return trial

    def acted(
        self, trial: Trial | None, act: bool, roll_back: Callable[[], str] | None
    ) -> tuple[Trial | None, str | None]:
        """Settles the trial and tries the rollback, and returns the trial and what was done.

        At most one of them changes the live model. A better candidate comes before a rollback. One
        that is only as good as a model which has fallen comes after it.
        """
        if trial and trial.verdict == "better":
            trial = self._settled(trial, act)
        done = [roll_back()] if roll_back and not (trial and trial.outcome == "promoted") else []
        if trial and trial.verdict != "better":
            trial = self._settled(trial, act)
        if act and trial and trial.outcome:
            done.append(trial.action)
        return trial, " ".join(done) or None

    def _settled(self, trial: Trial, act: bool) -> Trial:
        """Does what the verdict calls for if `act`, and says what was done or what comes next."""
        staged, command = self._staged, self._loaded.command
        assert staged

        days = self._config.push.trial_days
        deadline = staged.deadline(days)

        def saying(action: str, outcome: Outcome | None = None, then: str | None = None) -> Trial:
            said = {"action": f"{action} Next: {then}" if then else action, "next": then}
            state = {"outcome": outcome, "ends": None if outcome else deadline}
            return trial.model_copy(update=said | state)

        if staged.ending:
            return saying(self._account_of(staged.ending), staged.ending.outcome)
        if (live := self._registry.highest_number()) != staged.terms.against:
            return saying(
                f"The candidate is out of date, because version {live} has gone live since it was "
                "judged.",
                then=command("run"),
            )
        needs_gain = trial.verdict == "not_worse" and self._config.gate.require == "better"
        if trial.verdict in ("better", "not_worse") and not needs_gain:
            return saying(*self._promotion(staged, trial, act))
        outcome: Outcome = "withdrawn" if trial.verdict == "worse" else "expired"
        lacks = " gate.require asks for a better model." if needs_gain else ""
        if outcome == "expired" and not staged.is_overdue(days):
            return saying(f"The trial goes on, until {deadline:%Y-%m-%d} at the latest.{lacks}")
        length = days or staged.terms.default_days
        length = length if isinstance(length, str) else f"{length:g} day{'s' * (length != 1)}"
        overdue = f"The trial is undecided after {length}. " if outcome == "expired" else ""
        if not act:
            then = f"{command('monitor')} --act"
            return saying(f"{overdue}The candidate should be withdrawn.", then=then)
        reason = overdue + trial.reason + lacks
        if (ending := self._staging.end(staged.terms.run, outcome, reason)).reason != reason:
            return saying(self._account_of(ending), ending.outcome)
        return saying(f"{overdue}Withdrew the candidate. Version {live} stays live.", outcome)

    def _promotion(
        self, staged: Staged, trial: Trial, act: bool
    ) -> tuple[str, Outcome | None, str | None]:
        """Returns what to say, how the trial has ended, and the next command."""
        command = self._loaded.command
        if hold := self._registry.hold:
            return f"Not promoted, because {hold}.", None, f"{command('rollback')} --lift"
        if staged.terms.needs_approval:
            run = (staged.model.record or staged.terms).run
            promote = f"{command('promote')} --run {shlex.quote(run)}"
            return "The candidate waits for approval.", None, promote
        if not act:
            return "The candidate can be promoted.", None, f"{command('monitor')} --act"
        try:
            made = releasing.promote_staged(self._loaded, staged, trial.reason)
        except ConfigError as refusal:  # A run, a hold or the server has come in between.
            return f"Not promoted. {refusal}", None, None
        return f"Promoted the candidate, as version {made.version}.", "promoted", None

    def _account_of(self, ending: Ending) -> str:
        if ending.outcome in ("promoted", "replaced"):
            return f"The candidate has been {ending.outcome} meanwhile."
        return (
            f"The candidate was withdrawn, and the live model stays: {ending.reason.rstrip('.')}. "
            f"Once the data or the config has changed: {self._loaded.command('run')}"
        )

    def _going_on(self) -> Staged | None:
        current = self._staging.current()
        return current if current and current.is_on_trial else None

    def _out_of_date(self) -> Staged | None:
        """Returns the newest candidate if another version overtook it, until its time is up."""
        last, live = next(reversed(self._all), None), self._live
        days = self._config.push.trial_days
        if not (last and last.is_on_trial) or last.ending or last.is_overdue(days):
            return None
        is_overtaken = last.terms.against != live.number
        return last if is_overtaken and last.terms.fingerprint != live.fingerprint else None

    def _rescale(self, staged: Staged, make_labels: MakeLabels | None) -> Rescale | None:
        """A number that Transform makes, such as a z-score, has another scale in each model."""
        if not (make_labels and (record := staged.model.record)):
            return None
        is_made = record.stages["ExampleGen"].details.get("made_label")
        if not is_made or record.layout.label.type != "number":
            return None
        from pipeline.components.tfx_modules.label_change import conversion

        makers = label_maker(self._root, record), make_labels

        def rescale(rows: pa.RecordBatch, outcomes: pa.Array, numbers: np.ndarray) -> np.ndarray:
            convert = conversion(*(make(rows, outcomes).to_numpy(False) for make in makers))
            return convert(numbers) if convert else numbers

        return rescale


def _is_news(staged: Staged, earlier: Monitoring | None) -> bool:
    """Returns whether this is a trial that has failed, and that no call has shown as ended yet."""
    ending, shown = staged.ending, earlier.trial if earlier else None
    if not (staged.is_on_trial and ending and ending.outcome in ("withdrawn", "expired")):
        return False
    if shown and shown.run == staged.terms.run:
        return not shown.outcome
    return not earlier or ending.ended > earlier.checked
