"""Runs a training job for the Trainer or the Refitter, in this process or on Vertex."""

from pathlib import Path

from pipeline.components.stage import Stage
from pipeline.registry.trainings import cluster
from pipeline.workspace.storage import mirror
from trainer_module.run_fn import fn_args_for, run_fn
from trainer_module.training.checkpoints import STATE_FILE
from trainer_module.training.deadline import Deadline
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Job, Result


def carry_out(stage: Stage, job: Job, folder: Path, export: Path, deadline: Deadline) -> Result:
    """Trains in the working folder `folder`, and writes the SavedModel to `export`."""
    mirror.remove(folder / RESULT_FILE)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    job = job.until(deadline)
    job.write(folder / JOB_FILE)
    vertex = stage.config.vertex
    if stage.options.orchestrator == "vertex" and vertex and vertex.trainer:
        from pipeline.vertex.training import train_in_custom_job

        train_in_custom_job(vertex, stage.config.name, job, folder, export)
    else:
        cluster.invite_workers(stage.config.train, job, folder, export)
        with mirror.mirrored(folder, last=STATE_FILE):
            run_fn(fn_args_for(job, folder, export))
    return Result.read(folder / RESULT_FILE)


def summary_of(result: Result, exports_best: bool) -> str:
    """Returns the Trainer's line in a run, such as "Blend: trees 54%, network 46%; 900 steps …"."""
    parts = []
    if kept := [f"{name} {share:.0%}" for name, share in result.shares.items() if share]:
        parts.append(f"Blend: {', '.join(kept)}")
    if left_out := [name for name, share in result.shares.items() if not share]:
        parts.append(f"{' and '.join(left_out)} added nothing")
    if result.steps or not kept:
        best = f", best at {result.exported_step:,}" if exports_best else ""
        parts.append(f"{result.steps:,} steps on {result.device}{best}")
    return "; ".join(parts)
