"""On Vertex, which has its own ML Metadata, each stage leaves its record in the root."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from pipeline.config.config import Config
from pipeline.lineage.archive import archive
from pipeline.lineage.records import StageRun, failure_properties
from pipeline.lineage.runs import JOURNAL, journalled_runs
from pipeline.root import Root
from pipeline.runners.session import report_on
from pipeline.storage import mirror


@contextmanager
def journalled(config: Config, run: str, properties: dict[str, Any]) -> Iterator[None]:
    """`properties` are the execution's, to which the block adds its outcome."""
    root, started = Root.of(config), datetime.now(UTC)
    with root.locked(wait_seconds=3600):
        if not (mirror.fetch(root.archive(run)) or root.archive(run).exists()):
            archive(config, run)
        failure: dict[str, str] = {}
        try:
            yield
        except Exception as error:
            failure = failure_properties(error)
            raise
        finally:
            stage = StageRun.of({"status": "interrupted", **properties, **failure}, started)
            stage.write(root.archive(run) / JOURNAL / f"{stage.name}.json")
            if failure or stage.verdict:
                report_on(config, next(journalled_runs(root, run)))
            root.store_records(run)
