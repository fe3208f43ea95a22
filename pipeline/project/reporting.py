"""`report`: finds or rebuilds the page of a run."""

import os
import shutil
from pathlib import Path

from headrace_common.locations import resolved
from pipeline.evaluation.report.page import write_report
from pipeline.registry.versions import Registry
from pipeline.serving.output_paths import safe_output, writing_output
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import all_runs, run_named
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.mirror import fetch


def report(
    loaded: LoadedConfig, run: str | None, version: str | None, rebuild: bool, output: str | None
) -> Path:
    config = loaded.require_valid()
    root, registry, copy = Root.of(config), Registry.of(config), None
    if output:
        copy = resolved(output)
        copy = safe_output(loaded, copy / "report.html" if os.path.isdir(copy) else copy)
    if version and (record := registry.named(version).record):
        run = record.run
    found = run_named(all_runs(root), run)
    path = root.report(found.id)
    if rebuild or not (fetch(path) or path.exists()):
        write_report(root, registry, found)
    if copy:
        with writing_output(copy, [path]) as draft:
            shutil.copyfile(path, draft)
    return copy or path
