"""Carries out a job, here or on Vertex, in a working folder that outlives a failed run."""

from pathlib import Path
from types import SimpleNamespace

from headrace_common.errors import counted
from pipeline.components.stage import Stage
from pipeline.registry.trainings import cluster
from pipeline.workspace.storage import mirror
from trainer_module.run_fn import run_fn
from trainer_module.training.checkpoints import STATE_FILE
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Job, Result


def carry_out(stage: Stage, job: Job, folder: Path, export: Path) -> Result:
    mirror.remove(folder / RESULT_FILE)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    job.write(folder / JOB_FILE)
    vertex = stage.config.vertex
    if stage.options.orchestrator == "vertex" and vertex and vertex.trainer:
        from pipeline.vertex.training import train_in_custom_job

        train_in_custom_job(vertex, stage.config.name, job, folder, export)
    else:
        # The fields of TFX's `FnArgs`, whose import would load every stock component.
        fn_args = SimpleNamespace(
            working_dir=str(folder),
            serving_model_dir=str(export),
            custom_config=job.model_dump(mode="json"),
        )
        cluster.invite_workers(stage.config.train, fn_args)
        with mirror.mirrored(folder, last=STATE_FILE):
            run_fn(fn_args)
    return Result.read(folder / RESULT_FILE)


def summary_of(result: Result, exports_best: bool) -> str:
    network = f"{result.steps:,} steps on {result.device}"
    network += f", best at {result.exported_step:,}" if exports_best else ""
    parts = [network]
    if result.weights and result.trees:
        names = {
            "trees": counted(result.trees.count, "tree"),
            "text": "n-grams",
            "network": "network",
        }
        parts = [
            " + ".join(
                f"{w:.2f} \N{MULTIPLICATION SIGN} {names[n]}" for n, w in result.weights.items()
            )
        ]
        if result.steps:
            parts[0] += (
                f" ({network})" if "network" in result.weights else "; the network added nothing"
            )
    if result.calibration.get("threshold", 0.5) != 0.5:
        parts.append(f"threshold {result.calibration['threshold']:.3g}")
    return ", ".join(parts)
