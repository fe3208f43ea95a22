"""Migrations: they work out the records that earlier releases did not store.

Each takes what an earlier release stored and returns what today's would have, so that the rest of
the code knows only today's records. None writes anything: a version is covered by checksums, and
an older Headrace on another machine may share the root. The next push stores the results.

A root's `format.json` has its format version. A field that is added with a default needs neither a
new format version nor a migration. All releases so far write format 1.

| Format | Written by       | Lacks                    | Migration                               |
|--------|------------------|--------------------------|-----------------------------------------|
| 1      | 0.1.0            | Receipts                 | `receipt_from_metadata`                 |
| 1      | 0.1.0            | `VersionRecord.recipes`  | `provenances`, `digest_with_full_paths` |
| 1      | Up to c4767c6    | `Verdict.best_model`     | `best_model`                            |
| 1      | Up to c4767c6    | `task.most_change`       | `task_as_trained`                       |

tests/stored/test_migrations.py checks them against the roots that those releases stored.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from headrace_common.errors import ConfigError, HeadraceError
from headrace_common.locations import portable, resolved
from pipeline.registry.provenance import ModelProvenance, Move, inputs_in
from pipeline.registry.receipts import Receipt
from pipeline.registry.version_folder import INPUTS_FILE, Version
from pipeline.workspace.metadata.runs import Run, all_runs
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import StageRecord
from pipeline.workspace.records.verdict import Verdict
from pipeline.workspace.storage.digests import value_digest


def receipt_from_metadata(root: Root, serving: Path) -> Receipt | None:
    """Returns the receipt of the last push to `serving`, by replaying ML Metadata's history."""
    if not root.latest_layout():  # No run has read any data here.
        return None
    try:
        runs = {run.id: run for run in all_runs(root)}
    except ConfigError:  # A machine that only predicts may have no access to the database.
        return None
    former_roots = {resolved(run.config["root"]) for run in runs.values() if "root" in run.config}
    places = {serving}
    if serving.is_relative_to(root.path):
        places |= {former / serving.relative_to(root.path) for former in former_roots}

    receipt, models, withdrawn = None, list[str](), set[str]()
    for release in sorted([*_pushes(runs), *_releases_by_hand(root)]):
        if release.folder.parent not in places:
            continue
        model = (runs[release.run].model_fingerprint if release.run in runs else None) or ""
        if release.action == "rollback" and model in models:
            withdrawn |= set(models[len(models) - models[::-1].index(model) :])
        withdrawn -= {model, ""}
        models.append(model)
        number = int(release.folder.name)
        receipt = Receipt(
            number=number, run=release.run, fingerprint=model, withdrawn=sorted(withdrawn)
        )
    return receipt


def provenances(
    fingerprints: Collection[str], versions: Callable[[], Sequence[Version]], root: Root | None
) -> dict[str, ModelProvenance]:
    """Returns the provenance of each model, from its version or else from the run that trained it.

    A model is left out if neither can be found.
    """
    found: dict[str, ModelProvenance] = {}
    trainings = _trainings(versions, root)
    while len(found) < len(fingerprints) and (training := next(trainings, None)):
        model = training.stages.get("Refitter", training.stages["Trainer"]).fingerprint
        if model in fingerprints and model not in found:
            inputs = inputs_in(training.inputs) if training.inputs else None
            found[model] = ModelProvenance.of(training.config, training.stages, inputs)
    return found


def digest_with_full_paths(
    inputs_file: Path, surveyed_files: Callable[[], Sequence[Any]]
) -> Callable[[Move], str]:
    """Returns a function for the digest that 0.1.0 would have given these inputs before a move.

    That digest is all that is known of a 0.1.0 model's data once `gc` has removed its list of
    inputs. It also covers what only a survey tells: an image's label, and which files go together.
    """

    @cache
    def listing() -> list[tuple[Any, ...]]:
        inputs = inputs_in(inputs_file) or []
        digests = {file.path: file.sha256 for file in inputs}
        with suppress(HeadraceError):  # A run may be promoted when its data is gone.
            files = surveyed_files()
            if any(file.facts for file in files):
                paths = ([(p, digests.get(p)) for p in map(portable, f.paths)] for f in files)
                pairs = zip(paths, files, strict=True)
                return [(own, f.source, f.split, f.facts, f.span) for own, f in pairs]
        return [([(i.path, i.sha256)], i.source, i.split, None, i.span) for i in inputs]

    return lambda move: value_digest(
        [
            [[[[move(path), digest] for path, digest in paths], source, split, facts], span]
            for paths, source, split, facts, span in listing()
        ]
    )


def best_model(verdict: Verdict, live: Version, versions: Sequence[Version]) -> str:
    """Returns the fingerprint of the best of `versions`, or "" if that is the live model.

    Where the live version's verdict does not say, each version's score at its own gate decides.
    """
    if verdict.best_model is not None:
        return verdict.best_model

    def merit(version: Version) -> float:
        score = version.record.metrics.get(verdict.metric) if version.record else None
        return float("-inf") if score is None else -score if verdict.lower_is_better else score

    best = max(reversed(versions), key=merit, default=live)
    return "" if best.fingerprint == live.fingerprint else best.fingerprint


def task_as_trained(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a training's task settings, with the value that a later setting was fixed at."""
    return {"most_change": 0.05} | stored if stored.get("type") == "video_prediction" else stored


class _Training(NamedTuple):
    config: Mapping[str, Any]
    stages: Mapping[str, StageRecord]
    inputs: Path | None


class _Release(NamedTuple):
    seconds: float
    folder: Path
    run: str
    action: str


def _trainings(versions: Callable[[], Sequence[Version]], root: Root | None) -> Iterator[_Training]:
    for version in versions():
        if record := version.record:
            yield _Training(record.config, record.stages, version.folder / INPUTS_FILE)
    for run in sorted(all_runs(root) if root else [], key=lambda run: run.status != "pushed"):
        if "Trainer" in run.records:
            yield _Training(run.config, run.records, run.inputs_file)


def _pushes(runs: dict[str, Run]) -> Iterator[_Release]:
    for run in runs.values():
        pusher = run.stages.get("Pusher")
        if pusher and pusher.verdict == "pushed" and pusher.folder:
            yield _Release(pusher.started.timestamp(), pusher.folder, run.id, "pushed")


def _releases_by_hand(root: Root) -> Iterator[_Release]:
    if not root.has_metadata:
        return
    from ml_metadata.proto.metadata_store_pb2 import Event

    from pipeline.workspace.metadata.opening import open_store

    store = open_store(root)
    for action in ("promoted", "rollback"):
        for execution in store.get_executions_by_type(f"headrace.{action}"):
            events = store.get_events_by_execution_ids([execution.id])
            made = [event.artifact_id for event in events if event.type == Event.OUTPUT]
            seconds = execution.create_time_since_epoch / 1000
            run = execution.custom_properties["run"].string_value
            for artifact in store.get_artifacts_by_id(made):
                yield _Release(seconds, resolved(artifact.uri), run, action)
