"""Pushes the model of a run that the gate, or a rollback, kept back."""

from pipeline.digests import DigestMemo
from pipeline.lineage.runs import Run
from pipeline.registry.candidates import candidate_of
from pipeline.registry.release import release
from pipeline.registry.versions import Registry, Version
from pipeline.root import Root
from trainer_module.errors import ConfigError


def promote(root: Root, registry: Registry, run: Run, reason: str, user: str) -> Version:
    candidate, live = candidate_of(run, DigestMemo(root.digest_memo)), registry.live()
    if live and live.fingerprint == candidate.fingerprint:
        raise ConfigError(
            f"The model of the run {run.id} is live already, as version {live.number}."
        )
    facts = {"name": run.config["name"], "run": run.id, "config": run.config}
    return release(
        registry, live, candidate.folders, action="promoted", reason=reason, user=user, **facts
    )
