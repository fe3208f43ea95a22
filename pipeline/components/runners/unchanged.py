"""Records a run in which nothing has changed, without importing TensorFlow and TFX.

Importing them takes several times as long as finding that every stage is cached. In any doubt the
shortcut is not taken, and the pipeline runs as usual.
"""

import os

from headrace_common import damage
from headrace_common.locations import resolved, url_of
from headrace_common.progress import watcher
from pipeline.components.checks import Checked
from pipeline.components.runners.results import RunResult
from pipeline.evaluation.report.page import reuse_charts, try_writing_report
from pipeline.registry.lineage.archive import archive, packages
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.code_digests import all_code, task_sources
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.input_files import INPUTS_FILE, read_inputs
from pipeline.workspace.records.privacy import protect
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import STAGE_FILE, RunOptions, StageRecord, StageRun
from pipeline.workspace.storage.digests import DigestMemo, input_digest, value_digest
from trainer_module.tasks.registry import loaded_settings


class Shortcut:
    """Repeats the run that made the live model, if its config, data, code and packages hold."""

    def __init__(self, checked: Checked, options: RunOptions) -> None:
        self._checked, self._config = checked, (config := checked.config)
        self._root, self._registry = Root.of(config), Registry.of(config)
        self._memo = DigestMemo(self._root.digest_memo)
        is_simple = checked.source.has_plain_columns and options == RunOptions()
        has_more_inputs = any(
            (config.data.query, config.components, config.train.init_from, config.submitted)
        )
        is_remote = url_of(config.root) or os.environ.get("TF_CONFIG")
        self._cache_key = (
            self._digest_of_everything() if is_simple and not (has_more_inputs or is_remote) else ""
        )

    def take(self, run: str) -> RunResult | None:
        """Records the run, or returns None if the pipeline must run. The caller holds the lock."""
        if not (self._cache_key and (live := self._registry.live()) and self._root.has_metadata):
            return None
        store = Store(self._root)
        earlier = store.run_marked(self._mark(live))
        stages = store.stages(earlier) if earlier else {}
        made = [stage for stage in stages.values() if stage.record]
        if not (earlier and all(map(self._is_intact, made)) and self._has_inputs_of(stages)):
            return None
        protect(self._root, self._checked.survey.paths)
        archive(self._config, run)
        self._registry.remember(live)
        store.repeat(earlier, run, live.folder)
        again = Run(run, store.stages(run))
        for stage in again.stages.values():
            if stage.record and stage.folder:
                (stage.folder / STAGE_FILE).touch()
                for note in stage.record.notes:
                    watcher().noted(note)
            if stage.name != "LiveModel":
                watcher().stage_ended(stage.name, stage.status, 0, stage.summary)
        self._memo.save()
        reuse_charts(self._root.report(earlier))
        try_writing_report(self._root, self._registry, again)
        return RunResult.of(again, self._root.report(run))

    def leave_mark(self, result: RunResult) -> None:
        """Marks a finished run in ML Metadata if its model is live, so that `take` can find it."""
        if self._cache_key and result.model_dir and result.verdict in ("pushed", "unchanged"):
            store, live = Store(self._root), Version(result.model_dir)
            if Run(result.run, store.stages(result.run)).model_fingerprint == live.fingerprint:
                store.mark(result.run, self._mark(live))

    def _mark(self, live: Version) -> str:
        return value_digest([self._cache_key, live.identity])

    def _digest_of_everything(self) -> str:
        config, schema = self._config, self._config.validation.schema_file
        files = [*loaded_settings(config.task).files(), *([resolved(schema)] if schema else [])]
        return value_digest(
            [
                config.to_json(),
                [[str(file.path), file.facts] for file in self._checked.survey.files],
                [input_digest(file, self._memo) for file in files],
                task_sources(config.task),
                all_code(),
                packages(),
            ]
        )

    def _is_intact(self, stage: StageRun) -> bool:
        record = stage.folder and damage.read_record(StageRecord, stage.folder / STAGE_FILE)
        is_same = record and stage.record and record.fingerprint == stage.record.fingerprint
        return bool(
            record
            and stage.folder
            and is_same
            and self._memo.is_intact(stage.folder, record.digests)
            and not record.changed_files(self._memo)
        )

    def _has_inputs_of(self, stages: dict[str, StageRun]) -> bool:
        source, found, folder = (
            self._checked.source,
            self._checked.survey,
            stages["ExampleGen"].folder,
        )
        assert folder
        now = found.inputs(source.fingerprints(found, self._memo))
        return list(now) == list(read_inputs(folder / "examples" / INPUTS_FILE))
