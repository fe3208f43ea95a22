"""The two steps of a round. Each runs in a process of its own, and yields what it has found."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace_common.errors import DataError
from headrace_common.progress import watcher
from pipeline.project import monitoring, running
from pipeline.project.notifications.failures import Failure
from pipeline.project.notifications.notifier import silenced
from pipeline.project.watching.changes import Attempt, LatestRun, StillWrittenError, look, why_due
from pipeline.workspace.config.loader import LoadedConfig, load
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root, RootBusyError


@dataclass(frozen=True)
class Later:
    """The step cannot be taken yet, and nothing is wrong."""

    reason: str


def take(
    step: Callable[..., Iterator[object]], path: Path, overrides: Sequence[str], *arguments: object
) -> Iterator[object]:
    """Takes a step. Before it raises an error, it yields that error's `Failure`.

    The loop tells the webhook, because only it can remember a message while the disk is full.
    """
    try:
        loaded = load(path, overrides)
        with silenced(), loaded.locating_problems():
            yield from step(loaded, *arguments)
    except (RootBusyError, StillWrittenError) as error:
        yield Later(str(error).partition(" Wait for")[0])
    except Exception as error:
        yield Failure.of(error)
        raise


def monitor(loaded: LoadedConfig) -> Iterator[object]:
    if found := monitoring.monitor_on_schedule(loaded):
        yield found


def run_if_due(
    loaded: LoadedConfig, settle_seconds: float, postponed: Attempt | None
) -> Iterator[object]:
    """Yields the `Attempt` and then the `RunResult`, if a run is due and is not `postponed`."""
    attempt, root = look(loaded, settle_seconds), Root.of(loaded.config)
    latest = LatestRun.of(root)
    if not (why := why_due(attempt, latest, loaded.config)):
        assert latest
        watcher().told(f"Nothing has changed since the latest run ({latest.verdict}).")
        return
    if attempt == postponed:
        watcher().told("The run that failed is tried again in a later round.")
        return
    watcher().told(f"Running, because {why}.")
    yield attempt
    try:
        result = running.run(loaded, "local", resume=False, accept_data=False)
    except DataError:
        LatestRun(attempt=attempt, verdict="refused").store(root)
        raise
    if result:
        yield result
        records = (stage.record for stage in Store(root).stages(result.run).values())
        is_staged = result.verdict == "staged"
        LatestRun(
            attempt=attempt,
            verdict=result.verdict or "done",
            candidate=result.model_dir.name if is_staged and result.model_dir else None,
            files_read={p: d for own in records if own for p, d in own.files_read.items()},
        ).store(root)
