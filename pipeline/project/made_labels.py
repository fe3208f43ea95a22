"""Lets the monitor make a label from raw outcomes, as the live version's `preprocessing_fn` did."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import TableFile
from pipeline.evaluation.monitoring.log_reading import MakeLabels
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.version_folder import VersionRecord
from pipeline.workspace.records.prediction_log import inputs_in
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import ARROW_TYPES


def outcomes_in(files: Sequence[TableFile], record: VersionRecord) -> list[str]:
    """Returns the columns to make the label from, or none if the files have the label itself."""
    made, layout = record.stages["ExampleGen"].details.get("made_label"), record.layout
    if not made or all(layout.label.name in file.names for file in files if file.names):
        return []
    given = {name for file in files for name in file.names}
    return [n for n in made["columns"] if n in given or layout.by_name[n].role != "feature"]


def label_maker(root: Root, record: VersionRecord) -> MakeLabels:
    """Loads the version's transform graph. It takes the other columns from the logged inputs."""
    from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER, LabelMaker

    read, label = record.stages["ExampleGen"], record.layout.label
    fetch(graph := stage_folder(root, "ExampleGen", read) / "examples" / GRAPH_FOLDER)
    if not graph.exists():
        raise DataError(
            f'The graph that makes "{label.name}" is gone from {graph}. Give the labels a column '
            f'"{label.name}".'
        )
    made = read.details["made_label"]
    columns = [record.layout.by_name[name] for name in made["columns"]]
    maker = LabelMaker(graph, made["key"], made["columns"], record.layout.columns)

    def make_labels(logged: pa.RecordBatch, outcomes: pa.StructArray) -> pa.Array:
        is_known = outcomes.is_valid().to_numpy(zero_copy_only=False)
        absent = {c.name: pa.nulls(len(logged), ARROW_TYPES[c.type]) for c in columns}
        given = dict(zip(outcomes.type.names, outcomes.flatten(), strict=True))
        rows = pa.record_batch(absent | inputs_in(logged) | given).filter(is_known)
        places = pa.array(np.cumsum(is_known) - 1, mask=~is_known)
        return maker.labels(rows, label.type).take(places)

    return make_labels
