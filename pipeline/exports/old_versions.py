"""Takes the training data out of the copy of a version that an early release wrote."""

from pathlib import Path

from headrace_common.errors import ConfigError
from pipeline.data.validation.masks import mask_rare_values
from pipeline.data.validation.schemas import read_schema, schema_text
from pipeline.data.validation.statistics import Statistics
from pipeline.exports.base import Subject
from pipeline.registry.export_check import made_up_row
from pipeline.registry.version_folder import (
    SCHEMA_FILE,
    STATISTICS_FILE,
    VERSION_FILE,
    VersionRecord,
)
from pipeline.workspace.storage.digests import input_digest
from trainer_module.export.model_files import WARM_UP
from trainer_module.export.served import read_description


def remove_rows(copy: Path, subject: Subject) -> None:
    """Makes up the warm-up row and masks rare values, as a push does today.

    Early releases stored a real row there, and whole texts in the statistics. For a later version,
    this changes nothing that matters.
    """
    description, runtime = read_description(copy)
    if description.runtime != "headrace":  # The other runtimes are younger than that rule.
        return
    features, rows = description.dataset.features(), next(subject.batches("train"))
    if any(c.type == "array" and c.name not in rows.schema.names for c in features):
        raise ConfigError("The export cannot be judged on today's rows, which have other arrays.")
    runtime.store_warm_up(copy, features, made_up_row(rows, features))

    statistics, schema = Statistics.read(copy / STATISTICS_FILE), read_schema(copy / SCHEMA_FILE)
    is_curated = "schema" in subject.record.config.get("validation", {})
    mask_rare_values(statistics, schema, subject.record.layout, is_curated)
    (copy / STATISTICS_FILE).write_bytes(statistics.proto.SerializeToString())
    (copy / SCHEMA_FILE).write_text(schema_text(schema), encoding="utf-8")

    record = VersionRecord.read(copy / VERSION_FILE)
    changed = {
        f.as_posix(): input_digest(copy / f) for f in (WARM_UP, STATISTICS_FILE, SCHEMA_FILE)
    }
    record.model_copy(update={"digests": record.digests | changed}).write(copy / VERSION_FILE)
