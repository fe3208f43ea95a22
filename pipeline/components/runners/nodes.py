"""Compiles the TFX pipeline, and launches one of its nodes as an orchestrator's task does."""

from contextlib import suppress

from ml_metadata.proto.metadata_store_pb2 import Execution
from tfx.dsl.compiler import compiler, constants
from tfx.orchestration.local import runner_utils
from tfx.orchestration.metadata import Metadata
from tfx.orchestration.pipeline import Pipeline
from tfx.orchestration.portable import launcher, runtime_parameter_utils
from tfx.proto.orchestration import pipeline_pb2

from headrace_common.errors import HeadraceError, Interrupted
from pipeline.workspace.metadata.connection import connection_config
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import failure_properties


def compile_for_run(pipeline: Pipeline, run: str) -> pipeline_pb2.Pipeline:
    compiled = compiler.Compiler().compile(pipeline)
    parameters = {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run}
    runtime_parameter_utils.substitute_runtime_parameter(compiled, parameters)
    return compiled


def launch(compiled: pipeline_pb2.Pipeline, name: str, root: Root) -> None:
    """Runs one component, and records in ML Metadata if it was cached, cancelled or failed."""
    (node,) = (n.pipeline_node for n in compiled.nodes if n.pipeline_node.node_info.id == name)
    deployment = runner_utils.extract_local_deployment_config(compiled)
    run = compiled.runtime_spec.pipeline_run_id.field_value.string_value
    try:
        launcher.Launcher(
            pipeline_node=node,
            mlmd_connection=Metadata(connection_config(root)),
            pipeline_info=compiled.pipeline_info,
            pipeline_runtime_spec=compiled.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, name),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, name),
        ).launch()
    except Interrupted:
        Store(root).set_state(run, name, Execution.CANCELED)
        raise
    except Exception as error:
        # If recording the error fails, in TFX or here, the user must still see the first error.
        first = _own_cause(error) or error
        with suppress(Exception):
            Store(root).set_state(run, name, Execution.FAILED, **failure_properties(first))
        if first is not error:
            raise first from None
        raise
    store = Store(root)
    if (stage := store.stages(run).get(name)) and stage.status == "cached":
        store.set_state(run, name, Execution.CACHED)


def _own_cause(error: BaseException | None) -> HeadraceError | None:
    if error is None or isinstance(error, HeadraceError):
        return error
    return _own_cause(error.__context__)
