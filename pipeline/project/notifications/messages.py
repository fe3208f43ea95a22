"""The message for each outcome: what has happened, why, and the next command."""

import shlex
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from headrace_common.base_models import Record
from headrace_common.calendar_time import seconds_ago
from headrace_common.errors import counted, shortened
from pipeline.components.runners.results import RunResult
from pipeline.project.notifications.failures import Failure, without_secrets
from pipeline.project.notifications.webhook import as_chat_text
from pipeline.registry.staging import Staged, Staging
from pipeline.registry.turns import why_undecidable
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.notify import Event
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.storage.digests import value_digest

Command = Callable[[str], str]
"""Returns the command line for a command's name."""
_LONGEST_REASON = 1_500


class Message(Record):
    event: Event
    causes: list[str]
    """What it is about. It is sent only if one of these has not been told yet."""
    headline: str
    reason: str
    next: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    facts: dict[str, Any] = {}

    def body(self, name: str) -> dict[str, Any]:
        """Returns the JSON to post for the pipeline with this name."""
        reason = shortened(without_secrets(self.reason), _LONGEST_REASON)
        lines = [f"{name}: {self.headline}", reason, f"Next: {self.next}"]
        return {
            "id": value_digest([name, self.causes, self.time.isoformat()]),
            "event": self.event,
            "name": name,
            "time": self.time.isoformat(),
            "text": as_chat_text("\n".join(filter(None, lines))),
            "reason": reason,
            "next": self.next,
            "run": None,
            "version": None,
            "alerts": [],
            "metrics": {},
            "action": None,
            **self.facts,
        }


def of_failure(failure: Failure, step: str, next_command: str) -> Message:
    is_refusal = failure.event == "refused"
    return Message(
        event=failure.event,
        causes=[f"{step}/{failure.cause}"],
        headline="The data was refused." if is_refusal else f"The {step} failed.",
        reason=failure.reason,
        next=next_command,
        facts={"run": failure.run},
    )


def of_rejection(result: RunResult, command: Command) -> Message:
    return Message(
        event="rejected",
        causes=[f"rejected/{value_digest([result.reasons, result.metrics])}"],
        headline="The model was rejected, so nothing was pushed.",
        reason="; ".join(result.reasons),
        next=f"{command('report')} --run {shlex.quote(result.run)}",
        facts={"run": result.run, "metrics": result.metrics},
    )


def of_alerts(found: Monitoring, command: Command) -> Message:
    """An alert's figures change with each check, so its cause is only what it is about."""
    subjects = ([found.version, a.kind, a.column, a.fault, a.metric, a.label] for a in found.alerts)
    lines = [f"{alert.message} Since {found.onset(alert)}." for alert in found.alerts]
    return Message(
        event="alert",
        causes=[f"alert/{value_digest(subject)}" for subject in subjects],
        headline=f"Version {found.version} has {counted(len(lines), 'alert')}.",
        reason="\n".join(filter(None, [*lines, found.action])),
        next=_after_alerts(found, command),
        facts=found.model_dump(mode="json", include={"version", "alerts", "metrics", "action"}),
    )


def _after_alerts(found: Monitoring, command: Command) -> str:
    if found.replaced_by:
        return command("versions")
    if (trial := found.trial) and trial.verdict == "better" and trial.next:
        return trial.next
    if not found.has_seen_a_fall(found.version):
        return command("schema")  # It shows what the broken input should look like.
    may_roll_back = found.version > 1 and not found.action
    return f"{command('monitor')} --act" if may_roll_back else command("run")


def of_decision(found: Monitoring, command: Command) -> Iterator[Message]:
    """Yields a message if a trial has its verdict, and nothing has acted on it."""
    if (trial := found.trial) and trial.verdict != "undecided" and not trial.outcome:
        is_lost = trial.verdict == "worse"
        promote = f"{command('promote')} --run {shlex.quote(trial.run)}"
        yield Message(
            event="decided",
            causes=[f"decided/{trial.run}/{is_lost}"],
            headline=f"{trial.title}: {trial.verdict.replace('_', ' ')}.",
            reason=f"{trial.reason} {trial.action.removesuffix(f' Next: {trial.next}')}",
            next=trial.next or promote,
            facts={"run": trial.run, "version": found.version},
        )


def of_serving_folder(config: Config, command: Command, since: datetime) -> list[Message]:
    """Returns what has happened to the versions and candidates since then, oldest first.

    The folder's records are the source, so a change is told even if the command that made it was
    killed, or if a server made it.
    """
    versions = (registry := Registry.of(config)).versions()
    found = [message for version in versions for message in _of_version(version, command)]
    found += [m for own in Staging(registry).all() for m in _of_candidate(own, config, command)]
    found += _of_age(versions[-1], config.notify.stale_days, command) if versions else ()
    return sorted((own for own in found if own.time >= since), key=lambda own: own.time)


def _of_version(version: Version, command: Command) -> Iterator[Message]:
    if not (record := version.record):
        return
    number = version.number
    wordings: dict[str, tuple[Event, str, str]] = {
        "pushed": ("pushed", f"Pushed version {number}.", "serve"),
        "promoted": ("promoted", f"Promoted the run {record.run} as version {number}.", "serve"),
        "rollback": (
            "rolled_back",
            f"Rolled back to the model of version {record.copy_of}, now version {number}.",
            "versions",
        ),
    }
    event, headline, then = wordings.get(record.action, wordings["pushed"])
    yield Message(
        event=event,
        causes=[f"version/{version.identity}"],
        headline=headline,
        reason=record.reason,
        next=command(then),
        time=record.created,
        facts={"run": record.run, "version": number, "metrics": record.metrics},
    )


def _of_age(live: Version, days: float | str, command: Command) -> Iterator[Message]:
    if (record := live.record) and record.created.timestamp() < seconds_ago(days):
        yield Message(
            event="stale",
            causes=[f"stale/{live.identity}"],
            headline=f"Version {live.number} is stale.",
            reason=f"No model has gone live since {record.created:%Y-%m-%d}, which is longer ago "
            "than notify.stale_days.",
            next=command("runs"),
            facts={"run": record.run, "version": live.number},
        )


def _of_candidate(staged: Staged, config: Config, command: Command) -> Iterator[Message]:
    terms, ending, record = staged.terms, staged.ending, staged.model.record
    is_by_hand = terms.needs_approval or why_undecidable(config)
    promote = f"{command('promote')} --run {shlex.quote(terms.run)}"
    headline = f"The model of the run {terms.run} is staged for {terms.purpose}."
    if staged.is_on_trial:
        headline += " The trial needs traffic from `serve` or `predict`."
    if not is_by_hand:
        headline += " As labels arrive, `monitor --act`, `watch` or the DAG decides it."
    yield Message(
        event="staged",
        causes=[f"staged/{terms.run}"],
        headline=headline,
        reason=record.reason if record else "It has passed the gate.",
        next=promote if is_by_hand else command("serve"),
        time=terms.staged,
        facts={"run": terms.run, "metrics": record.metrics if record else {}},
    )
    # A promotion is told with its version, and a replacement with what took the place.
    if ending and (ending.outcome == "withdrawn" or ending.outcome == "expired"):
        how = "was withdrawn" if ending.outcome == "withdrawn" else "has expired"
        yield Message(
            event=ending.outcome,
            causes=[f"ended/{terms.run}"],
            headline=f"The candidate of the run {terms.run} {how}, and the live model stays.",
            reason=ending.reason,
            next=f"{command('versions')} --staged",
            time=ending.ended,
            facts={"run": terms.run, "version": terms.against},
        )
