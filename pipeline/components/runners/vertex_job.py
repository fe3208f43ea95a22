"""Submits the pipeline to Vertex AI, and prints each stage's line until the job ends."""

import json

from google.cloud import aiplatform_v1

from headrace_common.errors import DataError, HeadraceError
from headrace_common.progress import watcher
from pipeline.components.runners.results import RunResult
from pipeline.components.runners.vertex_spec import pipeline_job
from pipeline.vertex.clients import CREATING, client_of, parent, states
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.deployment import vertex_name
from pipeline.workspace.metadata.runs import Run, journalled_runs
from pipeline.workspace.records.root import Root, new_run_id


def run_on_vertex(config: Config, **options: bool) -> RunResult:
    vertex, root, run_id = config.vertex, Root.of(config), new_run_id()
    assert vertex
    spec = pipeline_job(config, run=run_id, **options)
    run, shown = Run(run_id, {}), {"LiveModel"}
    with client_of(aiplatform_v1.PipelineServiceClient, vertex) as client:
        job = client.create_pipeline_job(
            parent=parent(vertex),
            pipeline_job=aiplatform_v1.PipelineJob.from_json(json.dumps(spec)),
            pipeline_job_id=f"run-{vertex_name(config.name)}-{run_id}",
            **CREATING,
        )
        watcher().told(f"Submitted {job.name}. The job goes on if this command is interrupted.")
        for job in states(client.get_pipeline_job, job.name):  # noqa: B007, B020
            run = next(journalled_runs(root, run_id), run)
            for stage in run.stages.values():
                if stage.name not in shown and stage.status in ("ran", "cached", "skipped"):
                    shown.add(stage.name)
                    for note in stage.record.notes if stage.record else ():
                        watcher().noted(note)
                    watcher().stage_ended(stage.name, stage.status, stage.seconds, stage.summary)
    if run.stages and run.status == "refused":
        raise DataError(run.last.summary)
    if not (run.stages and job.state.name.endswith("SUCCEEDED")):
        cause = run.last.summary if run.stages and run.status == "failed" else job.error.message
        raise HeadraceError(f"The job ended as {job.state.name}: {cause}")
    return RunResult.of(run, root.report(run_id))
