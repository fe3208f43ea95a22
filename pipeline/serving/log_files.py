"""What `predict` and the server both do to put rows into the prediction log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from pipeline.data.row_ids import row_ids
from pipeline.data.tables.values.cells import as_text_with_zone
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.prediction_log import Logged, log_writer
from pipeline.workspace.storage.access import make_private
from trainer_module.metrics.base import Outputs


def fields_to_log(config: Config, layout: Layout) -> list[str]:
    """Returns the columns that the log keeps even if the model ignores them.

    These are the slices and the time, and with trials the groups of rows that depend on each other.
    """
    time = config.monitor and config.monitor.time_column(layout.split.time)
    groups = (config.gate.groups or layout.split.by) if config.push.trial else ()
    return list(dict.fromkeys([*config.logged_fields, *([time] if time else []), *groups]))


def rows_to_log(
    features: Mapping[str, pa.Array],
    given: Mapping[str, pa.Array],
    outputs: Outputs,
    id_fields: Sequence[str],
    logged_fields: Sequence[str],
) -> Logged:
    """Returns the features as the model got them, and other `logged_fields` as they were `given`.

    The rows get ids only if all of the `id_fields` were given.
    """
    texts = {name: as_text_with_zone(given[name]) for name in logged_fields if name in given}
    has_ids = id_fields and all(name in given for name in id_fields)
    ids = row_ids({name: given[name] for name in id_fields}) if has_ids else None
    return Logged({**texts, **features}, ids, outputs)


@contextmanager
def writing_log_file(folder: Path, path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    """Opens a file of the log in `folder`. The file appears only if the block succeeds."""
    make_private(folder)
    with atomic.writing_file(path) as draft, log_writer(draft, schema) as writer:
        yield writer
