"""Decides whether a run is due, by comparing its inputs with those of the latest one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from headrace_common import damage
from headrace_common.base_models import Record
from headrace_common.errors import HeadraceError
from headrace_common.locations import resolved
from pipeline.components import checks
from pipeline.components.checks import Checked
from pipeline.data.files import SPAN_MARK, files_at
from pipeline.data.kinds import source_of
from pipeline.project.watching.writers import unfinished_file
from pipeline.registry.lineage.archive import packages
from pipeline.registry.staging import Staging
from pipeline.registry.versions import Registry
from pipeline.workspace.code_digests import all_code, task_sources, user_code
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.privacy import protect
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.access import make_private
from pipeline.workspace.storage.digests import DigestMemo, input_digest, value_digest
from trainer_module.tasks.registry import loaded_settings

_FILE = "watch.json"


class StillWrittenError(HeadraceError):
    """An input file is not complete yet."""


class Attempt(Record):
    """What a run starts from."""

    inputs: dict[str, str]
    """The digests of the data, the config and the code."""
    live: int
    is_on_hold: bool


class LatestRun(Record):
    """The latest run of `watch` that came to a verdict, or whose data was refused."""

    attempt: Attempt
    verdict: str
    candidate: str | None = None
    """The name of the candidate that it staged."""
    files_read: dict[str, str] = {}
    """The digests of further files that the user's code read."""

    @classmethod
    def of(cls, root: Root) -> Self | None:
        mirror.fetch(path := root.monitoring / _FILE)
        return damage.read_record(cls, path)

    def store(self, root: Root) -> None:
        make_private(root.monitoring)
        self.write(path := root.monitoring / _FILE)
        mirror.store(path)


def look(loaded: LoadedConfig, settle_seconds: float) -> Attempt:
    """Returns what a run would start from now. It raises what `check` would, and records no run."""
    config = loaded.require_valid()
    try:
        checked = checks.check(loaded)
    except HeadraceError:  # Half a file is no reason to refuse the data.
        _require_finished(list(_named_files(config)), settle_seconds)
        raise
    files = list(_named_files(config)) if config.data.query else checked.survey.paths
    _require_finished(files, settle_seconds)
    root, registry = Root.of(config), Registry.of(config)
    with root.locked():
        protect(root, [] if config.data.query else files)
        inputs = _digests(checked, root)
    _require_finished(files, settle_seconds)
    return Attempt(inputs=inputs, live=registry.highest_number(), is_on_hold=bool(registry.hold))


def why_due(now: Attempt, latest: LatestRun | None, config: Config) -> str | None:
    """Returns why to run, or None if a run would only repeat the latest one."""
    if not latest:
        return "watch has not finished a run yet"
    then, registry = latest.attempt, Registry.of(config)
    changed = [name for name, digest in now.inputs.items() if then.inputs.get(name) != digest]
    memo = DigestMemo(Root.of(config).digest_memo)
    changed += [p for p, was in latest.files_read.items() if input_digest(Path(p), memo) != was]
    if changed:
        return f"{' and '.join(changed)} changed"
    if latest.verdict == "staged":
        ending = next(
            (own.ending for own in Staging(registry).all() if own.terms.run == latest.candidate),
            None,
        )
        is_overtaken = now.live != then.live and (not ending or ending.outcome == "replaced")
        return "the staged candidate is out of date" if is_overtaken else None
    if latest.verdict in ("rejected", "refused"):
        if now.is_on_hold:
            return None
        if then.is_on_hold:
            return "the hold was lifted"
        return "another version is live" if now.live != then.live else None
    return None if registry.live() else "there is no live model"


def _digests(checked: Checked, root: Root) -> dict[str, str]:
    config, source, memo = checked.config, checked.source, DigestMemo(root.digest_memo)
    if (snapshot := source.captured(root.parts, memo)) is not source:
        data: object = snapshot.lineage()  # A snapshot is named by the checksum of its rows.
    else:
        found = checked.survey
        listed = [own.model_dump() for own in found.inputs(source.fingerprints(found, memo))]
        data = [listed, [file.facts for file in found.files]]
    named = [config.validation.schema_file, config.submitted and config.submitted.model]
    files = [file for name in named if name for file in files_at(str(resolved(name)))]
    files += loaded_settings(config.task).files()
    settings = config.model_dump(mode="json", exclude_unset=True, exclude={"notify", "airflow"})
    code = [task_sources(config.task), user_code(config.components or ""), all_code(), packages()]
    digests = {
        "the data": value_digest(data),
        "the config": value_digest([settings, [input_digest(file, memo) for file in files]]),
        "the code": value_digest(code),
    }
    memo.save()
    return digests


def _named_files(config: Config) -> Iterator[Path]:
    """Yields the files that the config or its query names. A database has transactions instead."""
    with suppress(HeadraceError, OSError):
        for key, pattern in source_of(config).patterns():
            if key != "data.database":
                yield from files_at(SPAN_MARK.sub("*", pattern))


def _require_finished(files: list[Path], settle_seconds: float) -> None:
    if file := unfinished_file(files, settle_seconds):
        raise StillWrittenError(f"{file} may still be being written.")
