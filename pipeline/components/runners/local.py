"""Runs the pipeline on this machine, with each component as a step of a Beam pipeline.

That is how TFX's `BeamDagRunner` works too, but it cannot be told which Beam runner to use, and the
default one reaches for the network.
"""

from collections.abc import Iterable

import apache_beam as beam
from tfx.orchestration.pipeline import Pipeline

from pipeline.components.beam.pipelines import local_pipeline
from pipeline.components.runners.nodes import compile_for_run, launch
from pipeline.workspace.records.root import Root

# Beam would rewrap an exception and lose its type, so a step leaves it here, under its run's id.
_failures: dict[str, BaseException] = {}


def run_on_beam(tfx_pipeline: Pipeline, root: Root, run: str) -> None:
    """Runs the components in order, and raises the error of the first one that fails."""
    compiled = compile_for_run(tfx_pipeline, run)
    with local_pipeline() as pipeline:
        start = pipeline | beam.Create([compiled], reshuffle=False)
        finished: dict[str, beam.PCollection] = {}
        for node in (entry.pipeline_node for entry in compiled.nodes):
            name = node.node_info.id
            upstream = [beam.pvalue.AsIter(finished[other]) for other in node.upstream_nodes]
            finished[name] = start | name >> beam.Map(_step, name, root, run, *upstream)
    if run in _failures:
        raise _failures.pop(run)


def _step(compiled: object, name: str, root: Root, run: str, *_upstream: Iterable[None]) -> None:
    if run not in _failures:
        try:
            launch(compiled, name, root)
            root.store_records(run)
        except BaseException as error:
            _failures[run] = error
