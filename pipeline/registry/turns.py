"""Decides which staged candidates a newer one replaces, and which models are not staged again.

If every run replaced the candidate on trial, a daily run would leave no trial the time to end.
"""

from collections.abc import Mapping
from typing import Any

from headrace_common.durations import DAY, MEAN_MONTH
from pipeline.registry.candidates import Candidate
from pipeline.registry.staging import LEAST_DEFAULT_DAYS, Staged, Staging, Terms
from pipeline.registry.withdrawals import repeated_by
from pipeline.workspace.config.config import Config, Push
from pipeline.workspace.records.trial_log import trial_folder
from pipeline.workspace.storage import mirror

_STEPS_OF_A_TRIAL = 3
_SHORTEST_MONTH_DAYS = 27  # A change of the clocks takes an hour off a month.


def share_for(push: Push, has_live_model: bool) -> float | None:
    """Returns the `Terms.share` that these settings ask for. A trial needs a live model."""
    if push.trial is None or not has_live_model:
        return None
    return 0.0 if push.trial == "shadow" else push.trial


def default_length(step_days: float) -> float | str:
    """Returns the default of `push.trial_days` for data with this step of time.

    The first rows may come a step after the staging, and their labels a step after that.
    """
    if step_days >= _SHORTEST_MONTH_DAYS:
        return f"{_STEPS_OF_A_TRIAL * round(step_days * DAY / MEAN_MONTH)}mo"
    return max(float(round(_STEPS_OF_A_TRIAL * step_days)), LEAST_DEFAULT_DAYS)


def why_undecidable(config: Config) -> str | None:
    """Returns why the monitor cannot decide a trial under this config, if it cannot."""
    if not config.task.takes_late_labels:
        return "the monitor scores no late labels for this task"
    if config.monitor and config.monitor.id:
        return None
    return "the monitor needs monitor.id to join the predictions with their labels"


def staged_already(staging: Staging, terms: Terms) -> Staged | None:
    """Returns the open candidate with this model and purpose, unless it is damaged."""
    wanted = terms.fingerprint, terms.share, terms.needs_approval
    for own in staging.open():
        found = own.terms.fingerprint, own.terms.share, own.terms.needs_approval
        if found == wanted and own.model.is_intact:
            return own
    return None


def make_way(staging: Staging, newest: Terms, days: float | str | None) -> None:
    """Ends the other open candidates, apart from one whose trial has traffic and time left."""
    candidates = staging.open()
    others = [own for own in candidates if own.terms.run != newest.run]
    # The waiters go first, so that a server never starts a trial that is about to be replaced.
    for own in reversed(others):
        is_rival = own is candidates[0] and own.terms.fingerprint != newest.fingerprint
        if not (is_rival and _has_traffic(staging, own)):
            staging.end(own.terms.run, "replaced", f"the run {newest.run} took its place")
        elif own.is_overdue(days):
            reason = "push.trial_days had passed without a decision, and a newer candidate waited"
            staging.end(own.terms.run, "expired", reason)


def lost_trial(
    staging: Staging, candidate: Candidate, config: Mapping[str, Any], push: Push
) -> Staged | None:
    """Returns the trial that this model, or the same one trained earlier, did not win.

    A withdrawal holds for good. A trial that ran out of time only rules out the same trial again.
    """
    same_trial = staging.registry.highest_number(), share_for(push, True), push.trial_days

    def counts(own: Staged) -> bool:
        outcome, terms = own.ending and own.ending.outcome, own.terms
        is_same_trial = (terms.against, terms.share, terms.days) == same_trial
        return outcome == "withdrawn" or (outcome == "expired" and is_same_trial)

    if not (lost := list(filter(counts, staging.as_recorded()))):
        return None
    known = {own.terms.fingerprint: own.terms.provenance for own in lost if own.terms.provenance}
    alike = repeated_by(candidate, config, known)
    return next((own for own in reversed(lost) if own.terms.fingerprint in alike), None)


def _has_traffic(staging: Staging, staged: Staged) -> bool:
    if not (staged.is_on_trial and (root := staging.registry.root)):
        return False
    folder = trial_folder(root, staged.terms.run)
    return any(folder.glob("[0-9]*/*.parquet")) or bool(mirror.remote_files(folder))
