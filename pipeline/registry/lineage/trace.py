"""Traces a version back to what made it, and a file forward to what was made from it."""

import os
from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError
from headrace_common.locations import portable
from pipeline.registry import versions
from pipeline.registry.lineage.differences import RunFacts
from pipeline.registry.versions import Version
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.input_files import read_inputs
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.verdict import Verdict
from pipeline.workspace.storage.digests import input_digest
from pipeline.workspace.storage.mirror import fetch

_FACTS = {"run", "created", "action", "user", "copy_of", "reason", "metrics", "staging"}


def listed(version: Version) -> dict[str, Any]:
    """Returns a version's entry in the output of `headrace versions --json`."""
    facts = version.record.model_dump(mode="json", include=_FACTS) if version.record else {}
    return {
        "version": version.number or None,  # A staged model has no number.
        "model_dir": str(version.folder),
        **dict.fromkeys(sorted(_FACTS)),
        **facts,
    }


def backward(version: Version, root: Root, runs: list[Run]) -> dict[str, Any]:
    """Returns what made a version, from its own records. ML Metadata adds only the stages."""
    record = version.record
    if record is None:
        raise ConfigError(f"{version.folder} was not written by Headrace, or is damaged.")
    verdict = Verdict.read(version.folder / versions.VERDICT_FILE)
    trainer, archive = record.stages["Trainer"], root.archive(record.run)
    run = next((run for run in runs if run.id == record.run), None)
    return {
        **listed(version),
        "metrics_of": record.metrics_of,
        "verdict": {
            "passed": verdict.passed,
            "reasons": verdict.reasons,
            "against_version": verdict.live_version,
        },
        "training": {"run": trainer.run, "summary": trainer.summary, **trainer.details},
        "accepted_faults": record.stages["ExampleValidator"].details["accepted"],
        "code": RunFacts.of_version(version).code({"Trainer"}),
        "archive": str(archive) if archive.exists() else None,
        "config": record.config,
        "query": record.config["data"].get("query"),
        "inputs": [
            file.model_dump() for file in read_inputs(version.folder / versions.INPUTS_FILE)
        ],
        "stages": [stage.model_dump() for stage in run.stage_results] if run else [],
    }


def forward(file: Path, all_versions: list[Version], runs: list[Run]) -> dict[str, Any]:
    """Returns the versions and runs that read this file's content, or any file at its path."""
    fetch(file)
    digest, path = input_digest(file), portable(os.path.abspath(file))

    def use(provenance: RunFacts) -> dict[str, bool] | None:
        files = provenance.files() or {}
        is_same = digest != "absent" and digest in files.values()
        return {"same_content": is_same} if is_same or path in files else None

    recorded = [version for version in all_versions if version.record]
    return {
        "file": path,
        "sha256": None if digest == "absent" else digest,
        "versions": [
            {**listed(v), **how} for v in recorded if (how := use(RunFacts.of_version(v)))
        ],
        "runs": [
            {"run": run.id, "status": run.status, **how}
            for run in runs
            if (how := use(RunFacts.of_run(run)))
        ],
    }
