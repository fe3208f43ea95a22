"""The executor that wraps a user's component."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.proto.orchestration.execution_result_pb2 import ExecutorOutput
from tfx.types import Artifact, ValueArtifact
from tfx.utils.import_utils import import_class_by_path

from headrace_common.errors import HeadraceError, UserCodeError
from headrace_common.user_code import last_line, module_at, user_traceback
from pipeline.components.beam.pipelines import user_pipeline
from pipeline.components.blessings import BLESSING_TYPES, objection
from pipeline.components.custom.stock import bless_if_unjudged
from pipeline.components.executions import Artifacts, Execution, fetched
from pipeline.components.stage import LIVE_MODEL, Outcome
from pipeline.registry.versions import Version
from pipeline.workspace.code_digests import user_files
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import COMPONENT_PREFIX, STAGE_FILE, StageRecord
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import folder_digests, value_digest
from trainer_module.export.model_files import SERVING_FORMAT


class UserExecutor(BaseExecutor):
    """Gives the component local inputs, keeps its outputs in the root, and prints its line."""

    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:  # noqa: N802
        execution = Execution.of(properties, inputs, self._context.pipeline_run_id)
        name = properties[f"{COMPONENT_PREFIX}stage"]
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            work = partial(self._work, execution, name, dict(inputs), outputs, scratch)
            execution.run_and_record(name, work, outputs)

    def _work(
        self, execution: Execution, name: str, inputs: Artifacts, outputs: Artifacts, scratch: str
    ) -> Outcome:
        # Nothing is reused: such a component may read or change anything outside the pipeline.
        ingredients = {"the run": execution.run, "the attempt": time.time_ns()}
        folder = Root.of(execution.config).artifacts / name / value_digest(ingredients)
        paths = {key: folder / key for key in outputs}
        folder.mkdir(parents=True)
        for key, artifact in list(_each(inputs)):
            if artifact.has_custom_property("live_version"):
                inputs[key] = _as_stock_model(artifact, Path(scratch, key))
            elif path := fetched(artifact, key):
                artifact.uri = str(path)
            if isinstance(artifact, ValueArtifact):
                artifact.read()
        for key, artifact in _each(outputs):
            artifact.uri = str(paths[key])
            (paths[key].touch if isinstance(artifact, ValueArtifact) else paths[key].mkdir)()
        try:
            self._call_executor(execution, name, inputs, outputs)
        finally:  # `gc` deletes only folders with a record, so a failure writes one too.
            record = StageRecord(
                run=execution.run,
                ingredients=ingredients,
                fingerprint=folder.name,
                digests=folder_digests(folder),
            )
            record.write(folder / STAGE_FILE)
        mirror.store(folder, last=STAGE_FILE)
        kept = {key: paths[key] for key, a in _each(outputs) if Path(a.uri) == paths[key]}
        return Outcome("ran", _summary(outputs), folder, kept, record=record)

    def _call_executor(
        self, execution: Execution, name: str, inputs: Artifacts, outputs: Artifacts
    ) -> None:
        own = {k: v for k, v in execution.properties.items() if not k.startswith(COMPONENT_PREFIX)}
        try:
            module_at(*user_files(execution.config.components))
            kind = import_class_by_path(execution.properties[f"{COMPONENT_PREFIX}executor"])
            result = kind(self._context_for(kind, execution)).Do(inputs, outputs, own)
            if isinstance(result, ExecutorOutput):
                _adopt(result, outputs)
        except HeadraceError:
            raise
        except (Exception, SystemExit) as error:
            what = f"{user_traceback(error)}{last_line(error)}"
            raise UserCodeError(f"Your component {name} raised an exception:\n{what}") from error
        execution.properties.update(own)
        bless_if_unjudged(kind, outputs)

    def _context_for(self, kind: type[BaseExecutor], execution: Execution) -> BaseExecutor.Context:
        if not issubclass(kind, BaseBeamExecutor):
            return self._context
        return BaseBeamExecutor.Context(
            tmp_dir=self._context.get_tmp_path(),
            unique_id="beam",
            executor_output_uri=self._context.executor_output_uri,
            stateful_working_dir=self._context.stateful_working_dir,
            pipeline_node=self._context.pipeline_node,
            pipeline_info=self._context.pipeline_info,
            pipeline_run_id=execution.run,
            make_beam_pipeline_fn=lambda: user_pipeline(execution.config.beam),
        )


def _each(artifacts: Artifacts) -> Iterator[tuple[str, Artifact]]:
    return ((key, artifact) for key, some in artifacts.items() for artifact in some)


def _as_stock_model(live: Artifact, folder: Path) -> list[Artifact]:
    """Links the live version's judged model, if any, where stock components look for a model."""
    if not (version := fetched(live, LIVE_MODEL)):
        return []
    folder.mkdir()
    (folder / SERVING_FORMAT).symlink_to(Version(version).judged_model)
    live.uri = str(folder)
    return [live]


def _adopt(result: ExecutorOutput, outputs: Artifacts) -> None:
    """Copies the artifacts that an executor returned into those that it was given."""
    if result.execution_result.code:
        raise RuntimeError(result.execution_result.result_message)
    for key, returned in result.output_artifacts.items():
        for artifact, changed in zip(outputs.get(key, []), returned.artifacts, strict=False):
            artifact.set_mlmd_artifact(changed)


def _summary(outputs: Artifacts) -> str:
    blessings = [a for _, a in _each(outputs) if a.type_name in BLESSING_TYPES]
    if blessings:
        return "; ".join(objection(blessing) or "blessed the model" for blessing in blessings)
    return f"made {', '.join(outputs)}" if outputs else "done"
