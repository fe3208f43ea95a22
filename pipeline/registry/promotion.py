"""Promotion: pushes a run's model by hand, whatever the gate said or a rollback withdrew."""

from headrace_common.errors import ConfigError
from pipeline.registry.candidates import candidate_of
from pipeline.registry.publishing import release
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import DigestMemo


def promote(root: Root, registry: Registry, run: Run, reason: str, user: str) -> Version:
    """Publishes the run's model as a new version. That also restores a broken live version."""
    number, latest, fault = registry.highest_number(), registry.latest(), registry.fault()
    try:
        candidate = candidate_of(run, DigestMemo(root.digest_memo))
    except ConfigError as error:
        if fault:  # No run starts in this state, so running again would not help.
            problem = f"The run {run.id} has no undamaged model to promote."
            raise ConfigError(f"{problem} Use one of the commands below.\n{fault}") from error
        raise
    live = None if fault else registry.live()
    if live and live.fingerprint == candidate.fingerprint:
        raise ConfigError(
            f"The model of the run {run.id} is live already, as version {live.number}."
        )
    # Restoring the live model does not change what is served, so a hold allows it.
    restores = bool(fault and latest and latest.fingerprint == candidate.fingerprint)
    return release(
        registry, candidate, number, run.config, reason, restores, action="promoted", user=user
    )
