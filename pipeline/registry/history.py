"""Works out a receipt from ML Metadata, for a root that pushed before there were receipts."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ml_metadata.proto.metadata_store_pb2 import Event

from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from pipeline.registry.receipts import Receipt
from pipeline.workspace.metadata.opening import open_store
from pipeline.workspace.metadata.runs import Run, all_runs
from pipeline.workspace.records.root import Root


class _Release(NamedTuple):
    seconds: float
    folder: Path
    run: str
    action: str


def receipt_from_history(root: Root, serving: Path) -> Receipt | None:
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
        trainer = runs[release.run].stages.get("Trainer") if release.run in runs else None
        model = trainer.record.fingerprint if trainer and trainer.record else ""
        if release.action == "rollback" and model in models:
            withdrawn |= set(models[len(models) - models[::-1].index(model) :])
        withdrawn -= {model, ""}
        models.append(model)
        number = int(release.folder.name)
        receipt = Receipt(
            number=number, run=release.run, fingerprint=model, withdrawn=sorted(withdrawn)
        )
    return receipt


def _pushes(runs: dict[str, Run]) -> Iterator[_Release]:
    for run in runs.values():
        pusher = run.stages.get("Pusher")
        if pusher and pusher.verdict == "pushed" and pusher.folder:
            yield _Release(pusher.started.timestamp(), pusher.folder, run.id, "pushed")


def _releases_by_hand(root: Root) -> Iterator[_Release]:
    if not root.has_metadata:
        return
    store = open_store(root)
    for action in ("promoted", "rollback"):
        for execution in store.get_executions_by_type(f"headrace.{action}"):
            events = store.get_events_by_execution_ids([execution.id])
            made = [event.artifact_id for event in events if event.type == Event.OUTPUT]
            seconds = execution.create_time_since_epoch / 1000
            run = execution.custom_properties["run"].string_value
            for artifact in store.get_artifacts_by_id(made):
                yield _Release(seconds, resolved(artifact.uri), run, action)
