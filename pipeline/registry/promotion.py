"""Pushes the model of a run that the gate, or a rollback, kept back."""

from pipeline.digests import DigestMemo
from pipeline.lineage.records import STAGE_FILE, StageRecord
from pipeline.lineage.runs import Run
from pipeline.registry.release import release
from pipeline.registry.versions import STAGES_ON_RECORD, Registry, Version
from pipeline.root import Root
from pipeline.storage.mirror import fetch
from trainer_module.errors import ConfigError


def promote(root: Root, registry: Registry, run: Run, reason: str, user: str) -> Version:
    memo, live = DigestMemo(root.digest_memo), registry.live()
    folders = {name: stage.folder for name, stage in run.stages.items() if stage.folder}
    records = {}
    for name in STAGES_ON_RECORD:
        if name not in folders:
            raise ConfigError(
                f"The run {run.id} did not reach a verdict, so it has none to override."
            )
        fetch(folders[name])
        if (folders[name] / STAGE_FILE).exists():
            records[name] = StageRecord.read(folders[name] / STAGE_FILE)
        if name not in records or not memo.is_intact(folders[name], records[name].digests):
            raise ConfigError(
                f"What {name} made in the run {run.id} is gone or damaged. Run again."
            )
    if live and live.fingerprint == records["Trainer"].fingerprint:
        raise ConfigError(
            f"The model of the run {run.id} is live already, as version {live.number}."
        )
    facts = {"name": run.config["name"], "run": run.id, "config": run.config}
    return release(registry, live, folders, action="promoted", reason=reason, user=user, **facts)
